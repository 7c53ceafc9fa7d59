"""What is left to do for latches once a stack has changed, or has been deleted."""

from collections.abc import Mapping
from dataclasses import replace

from phasegate.blueprints.bootstrap.names import generation_parameter
from phasegate.tasks.bootstrap.generations import Stamp, current_generations
from phasegate.tasks.bootstrap.instance_reports import record_times
from phasegate.tasks.bootstrap.keeper import note_latch
from phasegate.tasks.bootstrap.latch_store import LatchStore
from phasegate.tasks.bootstrap.latches import Latches
from phasegate.tasks.bootstrap.plan import outdated_warning
from phasegate.tasks.run.mode import Direction
from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.stacks.diff import is_retained
from phasegate.tasks.stacks.facts import Stack
from phasegate.tasks.state.notes import BOOT_NOTES


def report_and_prune(step: StepRun, stamps: Mapping[str, Stamp], latches: Latches) -> None:
    """Warn of instances that are left outdated, record boot times, and delete old latches."""
    notes = BOOT_NOTES.read(step.record)
    before = step.record.before.parameters if step.record.before else {}
    for name, stamp in stamps.items():
        if warning := outdated_warning(step, replace(stamp, outdated=latches.outdated(stamp))):
            step.warn_unless_planned(warning)
        was_launched = name in notes and notes[name].generation == stamp.generation
        if was_launched and step.direction is Direction.FORWARD:
            record_times(step, stamp)
            for_rollback = before.get(generation_parameter(name)) or ""
            latches.store.prune(name, (stamp.generation, stamp.previous, for_rollback))


def note_before_deletion(step: StepRun, stack: Stack) -> None:
    """Once the stack has gone, only the journal says that it had latches, and which must stay."""
    template = step.stack.template(stack)
    for name in current_generations(stack):
        note_latch(step, name, retained=is_retained(template, name))
    step.journal.save()
    with step.journal.editing_stack() as stored:
        stored.has_latches = True


def delete_latches(step: StepRun) -> None:
    """A group that its DeletionPolicy retained can still launch, so it keeps its latches."""
    notes = BOOT_NOTES.read(step.record)
    is_generated = (
        step.spec.bootstrap and not step.is_dropped and step.blueprint.generated(step.name)
    )
    if notes or is_generated or step.journal.stack.has_latches:
        retained = [name for name, note in notes.items() if note.retained]
        LatchStore(step.aws, step.stack.name).remove_all(apart_from=retained)
        step.journal.stack.has_latches = False
