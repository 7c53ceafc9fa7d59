"""What a plan says about each group: its batches, its lowest capacity, and what is refused."""

from itertools import groupby

from phasegate.blueprints.cfn.update_policy import GROUP, POLICY_NAMES
from phasegate.blueprints.checks.rollout import faults
from phasegate.blueprints.language.rollout import Rollout, count_of
from phasegate.tasks.plan.model import StepPlan
from phasegate.tasks.rollouts import arithmetic as planner
from phasegate.tasks.rollouts.facts import Group
from phasegate.tasks.rollouts.group_changes import left_behind
from phasegate.tasks.rollouts.group_reader import Fleet
from phasegate.tasks.rollouts.live_size import omitted_size
from phasegate.tasks.rollouts.notes import notes_of
from phasegate.tasks.rollouts.targets import (
    Subject,
    find,
    launch_resources,
    launch_sources,
    obstacles,
    subjects,
    what_is_checked,
)
from phasegate.tasks.rollouts.unrolled import relaunches
from phasegate.tasks.run.step_run import Work
from phasegate.tasks.stacks.desired import Desired, from_ssm, no_echo
from phasegate.tasks.stacks.diff import Change, mentions


def refusals(subject: Subject, live: tuple[Fleet, Group] | None) -> list[str]:
    """Why an update of the group must not start."""
    name, found = subject.name, []
    if reason := subject.declared.impossible:
        found.append(f"CloudFormation would fail to roll {name}: {reason}. Raise MaxSize.")
    if subject.rollout:
        found += [" ".join(fault[1:]) for fault in faults(name, subject.rollout, subject.declared)]
    if live and subject.rollout and not (subject.declared.policy or found):
        found += obstacles(*live)
    return found


def review_step(work: Work, step: StepPlan, desired: Desired) -> None:
    notes = notes_of(work.record)
    for name, entry in notes.groups.items():
        if entry.held:
            step.phases.append(f"Put back what was left changed: {left_behind(name, entry)}")
    if notes.undoing:
        step.phases.append(f"Finish going back from a failed roll. {notes.undoing.cause}")
    changes = {change.resource: change for change in step.changes}
    doubtful = {name for name, change in changes.items() if change.action == "may modify"}
    for subject in subjects(work, desired):
        change = changes.get(subject.name)
        # An estimate names what uses a value that is known later, and not what uses that in turn.
        if doubtful and not change and doubtful & launch_resources(desired.template, subject.name):
            step.changes.append(change := Change("may modify", subject.name, GROUP))
        if change and change.action == "add":
            step.refusals += refusals(subject, None)
        elif (change or subject.rollout) and (live := find(work, subject.name)):
            _review_group(step, desired, subject, live, change)


def _review_group(
    step: StepPlan,
    desired: Desired,
    subject: Subject,
    live: tuple[Fleet, Group],
    change: Change | None,
) -> None:
    (fleet, group), name, policy = live, subject.name, subject.declared.policy
    moves = change is not None and (change.action == "replace" or relaunches(change))
    finishes = subject.rollout and policy in (None, "rolling")
    outdated = len(group.members if moves else fleet.outdated(group) if finishes else ())
    if moves and (subject.rollout or policy):
        step.irreversible += _no_way_back(desired, name)
    # CloudFormation also rolls for new subnets, and for instances that are outdated already.
    if change and policy and (outdated or "VPCZoneIdentifier" in change.properties):
        moves, outdated = True, len(group.members)
    size = _size_after(step, desired, subject, group) if change else group.desired
    if change or outdated:
        step.refusals += refusals(subject, live)
    if change and change.action == "replace" and policy != "replacing":
        step.warnings.append(
            f"{name} is replaced whole. Only a CreationPolicy keeps the old group until the new "
            "one is ready."
        )
    elif moves and not (size and outdated):
        fate = f"all {size} instances launch at once" if size else "no instance will try it"
        step.notes.append(f"{name} is empty and gets a new version, so {fate}.")
    elif moves and policy:
        _predict(step, subject, group, size)
    elif outdated and subject.rollout:
        _plan_batches(step, subject, subject.rollout, group, size, min(size, outdated))


