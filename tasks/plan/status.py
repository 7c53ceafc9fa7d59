"""How a blueprint's stacks stand."""

from dataclasses import dataclass, field

from phasegate.tasks.bootstrap.plan import boot_warnings
from phasegate.tasks.drift.model import Drift
from phasegate.tasks.drift.survey import survey_drift
from phasegate.tasks.evidence.kept_instances import find_kept
from phasegate.tasks.plan.removal import dropped_warning
from phasegate.tasks.plan.repairs import find_repairs, lesser_repairs, out_of_reach
from phasegate.tasks.plan.steps import each_step
from phasegate.tasks.queue_policies.drift import policy_warnings
from phasegate.tasks.rollouts.plan import roll_warnings
from phasegate.tasks.run.mode import Goal
from phasegate.tasks.run.run import Run
from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.run.steps import Steps
from phasegate.tasks.stacks.facts import next_move
from phasegate.tasks.stacks.outputs import shown_outputs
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
    account: str = ""
    # The ids of the failed instances that `keep_failed` has left running.
    kept_instances: list[str] = field(default_factory=list)


@dataclass
class Status:
    blueprint: str
    steps: list[StepStatus]
    holders: list[Holder]
    last_run: RunRecord | None
    environment: str = ""
    notes: list[str] = field(default_factory=list)
    # None unless it was asked for.
    drift: Drift | None = None


def read_status(run: Run, *, with_drift: bool = False) -> Status:
    steps = Steps.for_planning(run, Goal.DEPLOY, "status")
    return Status(
        run.blueprint.name,
        _step_statuses(steps),
        run.environment.locks.holders(run.record.stacks),
        run.state.history.current(),
        run.environment.identity.label,
        run.secrets.scrub_values(out_of_reach(steps)),
        survey_drift(steps) if with_drift else None,
    )


def _step_statuses(steps: Steps) -> list[StepStatus]:
    """One for each step that has a stack."""
    find_repairs(steps)  # A read that is refused here is refused again below.
    found = {
        name: StepStatus(name, step.stack.name, step.aws.region, account=step.aws.account)
        for name, step in steps.items()
        if step.stack.name
    }

    def read(step: StepRun) -> None:
        if step.name in found:
            _read_into(found[step.name], step)

    for name, refusal in each_step(steps, {}, read).items():
        found[name].warnings.append(refusal)
    for status in found.values():
        status.warnings = steps.run.secrets.scrub_values(status.warnings)
    return list(found.values())


def _read_into(status: StepStatus, step: StepRun) -> None:
    """What has been read stays, even if a later read is refused."""
    stack = step.stack.look()
    status.status = stack.status if stack else None
    for kept in find_kept(step):
        status.kept_instances.append(kept.id)
        status.warnings.append(f"{kept}, is kept out of service until the next deploy or destroy.")
    if stack is None:
        return
    status.outputs = shown_outputs(step, stack)
    if step.is_dropped:
        status.warnings.append(dropped_warning(step))
    status.warnings += lesser_repairs(step)
    if next_move(stack) == "refuse":
        status.warnings.append(explain_stuck(step, stack))
    status.warnings += (
        boot_warnings(step, stack) + roll_warnings(step, stack) + policy_warnings(step, stack)
    )
