"""Roll Auto Scaling groups in batches that wait for signals and load-balancer health.

The stack is updated first, which changes only what a group launches from now on. Then, batch by
batch, the group grows, the new instances prove themselves, and as many old ones are terminated.

The invariant: an old instance goes only in exchange for a new one that has signalled and is
healthy in every load balancer. Take a group of 10, with `batches: [1, 50%]`:

                 grows to   then terminates   old   new   serving, at least
    batch 1         11            1 old        9     1           10
    gates                                      9     1           10
    batch 2         15            5 old        4     6           10
    gates                                      4     6           10
    batch 3         14            4 old        0    10           10

If batch 2 fails, its 5 new instances are terminated, the stack gets its earlier template back, and
the 1 instance of batch 1 is replaced in the same way. 10 serve throughout that too. With
`max_unavailable: 2` the group does not grow: 2 go first each time, and at least 8 serve.

A group with an UpdatePolicy is rolled by CloudFormation, during the stack's update. A `watch` task
then signals for each healthy instance, and cancels the update if an instance or a gate fails.
"""

from collections.abc import Sequence
from functools import partial

from prefect import flow

from phasegate.tasks.batch import drain, replace_batch
from phasegate.tasks.control.errors import AwsError, Failure, Halted, Stopped
from phasegate.tasks.gate import pass_gate
from phasegate.tasks.launch import StackChange, launch
from phasegate.tasks.rollouts.facts import Group
from phasegate.tasks.rollouts.group_changes import GroupChanges, left_behind
from phasegate.tasks.rollouts.group_reader import GroupReader
from phasegate.tasks.rollouts.group_specs import GroupSpec, group_specs
from phasegate.tasks.rollouts.live_size import in_transit, keep_live_sizes, undo_own_sizes
from phasegate.tasks.rollouts.native.held_schedule import held_group, resuming_schedules
from phasegate.tasks.rollouts.plan import has_groups
from phasegate.tasks.rollouts.quiet_state import with_values_of_before
from phasegate.tasks.rollouts.quiet_updates import end_transit, undo_preparation
from phasegate.tasks.rollouts.roll import Roll
from phasegate.tasks.rollouts.side_by_side import side_by_side
from phasegate.tasks.rollouts.stack_update import StackUpdate
from phasegate.tasks.rollouts.unrolled import with_unrolled_warnings
from phasegate.tasks.run.mode import Direction
from phasegate.tasks.run.pauses import hold_while_paused
from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.stacks.convergence import is_unchanged
from phasegate.tasks.stacks.desired import Desired
from phasegate.tasks.stacks.facts import Stack
from phasegate.tasks.stacks.settlement import settle
from phasegate.tasks.stacks.snapshot import present_state, previous_state
from phasegate.tasks.state.notes import GroupNote, UndoNote


def with_rolls(step: StepRun, desired: Desired, change_stack: StackChange) -> Stack:
    """Change a stack, and then roll its groups."""
    desired = with_unrolled_warnings(step, desired)
    if not has_groups(step, desired):
        return change_stack(desired)
    update = StackUpdate(step, change_stack)
    with resuming_schedules(step):
        if update.expects_roll():
            return step.subflow("rolling update", rolling_update, update, desired)
        # A subflow takes time to start, so with no instance to replace the steps run without one.
        return rolling_update.fn(update, desired)


@flow(name="phasegate-rolling-update", validate_parameters=False)
def rolling_update(update: StackUpdate, desired: Desired) -> Stack:
    """Update a stack, replace its groups' instances in batches, and go back if they fail."""
    step = update.step
    update.watch_groups(desired)
    if step.direction is Direction.BACK:
        return _roll_to_earlier_state(update, desired)

    # 1. An earlier attempt may have been interrupted on its way back from a failed roll.
    if unfinished := update.notes.undoing:
        message = _undo_failed_roll(update, unfinished)
        if step.journal.is_deploying(unfinished.fingerprint):
            raise Failure(message)  # The same version would only fail again.

    # 2. Update the stack. Neither that nor CloudFormation's rollback may undo a group's scaling.
    specs = group_specs(step, desired)
    update.await_other_operation(keep_live_sizes(step, desired), specs, Direction.FORWARD)
    desired = update.prepared(lambda: keep_live_sizes(step, desired), Direction.FORWARD)
    specs = group_specs(step, desired)
    try:
        stack = update.change_stack(desired, specs, Direction.FORWARD)
    except Failure as error:
        if update.objection and update.ended_as("UPDATE_COMPLETE"):
            # The update completed before it could be cancelled.
            raise _go_back_and_fail(update, update.objection) from None
        raise Failure(f"{error}{_clear_up_failed_update(update, specs)}") from None
    if update.objection:
        raise _go_back_and_fail(update, update.objection)

    # 3. Roll the groups, together unless they are tied. If any fails, all go back.
    try:
        rolls = list(update.rolls(specs, Direction.FORWARD))
        for roll in rolls:
            roll.note_version()
        update.follow_refreshes()
        side_by_side(rolls, _roll_forward, update.note_failure)
    except Failure as error:
        raise _go_back_and_fail(update, str(error)) from None
    return stack


