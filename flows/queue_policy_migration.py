"""Migrate SQS queue policies in two phases: release, then adopt.

A queue holds one policy document. CloudFormation clears it when the resource that wrote it is
deleted or lets go of the queue, even if another resource has written a new one since. So moving a
queue from one QueuePolicy to another in a single update leaves it with none.

The invariant: at no moment is a queue without a policy, if it had one and should end with one.
Take one policy, Shared, on the queues A and B, which is split into PolicyA and PolicyB:

                     the stack holds                   A has    B has
    before           Shared                            old      old
    1. pin           Shared, retained                  old      old
       release       none of them                      old      old
    2. adopt         PolicyA and PolicyB, retained     new A    new B
       unpin         PolicyA and PolicyB               new A    new B

That is 4 updates and 0 clears. The plain way is 1 update, whose cleanup deletes Shared after the
new policies have written, and so clears both queues. The new policies are retained while they are
created because a rollback of that update would delete them, and clear the queues too.

The strategies `detach-attach` and `ordered` take fewer updates, and accept a measured gap.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import ParamSpec, TypeVar

from prefect import flow

from phasegate.tasks import phase
from phasegate.tasks.launch import StackChange
from phasegate.tasks.queue_policies import templates
from phasegate.tasks.queue_policies.checks import (
    check_retain_held,
    confirm_owners,
    keep_what_heirs_wrote,
    new_owners,
)
from phasegate.tasks.queue_policies.handover import Heirs, leave_unfinished
from phasegate.tasks.queue_policies.move import Move, move_for_deletion, move_for_update
from phasegate.tasks.queue_policies.safeguard import Safeguard, save_policies
from phasegate.tasks.queue_policies.saved_policies import all_saved
from phasegate.tasks.queue_policies.stack_policies import DeployedPolicies
from phasegate.tasks.queue_policies.updates import with_deletion_guard
from phasegate.tasks.run.host import Declaration
from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.stacks.desired import Desired
from phasegate.tasks.stacks.facts import Stack, next_move

P = ParamSpec("P")
T = TypeVar("T")

_FLOW_NAME = "phasegate-queue-policy-migration"
_RUN_NAME = "queue policy migration"


def with_migration(step: StepRun, desired: Desired, change_stack: StackChange) -> Stack:
    """Change a stack: in phases if a queue's policy moves, and otherwise in one update."""
    desired = with_deletion_guard(step, desired)
    move = move_for_update(step, desired)
    if move is None:
        return change_stack(desired)
    return step.subflow(_RUN_NAME, queue_policy_migration, move, desired, change_stack)


@flow(name=_FLOW_NAME, validate_parameters=False)
def queue_policy_migration(move: Move, desired: Desired, change_stack: StackChange) -> Stack:
    """Release queues from their old policies, then have the new policies adopt them."""
    migration, old = move.migration, move.index.deployed(move.step)

    # Every queue's policy is saved first. It is put back if it vanishes, or if a phase fails.
    guard = save_policies(move)
    with guard.watching():
        # 1. Release: the old policies leave the stack, and their documents stay on the queues.
        if old and migration.release:
            _pin(guard, old, desired, change_stack)
            stack = _phase(guard, "release", phase.release, move, old, desired, change_stack)
            check_retain_held(move, stack)
        elif old and migration.detach:
            _phase(guard, "detach", phase.detach, move, old, desired, change_stack)

        # 2. Adopt: the new policies write over those documents, along with all other changes.
        adopting, adopt_label, unpin_label = _adoption(move, desired)
        needs_unpin = adopting is not desired
        with guard.adopting():
            stack = _phase(guard, adopt_label, phase.adopt, adopting, change_stack)
        _phase(guard, "read back", phase.read_back, guard, stack, last=not needs_unpin)

        # The stack ends on the user's own template, byte for byte.
        if needs_unpin:
            stack = _phase(guard, unpin_label, phase.unpin, desired, change_stack)
            confirm_owners(move, new_owners(guard, stack), last=True)
    return stack


def _pin(
    guard: Safeguard, old: DeployedPolicies, final: Desired | None, change_stack: StackChange
) -> None:
    """A policy that its author has retained needs no pin."""
    if guard.move.migration.pin:
        _phase(guard, "pin", phase.pin, guard.move, old, final, change_stack)
        keep_what_heirs_wrote(guard)


def _adoption(move: Move, desired: Desired) -> tuple[Desired, str, str]:
    """The state in which the new policies are created, and the names of the two last phases."""
    migration, new = move.migration, move.index.desired(move.step)
    assert new is not None
    if migration.waits:
        ordered = templates.ordered(new.template, migration.waits)
        return replace(desired, template=ordered), "ordered update", "remove the DependsOn"
    label = "attach" if migration.strategy == "detach-attach" else "adopt"
    pinned = templates.pinned(new.template, migration.adopt)
    if pinned is not new.template:
        return replace(desired, template=pinned), label, "unpin"
    return desired, label if migration.adopt or migration.detach else "update", "unpin"


def _phase(
    guard: Safeguard, label: str, task: Declaration[P, T], *args: P.args, **kwargs: P.kwargs
) -> T:
    """Run a phase's task, then check that no queue was found without a policy during it."""
    step, title = guard.move.step, f"queue policies: {label}"
    with step.journal.span("phase", title):
        step.log.progress(title)
        result = step.task(title, task, *args, **kwargs)
        guard.check_after(label)
    return result


# A queue can also move to another stack. Its old stack then makes only the first phase, and the new
# one, its heir, only the second, in either order.


def delete_with_migration(
    step: StepRun, change_stack: StackChange, delete_stack: Callable[[], None]
) -> None:
    """Delete a stack, without clearing a queue whose policy another stack is to have."""
    stack = step.stack.look()
    move = move_for_deletion(step, stack) if stack else None
    if move is None:
        delete_stack()
        return
    can_pin = next_move(stack) == "update" and not move.migration.refusal
    pin_with = change_stack if can_pin else None
    step.subflow(_RUN_NAME, release_by_deletion, move, pin_with, delete_stack)


@flow(name=_FLOW_NAME, validate_parameters=False)
def release_by_deletion(
    move: Move, change_stack: StackChange | None, delete_stack: Callable[[], None]
) -> None:
    """Pin a stack's policies, then delete the stack."""
    guard, old = save_policies(move), move.index.deployed(move.step)
    with guard.watching():
        # A stack that cannot be updated cannot be pinned. The watch then puts its policies back.
        if old and change_stack:
            _pin(guard, old, None, change_stack)
        delete_stack()
        guard.look()


def finish_moves_between_steps(steps: Mapping[str, StepRun]) -> None:
    """After the last step: whichever stack wrote last, each queue gets its new owner's policy."""
    givers = [saved for saved in all_saved(steps) if saved.passed_on]
    if not all(step.is_ready for step in steps.values()):
        for giver in givers:
            leave_unfinished(giver)
    elif givers:
        heirs = Heirs(steps)
        for giver in givers:
            giver.step.task("queue policies: hand over", phase.hand_over, giver, heirs)
