"""What the journal holds about a step's rolls, so that another run can finish or undo them."""

from pydantic import Field

from phasegate.tasks.run.step_run import Work
from phasegate.tasks.state.records import Record, StepRecord

_KEY = "rollouts"


class Surge(Record):
    """The group's own sizes, and the size that it is raised to."""

    minimum: int
    maximum: int
    size: int
    raised_to: int
    # The instances from before the batch.
    present: list[str]
    # Those that are to go, once the batch has passed.
    retiring: list[str] = Field(default_factory=list)


class Entry(Record):
    """One group."""

    name: str
    # The launch content of each instance that the run found. Empty where it could not be read.
    originals: dict[str, str] = Field(default_factory=dict)
    originals_signalled: bool = False
    # The launch content that the batches lead to, and how many have passed.
    target: list[str] = Field(default_factory=list)
    batches: int = 0
    # Whether instances are gone whose replacements have not been seen ready.
    unverified: bool = False
    # What phasegate has changed in the group and must put back.
    suspended: list[str] = Field(default_factory=list)
    surge: Surge | None = None
    # The instances from before the stack operation in flight, which owe it no signal.
    settled: list[str] = Field(default_factory=list)
    # The launch content from before a stack operation that is expected to change it.
    superseded: list[str] = Field(default_factory=list)
    # The marks of what the group launched before the run, and those that the run added to them.
    earlier: list[str] = Field(default_factory=list)
    brought: list[str] | None = None
    # Whether a roll that CloudFormation makes has yet to pass its gates.
    gates_owed: bool = False

    @property
    def held(self) -> bool:
        return bool(self.suspended or self.surge)

    def note_version(self, marks: set[str]) -> None:
        """Of what the group launches once the run has updated its stack."""
        self.brought = sorted(marks - set(self.earlier)) if self.earlier else []


class Refresh(Record):
    """A stack operation may have started an instance refresh, which has not been seen to end."""

    # The id of the latest one from before. Empty if there was none.
    after: str
    expected: bool


class Undoing(Record):
    """A roll has failed, and the way back is not finished."""

    cause: str
    # Of the blueprint and inputs that failed.
    fingerprint: str


class Notes(Record):
    groups: dict[str, Entry] = Field(default_factory=dict)
    refreshes: dict[str, Refresh] = Field(default_factory=dict)
    undoing: Undoing | None = None


def notes_of(record: StepRecord) -> Notes:
    return Notes.model_validate(record.notes.get(_KEY, {}))


def has_notes(record: StepRecord) -> bool:
    return _KEY in record.notes


class Ledger:
    def __init__(self, work: Work) -> None:
        self._work = work
        self.notes = notes_of(work.record)

    def save(self) -> None:
        self._work.record.notes[_KEY] = self.notes.model_dump(mode="json")
        self._work.save()
