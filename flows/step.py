"""What happens to one step: its stack is shaped, changed and gated, or deleted."""

from collections.abc import Callable
from functools import partial

from phasegate.blueprints.language.values import Secret, fill
from phasegate.flows.boot_then_gate import Bootstrapping
from phasegate.flows.queue_policy_migration import Migrating
from phasegate.flows.rolling_update import Rolling
from phasegate.tasks.gate import pass_gate
from phasegate.tasks.run.pattern import Pattern, Proceed
from phasegate.tasks.run.step_run import KnownLater, Work
from phasegate.tasks.stacks.converge import converge, keep_omitted
from phasegate.tasks.stacks.deletion import delete_stack
from phasegate.tasks.stacks.desired import Desired, no_echo
from phasegate.tasks.stacks.facts import Stack
from phasegate.tasks.state.records import StepState

# Outermost first. Instances that a rollout launches need their gate released, and a failed
# rollout's way back must itself be a safe migration.
PATTERNS: tuple[Pattern, ...] = (Bootstrapping(), Rolling(), Migrating())


def desire(work: Work) -> tuple[Desired, list[str]]:
    """The state that the blueprint asks for, and what to tell the user about it."""
    run, step = work.run, work.step
    template = run.blueprint.template_to_send(work.name)
    later: set[str] = set()

    def known(name: str, value: str | Secret | None) -> str | None:
        if isinstance(value, Secret):
            return run.secrets.read(value, work.aws)
        try:
            return fill(value, run.lookup)
        except KnownLater:
            later.add(name)
            return None

    parameters = {name: known(name, value) for name, value in step.parameters.items()}
    for name in no_echo(template):
        run.secrets.hide(parameters.get(name) or "")
    tags = {key: known(f"tag {key}", value) for key, value in step.tags.items()}
    desired = Desired(
        template,
        parameters,
        {key: value for key, value in tags.items() if value is not None},
        tuple(step.capabilities),
        known("service role", step.service_role),
        later=frozenset(later),
    )
    for pattern in PATTERNS:
        desired = pattern.shape(work, desired)
    return keep_omitted(work, desired, work.look())


def apply(work: Work, desired: Desired, innermost: Proceed | None = None) -> Stack:
    proceed: Proceed = innermost or partial(converge, work)
    for pattern in reversed(PATTERNS):
        proceed = partial(pattern.apply, work, proceed=proceed)
    stack = proceed(desired)
    work.outputs = stack.outputs
    return stack


def deploy_step(work: Work) -> tuple[StepState, str]:
    summary = ""
    if work.step.stack:
        work.task("launch", partial(_launch, work))
        summary = "created" if work.record.created else "updated"
        summary = summary if work.record.changed else "unchanged"
    for entry in work.step.ready:
        pass_gate(work, entry.gate)
    return "ready", summary


def _launch(work: Work) -> None:
    desired, notes = desire(work)
    announced = work.run.plan.steps[work.name].warnings if work.run.plan else []
    for note in notes:
        if note not in announced:
            work.warn(note)
    work.record.outputs = work.shown_outputs(apply(work, desired))


def remove_step(work: Work, vet: Callable[[Stack], None] | None = None) -> tuple[StepState, str]:
    proceed: Callable[[], None] = partial(delete_stack, work, vet)
    for pattern in reversed(PATTERNS):
        proceed = partial(pattern.remove, work, proceed)
    work.task("delete", proceed)
    return "deleted", ""
