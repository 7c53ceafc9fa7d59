"""What happens to one step. This is where the three patterns are nested.

The patterns call Prefect's flows and tasks through `step.subflow` and `step.task`. Those keep
secrets out of Prefect's records, and do the work exactly once even if Prefect fails.
"""

from dataclasses import replace
from functools import partial

from phasegate.flows.boot_then_gate import boot_in_parallel, delete_with_latches, gate_on_readiness
from phasegate.flows.export_removal import with_exports_in_use
from phasegate.flows.queue_policy_migration import delete_with_migration, with_migration
from phasegate.flows.rolling_update import check_rolled_groups, with_rolls
from phasegate.tasks.action import run_actions
from phasegate.tasks.launch import StackChange, delete_stack, launch
from phasegate.tasks.plan.desired_state import desired_state
from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.stacks.artifacts import store_artifacts, warn_of_changed_files
from phasegate.tasks.stacks.deletion import Vet
from phasegate.tasks.stacks.desired import Desired
from phasegate.tasks.stacks.facts import Stack
from phasegate.tasks.stacks.outputs import shown_outputs
from phasegate.tasks.stacks.secrecy import secrecy_to_be
from phasegate.tasks.state.records import StepState

# The state that a step has reached, and a few words on it.
StepOutcome = tuple[StepState, str]


def deploy_step(step: StepRun) -> StepOutcome:
    summary, desired = "", None
    if step.stack.name:
        desired, warnings = desired_state(step)
        for warning in warnings:
            step.warn_unless_planned(warning)
        store_artifacts(step)
        warn_of_changed_files(step)
        step.record.applied = step.journal.as_applied()
        stack = apply_patterns(step, desired, partial(launch, step))
        # A step's settings can change while its stack does not.
        with step.journal.editing_stack() as stored:
            stored.stack_id, stored.applied = stack.id, step.record.applied
            stored.secrecy = secrecy_to_be(step, desired)
        step.record.outputs = shown_outputs(step, stack)
        summary = "unchanged"
        if step.record.changed:
            summary = "created" if step.record.created else "updated"
    if not step.is_ready:  # A step that has kept an export is run a second time.
        run_actions(step)
        gate_on_readiness(step)
        if desired:
            check_rolled_groups(step, desired)
    return "ready", summary


def skip_step(step: StepRun) -> StepOutcome:
    """For a step that `--only` leaves out. Later steps get its outputs as they are."""
    if step.stack.name and (stack := step.stack.look()):
        step.record.outputs = shown_outputs(step, stack)
        step.publish_outputs(stack.outputs)
    step.boot.publish(lambda now: replace(now, finished=True))
    return "skipped", ""


def apply_patterns(step: StepRun, desired: Desired, change_stack: StackChange) -> Stack:
    """Bring a stack to a state, forwards or back. A pattern with no work passes straight through.

    Boot is outermost, because the instances that a roll launches need their latch opened. The
    migration is innermost, because the way back from a failed roll must be a safe migration too.
    """

    def migrate(desired: Desired) -> Stack:
        return with_migration(step, desired, change_stack)

    def migrate_then_roll(desired: Desired) -> Stack:
        return with_rolls(step, desired, migrate)

    def boot(desired: Desired) -> Stack:
        return boot_in_parallel(step, desired, migrate_then_roll)

    stack = with_exports_in_use(step, desired, boot)
    step.publish_outputs(stack.outputs)
    return stack


def delete_step(step: StepRun, vet: Vet | None = None) -> StepOutcome:
    """Delete a step's stack, if it is still there, and its latches."""

    def delete() -> None:
        step.task("delete", delete_stack, step, vet)

    def release_queues_then_delete() -> None:
        delete_with_migration(step, partial(launch, step), delete)

    delete_with_latches(step, release_queues_then_delete)
    return "deleted", ""
