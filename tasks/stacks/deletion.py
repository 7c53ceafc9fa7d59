"""Deleting a stack."""

from collections.abc import Callable

from phasegate.tasks.run.step_run import Work
from phasegate.tasks.stacks.facts import Stack
from phasegate.tasks.stacks.operations import follow, start
from phasegate.tasks.stacks.settle import settle


def delete_stack(work: Work, vet: Callable[[Stack], None] | None = None) -> None:
    """`vet` sees the stack at the last moment, and raises Failure to keep it."""
    stack, earlier = work.look(), work.record.operation
    # Our own create may be waiting hours for signals that nobody wants any more.
    own_create = earlier and stack and earlier.stack_id == stack.id and earlier.kind == "CREATE"
    if not (own_create and stack and stack.status == "CREATE_IN_PROGRESS"):
        stack = settle(work)
    if stack:
        if vet:
            vet(stack)
        follow(work, start(work, stack, "DELETE", "delete_stack"), {})
