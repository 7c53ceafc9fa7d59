"""Reading a journal of format 1 into the records that format 2 adds. It writes nothing.

Format 1 has only runs. Their files stay where they are, so the migration is just the first write
of the new records. The environment's record goes last: until it is there, all of this is done
again, and so a kill at any point loses nothing.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import takewhile

from phasegate.tasks.state.environment_record import EnvironmentRecord
from phasegate.tasks.state.identity import Claim, differs_in_inputs
from phasegate.tasks.state.journal import Journal
from phasegate.tasks.state.layout import Layout, name_of, rehearsals_key, scope_of
from phasegate.tasks.state.notes import BOOT_NOTES, MIGRATION_NOTES, ROLL_NOTES
from phasegate.tasks.state.records import AppliedStep, Identity, RunRecord, StepRecord
from phasegate.tasks.state.stack_record import Hold, Owner, StackRecord

# As far back as format 1 looked for what instances were launched from.
_RUNS_WITH_STEPS = 20


@dataclass(frozen=True)
class OldRun:
    record: RunRecord
    journal: Journal

    @property
    def steps(self) -> list[StepRecord]:
        return self.record.steps or self.journal.with_steps(self.record).steps


def old_runs(journal: Journal) -> Iterator[OldRun]:
    """Oldest first. None follows a run of format 2, since earlier releases refuse that."""
    begun_in_format_1 = takewhile(lambda run: run.environment is None, journal.runs())
    return (OldRun(run, journal) for run in begun_in_format_1)


def rehearsal_index(journal: Journal, blueprint: str) -> EnvironmentRecord:
    key, identity = rehearsals_key(journal.folder), Identity(blueprint=blueprint)
    index = EnvironmentRecord(key=key, identity=identity)
    for run in old_runs(journal):
        if run.record.kind == "rehearse":
            index.note(run.record)
    return index


class OldUsers:
    """The environments that have not migrated yet, which no stack's record lists."""

    def __init__(self, layout: Layout, claim: Claim) -> None:
        self._named = claim.named
        self._runs = [run.record for run in _old_runs_in(layout, layout.journals(claim.accounts))]

    def deploys(self, place: str, apart_from: Collection[str]) -> list[RunRecord]:
        """Those that named the stack and have not been destroyed since, newest first."""
        found, destroyed = [], []
        for run in reversed(self._runs):
            stacks = {*run.stacks}
            # With the very same stacks, it is this blueprint under an earlier name.
            if place not in stacks or run.id in apart_from or stacks == self._named:
                continue
            if run.kind == "destroy" and run.state == "succeeded":
                destroyed.append(stacks)
            elif run.kind == "deploy" and not any(
                stacks <= one or one <= stacks for one in destroyed
            ):
                found.append(run)
        return found


def _old_runs_in(layout: Layout, folders: Iterable[str]) -> list[OldRun]:
    found = (run for folder in folders for run in old_runs(layout.journal(folder)))
    return sorted(found, key=lambda run: run.record.id)


