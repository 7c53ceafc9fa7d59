"""Deleting a stack."""

import time

from phasegate.tasks.errors import AwsError
from phasegate.tasks.stacks.change_sets import new_token
from phasegate.tasks.stacks.operations import follow
from phasegate.tasks.stacks.settling import settle
from phasegate.tasks.state.records import Operation
from phasegate.tasks.work import Work


def delete_stack(work: Work) -> None:
    """The caller has made sure that this loses nothing without consent."""
    stack, earlier = work.look(), work.record.operation
    # Our own create may be waiting hours for signals that nobody wants any more.
    own_create = earlier and stack and earlier.stack_id == stack.id and earlier.kind == "CREATE"
    if not (own_create and stack and stack.status == "CREATE_IN_PROGRESS"):
        stack = settle(work)
    if stack is None:
        return
    operation = work.record.operation = Operation(
        kind="DELETE",
        token=new_token(work),
        stack_id=stack.id,
        revision=stack.revision,
        started=time.time(),
        restoring=work.run.restoring,
    )
    work.save()
    try:
        # By id, so that a retry can never reach a new stack of the same name.
        work.aws.call(
            "cloudformation", "delete_stack", StackName=stack.id, ClientRequestToken=operation.token
        )
    except AwsError:
        work.record.operation = None
        raise
    follow(work, operation, {})
