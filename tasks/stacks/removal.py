"""Deleting a stack."""

from phasegate.tasks.stacks.operations import follow, start
from phasegate.tasks.stacks.settling import settle
from phasegate.tasks.work import Work


def delete_stack(work: Work) -> None:
    """The caller has made sure that this loses nothing without consent."""
    stack, earlier = work.look(), work.record.operation
    # Our own create may be waiting hours for signals that nobody wants any more.
    own_create = earlier and stack and earlier.stack_id == stack.id and earlier.kind == "CREATE"
    if not (own_create and stack and stack.status == "CREATE_IN_PROGRESS"):
        stack = settle(work)
    if stack:
        follow(work, start(work, stack, "DELETE", "delete_stack"), {})
