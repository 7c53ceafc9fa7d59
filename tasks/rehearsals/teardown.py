"""Telling which stacks are a copy's, and accounting for what outlives them."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from phasegate.blueprints.cfn.types import NESTED_STACK
from phasegate.blueprints.rehearsal.copy import Mark
from phasegate.tasks.control.errors import AwsError
from phasegate.tasks.rehearsals.leftovers import mark_of
from phasegate.tasks.run.run import Run
from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.stacks.facts import Stack
from phasegate.tasks.state.notes import REHEARSAL_NOTES
from phasegate.tasks.state.records import RunState

# With no DeletionPolicy, these leave a snapshot.
_SNAPSHOT_BY_DEFAULT = ("AWS::RDS::DBCluster", "AWS::RDS::DBInstance")


@dataclass
class Teardown:
    deleted: list[str] = field(default_factory=list)
    # Resources and snapshots that their DeletionPolicy keeps.
    retained: list[str] = field(default_factory=list)
    # Stacks that are still there, each with the reason.
    left: list[str] = field(default_factory=list)
    # How many of those are there because AWS refused a read.
    unread: int = 0

    @property
    def state(self) -> RunState:
        if not self.left:
            return "succeeded"
        return "stopped" if self.unread == len(self.left) else "failed"

    def lines(self) -> Iterator[str]:
        yield from (f"Retained, and may cost money: {one}" for one in self.retained)
        yield from (f"Not deleted, and may cost money: {one}" for one in self.left)
        if self.left:
            yield "Mend the cause, then run `phasegate rehearse --sweep`."


def close_record(run: Run, run_id: str, teardown: Teardown) -> None:
    """Record in an earlier rehearsal's own record that it has been swept."""
    # It is read afresh, since that run may have ended by itself meanwhile.
    record = run.journal.run(run_id)
    if record is None:
        return
    with REHEARSAL_NOTES.editing(record) as notes:
        notes.retained = sorted({*notes.retained, *teardown.retained})
        notes.left, notes.torn_down = teardown.left, not teardown.left
    if record.state in ("planning", "running"):
        record.state, record.message = "stopped", "It was interrupted, and a later run swept it."
    run.state.history.save(record)


def find_stack(step: StepRun) -> Stack | None:
    """A new stack can still read as missing by name, so one whose id is known is read by that."""
    stack = step.stack.look()
    if stack is None and step.record.stack_id:
        stack = step.stack.remember(step.stack.reader.unless_deleted(step.record.stack_id))
    return stack


def is_of_copy(step: StepRun, stack: Stack, copy: str, journalled: Collection[str]) -> bool:
    if mark := mark_of(step.aws, stack):
        return mark == Mark(step.blueprint.name, copy, step.name)
    # An empty shell whose change set is gone has no tags anywhere.
    return stack.status == "REVIEW_IN_PROGRESS" and step.record.place in journalled


def survivors(step: StepRun, stack: Stack) -> Iterator[str]:
    """What a deleted stack has left. That includes what a failed create's rollback retained."""
    for name, resource in step.stack.reader.resources(stack.id).items():
        if not resource.physical_id:
            continue
        if resource.status == "DELETE_SKIPPED":
            yield f"{name} ({resource.type}, {resource.physical_id})"
        elif resource.type == NESTED_STACK:
            if nested := step.stack.reader.describe(resource.physical_id):
                yield from (f"{name}.{inner}" for inner in survivors(step, nested))
        elif resource.status == "DELETE_COMPLETE" and _leaves_snapshot(step, stack, name):
            yield f"a snapshot of {name} ({resource.type}, {resource.physical_id})"


def _leaves_snapshot(step: StepRun, stack: Stack, name: str) -> bool:
    with suppress(AwsError):
        declared = step.stack.reader.template(stack, "Processed").resources.get(name, {})
        in_cluster = "DBClusterIdentifier" in (declared.get("Properties") or {})
        member = in_cluster and declared.get("Type") == "AWS::RDS::DBInstance"
        default = "Snapshot" if declared.get("Type") in _SNAPSHOT_BY_DEFAULT and not member else ""
        return bool(declared.get("DeletionPolicy", default) == "Snapshot")
    return False
