"""What a plan and `status` say of each group: its batches, lowest capacity and refusals."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import groupby

from phasegate.blueprints.cfn.data import has_dynamic_reference
from phasegate.blueprints.cfn.template import GET_STACK_OUTPUT
from phasegate.blueprints.cfn.types import GROUP, LIFECYCLE_HOOK
from phasegate.blueprints.language.rollout import Rollout
from phasegate.runtime import clock
from phasegate.tasks.control.errors import AwsError, Failure
from phasegate.tasks.plan.model import CapacityPlan, RollPlan, StepPlan
from phasegate.tasks.rollouts import arithmetic, prediction
from phasegate.tasks.rollouts.capacity import lowest_in_batches
from phasegate.tasks.rollouts.facts import Group
from phasegate.tasks.rollouts.group_changes import left_behind
from phasegate.tasks.rollouts.group_edits import GroupEdit, groups_in_transit
from phasegate.tasks.rollouts.group_reader import GroupReader
from phasegate.tasks.rollouts.group_specs import GroupSpec, group_specs, wanted_view
from phasegate.tasks.rollouts.live_groups import (
    balancer_cautions,
    cautions,
    find_group,
    waits_for_drains,
    what_is_checked,
)
from phasegate.tasks.rollouts.live_size import (
    LiveGroups,
    in_transit,
    nested_passage,
    undo_own_sizes,
)
from phasegate.tasks.rollouts.native.plan import (
    lowest_or_warn,
    moves_under_policy,
    plan_cloudformations_roll,
    schedule_warnings,
)
from phasegate.tasks.rollouts.nested_groups import (
    UnreadTemplate,
    cautions_on_the_way_back,
    holder_view,
    own_name,
    shrinking_by_rollback,
    unasked_shrinking,
)
from phasegate.tasks.rollouts.quiet_state import quiet_state, with_values_of_before
from phasegate.tasks.rollouts.refusals import refusals, size_refusals
from phasegate.tasks.rollouts.relaunch import launch_resources, launch_sources, relaunches
from phasegate.tasks.rollouts.routes import Passage
from phasegate.tasks.rollouts.schedule import made_up
from phasegate.tasks.rollouts.unrolled import shrinking_nested_groups, unrolled
from phasegate.tasks.run.mode import Direction
from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.stacks.desired import Desired
from phasegate.tasks.stacks.diff import Change, mentions
from phasegate.tasks.stacks.facts import Stack
from phasegate.tasks.state.notes import ROLL_NOTES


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
        except (Failure, AwsError, UnreadTemplate) as error:
            planned.refuse("error", str(error))
            return
    planned.warn("not-rolled", *unrolled(step, desired, planned.changes))
    for path, text in shrinking_nested_groups(step, desired, planned.changes):
        planned.add("refusal" if path in step.spec.rollout else "warning", "group-size", text)


def roll_warnings(step: StepRun, stack: Stack) -> list[str]:
    """What `status` says of a step's groups."""
    warnings = [
        f"{left_behind(name, hold)} Unless a run is at work on it, deploy or roll back to "
        "have that put back."
        for name, hold in step.journal.stack.repairs.owed_holds.items()
    ]
    warnings += [
        f"{name} has sizes or an UpdatePolicy that are meant only for the time of a roll. Unless a "
        "run is at work on it, deploy to give it its own again."
        for name in (groups_in_transit(step.stack.template(stack)) if stack.deployed else ())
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


def review_way_back(step: StepRun, earlier: Desired) -> None:
    """Add to the plan of a rollback what becomes of the step's groups."""
    planned = step.planned
    if not has_groups(step, earlier):
        return
    resting = undo_own_sizes(step, with_values_of_before(step, earlier))
    sent = in_transit(step, resting)
    groups, at_rest = LiveGroups.of(step, sent), LiveGroups.of(step, resting)
    preparations = _plan_preparation(step, groups, Direction.BACK)
    for spec in group_specs(step, sent):
        passage = groups.passages.get(spec.name) if groups else None
        is_rolled = passage and passage.moves and spec.owner.who != "nobody"
        if is_rolled:
            step.plan.rolling.add(step.name)
        if spec.is_nested and (nested := nested_passage(step, sent, spec.name)):
            step.plan.rolling.add(step.name)
            planned.warn("group-size", *shrinking_by_rollback(spec.name, nested))
        phase = f"Instances of {spec.name} that are not on the earlier version are replaced"
        if passage and at_rest and (live := find_group(step, spec.name)):
            capacity = prediction.predict_rollback(
                spec.name,
                passage,
                preparations.get(spec.name, GroupEdit()),
                size=at_rest.passages.get(spec.name, passage).size,
                idle=_idle(step, *live) + _owed_scale_in(step, *live),
            )
            planned.capacity.append(capacity)
            lowest = capacity.forward
            phase += "" if lowest is None else f", with at least {lowest} serving"
        if is_rolled or spec.name in step.spec.rollout:
            planned.add_phase("roll", f"{phase}.")


def _plan_preparation(
    step: StepRun, groups: LiveGroups | None, direction: Direction
) -> dict[str, GroupEdit]:
    stack = step.stack.look()
    if stack and groups and stack.owes_quiet_update:
        again = "An update of only the groups' sizes or UpdatePolicy has failed, and is made again."
        step.planned.add_phase("group-preparation", again)
        _warn_if_short(step, groups, groups.passages)
    if not (stack and groups and (edits := groups.preparations(direction))):
        return {}
    if not stack.busy:
        quiet_state(step, stack, groups.deployed_with(edits))
    step.planned.add_phase(
        "group-preparation",
        *[
            prediction.describe_preparation(name, groups.passages[name], edit)
            for name, edit in edits.items()
        ],
    )
    _warn_if_short(step, groups, edits)
    return edits


def _warn_if_short(step: StepRun, groups: LiveGroups, names: Iterable[str]) -> None:
    for name, group in ((name, groups.passages[name].live) for name in names):
        if len(group.members) < group.desired:
            step.planned.warn(
                "group-short",
                f"{name} has {len(group.members)} of its {group.desired} instances. If it cannot "
                "launch the others, the update that comes first fails. Then lower its MinSize and "
                f"DesiredCapacity to {len(group.members)}, and run the command again.",
                about=[name],
            )


def _idle(step: StepRun, reader: GroupReader, group: Group) -> int:
    """How many instances the group is short of serving. A batch's extra ones are not missed."""
    hold = step.journal.stack.repairs.holds.get(reader.logical_id)
    size = hold.surge.size if hold and hold.surge else group.desired
    return max(0, size - len(reader.health(group).serving))


def _owed_scale_in(step: StepRun, reader: GroupReader, group: Group) -> int:
    """How many instances go first, when a run makes up for the actions that a kill has skipped."""
    hold = step.journal.stack.repairs.holds.get(reader.logical_id)
    if not (hold and hold.schedule):
        return 0
    surge = hold.surge
    sizes = (surge.minimum, surge.maximum, surge.size) if surge else group.sizes
    return max(0, sizes[2] - made_up(hold.schedule, sizes, clock.now())[2])


def _review_groups(step: StepRun, planned: StepPlan, desired: Desired) -> None:
    notes = ROLL_NOTES.read(step.record)
    if notes.undoing:
        planned.add_phase(
            "unfinished-roll", f"Finish going back from a failed roll. {notes.undoing.cause}"
        )
    changes = {change.resource: change for change in planned.changes}
    doubtful = {name for name, change in changes.items() if change.action == "may modify"}
    groups = LiveGroups.of(step, desired)
    preparations = _plan_preparation(step, groups if changes else None, Direction.FORWARD)
    for spec in group_specs(step, desired):
        change = changes.get(spec.name)
        # An estimate names what uses a value that is known later, and not what uses that in turn.
        sources = {spec.name.partition(".")[0]}
        if (
            doubtful
            and not change
            and doubtful & (sources | launch_resources(desired.template, spec.name))
        ):
            change = Change("may modify", spec.name, GROUP)
            planned.changes.append(change)
        if change and change.action == "add":
            planned.refuse("cannot-roll", *refusals(spec, None, moves=False))
        elif (change or spec.rollout) and (live := find_group(step, spec.name)):
            passage = None
            if spec.is_nested and (passage := nested_passage(step, desired, spec.name)):
                passage = passage if change else passage.unchanged(spec.declared, passage.live)
                planned.warn("roll-caution", *cautions_on_the_way_back(spec.name, passage))
            elif groups and not spec.is_nested:
                passage = groups.passage(spec, live[1], is_changed=change is not None)
            if passage:
                preparation = preparations.get(spec.name, GroupEdit())
                _review_group(step, desired, spec, live, change, passage, preparation)


def _review_group(
    step: StepRun,
    desired: Desired,
    spec: GroupSpec,
    live: tuple[GroupReader, Group],
    change: Change | None,
    passage: Passage,
    preparation: GroupEdit,
) -> None:
    reader, group = live
    planned, name, policy, size = step.planned, spec.name, spec.owner.policy, passage.size
    moves = change is not None and (change.action == "replace" or relaunches(change))
    outdated = 0
    if moves:
        outdated = len(group.members)
    elif spec.has_batches:
        outdated = len(reader.outdated(group))
    if moves and (spec.rollout or policy):
        planned.limit_rollback("launch-source", *_no_way_back(step, desired, name))
    # CloudFormation also rolls for a new placement, and for instances that are outdated already.
    if change and policy and (outdated or moves_under_policy(change, policy, group)):
        moves, outdated = True, len(group.members)
    if change:
        if not any(unasked_shrinking(name, passage) if spec.is_nested else ()):
            planned.warn("group-size", *prediction.size_warnings(name, passage))
        planned.refuse("group-size", *([] if desired.later else size_refusals(name, passage)))
    if change or outdated:
        planned.refuse("cannot-roll", *refusals(spec, live, moves=moves))

    def predict(forward: int | None) -> CapacityPlan:
        exact, idle = replace(passage, moves=bool(outdated)), _idle(step, reader, group)
        planned.capacity.append(
            prediction.predict(
                name,
                exact,
                preparation,
                forward=forward,
                idle=idle + _owed_scale_in(step, reader, group),
            )
        )
        if idle:
            planned.warn(
                "not-serving", f"{idle} of the instances that {name} should have do not serve now."
            )
        return planned.capacity[-1]

    if change and change.action == "replace" and policy != "replacing":
        planned.warn(
            "group-replaced",
            f"{name} is replaced whole. Only a CreationPolicy keeps the old group until the new "
            "one is ready.",
        )
    elif moves and not (size and outdated):
        fate = f"all {size} instances launch at once" if size else "no instance will try it"
        planned.note("group-empty", f"{name} is empty and gets a new version, so {fate}.")
    elif moves and policy:
        plan_cloudformations_roll(planned, spec, predict(lowest_or_warn(planned, spec, live, size)))
        planned.warn("scheduled-action", *schedule_warnings(reader, spec, size))
        planned.warn("roll-caution", *(balancer_cautions(reader, group) if spec.rollout else []))
        step.plan.rolling.add(step.name)
    elif outdated and spec.rollout:
        outdated = min(size, outdated)
        capacity = predict(lowest_in_batches(spec.rollout, size, outdated))
        _plan_batches(planned, spec, spec.rollout, live, capacity, outdated)
        step.plan.rolling.add(step.name)


def _no_way_back(step: StepRun, desired: Desired, name: str) -> list[str]:
    template, outermost = desired.template, name.partition(".")[0]
    if outermost == name:
        sources = launch_sources(template, name)
    else:  # Any of what its nested stack is passed may reach it.
        holder = holder_view(step, wanted_view(step, desired), name)
        inside = launch_sources(holder.template, own_name(name)) if holder else []
        sources = [template.resources[outermost], *inside]
    used = {one for one, _ in mentions(sources)}
    hidden = {one for one in template.no_echo_parameters if desired.parameters.get(one) is not None}
    causes = [f"the SSM parameter {one}" for one in sorted(used & template.ssm_parameters)]
    causes += [f"the NoEcho parameter {one}" for one in sorted(used & hidden)]
    if has_dynamic_reference(sources):
        causes.append("a dynamic reference")
    if GET_STACK_OUTPUT in used:
        causes.append("another stack's output")
    return [
        f"{name} launches from {cause}. If its value has changed, phasegate cannot put the old one "
        "back, even after a failed roll, and the group goes on launching the new version."
        for cause in causes
    ]


def _plan_batches(
    planned: StepPlan,
    spec: GroupSpec,
    rollout: Rollout,
    live: tuple[GroupReader, Group],
    capacity: CapacityPlan,
    outdated: int,
) -> None:
    (reader, group), size = live, capacity.size_after
    name, batches = spec.name, arithmetic.schedule(rollout, size, outdated)
    may_lose_hook = any(
        one.type == LIFECYCLE_HOOK or "LifecycleHookSpecificationList" in one.properties
        for one in planned.changes
    )
    is_waiting = rollout.asks_for_drains if may_lose_hook else waits_for_drains(reader, rollout)
    running = max(size, len(group.instances))
    most = arithmetic.most_running(running, batches, waits_for_drains=is_waiting)
    planned.rolls.append(RollPlan(name, "batches", outdated, list(batches), most))
    repeats = [(count, len(list(same))) for count, same in groupby(batches)]
    sizes = ", ".join(
        f"{count} ({times} times)" if times > 1 else str(count) for count, times in repeats
    )
    floor = "" if capacity.forward is None else f", with at least {capacity.forward} serving"
    planned.add_phase(
        "roll", f"Roll {outdated} of {size} instances of {name} in batches of {sizes}{floor}."
    )
    planned.note("ways-back", prediction.describe_ways_back(capacity))
    drains = (
        "" if is_waiting or len(batches) < 2 else ", since old ones drain while the roll goes on"
    )
    planned.note(
        "roll-peak", f"If no batch fails, up to {most} instances of {name} run at once{drains}."
    )
    planned.warn(
        "roll-caution", *cautions(reader, group, len(batches) * rollout.timeout.total_seconds())
    )
    checked = f"{name}: {what_is_checked(group, spec.expects_signal)}"
    if spec.expects_signal or group.has_balancer:
        planned.note("roll-checks", checked)
    else:
        planned.warn("roll-checks", checked)
    if rollout.between and len(batches) > 1:
        planned.gates[:0] = [
            f"{one.gate.title()} between batches of {name}" for one in rollout.between
        ]
    if protected := sum(one.protected for one in group.members):
        planned.warn(
            "protected-instances",
            f"{protected} instance(s) of {name} are protected from scale-in. A roll replaces them "
            "all the same.",
        )
    if standby := [one.id for one in group.instances if "Standby" in one.lifecycle]:
        planned.warn(
            "standby-instances", f"{', '.join(standby)} on standby in {name} will not be replaced."
        )
