"""Tying evidence to failures: which instances failed a stack, and how a step's message begins."""

import re
from collections.abc import Sequence

from phasegate.blueprints.cfn.types import GROUP, INSTANCE, WAIT_CONDITION
from phasegate.tasks.aws.client import Aws
from phasegate.tasks.aws.side_reads import Read, read_within
from phasegate.tasks.control.errors import Failure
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
    found = [one for one in step.record.evidence if one.time >= since and not one.tolerated]
    if not found:
        return failure
    told = [one for index, one in enumerate(found) if index < _MOST_TOLD or one.kept]
    read_late_consoles(step, told[:1])
    return Failure(f"{account_of(told)}\n{failure}")
