"""Waiting for a stack to be at rest, picking up the run's own operation if there is one."""

import time

from phasegate.tasks.run.step_run import Work
from phasegate.tasks.runtime.errors import AwsError
from phasegate.tasks.runtime.waits import Pending
from phasegate.tasks.stacks.change_sets import was_executed
from phasegate.tasks.stacks.desired import Desired
from phasegate.tasks.stacks.events import signal_waits
from phasegate.tasks.stacks.facts import Stack
from phasegate.tasks.stacks.operations import follow
from phasegate.tasks.stacks.reader import is_missing
from phasegate.tasks.state.records import Operation

# How long a read that contradicts the journal is taken to be merely stale.
_STALE_SECONDS = 10.0


def settle(work: Work, desired: Desired | None = None) -> Stack | None:
    """The stack, with no operation in progress.

    Raises Failure if the run's own operation, on its way to `desired`, fails while we watch.
    """
    operation = work.record.operation
    if operation and not operation.outcome:
        _pick_up(work, operation, desired)
    began = time.monotonic()
    told = False

    def look() -> Stack | Pending | None:
        nonlocal told
        stack = work.look()
        if stack and stack.busy:
            if not told and not work.record.operation:
                work.note(f"The stack is {stack.status} for someone else. Waiting for that to end.")
            if not work.committed:
                work.run.check_not_halted()
            told = True
        elif not (_is_stale(work, stack) and time.monotonic() - began < _STALE_SECONDS):
            return stack
        work.forget_look()
        return Pending(stack.status if stack else "not visible yet")

    return work.wait(
        f"the stack {work.step.stack}", look, timeout=work.step.timeout.total_seconds()
    )


def _is_stale(work: Work, stack: Stack | None) -> bool:
    operation, left_at = work.record.operation, work.record.left_at
    if not operation:
        return False
    if stack is None:
        return bool(left_at)
    return stack.id == operation.stack_id and stack.revision == operation.revision != left_at


def has_started(work: Work, operation: Operation) -> bool:
    """Whether an operation that was written down also reached AWS."""
    if operation.change_set_id and was_executed(work, operation.change_set_id):
        return True
    stack = work.stacks.describe(operation.stack_id)
    if operation.kind == "DELETE" and (not stack or stack.status == "DELETE_COMPLETE"):
        return True
    try:
        events = work.stacks.events(operation.stack_id, since=operation.started)
    except AwsError as error:
        if is_missing(error) or error.denied:
            return False
        raise
    return any(event.token == operation.token for event in events)


def _pick_up(work: Work, operation: Operation, desired: Desired | None) -> None:
    work.forget_look()
    if not has_started(work, operation):
        work.record.operation = None
        work.save()
        return
    stack = work.stacks.describe(operation.stack_id)
    kind = operation.kind.lower().replace("_", " ")
    going_forward = stack is not None and stack.busy and "ROLLBACK" not in stack.status
    if going_forward and work.run.restoring and not operation.restoring and kind == "update":
        work.cancel_because = "The run is being rolled back."
    # A rollback that began while phasegate was down may have been caused by its absence:
    # nobody opened the gates or sent the signals. So that one is tried again.
    wanted = desired is not None and desired.aim == operation.aim
    fatal = going_forward and wanted
    work.committed = work.committed or fatal
    now = stack.status if stack else "gone"
    work.note(f"Picked up the {kind} of {work.step.stack} that was interrupted. It is now {now}.")
    waits = signal_waits(desired.template, desired.values(stack)) if desired and wanted else {}
    follow(work, operation, waits, fatal=fatal)
    if operation.outcome != f"{operation.kind}_COMPLETE" and not work.run.restoring:
        work.warn(f"The interrupted {kind} ended in {operation.outcome}. Going on from there.")