def _no_way_back(desired: Desired, name: str) -> list[str]:
    template = desired.template
    sources = launch_sources(template, name)
    used = {one for one, _ in mentions(sources)}
    hidden = {one for one in no_echo(template) if desired.parameters.get(one) is not None}
    causes = [f"the SSM parameter {one}" for one in sorted(used & from_ssm(template))]
    causes += [f"the NoEcho parameter {one}" for one in sorted(used & hidden)]
    causes += ["a dynamic reference"] * ("{{resolve:" in str(sources))
    return [
        f"{name} launches from {cause}. If its value has changed, phasegate cannot put the old one "
        "back, even after a failed roll, and the group goes on launching the new version."
        for cause in causes
    ]


def _size_after(step: StepPlan, desired: Desired, subject: Subject, group: Group) -> int:
    name, wanted = subject.name, subject.declared
    size = group.desired if wanted.desired is None else wanted.desired
    size = max(wanted.minimum or 0, size if wanted.maximum is None else min(size, wanted.maximum))
    if (omitted := omitted_size(desired, name)) not in (None, str(size)):
        step.warnings.append(
            f"{name} runs {group.desired} instances, and its template fixes DesiredCapacity at "
            f"{omitted}. That property is left out of what is sent, so the group keeps its size."
        )
    if size < group.desired:
        key = "MaxSize" if wanted.desired is None else "DesiredCapacity"
        step.warnings.append(
            f"The update shrinks {name} from {group.desired} instances to {size}, its template's "
            f"{key}. If the group scales by itself, leave DesiredCapacity out and give it room."
        )
    return size


def _plan_batches(
    step: StepPlan, subject: Subject, rollout: Rollout, group: Group, size: int, outdated: int
) -> None:
    name, batches = subject.name, planner.schedule(rollout, size, outdated)
    runs = [(count, len(list(same))) for count, same in groupby(batches)]
    sizes = ", ".join(
        f"{count} ({times} times)" if times > 1 else str(count) for count, times in runs
    )
    lowest = size
    if rollout.max_unavailable:
        lowest = max(
            0, size - min(max(batches, default=0), count_of(rollout.max_unavailable, size))
        )
    step.phases.append(
        f"Roll {outdated} of {size} instances of {name} in batches of {sizes}, "
        f"with at least {lowest} serving."
    )
    checked = what_is_checked(group, subject.expects_signal)
    sure = subject.expects_signal or group.balanced
    (step.notes if sure else step.warnings).append(f"{name}: {checked}")
    if rollout.between and len(batches) > 1:
        step.gates[:0] = [
            f"{one.gate.title()} between batches of {name}" for one in rollout.between
        ]
    if protected := sum(one.protected for one in group.members):
        step.warnings.append(
            f"{protected} instance(s) of {name} are protected from scale-in. A roll replaces them "
            "all the same."
        )
    if standby := [one.id for one in group.instances if "Standby" in one.lifecycle]:
        step.warnings.append(f"{', '.join(standby)} on standby in {name} will not be replaced.")


def _predict(step: StepPlan, subject: Subject, group: Group, size: int) -> None:
    name, wanted = subject.name, subject.declared
    assert wanted.policy
    phase = (
        f"CloudFormation replaces the {size} instances of {name} ({POLICY_NAMES[wanted.policy]})"
    )
    kept, batch = wanted.kept_in_service, wanted.batch
    lowest = size if wanted.policy == "replacing" else None
    if wanted.policy == "rolling" and kept is not None and batch and not wanted.impossible:
        lowest = planner.lowest_in_service(size, kept, batch, wanted.maximum or group.maximum)
    if wanted.policy != "refresh" and not wanted.waits_for_signals:
        lowest = 0
        step.warnings.append(
            f"CloudFormation waits for no signals from {name}, so it can remove every old instance "
            "before a new one serves. Make it wait, or remove the policy and use a rollout entry."
        )
    elif lowest and group.balanced and subject.bootstrap and not subject.bootstrap.wait_for_health:
        lowest = None
        step.warnings.append(
            f"Instances of {name} signal before they are healthy, so old ones can go before new "
            "ones serve. Set wait_for_health in its bootstrap."
        )
    elif lowest is not None and lowest < size:
        step.warnings.append(
            f"CloudFormation terminates before it launches, so {name} drops to {lowest} of {size} "
            f"serving. MinInstancesInService: {size}, with a larger MaxSize, would prevent that."
        )
    step.phases.append(
        f"{phase}." if lowest is None else f"{phase}, with at least {lowest} serving."
    )
