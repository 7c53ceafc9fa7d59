"""What the journal keeps of a stack's outputs and physical ids."""

from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.stacks.desired import revealing_outputs
from phasegate.tasks.stacks.facts import Stack


def shown_outputs(step: StepRun, stack: Stack) -> dict[str, str]:
    """The outputs with secrets masked.

    A NoEcho value that the blueprint does not set is unknown to the run, and so cannot be found
    and masked. An output that is built from one is masked whole.
    """
    outputs: dict[str, str] = step.secrets.scrub_values(stack.outputs)
    if template := step.blueprint.templates.get(step.name):
        outputs |= revealing_outputs(template, stack, known=step.spec.parameters)
    return outputs


def referenced_ids(step: StepRun) -> dict[str, str]:
    """The physical ids that other steps' parameters use, each under `Resource.id`."""
    names = step.referenced_resources
    found = step.stack.resources() if names else {}
    return {
        f"{name}.id": step.secrets.scrub(found[name].physical_id) for name in names & found.keys()
    }