def _roll_forward(roll: Roll) -> None:
    if roll.spec.owner.policy:
        _verify_cloudformations_roll(roll)
    if roll.spec.has_batches:
        _roll_in_batches(roll)


def _roll_in_batches(roll: Roll) -> None:
    """Each batch starts from a fresh look at the group, so a resumed run just carries on."""
    group = roll.look_after_update()
    if roll.note.batches and (roll.waits_for_drains or roll.is_finished(group)):
        group = drain(roll, roll.name)  # An interrupted run may have been waiting for that.
    if roll.is_finished(group):
        roll.check_if_launched_at_once()
        return
    roll.begin(group)
    while not roll.is_finished(group):
        # Nothing is suspended or raised between batches, so the group scales as usual.
        if _wait_between_batches(roll, group):
            group = roll.check_again(group)
        roll.check_still_wanted()
        # Suspend scaling, grow, wait for signals and health, terminate old instances, and resume.
        # Those drain while the roll goes on. Only the last batch waits for them all.
        label = roll.next_batch
        with roll.step.journal.span("batch", label):
            group = roll.step.task(label, replace_batch, roll, label, group)
    roll.record_capacity(group)


def _wait_between_batches(roll: Roll, group: Group) -> bool:
    """Pass the gates that are due, and hold for a pause. Returns whether there was any wait."""
    if roll.direction is not roll.step.direction:
        return False  # A pause must not keep a version that has just failed in service.
    label = f"after batch {roll.note.batches} of {roll.name}"
    gates = roll.rollout.between if roll.gates_are_due else []
    if gates:
        roll.record_capacity(group)  # An approver is told of it.
    was_held = hold_while_paused(roll.step)
    try:
        for entry in gates:
            pass_gate(roll.step, entry.gate, in_roll=label)
    except Halted:
        roll.check_still_wanted()
        roll.step.log.warn(f"{roll.name} is left part-rolled. The next deploy goes on with it.")
        raise
    return hold_while_paused(roll.step) or was_held or bool(gates)


def _verify_cloudformations_roll(roll: Roll) -> None:
    """UPDATE_COMPLETE says nothing of load balancers, or of gates that no batch was left for."""
    has_new_instances = roll.check_cloudformations_roll()
    if has_new_instances and roll.note.gates_owed:
        for entry in roll.rollout.between:
            pass_gate(roll.step, entry.gate, in_roll=f"after the roll of {roll.name}")
        roll.note.gates_owed = False
        roll.save()


def check_rolled_groups(step: StepRun, desired: Desired) -> None:
    """A bake or an approval says nothing of the fleet's health, which may have failed meanwhile."""
    if any(entry.bake or entry.approval for entry in step.spec.ready):
        update = StackUpdate(step, partial(launch, step))
        if rolled := [name for name, note in update.notes.groups.items() if note.brought]:
            specs = [one for one in group_specs(step, desired) if one.name in rolled]
            for roll in update.rolls(specs, Direction.FORWARD):
                roll.check_after_ready_gates()


# The way back is the same pattern, towards the earlier state and with no gates.


class _StillFailing(Failure):
    def __init__(self, groups: Sequence[str]) -> None:
        super().__init__(
            f"The stack has its earlier template and parameters, but {', '.join(groups)} STILL "
            "LAUNCHES THE FAILED VERSION: it comes from an earlier run, or from an SSM or NoEcho "
            "parameter, which cannot be put back. Deploy a good version."
        )


