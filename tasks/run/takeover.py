"""Handing a step what any run has left unfinished on its stack, to go on with as its own. Pure."""

from phasegate.tasks.state.notes import MIGRATION_NOTES
from phasegate.tasks.state.records import StepRecord
from phasegate.tasks.state.stack_record import StackRecord


def take_over(record: StepRecord, stack: StackRecord) -> None:
    _take_over_operation(record, stack)
    _take_over_queues(record, stack)


def _take_over_operation(record: StepRecord, stack: StackRecord) -> None:
    own, last = record.operation, stack.operation
    if own and own.outcome:
        # A kill can come between the writes of the two records.
        stack.end(own, record.left_at, record.finished or 0.0)
    if last and stack.in_flight and not (own and own.token == last.token):
        # Its template is in its own run's journal, and it was not this run that asked for it.
        record.operation = last.model_copy(update={"template": "", "replaces": []})
        record.left_at = ""


def _take_over_queues(record: StepRecord, stack: StackRecord) -> None:
    owed, own = stack.repairs.queues, MIGRATION_NOTES.read(record)
    if owed != own.unsettled():
        own.saved, own.released = dict(owed.saved), list(owed.released)
        own.original = owed.original | own.original
        # Only the run that passed a queue on knew whether any step was to take it.
        own.passed_on = {url: own.passed_on.get(url, False) for url in owed.passed_on}
        MIGRATION_NOTES.write(record, own)
