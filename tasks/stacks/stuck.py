"""Stacks that no deploy can move, and the way out of each."""

from contextlib import suppress

from phasegate.tasks.control.errors import AwsError
from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.stacks.facts import Stack, StackResource

# The statuses that `phasegate recover` can mend, each with the call that does it.
RECOVERY_CALLS = {
    "UPDATE_ROLLBACK_FAILED": "continue_update_rollback",
    "UPDATE_FAILED": "rollback_stack",
}

_STILL_LIVE = (
    "It still has live resources, so a deploy will not delete it. "
    "Mend the cause, then run `phasegate destroy --only {step}`."
)
_WAYS_OUT = {
    "UPDATE_ROLLBACK_FAILED": (
        "Mend the cause, then run `phasegate recover` to continue the rollback. "
        "Add `--skip {step}.RESOURCE` for one that cannot be mended."
    ),
    "UPDATE_FAILED": "Its rollback was disabled. Run `phasegate recover` to roll it back.",
    "ROLLBACK_FAILED": _STILL_LIVE,
    "DELETE_FAILED": _STILL_LIVE,
}


def failed_resources(step: StepRun, stack: Stack) -> list[StackResource]:
    step.learn_secrets()
    with suppress(AwsError):
        resources = step.stack.reader.resources(stack.id).values()
        return [resource for resource in resources if resource.status.endswith("_FAILED")]
    return []


def explain_stuck(step: StepRun, stack: Stack) -> str:
    causes = [
        f"{resource.logical_id} is {resource.status}: {resource.reason.rstrip('.')}."
        for resource in failed_resources(step, stack)
    ]
    way_out = _WAYS_OUT.get(stack.status, "It needs a person: see its events in CloudFormation.")
    parts = [f"The stack {stack.name} is {stack.status}.", *(causes or [stack.reason])]
    return " ".join(filter(None, [*parts, way_out.format(step=step.name)]))
