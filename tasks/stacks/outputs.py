"""What the journal keeps of a stack's outputs and physical ids."""

from phasegate.tasks.run.secrets import MASK
from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.stacks.facts import Stack
from phasegate.tasks.stacks.secrecy import hide_secrets


def shown_outputs(step: StepRun, stack: Stack) -> dict[str, str]:
    """The outputs with secrets masked."""
    secret = hide_secrets(step, stack).outputs
    shown: dict[str, str] = step.secrets.scrub_values(stack.outputs)
    # A value that is too short to be masked in a text is still masked under its own name.
    return shown | {name: MASK for name in secret if MASK not in shown.get(name, MASK)}


def referenced_ids(step: StepRun) -> dict[str, str]:
    """The physical ids that other steps' parameters use, each under `Resource.id`."""
    names = step.referenced_resources
    found = step.stack.resources() if names else {}
    return {
        f"{name}.id": step.secrets.scrub(found[name].physical_id) for name in names & found.keys()
    }
