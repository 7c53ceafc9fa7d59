"""The document that each stack has: who uses it, what it was last given, and what it is owed.

It outlives every run, and only the holder of the stack's lock writes it. It is stored, so a field
is never renamed or dropped.
"""

from pydantic import Field

from phasegate.tasks.state.notes import MigrationNotes, RollNotes, Surge
from phasegate.tasks.state.records import (
    FORMAT,
    AppliedStep,
    Identity,
    Operation,
    Record,
    Secrecy,
)


class Owner(Record):
    """An environment that names the stack, or once did."""

    identity: Identity
    step: str
    role_arn: str | None = None
    # None where it is not known.
    protect: bool | None = False
    # Whether the blueprint gives this same stack to its other environments too.
    common: bool = False
    # The run in which it began to use the stack.
    since: str = ""
    # An owner that has let go stays listed, since the stack leads to its history.
    uses: bool = True


class ScheduledAction(Record):
    """The sizes that a group is to get, and when. A size that is None stays as it is."""

    name: str
    # When it was next to run, at the time that it was read.
    due: float
    end: float | None = None
    # A cron expression. Empty for an action that runs once.
    recurrence: str = ""
    time_zone: str = "UTC"
    minimum: int | None = None
    maximum: int | None = None
    desired: int | None = None


class Schedule(Record):
    """The actions that AWS skips while a batch has ScheduledActions suspended."""

    # The group's MinSize, MaxSize and DesiredCapacity when it was suspended.
    sizes: tuple[int, int, int]
    actions: list[ScheduledAction] = Field(default_factory=list)


class Hold(Record):
    """What a batch has changed in an Auto Scaling group, and must put back."""

    # The group's physical name.
    group: str
    # The last run to have held the group.
    run: str = ""
    suspended: list[str] = Field(default_factory=list)
    surge: Surge | None = None
    schedule: Schedule | None = None

    @property
    def owed(self) -> bool:
        return bool(self.suspended or self.surge or (self.schedule and self.schedule.actions))

    @property
    def is_of_schedule_alone(self) -> bool:
        """Such a hold lasts for the whole of CloudFormation's roll, and not for one batch."""
        return self.suspended == ["ScheduledActions"] and not self.surge


class Repairs(Record):
    """What the next command that changes anything does first, whichever environment it is of."""

    # By the group's logical id.
    holds: dict[str, Hold] = Field(default_factory=dict)
    # The queues that a migration has not brought to safety.
    queues: MigrationNotes = Field(default_factory=MigrationNotes)
    # The names of change sets that were asked for, and were not seen to go.
    change_sets: list[str] = Field(default_factory=list)

    @property
    def owed_holds(self) -> dict[str, Hold]:
        return {name: hold for name, hold in sorted(self.holds.items()) if hold.owed}

    @property
    def owed(self) -> bool:
        return bool(self.owed_holds or self.queues.at_risk or self.change_sets)


class StackRecord(Record):
    format: int = FORMAT
    # `account/region/name`.
    place: str
    # By the key of the environment's record.
    owners: dict[str, Owner] = Field(default_factory=dict)
    # False for a stack that is older than its record, and may have users that are not listed.
    knows_all_owners: bool = False
    # Empty unless phasegate has deployed it. Another stack may have the same name by now.
    stack_id: str = ""
    applied: AppliedStep | None = None
    secrecy: Secrecy = Field(default_factory=Secrecy)
    # The last operation, the journal that keeps its template, and its end as a step records it.
    operation: Operation | None = None
    journal: str = ""
    left_at: str = ""
    ended: float = 0.0
    repairs: Repairs = Field(default_factory=Repairs)
    # Whether any version of it has had latches. They are kept for rollbacks until it is deleted.
    has_latches: bool = False
    # For each group, what its instances were launched from. CloudFormation deletes a launch
    # configuration that it replaces, and then nothing else can tell.
    launched: dict[str, dict[str, str]] = Field(default_factory=dict)
    # Whether `keep_failed` may have left instances running. Their tags say which.
    has_kept_instances: bool = False

    @property
    def in_flight(self) -> bool:
        return self.operation is not None and not self.operation.outcome

    @property
    def is_deleted(self) -> bool:
        operation = self.operation
        return operation is not None and operation.kind == "DELETE" and operation.succeeded

    @property
    def last_sent(self) -> AppliedStep | None:
        """The step that the stack has, or is getting. A failed create has only the second."""
        sent = self.operation.applied if self.operation else None
        return (sent or self.applied) if self.in_flight else (self.applied or sent)

    @property
    def present_secrecy(self) -> Secrecy:
        """While an operation is in flight, a value may be the old one or the new one."""
        sent = self.operation.secrecy if self.operation and self.in_flight else Secrecy()
        return self.secrecy | sent

    def users(self, apart_from: str) -> dict[str, Owner]:
        return {key: one for key, one in self.owners.items() if one.uses and key != apart_from}

    def note_launches(self, notes: RollNotes) -> None:
        self.launched |= {
            name: one.originals for name, one in notes.groups.items() if one.originals
        }

    def begin(self, operation: Operation, journal: str) -> None:
        self.operation, self.journal = operation.model_copy(), journal
        self.stack_id, self.left_at = operation.stack_id, ""
        if operation.kind == "CREATE":
            self.applied, self.secrecy, self.knows_all_owners = None, Secrecy(), True

    def forget_change_set(self, arn: str) -> None:
        owed = self.repairs.change_sets
        owed[:] = [name for name in owed if name not in arn]

    def is_at(self, operation: Operation) -> bool:
        """Whether that operation is its last, and has not been seen to end."""
        return (
            self.in_flight
            and self.operation is not None
            and self.operation.token == operation.token
        )

    def end(self, operation: Operation, left_at: str, now: float) -> None:
        """A run may learn of its operation's end only after others have followed it."""
        if not self.is_at(operation):
            return
        self.operation, self.left_at, self.ended = operation.model_copy(), left_at, now
        self.forget_change_set(operation.change_set_id)
        if self.is_deleted:
            self.stack_id, self.applied, self.secrecy = "", None, Secrecy()
            self.repairs.change_sets, self.repairs.queues.saved, self.launched = [], {}, {}
        elif operation.succeeded and operation.change_set_id:
            self.applied, self.secrecy = operation.applied, operation.secrecy
        elif operation.outcome != "UPDATE_ROLLBACK_COMPLETE":
            self.secrecy |= operation.secrecy