def _roll_to_earlier_state(update: StackUpdate, earlier: Desired) -> Stack:
    """Restore the stack, and then its instances: for a rollback, or after a failed roll."""
    step = update.step
    earlier = with_values_of_before(step, earlier)
    update.await_other_operation(earlier, group_specs(step, earlier), Direction.BACK)

    def state_to_send() -> Desired:
        stack = step.stack.look()
        if stack and is_unchanged(step, earlier, stack):
            return earlier
        # Until its instances are back, a group does not shrink, and is rolled as safely as before.
        return in_transit(step, undo_own_sizes(step, earlier))

    update.note_versions_brought(group_specs(step, earlier))
    update.drop_refreshes()
    sent = update.prepared(state_to_send, Direction.BACK)
    specs = group_specs(step, sent)
    stack = update.change_stack(sent, specs, Direction.BACK)
    _roll_back_instances(update, specs)
    end_transit(step, earlier)
    return step.stack.look() or stack


def _roll_back_instances(update: StackUpdate, specs: Sequence[GroupSpec]) -> None:
    update.follow_refreshes()
    still_failing = []
    for roll in update.rolls(specs, Direction.BACK):
        # Rolling such a group would finish, with no gates, the very roll that is being undone.
        if roll.still_launches_failed_version():
            still_failing.append(roll.name)
        elif roll.spec.has_batches:
            _roll_in_batches(roll)
    if still_failing:
        raise _StillFailing(still_failing)


def _go_back_and_fail(update: StackUpdate, cause: str) -> Failure:
    """Journal that the roll has failed, go back, and give the failure to raise."""
    return Failure(_undo_failed_roll(update, update.note_failure(cause)))


def _undo_failed_roll(update: StackUpdate, undo: UndoNote) -> str:
    """Go back to the stack and the instances of before the run, and say how that went."""
    step = update.step
    step.halt.request()
    step.halt.commit()
    outcome = (
        "This run did not change the stack, so it still launches that version. Deploy "
        "a good one, or run `phasegate rollback` to undo the run that brought it."
    )
    if step.record.before:
        step.log.warn(f"{undo.cause} Going back to the earlier version.")
        rejected = update.targets()
        try:
            _roll_to_earlier_state(update, previous_state(step, step.record.before))
            if same := [
                name for name, now in update.targets().items() if rejected.get(name) == now
            ]:
                raise _StillFailing(same)
            step.record.is_back = True
            outcome = f"The stack {step.stack.name} and its instances are back on the old version."
        except _StillFailing as error:
            outcome = str(error)
        except Failure as error:
            outcome = f"Going back failed too: {error} Mend that, then run `phasegate rollback`."
    update.notes.undoing = None
    update.save()
    return f"{undo.cause} {outcome}"


def _clear_up_failed_update(update: StackUpdate, specs: Sequence[GroupSpec]) -> str:
    """CloudFormation's own rollback leaves new instances running, unless a policy replaces them.

    Returns what to add to the failure's message.
    """
    try:
        if update.ended_as("UPDATE_ROLLBACK_COMPLETE"):
            update.expect_no_change()
            update.drop_refreshes()
            _roll_back_instances(update, [one for one in specs if one.name in update.notes.groups])
    except Failure as error:
        return f" Replacing the instances that it had launched failed too: {error}"
    try:
        undo_preparation(update.step)
    except Failure as error:
        return f" Giving its groups their own sizes and UpdatePolicy again failed too: {error}"
    return ""


def restore_interrupted_batches(step: StepRun) -> None:
    """Give up a batch that a kill cut short, before any stack update can resize its group."""
    for name, hold in step.journal.stack.repairs.owed_holds.items():
        if held_group(step, name) and (stack := step.stack.look()) and stack.busy:
            continue  # CloudFormation's roll is still going, so its schedule stays held.
        step.log.info(f"{left_behind(name, hold)} Putting that back.")
        try:
            GroupChanges(GroupReader(step, name, hold.group), GroupNote(name=hold.group)).restore()
        except (Failure, AwsError) as error:
            # Nothing has changed yet, so there is nothing to roll back either.
            raise Stopped(f"{left_behind(name, hold)} {error}") from None


def see_roll_out(step: StepRun) -> None:
    """Follow the operation in flight on a stack that is not deployed. It may need our signals."""
    stack = step.stack.look()
    specs = group_specs(step, present_state(step, stack)) if stack and stack.deployed else []
    update = StackUpdate(step, partial(launch, step))
    with update.supervised(specs, Direction.FORWARD):
        settle(step)
