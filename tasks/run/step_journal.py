"""One step's part of the journal."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import TypeVar

from phasegate.runtime import clock
from phasegate.runtime.threads import new_reentrant_lock
from phasegate.tasks.control.errors import Failure
from phasegate.tasks.run.mode import Direction
from phasegate.tasks.run.run import Run
from phasegate.tasks.state.notes import Notes
from phasegate.tasks.state.records import Span, StepRecord, StepState

T = TypeVar("T")


class StepJournal:
    """Only the step's own threads write through it."""

    def __init__(self, run: Run, name: str, record: StepRecord, direction: Direction) -> None:
        self._run, self._name, self._direction = run, name, direction
        self.record = record
        self._writing = new_reentrant_lock()

    @property
    def run_id(self) -> str:
        return self._run.record.id

    @property
    def fingerprint(self) -> str:
        """That of the blueprint and inputs which the run last deployed."""
        return self._run.record.fingerprint

    @property
    def resumed(self) -> bool:
        return self._run.resumed

    def save(self) -> None:
        """Write the step's record. Do this before the change that it describes."""
        with self._writing:
            self._run.save_step(self.record)

    def save_notes(self, kind: Notes[T], value: T) -> None:
        kind.write(self.record, value)
        self.save()

    @contextmanager
    def editing(self, kind: Notes[T]) -> Iterator[T]:
        """Change notes that several of the step's threads write. The next save stores them."""
        with self._writing, kind.editing(self.record) as value:
            yield value

    def enter(self, state: StepState, message: str = "") -> None:
        record = self.record
        record.state, record.message = state, self._run.secrets.scrub(message)
        # A report shows the times of the way forward, so a rollback leaves them alone.
        if self._direction is Direction.FORWARD:
            if state == "running":
                record.started, record.finished = record.started or clock.now(), None
            else:
                record.finished = clock.now()
        self._run.events.emit("state", self._name, message, state)
        if state != "running":
            self.save()

    @contextmanager
    def span(self, kind: str, label: str) -> Iterator[None]:
        """Time something for the reports."""
        span = Span(kind=kind, label=self._run.secrets.scrub(label), start=clock.now())
        self.record.spans.append(span)
        outcome = "stopped"
        try:
            yield
            outcome = "done"
        except Failure:
            outcome = "failed"
            raise
        finally:
            span.end, span.outcome = clock.now(), outcome

    def keep_template(self, text: str) -> str:
        """Store a template's text, and give the key to read it by."""
        return self._run.journal.keep_template(text)

    def template(self, key: str) -> str:
        return self._run.journal.template(key)

    def remember_spelling(self, sent: str) -> None:
        self._run.journal.remember_spelling(self.record.place, sent)

    def restore_spelling(self, returned: str) -> str:
        return self._run.journal.restore_spelling(self.record.place, returned)

    def last_change(self) -> StepRecord:
        """The record of the stack's last operation: this run's, or one that has only just ended."""
        if self.record.operation:
            return self.record
        return self._run.just_changed(self.record.place) or self.record

    def recent_records(self, runs: int) -> Iterator[StepRecord]:
        """This stack's records in the last so many runs, newest first."""
        journal = self._run.journal
        for run in islice(journal.runs(self._run.record.stacks), runs):
            yield from (
                one for one in journal.with_steps(run).steps if one.place == self.record.place
            )
