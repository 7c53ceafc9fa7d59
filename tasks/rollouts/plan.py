"""What a plan and `status` say of each group: its batches, lowest capacity and refusals."""

from itertools import groupby

from phasegate.blueprints.cfn.data import has_dynamic_reference
from phasegate.blueprints.cfn.types import GROUP
from phasegate.blueprints.cfn.update_policy import POLICY_NAMES
from phasegate.blueprints.checks.rollout import faults
from phasegate.blueprints.language.rollout import Rollout, count_of
from phasegate.tasks.control.errors import AwsError, Failure
from phasegate.tasks.plan.model import StepPlan
from phasegate.tasks.rollouts import arithmetic
from phasegate.tasks.rollouts.facts import Group
from phasegate.tasks.rollouts.group_changes import left_behind
from phasegate.tasks.rollouts.group_reader import GroupReader
from phasegate.tasks.rollouts.group_specs import GroupSpec, group_specs
from phasegate.tasks.rollouts.live_groups import (
    find_group,
    obstacles,
    what_is_checked,
)
from phasegate.tasks.rollouts.live_size import omitted_size
from phasegate.tasks.rollouts.relaunch import (
    launch_resources,
    launch_sources,
    relaunches,
)
from phasegate.tasks.rollouts.unrolled import unrolled
from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.stacks.desired import Desired
from phasegate.tasks.stacks.diff import Change, mentions
from phasegate.tasks.state.notes import ROLL_NOTES


def refusals(spec: GroupSpec, live: tuple[GroupReader, Group] | None) -> list[str]:
    """Why an update of the group must not start."""
    name, found = spec.name, []
    if reason := spec.declared.impossible:
        found.append(f"CloudFormation would fail to roll {name}: {reason}. Raise MaxSize.")
    if spec.rollout:
        found += [" ".join(fault[1:]) for fault in faults(name, spec.rollout, spec.declared)]
    if live and spec.rollout and not (spec.owner.policy or found):
        found += obstacles(*live)
    return found


def has_groups(step: StepRun, desired: Desired) -> bool:
    return bool(
        step.spec.rollout or ROLL_NOTES.are_in(step.record) or desired.template.of_type(GROUP)
    )


def review_rolls(step: StepRun, desired: Desired) -> None:
    """Add to a step's finished plan what becomes of its groups."""
    planned = step.planned
    if has_groups(step, desired):
        try:
            _review_groups(step, planned, desired)
        except (Failure, AwsError) as error:
            planned.refusals.append(str(error))
    planned.warnings += unrolled(step, desired, planned.changes)


def roll_warnings(step: StepRun) -> list[str]:
    """What `status` says of a step's groups."""
    warnings = [
        f"{left_behind(name, hold)} Unless a run is at work on it, deploy or roll back to "
        "have that put back."
        for name, hold in step.journal.stack.repairs.owed_holds.items()
    ]
    for name in step.spec.rollout:
        if live := find_group(step, name):
            reader, group = live
            if outdated := reader.outdated(group):
                warnings.append(
                    f"{len(outdated)} of {len(group.members)} instances of {name} are not on "
                    "the version that it launches."
                )
    return warnings


def _review_groups(step: StepRun, planned: StepPlan, desired: Desired) -> None:
    notes = ROLL_NOTES.read(step.record)
    if notes.undoing:
        planned.phases.append(f"Finish going back from a failed roll. {notes.undoing.cause}")
    changes = {change.resource: change for change in planned.changes}
    doubtful = {name for name, change in changes.items() if change.action == "may modify"}
    for spec in group_specs(step, desired):
        change = changes.get(spec.name)
        # An estimate names what uses a value that is known later, and not what uses that in turn.
        if doubtful and not change and doubtful & launch_resources(desired.template, spec.name):
            change = Change("may modify", spec.name, GROUP)
            planned.changes.append(change)
        if change and change.action == "add":
            planned.refusals += refusals(spec, None)
        elif (change or spec.rollout) and (live := find_group(step, spec.name)):
            _review_group(step, desired, spec, live, change)


def _review_group(
    step: StepRun,
    desired: Desired,
    spec: GroupSpec,
    live: tuple[GroupReader, Group],
    change: Change | None,
) -> None:
    reader, group = live
    planned, name, policy = step.planned, spec.name, spec.owner.policy
    moves = change is not None and (change.action == "replace" or relaunches(change))
    outdated = 0
    if moves:
        outdated = len(group.members)
    elif spec.has_batches:
        outdated = len(reader.outdated(group))
    if moves and (spec.rollout or policy):
        planned.irreversible += _no_way_back(desired, name)
    # CloudFormation also rolls for new subnets, and for instances that are outdated already.
    if change and policy and (outdated or "VPCZoneIdentifier" in change.properties):
        moves, outdated = True, len(group.members)
    size = _size_after(planned, desired, spec, group) if change else group.desired
    if change or outdated:
        planned.refusals += refusals(spec, live)
    if change and change.action == "replace" and policy != "replacing":
        planned.warnings.append(
            f"{name} is replaced whole. Only a CreationPolicy keeps the old group until the new "
            "one is ready."
        )
    elif moves and not (size and outdated):
        fate = f"all {size} instances launch at once" if size else "no instance will try it"
        planned.notes.append(f"{name} is empty and gets a new version, so {fate}.")
    elif moves and policy:
        _predict(planned, spec, group, size)
        step.plan.rolling.add(step.name)
    elif outdated and spec.rollout:
        _plan_batches(planned, spec, spec.rollout, group, size, min(size, outdated))
        step.plan.rolling.add(step.name)


