"""What the patterns write into a record's `notes`, so that another run can finish or undo it.

Every kind is read and written through one typed form, `Notes`. The models are stored: a later
release must read them whole, so a field is never renamed or dropped.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, Generic, TypeVar

from pydantic import (
    Field,
    SerializerFunctionWrapHandler,
    TypeAdapter,
    ValidationError,
    model_serializer,
)

from phasegate.blueprints.language.values import Secret
from phasegate.tasks.state.records import Record, RunRecord, StepRecord, damaged

T = TypeVar("T")


class Notes(Generic[T]):
    """One kind of notes: its key in a record, and the type of what is stored there."""

    def __init__(self, key: str, kind: type[T]) -> None:
        self.key, self._kind = key, kind

    @cached_property
    def _adapter(self) -> TypeAdapter[T]:
        return TypeAdapter(self._kind)

    def are_in(self, record: RunRecord | StepRecord) -> bool:
        return self.key in record.notes

    def read(self, record: RunRecord | StepRecord) -> T:
        """A copy of the record's notes, or empty ones. Changing it does not change the record."""
        if not self.are_in(record):
            return self._kind()
        try:
            return self._adapter.validate_python(record.notes[self.key])
        except ValidationError as error:
            first = error.errors()[0]
            path = ".".join(map(str, ["notes", self.key, *first["loc"]]))
            owner = f"run {record.id}" if isinstance(record, RunRecord) else f"step {record.name}"
            raise damaged(f"The journal of the {owner}", f"{path}: {first['msg']}") from None

    def write(self, record: RunRecord | StepRecord, value: T) -> None:
        """The notes are replaced whole, because other threads may be reading the old ones."""
        record.notes[self.key] = self._adapter.dump_python(value, mode="json", by_alias=True)

    @contextmanager
    def editing(self, record: RunRecord | StepRecord) -> Iterator[T]:
        value = self.read(record)
        yield value
        self.write(record, value)


