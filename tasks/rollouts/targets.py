"""Which of a step's groups are rolled, by whom, and what would stand in the way."""

import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from graphlib import TopologicalSorter

from phasegate.blueprints.bootstrap.model import Bootstrap
from phasegate.blueprints.cfn.intrinsics import Evaluator, IntrinsicError, expand_for_each
from phasegate.blueprints.cfn.template import Template
from phasegate.blueprints.cfn.update_policy import Declared, declared, groups_in
from phasegate.blueprints.checks.rollout import unsafe_to_roll
from phasegate.blueprints.language.graph import configure_waits
from phasegate.blueprints.language.rollout import Rollout
from phasegate.tasks.rollouts.facts import Group
from phasegate.tasks.rollouts.group_changes import STALE_SECONDS
from phasegate.tasks.rollouts.group_reader import REFRESHING, Fleet, GroupGone
from phasegate.tasks.run.step_run import Work
from phasegate.tasks.runtime.scheduler import reachable
from phasegate.tasks.runtime.waits import Pending
from phasegate.tasks.stacks.desired import Desired
from phasegate.tasks.stacks.diff import mentions

LAUNCH_PROPERTIES = frozenset({"LaunchTemplate", "LaunchConfigurationName", "MixedInstancesPolicy"})
_NEEDED_PROCESSES = {"Launch", "Terminate", "AddToLoadBalancer"}


@dataclass(frozen=True)
class Subject:
    """A group of the template that is about to be sent."""

    name: str
    declared: Declared
    rollout: Rollout | None
    bootstrap: Bootstrap | None

    @property
    def expects_signal(self) -> bool:
        asked = self.rollout.signal if self.rollout else None
        return self.bootstrap is not None if asked is None else asked


def subjects(work: Work, desired: Desired) -> list[Subject]:
    step, template = work.step, desired.template
    if not (step.rollout or groups_in(template)):
        return []
    values = desired.values(work.look())
    with suppress(IntrinsicError):
        template = expand_for_each(template, values)
    pseudo = {
        "AWS::Region": work.aws.region,
        "AWS::AccountId": work.aws.account,
        "AWS::StackName": step.stack,
    }
    evaluator = Evaluator(template, values, pseudo=pseudo)
    generated = work.run.blueprint.generated(work.name) if step.bootstrap else {}
    found = []
    for name in _in_rolling_order(work.name, [*step.rollout, *groups_in(template)], generated):
        with suppress(IntrinsicError):
            if name in template.resources and evaluator.exists(name) is False:
                continue
        group, bootstrap = declared(template, evaluator, name), generated.get(name)
        rollout = step.rollout.get(name)
        # Or else its instances would keep outdated values, or nothing would hear their signals.
        if bootstrap and (
            rollout or (bootstrap.env and not group.policy) or group.policy == "refresh"
        ):
            rollout = bootstrap.rollout(rollout)
        found.append(Subject(name, group, rollout, bootstrap))
    return found


def _in_rolling_order(step: str, names: list[str], generated: Mapping[str, Bootstrap]) -> list[str]:
    """Groups are rolled one at a time, so each comes after those that it configures after."""
    waits = {
        name: [one.resource for one in configure_waits(step, entry) if one.step == step]
        for name, entry in generated.items()
    }
    order = TopologicalSorter({name: [] for name in names} | waits).static_order()
    return [name for name in order if name in names]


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
        or "{{resolve:" in str(wanted)
    )


def find(work: Work, logical_id: str) -> tuple[Fleet, Group] | None:
    """The live group, if the stack has one."""
    stack = work.look()
    resource = work.resources().get(logical_id) if stack and stack.deployed else None
    if resource and resource.physical_id:
        fleet = Fleet(work, logical_id, resource.physical_id)
        with suppress(GroupGone):
            return fleet, fleet.look()
    return None


def find_after_update(work: Work, logical_id: str) -> tuple[Fleet, Group] | None:
    """A stale listing of the stack names a group that the update has replaced."""
    began = time.monotonic()

    def look() -> tuple[Fleet, Group] | Pending | None:
        if (live := find(work, logical_id)) or logical_id not in work.resources():
            return live
        if time.monotonic() - began > STALE_SECONDS:
            work.warn(f"The stack lists the group {logical_id}, but it no longer exists.")
            return None
        work.forget_look()
        return Pending("the stack names a group that is gone")

    return work.wait(logical_id, look, timeout=work.step.timeout.total_seconds())


def obstacles(fleet: Fleet, group: Group) -> list[str]:
    reasons = [
        f"{reason}. Give it an UpdatePolicy, so that CloudFormation replaces its instances"
        for reason in unsafe_to_roll(weighted=group.weighted, warm_pool=group.has_warm_pool)
    ]
    if stopped := sorted(group.suspended & _NEEDED_PROCESSES):
        reasons.append(f"someone has suspended {' and '.join(stopped)}. Resume that first")
    if (refresh := fleet.refresh()).get("Status") in REFRESHING:
        reasons.append(
            f"the instance refresh {refresh['InstanceRefreshId']} is {refresh['Status']}. "
            "Wait for it, or cancel it"
        )
    return [f"phasegate cannot roll {fleet.logical_id} safely: {reason}." for reason in reasons]


def what_is_checked(group: Group, signal: bool) -> str:
    if not (signal or group.balanced):
        return "With no signal and no load balancer, only launch is being checked."
    checks = ["signal"] * signal + ["be healthy in every load balancer"] * group.balanced
    return f"Each new instance must {' and '.join(checks)}."
