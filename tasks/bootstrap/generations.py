"""Generations, and the template that names them. Pure.

A generation is one version of what an instance or a group launches. It is a parameter of the
stack, which the UserData uses to find its latch. So a new generation makes new instances, and they
wait at a latch of their own while the old ones can still be replaced from theirs.
"""

import copy
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from phasegate.blueprints.bootstrap.names import GENERATION, added, generation_parameter
from phasegate.blueprints.bootstrap.target import BootstrapError, find_target
from phasegate.blueprints.cfn.data import dig, has_dynamic_reference
from phasegate.blueprints.cfn.intrinsics import UNKNOWN
from phasegate.blueprints.cfn.template import Template, referenced_names
from phasegate.blueprints.cfn.types import GROUP
from phasegate.blueprints.cfn.view import Resolvers, TemplateView
from phasegate.tasks.stacks.desired import Desired
from phasegate.tasks.stacks.diff import Change
from phasegate.tasks.stacks.facts import Stack

# The generation of a resource that has never launched with generated bootstrap.
NO_GENERATION = "none"
_RELAUNCHING = {
    "LaunchConfigurationName",
    "LaunchTemplate",
    "MixedInstancesPolicy",
    "VPCZoneIdentifier",
}


@dataclass(frozen=True)
class Stamp:
    """The generation that one resource gets in a stack change, and what follows from that."""

    name: str
    is_group: bool
    generation: str
    # The generation that the stack has now.
    previous: str = NO_GENERATION
    # Whether its latch is still to be opened.
    opens: bool = False
    # Whether instances are about to launch from this generation.
    launches: bool = False
    # Whether it keeps the UserData that it has, because it is not being replaced.
    pinned: bool = False
    # CloudFormation cannot say whether it will replace the instance.
    in_doubt: bool = False
    # Whether a single instance that is kept was launched with other scripts than today's.
    has_old_scripts: bool = False
    # Variables whose values differ from those that its instances configured with.
    outdated: tuple[str, ...] = ()
    # Variables whose values may yet turn out to have changed.
    unknown: tuple[str, ...] = ()
    # In a rollback: the generation whose variables it gets.
    model: str = ""


@dataclass(frozen=True)
class BootPlan:
    """What a plan expects of one step's resources."""

    stamps: Mapping[str, Stamp]
    # The resources that will be made anew, and so get new addresses.
    renewing: frozenset[str]


def current_generations(stack: Stack | None) -> dict[str, str]:
    """By logical id."""
    parameters = stack.parameters.items() if stack else ()
    return {
        key.removeprefix(GENERATION): one for key, one in parameters if key.startswith(GENERATION)
    }


def stamped_resources(template: Template) -> list[str]:
    """The resources with generated bootstrap. A rollback has only the template to tell by."""
    names = (
        key.removeprefix(GENERATION) for key in template.parameters if key.startswith(GENERATION)
    )
    return [name for name in names if name in template.resources]


def is_group(template: Template, name: str) -> bool:
    return bool(template.resources[name]["Type"] == GROUP)


def is_replaceable(template: Template, name: str) -> bool:
    """Whether a new generation is enough to replace a single instance."""
    return added(name, "Launch") in template.resources


def awaited_inside(template: Template, name: str) -> set[str]:
    """The resources of its own stack whose values a resource needs before it can configure."""
    marker = added(name, "Inside")
    return template.dependencies(marker) if marker in template.resources else set()


def user_data(template: Template, name: str) -> Any:
    return dig(template.resources, name, "Properties", "UserData")


def can_pin(template: Template, deployed: Template, name: str) -> bool:
    """False if the deployed UserData uses something that has left the template."""
    used = set(referenced_names(_pinned(template, deployed, [name])["Resources"][name]))
    known = {*template.parameters, *template.resources, added(name, "Launch")}
    return template.has_macros or all(one in known or one.startswith("AWS::") for one in used)


def stamped(desired: Desired, deployed: Template | None, stamps: Iterable[Stamp]) -> Desired:
    """The state to send: each resource has its generation, and pinned ones their old UserData."""
    template, parameters, pinned = desired.template, dict(desired.parameters), []
    for stamp in stamps:
        parameters[generation_parameter(stamp.name)] = stamp.generation
        if stamp.pinned:
            pinned.append(stamp.name)
    if deployed and pinned and (data := _pinned(template, deployed, pinned)) != template.data:
        template = template.rewritten(data)
    return replace(desired, template=template, parameters=parameters)


def _pinned(template: Template, deployed: Template, names: Collection[str]) -> dict[str, Any]:
    """The template's data, with these instances as they are deployed.

    New UserData would make CloudFormation stop and start a live instance, and still not be run.
    """
    data = copy.deepcopy(template.data)

    def take(new: dict[str, Any], old: Any, key: str) -> None:
        if dig(old, key) is None:
            new.pop(key, None)
        else:
            new[key] = old[key]

    for name in names:
        new, old = data["Resources"][name], deployed.resources[name]
        take(new, old, "CreationPolicy")
        take(new["Properties"], old.get("Properties"), "UserData")
        if is_replaceable(template, name) or is_replaceable(deployed, name):
            take(new["Properties"], old.get("Properties"), "LaunchTemplate")
            take(data["Resources"], deployed.resources, added(name, "Launch"))
    return data


def relaunches(
    name: str, changes: Mapping[str, Change], old: TemplateView, new: TemplateView
) -> bool:
    """Whether a group will launch something else."""
    if name not in changes:
        return False
    if changes[name].action in ("add", "replace"):
        return True
    if _RELAUNCHING.isdisjoint(changes[name].properties):
        return False
    # A change set also lists what merely reads an attribute of something that is modified.
    fresh = {key for key, change in changes.items() if change.action in ("add", "replace")}
    before, after = _launched(name, old, ()), _launched(name, new, fresh)
    # A dynamic reference reads the same, whatever it now stands for.
    return before != after or repr(UNKNOWN) in repr(after) or has_dynamic_reference(after)


def _launched(name: str, view: TemplateView, fresh: Collection[str]) -> object:
    """What a group launches, in a form that differs if a `fresh` resource is part of it."""

    def named(*parts: str) -> str:
        return f"{parts} {parts[0] in fresh}"

    template = view.template
    by_name = Resolvers(named, named, named, {"AWS::StackId": "the stack's id"})
    with suppress(BootstrapError, KeyError):
        own = template.resources[name]["Properties"]
        source = template.resources[find_target(template, name).carrier].get("Properties")
        launched = [source, [own.get(key) for key in sorted(_RELAUNCHING)]]
        return TemplateView(template, view.values, view.place, by_name).value(launched)
    return UNKNOWN
