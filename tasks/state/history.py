"""The runs of one environment, found through its index. No lookup grows with their number."""

from collections.abc import Callable, Collection, Iterable, Iterator

from phasegate.tasks.state.environment_record import EnvironmentRecord
from phasegate.tasks.state.journal import Journal
from phasegate.tasks.state.layout import Layout, is_shared_index
from phasegate.tasks.state.records import Operation, RunRecord


class History:
    def __init__(self, layout: Layout, record: EnvironmentRecord) -> None:
        self._layout, self.record = layout, record

    @property
    def home(self) -> Journal:
        """Where its new runs go."""
        return self._layout.journal(self.record.folder)

    def journal_of(self, run_id: str) -> Journal:
        return self._layout.journal(self.record.journals.get(run_id, self.record.folder))

    def run(self, run_id: str) -> RunRecord | None:
        """Without its steps. The index is written last, so its copy is the one that counts."""
        for copy in self.record.recent:
            if copy.id == run_id:
                return copy.model_copy(deep=True)
        return self.journal_of(run_id).run(run_id) if run_id in self.record.runs else None

    def with_steps(self, run: RunRecord) -> RunRecord:
        if not run.steps:
            journal = self.journal_of(run.id)
            journal.run(run.id)  # This refuses a damaged file, which a resumed run would overwrite.
            journal.with_steps(run)
        return run

    def runs(self) -> Iterator[RunRecord]:
        """Newest first. Each one beyond the recent ones costs a read."""
        return filter(None, map(self.run, reversed(self.record.runs)))

    def current(self) -> RunRecord | None:
        return self.run(self.record.current)

    def unfinished(self, kind: str) -> RunRecord | None:
        """The run that a command of this kind resumes."""
        run = self.current()
        return run if run and run.unfinished and run.kind == kind else None

    def last_change(self) -> RunRecord | None:
        """The deploy that a rollback undoes."""
        killed = self.unfinished("deploy")
        if killed and self.with_steps(killed).can_be_undone:
            return killed
        return self.run(self.record.last_change)

    def save(self, run: RunRecord) -> None:
        self.journal_of(run.id).save_run(run)
        self.edit(lambda record: record.note(run))

    def edit(self, change: Callable[[EnvironmentRecord], None]) -> None:
        if is_shared_index(self.record.key):
            self.record = self._layout.edit_environment(self.record, change)
        else:
            change(self.record)
            self._layout.save_environment(self.record)

    def delete(self, run_ids: Collection[str]) -> None:
        """The index goes last, so that after a kill it still lists what is left to delete."""
        for run_id in sorted(run_ids):
            self.journal_of(run_id).delete_run(run_id)
        self.edit(lambda record: record.forget(set(run_ids)))

    def delete_unused_templates(self, operations: Iterable[Operation | None]) -> None:
        """`operations` are the last on each stack. Format 1's templates are shared, and stay."""
        steps = [step for run in self.runs() for step in self.with_steps(run).steps]
        holders = [*operations, *(part for one in steps for part in (one.before, one.operation))]
        self.home.delete_templates(self.record.id, {one.template for one in holders if one})