class Migration:
    """One environment's share of the old runs. The others migrate at their own first change."""

    def __init__(self, layout: Layout, claim: Claim) -> None:
        self._claim = claim
        # Format 1 moved the journal whenever a step came or went in an earlier region.
        self._all = _old_runs_in(layout, layout.journals(claim.accounts, claim.blueprints))
        self._own = [run for run in self._all if self._is_own(run.record)]

    def _is_own(self, run: RunRecord) -> bool:
        ours, theirs = self._claim.named, {*run.stacks}
        if ours.isdisjoint(theirs):
            return False
        if not run.inputs and self._claim.identity.inputs:  # Only a deploy recorded its inputs.
            return ours <= theirs or theirs <= ours
        in_another_place = {*map(name_of, theirs - ours)} & {*map(name_of, ours - theirs)}
        return ours == theirs or not (
            in_another_place or differs_in_inputs(self._claim.identity, run.inputs)
        )

    def fill_environment(self, record: EnvironmentRecord) -> None:
        for run in self._own:
            record.note(run.record)
            if run.journal.folder != record.folder:
                record.journals[run.record.id] = run.journal.folder
        since_destroy = takewhile(lambda run: run.record.kind != "destroy", reversed(self._own))
        changes = (run for run in since_destroy if run.steps and run.record.can_be_undone)
        record.last_change = next((run.record.id for run in changes), "")
        record.named = sorted(self._claim.named) if self._own else []
        record.dropped = sorted(self._dropped())

    def _dropped(self) -> set[str]:
        """Where an old run may have been another file's, its stacks are not taken for ours."""
        named, own = self._claim.named, {run.record.id for run in self._own}
        others = {
            place for run in self._all if run.record.id not in own for place in run.record.stacks
        }
        prefixes = tuple(f"{name}-".replace("_", "-") for name in self._claim.blueprints)
        by_default = {scope_of(place) for place in self._claim.named_by_default}
        return {
            place
            for run in self._own
            for place in {*run.record.stacks} - named - others
            if named <= {*run.record.stacks}
            or (scope_of(place) in by_default and name_of(place).startswith(prefixes))
        }

    def fill_stacks(self, key: str, stacks: Mapping[str, StackRecord]) -> None:
        """Another environment's migration may have made a shared stack's record already."""
        is_new = {place for place, record in stacks.items() if not record.owners}
        for run in self._runs_that_matter(stacks):
            by_name = {step.name: step for step in run.steps}
            for step in run.steps:
                if step.place in stacks:
                    _take_repairs(stacks[step.place], step, run.record)
                if step.place in is_new:
                    _take_state(stacks[step.place], step, by_name, run.journal)
                if step.place in stacks and self._is_own(run.record):
                    stacks[step.place].owners[key] = self._owner(step)

    def _runs_that_matter(self, places: Iterable[str]) -> list[OldRun]:
        """Oldest first: the unfinished ones, and for each stack the last that name it."""
        wanted = set()
        for place in places:
            naming = [run.record for run in self._all if place in run.record.stacks]
            wanted |= {run.id for run in naming if run.unfinished}
            wanted |= {run.id for run in naming[-_RUNS_WITH_STEPS:]}
            wanted |= {run.id for run in [*filter(self._is_own, naming)][-1:]}
        return [run for run in self._all if run.record.id in wanted]

    def _owner(self, step: StepRecord) -> Owner:
        return Owner(
            identity=self._claim.identity,
            step=step.name,
            role_arn=step.role_arn,
            protect=None,
            uses=step.state != "deleted",
        )


def _take_repairs(stack: StackRecord, step: StepRecord, run: RunRecord) -> None:
    for name, note in ROLL_NOTES.read(step).groups.items():
        hold = Hold(group=note.name, run=run.id, suspended=note.suspended, surge=note.surge)
        # The earliest hold has the group's own settings. A later one found those changed.
        if hold.owed:
            stack.repairs.holds.setdefault(name, hold)
    # Another environment may have migrated, and moved a shared stack's queues since.
    last, began = stack.operation, step.operation.started if step.operation else run.started
    if MIGRATION_NOTES.are_in(step) and not (last and last.started > began):
        stack.repairs.queues = MIGRATION_NOTES.read(step).unsettled()


def _take_state(
    stack: StackRecord, step: StepRecord, steps: Mapping[str, StepRecord], journal: Journal
) -> None:
    if step.state == "ready" or step.changed:
        upstream = (steps[name] for name in step.upstream if name in steps)
        places = {one.name: one.place for one in upstream if one.stack}
        stack.applied = AppliedStep(spec={}, upstream=places)
    if step.operation:
        stack.operation, stack.journal = step.operation.model_copy(), journal.folder
        stack.stack_id, stack.left_at = step.operation.stack_id, step.left_at
        stack.ended = step.finished or 0.0
    stack.has_latches |= BOOT_NOTES.are_in(step)
    stack.note_launches(ROLL_NOTES.read(step))
