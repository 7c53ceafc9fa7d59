"""How a blueprint's stacks stand."""

from dataclasses import dataclass, field

from phasegate.tasks.bootstrap.plan import boot_warnings
from phasegate.tasks.plan.steps import each_step
from phasegate.tasks.queue_policies.drift import policy_warnings
from phasegate.tasks.rollouts.plan import roll_warnings
from phasegate.tasks.run.mode import Goal
from phasegate.tasks.run.run import Run
from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.run.steps import Steps
from phasegate.tasks.stacks.desired import revealing_outputs
from phasegate.tasks.stacks.facts import next_move
from phasegate.tasks.stacks.stuck import explain_stuck
from phasegate.tasks.state.lock import Holder
from phasegate.tasks.state.records import RunRecord


@dataclass
class StepStatus:
    step: str
    stack: str
    region: str
    # None where there is no such stack, and UNKNOWN where it could not be read.
    status: str | None = "UNKNOWN"
    outputs: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


@dataclass
class Status:
    blueprint: str
    steps: list[StepStatus]
    holders: list[Holder]
    last_run: RunRecord | None


def step_statuses(run: Run) -> list[StepStatus]:
    """One for each step that has a stack."""
    steps = Steps.for_planning(run, Goal.DEPLOY, "status")
    found = {
        name: StepStatus(name, step.stack.name, step.aws.region)
        for name, step in steps.items()
        if step.stack.name
    }

    def read(step: StepRun) -> None:
        if step.name in found:
            _read_into(found[step.name], step)

    for name, refusal in each_step(steps, {}, read).items():
        found[name].warnings.append(refusal)
    for status in found.values():
        status.warnings = run.secrets.scrub_values(status.warnings)
    return list(found.values())


def _read_into(status: StepStatus, step: StepRun) -> None:
    """What has been read stays, even if a later read is refused."""
    stack = step.stack.look()
    status.status = stack.status if stack else None
    if stack is None:
        return
    status.outputs = step.secrets.scrub_values(stack.outputs)
    if template := step.blueprint.templates.get(step.name):
        status.outputs |= revealing_outputs(template, stack)
    if next_move(stack) == "refuse":
        status.warnings.append(explain_stuck(step, stack))
    status.warnings += (
        boot_warnings(step, stack) + roll_warnings(step) + policy_warnings(step, stack)
    )
