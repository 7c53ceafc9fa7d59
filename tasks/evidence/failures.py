"""Tying evidence to failures: which instances failed a stack, and how a step's message begins."""

import re
from collections.abc import Sequence

from phasegate.blueprints.cfn.types import GROUP, INSTANCE, WAIT_CONDITION
from phasegate.tasks.aws.client import Aws
from phasegate.tasks.aws.side_reads import Read, read_within
from phasegate.tasks.control.errors import Failure, Stopped
from phasegate.tasks.evidence.account import account_of
from phasegate.tasks.evidence.collection import (
    SECONDS,
    collect,
    note_failed_launch,
    read_late_consoles,
)
from phasegate.tasks.evidence.instances import failed_launches, find_instances
from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.stacks.facts import StackEvent
from phasegate.tasks.state.notes import ROLL_NOTES
from phasegate.tasks.state.records import Evidence

_FAILED = re.compile(r"(?:FAILURE signal with UniqueId|failed message.* uniqueId:) (i-[0-9a-f]+)")
_SUCCEEDED = re.compile(r"SUCCESS signal with UniqueId (\S+)")
_MOST_TOLD = 3


def collect_after_stack_failure(
    step: StepRun, stack_id: str, failure: StackEvent, events: Sequence[StackEvent]
) -> None:
    """`failure` is the first among the operation's `events`, in the stack that has the resource."""
    name, is_wait = failure.logical_id, failure.type == WAIT_CONDITION
    if not (is_wait or (failure.type in (GROUP, INSTANCE) and "signal" in failure.reason)):
        return
    said = "\n".join(
        one.reason for one in events[: events.index(failure) + 1] if one.logical_id == name
    )
    findings = dict.fromkeys(_FAILED.findall(said), "signalled FAILURE")

    def find_silent(aws: Aws) -> None:
        filters = {"tag:aws:cloudformation:stack-id": [stack_id]}
        if not is_wait:
            filters["tag:aws:cloudformation:logical-id"] = [name]
        # Signals to a handle leave no events, so it is not known which instance sent none.
        finding = f"may be what {name} waited for" if is_wait else "has not signalled"
        signalled = set(_SUCCEEDED.findall(said))
        for one in sorted(find_instances(aws, filters), key=lambda one: one["LaunchTime"]):
            is_new = events[0].time <= one["LaunchTime"].timestamp() <= failure.time
            if is_new and one["InstanceId"] not in signalled:
                findings[one["InstanceId"]] = finding

    def find_failed_launch(aws: Aws) -> None:
        for activity in failed_launches(aws, failure.physical_id, events[0].time)[:1]:
            note_failed_launch(step, name, activity)

    if not findings:
        reads: dict[str, Read] = {"The instances": (step.aws, find_silent)}
        if failure.type == GROUP and failure.physical_id:
            reads["The launches"] = step.aws, find_failed_launch
        read_within(SECONDS, reads)
    collect(step, "" if is_wait else name, dict(findings))


def led_by_evidence(step: StepRun, failure: Failure, since: float) -> Failure:
    """The step's failure, beginning with what has been found out since that time."""
    if not (told := _to_tell(step, str(failure), since)):
        return failure
    read_late_consoles(step, told[:1])
    return Failure(f"{account_of(told)}\n{failure}")


def with_cause_of_going_back(step: StepRun, stop: Stopped, since: float) -> Stopped:
    """A stop on the way back from a failed roll must not hide that failure."""
    if not (undo := ROLL_NOTES.read(step.record).undoing):
        return stop
    told = _to_tell(step, undo.cause, since)
    lines = [account_of(told) if told else "", f"{undo.cause} Going back is not finished."]
    lines.append("" if str(stop) == step.options.stop.reason else str(stop))
    return Stopped("\n".join(filter(None, lines)))


def _to_tell(step: StepRun, cause: str, since: float) -> list[Evidence]:
    """A resumed run's failure may be about an instance that an earlier attempt looked into."""
    found = [
        one
        for one in step.record.evidence
        if not one.tolerated and (one.time >= since or (one.instance and one.instance in cause))
    ]
    return [one for at, one in enumerate(found) if at < _MOST_TOLD or one.kept or one is found[-1]]
