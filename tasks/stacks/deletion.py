"""Deleting a stack."""

from collections.abc import Callable

from phasegate.tasks.evidence.kept_instances import terminate_kept
from phasegate.tasks.run.mode import Direction
from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.stacks.facts import Stack
from phasegate.tasks.stacks.operations import follow, start
from phasegate.tasks.stacks.settlement import settle

# Sees the stack at the last moment, and raises Failure to keep it.
Vet = Callable[[Stack], None]


def delete_stack(step: StepRun, vet: Vet | None = None) -> None:
    stack = step.stack.look()
    # Our own create may be waiting hours for signals that nobody wants any more, so it is cut
    # short. Any other operation is waited for.
    if not (stack and _is_own_create(step, stack)):
        stack = settle(step)
    if stack:
        if vet:
            vet(stack)
        terminate_kept(step)  # They would keep its security groups and subnets from being deleted.
        follow(step, start(step, stack, "DELETE", "delete_stack"), {})


def _is_own_create(step: StepRun, stack: Stack) -> bool:
    if stack.status != "CREATE_IN_PROGRESS":
        return False
    operation = step.record.operation
    if operation:
        return operation.kind == "CREATE" and operation.stack_id == stack.id
    # A teardown has no operation on record, and marks the stacks that its copy created.
    # On a run's way back, that mark is left from the deploy and says nothing of this create.
    is_marked = step.record.created and step.record.stack_id == stack.id
    return is_marked and step.direction is Direction.FORWARD
