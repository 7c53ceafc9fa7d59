"""One step's part of the journal: its record in the run, and its stack's own record."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

from phasegate.blueprints.problems import InputError
from phasegate.runtime import clock
from phasegate.runtime.threads import new_reentrant_lock
from phasegate.tasks.aws.consistency import Lag
from phasegate.tasks.control.errors import Failure
from phasegate.tasks.run.applied_steps import record_step
from phasegate.tasks.run.fingerprint import is_same_release
from phasegate.tasks.run.mode import Direction
from phasegate.tasks.run.run import Run
from phasegate.tasks.state.notes import Notes
from phasegate.tasks.state.records import (
    AppliedStep,
    Identity,
    Operation,
    Span,
    StepRecord,
    StepState,
)
from phasegate.tasks.state.stack_record import Owner, StackRecord

T = TypeVar("T")


class StepJournal:
    """Only the step's own threads write through it."""

    def __init__(self, run: Run, name: str, record: StepRecord, direction: Direction) -> None:
        self._run, self._name, self._direction = run, name, direction
        self.record = record
        # A step that has only gates gets a blank one, which is never stored.
        self.stack = run.state.stack(record.place) if record.stack else StackRecord(place="")
        self._writing = new_reentrant_lock()

    @property
    def run_id(self) -> str:
        return self._run.record.id

    @property
    def environment(self) -> Identity:
        return self._run.environment.identity

    @property
    def written_entries(self) -> dict[str, str]:
        """What this process has written to the ledger of the step's actions, by path."""
        return self._run.written_entries[self._name]

    @property
    def is_rehearsal(self) -> bool:
        return self._run.record.kind == "rehearse"

    @property
    def fingerprint(self) -> str:
        """That of the blueprint and inputs which the run last deployed."""
        return self._run.record.fingerprint

    def is_deploying(self, fingerprint: str) -> bool:
        """Whether the run is deploying the blueprint and inputs that have that fingerprint."""
        return is_same_release(fingerprint, self.fingerprint)

    @property
    def owner(self) -> Owner | None:
        """What the stack's record says of the run's environment."""
        return self.stack.owners.get(self._run.state.key)

    def save(self) -> None:
        """Write the step's record. Do this before the change that it describes."""
        with self._writing:
            self._run.save_step(self.record)

    @contextmanager
    def editing_stack(self) -> Iterator[StackRecord]:
        """Change the stack's own record, and write it."""
        with self._writing:
            yield self.stack
            self._save_stack()

    def _save_stack(self) -> None:
        """Nothing is written unless the record has changed."""
        with self._writing:
            if self.record.stack:
                self._run.save_stack(self.stack)

    def as_applied(self) -> AppliedStep:
        """Today's step, as it is recorded. Call it once the step's secrets have been read."""
        run = self._run
        return record_step(run.blueprint, self._name, run.environment.places, run.secrets)

    def let_go(self) -> None:
        """The environment no longer uses the stack."""
        with self.editing_stack():
            if owner := self.owner:
                owner.uses = False

    def begin_operation(self, operation: Operation) -> None:
        """Write an operation down, before AWS is asked for it."""
        self.record.operation, self.record.is_back = operation, False
        self.save()
        with self.editing_stack() as stack:
            stack.begin(operation, self._run.journal.folder)

    def end_operation(self, operation: Operation) -> None:
        self.save()
        with self.editing_stack() as stack:
            stack.end(operation, self.record.left_at, clock.now())

    def cancel_operation(self, operation: Operation) -> None:
        """It was written down, and AWS never began it."""
        with self.editing_stack() as stack:
            if stack.is_at(operation):
                stack.operation = None
        self.record.operation = None
        self.save()

    def save_notes(self, kind: Notes[T], value: T) -> None:
        with self._writing:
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
        # A report shows the times of the way forward, so a rollback has its own.
        if self._direction is Direction.FORWARD:
            if state == "running":
                record.started, record.finished = record.started or clock.now(), None
            else:
                record.finished = clock.now()
        elif state == "running":
            record.undo_started, record.undo_finished = clock.now(), None
        else:
            record.undo_finished = clock.now()
        self._run.events.emit("state", self._name, message, record.shown_state)
        if state != "running":
            self.save()
            self._save_stack()

    @contextmanager
    def span(self, kind: str, label: str) -> Iterator[Span]:
        """Time something for the reports."""
        span = Span(kind=kind, label=self._run.secrets.scrub(label), start=clock.now())
        self.record.spans.append(span)
        outcome = "stopped"
        try:
            yield span
            outcome = "done"
        except Failure:
            outcome = "failed"
            raise
        finally:
            span.end, span.outcome = clock.now(), outcome

    def keep_template(self, text: str) -> str:
        """Store a template's text, and give the key to read it by."""
        return self._run.journal.keep_template(self._run.state.history.record.id, text)

    def template(self, key: str) -> str:
        return self._run.journal.template(key)

    def remember_spelling(self, sent: str) -> None:
        self._run.journal.remember_spelling(self.record.place, sent)

    def restore_spelling(self, returned: str) -> str:
        return self._run.journal.restore_spelling(self.record.place, returned)

    def last_change(self) -> StepRecord | StackRecord:
        """The record of the last operation that a read of the stack may still not show."""
        own, last = self.record.operation, self.stack.operation
        is_recent = clock.now() - self.stack.ended < Lag.LAST_RUN
        if last and is_recent and self.stack.left_at not in ("", last.revision):
            return self.record if own and own.token == last.token else self.stack
        return self.record

    def template_at(self, stack_id: str, revision: str) -> str | None:
        """The text that the stack has at that revision, if phasegate's operation led to it."""
        for change in (self.record, self.stack):
            last = change.operation
            if not (last and last.template and last.succeeded):
                continue
            if (last.stack_id, change.left_at) == (stack_id, revision):
                journal, layout = self._run.journal, self._run.state.layout
                keeper = journal if change is self.record else layout.journal(self.stack.journal)
                with suppress(InputError):  # CloudFormation can stand in for a copy that is lost.
                    return keeper.template(last.template)
        return None