class LatchNote(Record):
    """One resource with generated bootstrap. The fields up to `model` are those of its Stamp."""

    name: str = ""
    is_group: bool = False
    generation: str = ""
    previous: str = ""
    opens: bool = False
    launches: bool = False
    pinned: bool = False
    in_doubt: bool = False
    has_old_scripts: bool = False
    outdated: tuple[str, ...] = ()
    unknown: tuple[str, ...] = ()
    model: str = ""
    # The resources of its own stack whose values it waited for.
    inside: list[str] = Field(default_factory=list)
    # When its latch was opened, if it had to wait for something.
    opened: float | None = None
    # Whether it outlives the deletion of its stack, and so still needs its latches.
    retained: bool = False

    @model_serializer(mode="wrap")
    def _only_what_is_set(self, serialise: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Earlier releases take the presence of a key to mean that its value is known."""
        unset = type(self).model_fields.keys() - self.model_fields_set
        return {key: value for key, value in serialise(self).items() if key not in unset}


class Surge(Record):
    """A group's own sizes, and the size that it has been raised to for a batch."""

    minimum: int
    maximum: int
    size: int
    raised_to: int
    # The instances that the group had before the batch.
    present: list[str]
    # The instances chosen to be terminated. Empty until the batch has passed.
    retiring: list[str] = Field(default_factory=list)


class GroupNote(Record):
    """One Auto Scaling group. A "content" is a digest of what an instance was launched from."""

    # The group's physical name.
    name: str
    # The content of each instance that the run found. Empty where it could not be read.
    originals: dict[str, str] = Field(default_factory=dict)
    # Whether those instances had signalled. If not, a rollback expects no signal either.
    originals_signalled: bool = False
    # Whether a load balancer sent those instances traffic. If so, one must send the new ones some.
    originals_in_use: bool = False
    # The contents that the batches lead to, and how many batches have passed.
    target: list[str] = Field(default_factory=list)
    batches: int = 0
    # Whether instances have been terminated whose replacements have not been seen ready.
    unverified: bool = False
    # Only format 1 has these two. They have moved to the stack's own record, as a Hold.
    suspended: list[str] = Field(default_factory=list)
    surge: Surge | None = None
    # The instances from before the stack operation in flight. It expects no signal from them.
    settled: list[str] = Field(default_factory=list)
    # The contents from before a stack operation that should change them. A read that still
    # shows these is stale.
    superseded: list[str] = Field(default_factory=list)
    # Digests of the contents and images that the group launched before the run.
    earlier: list[str] = Field(default_factory=list)
    # The digests that the run's update added to those. None until that has been looked at.
    brought: list[str] | None = None
    # Whether a roll that CloudFormation makes has yet to pass its `between` gates.
    gates_owed: bool = False
    # The failed instances that `keep_failed` has chosen to be detached, and not terminated.
    to_keep: list[str] = Field(default_factory=list)

    def note_version(self, digests: set[str]) -> None:
        """Record what the run brought, given what the group launches after the stack's update."""
        self.brought = sorted(digests - set(self.earlier)) if self.earlier else []


class RefreshNote(Record):
    """A stack operation may have started an instance refresh, which has not been seen to end."""

    # The id of the group's latest refresh before the operation. Empty if there was none.
    after: str
    # Whether the operation changes what the group launches, so that a refresh is sure to start.
    expected: bool


class SizeNote(Record):
    """A group's size before the run, the size that the update gives it, and its peak on the way."""

    found: int
    target: int
    peak: int

    def spans(self, size: int) -> bool:
        """Whether the run can account for this size. Any other is someone else's choice."""
        return min(self.found, self.target) <= size <= max(self.found, self.peak)


class UndoNote(Record):
    """A roll has failed, and the way back is not finished."""

    cause: str
    # The fingerprint of the blueprint and inputs that failed.
    fingerprint: str


class RollNotes(Record):
    """Each mapping is by the group's logical id."""

    groups: dict[str, GroupNote] = Field(default_factory=dict)
    refreshes: dict[str, RefreshNote] = Field(default_factory=dict)
    undoing: UndoNote | None = None
    sizes: dict[str, SizeNote] = Field(default_factory=dict)


class MigrationNotes(Record):
    """Each mapping is by queue URL."""

    # Policies as they were before the run. A rollback ends on these.
    original: dict[str, str] = Field(default_factory=dict)
    # Policies as they were before the migration that is under way. A failure puts these back.
    saved: dict[str, str] = Field(default_factory=dict)
    # Queues that have lost their owner, and are not yet adopted, cleared or passed on.
    released: list[str] = Field(default_factory=list)
    # Queues left to another step, each with whether it may be cleared if no step takes it.
    passed_on: dict[str, bool] = Field(default_factory=dict)
    # For a queue that has no policy, when it was last seen with one.
    bare_since: dict[str, float] = Field(default_factory=dict)

    @property
    def at_risk(self) -> list[str]:
        return sorted({*self.saved, *self.passed_on})

    def unsettled(self) -> "MigrationNotes":
        """The part that another run needs in order to protect the queues."""
        original = {url: text for url, text in self.original.items() if url in self.passed_on}
        return MigrationNotes(
            original=original, saved=self.saved, released=self.released, passed_on=self.passed_on
        )


class StackAddress(Record):
    """How a copy's stack is reached, even once its step has left the blueprint."""

    stack: str
    region: str
    role_arn: str | None = None


class RecoveryPointNote(Record):
    """What one `latest_snapshot` found."""

    step: str
    # The parameter or variable that it is for, and what was looked for.
    name: str
    source: str
    account: str
    region: str
    # Empty if there was none. A private sandbox makes one up, which has no time.
    snapshot: str = ""
    taken: float | None = None
    # In seconds, when the rehearsal began.
    age: float | None = None
    doubt: str = ""


class RehearsalNotes(Record):
    """docs/rehearsals.md names the fields that are public."""

    rto: float | None = None
    time_to_ready: float | None = None
    rto_missed: bool = False
    rpo: float | None = None
    recovery_points: list[RecoveryPointNote] = Field(default_factory=list)
    rpo_missed: bool = False
    # A digest of the templates. With the run's inputs, it says which release was rehearsed.
    templates: str = ""
    clock_started: float | None = None
    # The copy's id. In JSON it is `copy`, a name that pydantic keeps for itself.
    copy_id: str = Field(default="", alias="copy")
    stacks: dict[str, StackAddress] = Field(default_factory=dict)
    skipped_approvals: list[str] = Field(default_factory=list)
    swept: list[str] = Field(default_factory=list)
    retained: list[str] = Field(default_factory=list)
    left: list[str] = Field(default_factory=list)
    torn_down: bool = False


class SweepNotes(Record):
    deleted: list[str] = Field(default_factory=list)
    retained: list[str] = Field(default_factory=list)
    left: list[str] = Field(default_factory=list)
    spared: list[str] = Field(default_factory=list)


class ActionNote(Record):
    """An action that the run has begun. The ledger says how it ended."""

    # Its entry in the ledger, and the token for this piece of work.
    path: str
    token: str
    title: str
    # `account/region`.
    place: str
    idempotent: bool
    timeout: float
    grace: float
    # Whether the run saw it succeed, and has not seen it undone.
    stands: bool = False
    # These are empty unless it can be undone.
    undo: list[str] = Field(default_factory=list)
    env: dict[str, str | Secret] = Field(default_factory=dict)


# In a step's record.
ACTION_NOTES = Notes("actions", list[ActionNote])
BOOT_NOTES = Notes("bootstrap", dict[str, LatchNote])
ROLL_NOTES = Notes("rollouts", RollNotes)
MIGRATION_NOTES = Notes("queue_policies", MigrationNotes)
# In a run's record.
REHEARSAL_NOTES = Notes("rehearsal", RehearsalNotes)
SWEEP_NOTES = Notes("sweep", SweepNotes)
FAILURE_CAUSE = Notes("cause", str)
# The id of the saved plan that the run applies, if any.
SAVED_PLAN = Notes("saved plan", str)
