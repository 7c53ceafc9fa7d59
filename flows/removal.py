"""Carrying out what a plan says of a stack that is to go: in a destroy, a prune or a rollback."""

from functools import partial

from phasegate.flows.step import StepOutcome, delete_step
from phasegate.tasks.control.errors import Failure
from phasegate.tasks.plan.model import Plan
from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.stacks.deletion import Vet
from phasegate.tasks.stacks.diff import ask_consent, lacking_consent
from phasegate.tasks.stacks.facts import Stack
from phasegate.tasks.stacks.inventory import inventory, retained_warnings
from phasegate.tasks.state.records import NO_STACK

_AGAIN = "It was left as it is. Run the command again to see a new plan."


def remove_step(step: StepRun, vet: Vet | None = None) -> StepOutcome:
    """Delete the stack or keep it. By default, `vet` checks the consent to lose data again."""
    planned = step.planned
    if planned.action == "keep":
        if planned.lets_go:
            step.journal.let_go()
        return "kept", " ".join(planned.warnings)
    if planned.action == "checkpoint":
        return "deleted", NO_STACK
    # Nobody has agreed to delete a stack that has appeared since the plan.
    stack = step.stack.look()
    if planned.action == "absent" and stack:
        raise Failure(f"The stack {stack.name} was not there when the plan was made. {_AGAIN}")
    # AWS would refuse too, but only after the patterns had released its queues.
    if stack and step.stack.reader.is_protected(stack):
        raise Failure(f"The stack {stack.name} has gained termination protection. {_AGAIN}")
    step.learn_secrets()
    outcome = delete_step(step, vet or partial(_vet_consent, step))
    step.journal.let_go()
    for warning in retained_warnings(planned.changes):
        step.log.warn(warning)
    return ("deleted", NO_STACK) if planned.action == "absent" else outcome


def _vet_consent(step: StepRun, stack: Stack) -> None:
    """The plan may be old by now, and the stack may have gained a resource that holds data."""
    step.planned.changes = inventory(step.stack.reader, stack)
    if lacking := lacking_consent(step.planned.changes, step.name, step.consent):
        reasons = " ".join(ask_consent(change, step.name) for change in lacking)
        raise Failure(f"The stack {stack.name} has changed since the plan. {_AGAIN} {reasons}")


def kept_lines(plan: Plan) -> list[str]:
    return [
        f"Kept {planned.stack}. {' '.join(planned.warnings)}"
        for planned in plan.steps.values()
        if planned.action == "keep" and planned.warnings
    ]
