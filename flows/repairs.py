"""Settling what earlier runs have left on the stacks, before a command changes anything else."""

from phasegate.flows.rolling_update import restore_interrupted_batches, see_roll_out
from phasegate.tasks.bootstrap.interrupted import fail_closed_latches
from phasegate.tasks.evidence.kept_instances import terminate_planned
from phasegate.tasks.queue_policies.recovery import protect_bare_queues
from phasegate.tasks.queue_policies.saved_policies import SavedPolicies
from phasegate.tasks.run.mode import Goal
from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.run.steps import Steps
from phasegate.tasks.stacks.change_sets import discard_leftovers


def settle_repairs(steps: Steps) -> None:
    """It does not matter which run left them, nor whether this command is about those stacks."""
    for step in steps.values():
        restore_interrupted_batches(step)
    for step in steps.values():
        protect_bare_queues(step)
    for step in steps.values():
        discard_leftovers(step)
        terminate_planned(step)
    for step in steps.values():
        if step.is_dropped and steps.goal is Goal.DEPLOY:
            _see_out(step)


def _see_out(step: StepRun) -> None:
    """No step is left to finish a dropped stack's work, so it is brought to rest here."""
    if step.record.in_flight:
        fail_closed_latches(step, "its step has left the blueprint")
        see_roll_out(step)
        protect_bare_queues(step)
    saved = SavedPolicies(step)
    if saved.notes.saved:
        saved.notes.saved = {}
        saved.save()
