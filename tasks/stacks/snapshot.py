"""A stack as it was before the run changed it, which is what a rollback goes back to."""

from phasegate.blueprints.cfn.template import parse_template
from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.stacks.desired import Desired, visible_parameters
from phasegate.tasks.stacks.facts import Stack
from phasegate.tasks.stacks.outputs import referenced_ids, shown_outputs
from phasegate.tasks.state.records import Snapshot


def take_snapshot(step: StepRun, stack: Stack) -> Snapshot:
    # This comes first, since it has the stack's secret parameters masked too.
    outputs = shown_outputs(step, stack)
    return Snapshot(
        template=step.journal.keep_template(step.stack.template_as_sent(stack).text),
        parameters=shown_parameters(step, stack),
        tags=stack.own_tags,
        capabilities=stack.capabilities,
        service_role=stack.service_role,
        outputs=outputs,
        ids=referenced_ids(step),
        applied=step.journal.stack.applied,
    )


def shown_parameters(step: StepRun, stack: Stack) -> dict[str, str | None]:
    """None where the value is secret."""
    visible = visible_parameters(step.stack.template(stack), stack)
    return {
        name: value if name in visible and not step.secrets.found_in(value) else None
        for name, value in stack.parameters.items()
    }


def present_state(step: StepRun, stack: Stack) -> Desired:
    return Desired(step.stack.template(stack), dict.fromkeys(stack.parameters), {}, (), None)


def previous_state(step: StepRun, before: Snapshot) -> Desired:
    text = step.journal.template(before.template)
    return Desired(
        parse_template(text, f"the earlier template of {step.stack.name}"),
        before.parameters,
        before.tags,
        tuple(sorted({*before.capabilities, *step.spec.capabilities})),
        before.service_role,
        restores=True,
    )