def _no_way_back(desired: Desired, name: str) -> list[str]:
    template = desired.template
    sources = launch_sources(template, name)
    used = {one for one, _ in mentions(sources)}
    hidden = {one for one in template.no_echo_parameters if desired.parameters.get(one) is not None}
    causes = [f"the SSM parameter {one}" for one in sorted(used & template.ssm_parameters)]
    causes += [f"the NoEcho parameter {one}" for one in sorted(used & hidden)]
    if has_dynamic_reference(sources):
        causes.append("a dynamic reference")
    return [
        f"{name} launches from {cause}. If its value has changed, phasegate cannot put the old one "
        "back, even after a failed roll, and the group goes on launching the new version."
        for cause in causes
    ]


def _size_after(planned: StepPlan, desired: Desired, spec: GroupSpec, group: Group) -> int:
    name, wanted = spec.name, spec.declared
    size = group.desired if wanted.desired is None else wanted.desired
    if wanted.maximum is not None:
        size = min(size, wanted.maximum)
    size = max(size, wanted.minimum or 0)
    if (omitted := omitted_size(desired, name)) not in (None, str(size)):
        planned.warnings.append(
            f"{name} runs {group.desired} instances, and its template fixes DesiredCapacity at "
            f"{omitted}. That property is left out of what is sent, so the group keeps its size."
        )
    if size < group.desired:
        key = "MaxSize" if wanted.desired is None else "DesiredCapacity"
        planned.warnings.append(
            f"The update shrinks {name} from {group.desired} instances to {size}, its template's "
            f"{key}. If the group scales by itself, leave DesiredCapacity out and give it room."
        )
    return size


def _plan_batches(
    planned: StepPlan, spec: GroupSpec, rollout: Rollout, group: Group, size: int, outdated: int
) -> None:
    name, batches = spec.name, arithmetic.schedule(rollout, size, outdated)
    runs = [(count, len(list(same))) for count, same in groupby(batches)]
    sizes = ", ".join(
        f"{count} ({times} times)" if times > 1 else str(count) for count, times in runs
    )
    lowest = size
    if rollout.max_unavailable:
        lowest = max(
            0, size - min(max(batches, default=0), count_of(rollout.max_unavailable, size))
        )
    planned.phases.append(
        f"Roll {outdated} of {size} instances of {name} in batches of {sizes}, "
        f"with at least {lowest} serving."
    )
    checked = f"{name}: {what_is_checked(group, spec.expects_signal)}"
    if spec.expects_signal or group.has_balancer:
        planned.notes.append(checked)
    else:
        planned.warnings.append(checked)
    if rollout.between and len(batches) > 1:
        planned.gates[:0] = [
            f"{one.gate.title()} between batches of {name}" for one in rollout.between
        ]
    if protected := sum(one.protected for one in group.members):
        planned.warnings.append(
            f"{protected} instance(s) of {name} are protected from scale-in. A roll replaces them "
            "all the same."
        )
    if standby := [one.id for one in group.instances if "Standby" in one.lifecycle]:
        planned.warnings.append(f"{', '.join(standby)} on standby in {name} will not be replaced.")


def _predict(planned: StepPlan, spec: GroupSpec, group: Group, size: int) -> None:
    """Say how far the serving capacity will drop during a roll that CloudFormation makes."""
    name, wanted = spec.name, spec.declared
    assert wanted.policy
    phase = (
        f"CloudFormation replaces the {size} instances of {name} ({POLICY_NAMES[wanted.policy]})"
    )
    kept, batch = wanted.kept_in_service, wanted.batch
    lowest = size if wanted.policy == "replacing" else None
    if wanted.policy == "rolling" and kept is not None and batch and not wanted.impossible:
        lowest = arithmetic.lowest_in_service(size, kept, batch, wanted.maximum or group.maximum)
    if wanted.policy != "refresh" and not wanted.waits_for_signals:
        lowest = 0
        planned.warnings.append(
            f"CloudFormation waits for no signals from {name}, so it can remove every old instance "
            "before a new one serves. Make it wait, or remove the policy and use a rollout entry."
        )
    elif lowest and group.has_balancer and spec.bootstrap and not spec.bootstrap.wait_for_health:
        lowest = None
        planned.warnings.append(
            f"Instances of {name} signal before they are healthy, so old ones can go before new "
            "ones serve. Set wait_for_health in its bootstrap."
        )
    elif lowest is not None and lowest < size:
        planned.warnings.append(
            f"CloudFormation terminates before it launches, so {name} drops to {lowest} of {size} "
            f"serving. MinInstancesInService: {size}, with a larger MaxSize, would prevent that."
        )
    planned.phases.append(
        f"{phase}." if lowest is None else f"{phase}, with at least {lowest} serving."
    )
