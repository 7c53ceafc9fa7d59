"""Whether an update changes what a group launches. Pure."""

from collections.abc import Collection

from phasegate.blueprints.cfn.data import has_dynamic_reference
from phasegate.blueprints.cfn.template import Template
from phasegate.blueprints.digraph import reachable
from phasegate.tasks.stacks.diff import Change, mentions

LAUNCH_PROPERTIES = frozenset({"LaunchTemplate", "LaunchConfigurationName", "MixedInstancesPolicy"})


def launch_resources(template: Template, name: str) -> set[str]:
    """The resources that decide what a group launches."""
    graph = {one: template.dependencies(one) for one in template.resources}
    return reachable(graph, {one for one, _ in mentions(_launch_properties(template, name))})


def _launch_properties(template: Template, name: str) -> list[object]:
    properties = template.resources.get(name, {}).get("Properties") or {}
    return [properties.get(key) for key in sorted(LAUNCH_PROPERTIES)]


def launch_sources(template: Template, name: str) -> list[object]:
    """The parts of the template that decide what a group launches."""
    used = sorted(launch_resources(template, name))
    return [_launch_properties(template, name), *map(template.resources.get, used)]


def may_relaunch(old: Template, new: Template, moving: Collection[str], name: str) -> bool:
    """Whether an update can alter what a group launches. `moving` are parameters that change."""
    had, wanted = launch_sources(old, name), launch_sources(new, name)
    return (
        new.has_macros
        or (had, old.mappings, old.conditions) != (wanted, new.mappings, new.conditions)
        or any(one in moving for one, _ in mentions([wanted, new.conditions]))
        or has_dynamic_reference(wanted)
    )


def relaunches(change: Change) -> bool:
    """Whether a change set says that a group which is kept may launch something else."""
    if change.action == "modify":
        return not LAUNCH_PROPERTIES.isdisjoint(change.properties)
    return change.action in ("may modify", "may replace")
