"""Making, reading and discarding change sets."""

import re
import secrets
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from phasegate.tasks.run.step_run import Work
from phasegate.tasks.runtime.errors import AwsError, Failure, Stopped
from phasegate.tasks.runtime.waits import Pending, tidying_up
from phasegate.tasks.stacks.desired import Desired, has_nested_stacks
from phasegate.tasks.stacks.diff import Change, is_retained, read_change
from phasegate.tasks.stacks.facts import NESTED_STACK, Stack, next_move
from phasegate.tasks.stacks.inventory import inventory

_EMPTY = ("didn't contain changes", "No updates are to be performed")
_OUT_OF_DATE = re.compile(
    r"state and can ?not be updated|Stack .*(does not exist|already exists)|in OBSOLETE"
)
_LONGEST_CREATION = 1800.0


class StackMoved(Failure):
    """The stack is not as it was last seen. Look again."""


@dataclass(frozen=True)
class ChangeSet:
    id: str
    stack_id: str
    changes: list[Change]


def new_token(work: Work) -> str:
    """Names a change set or an operation as this run's."""
    return f"{_prefix(work)}{secrets.token_hex(4)}"


def _prefix(work: Work) -> str:
    return f"phasegate-{work.run.record.id}-"


def propose(work: Work, desired: Desired, stack: Stack | None) -> ChangeSet | None:
    """None if nothing would change. Only a change set that is returned is left in AWS."""
    name = new_token(work)
    request = _request(desired, stack) | {"ChangeSetName": name, "ClientToken": name}
    created: Mapping[str, str] = {}
    try:
        with work.run.uploads.source(
            work.aws, desired.template.text, work.step.template_bucket
        ) as source:
            created = _create(work, request | source)
            reply = _await_creation(work, created["Id"])
        if reply["Status"] == "CREATE_COMPLETE":
            return ChangeSet(created["Id"], created["StackId"], _changes(work, reply, stack))
        reason = reply.get("StatusReason", reply["Status"])
        if not any(phrase in reason for phrase in _EMPTY):
            raise Failure(_explain(work, reason + _validation_errors(work, created["Id"], reason)))
    except BaseException:
        if created:
            abandon(work, ChangeSet(created["Id"], created["StackId"], []), stack)
        raise
    discard(work, created["Id"])
    return None


def _request(desired: Desired, stack: Stack | None) -> dict[str, Any]:
    current = stack if next_move(stack) == "update" else None
    parameters: list[dict[str, Any]] = []
    for name, value in desired.parameters.items():
        if value is not None:
            parameters.append({"ParameterKey": name, "ParameterValue": value})
        elif current and name in current.parameters:
            parameters.append({"ParameterKey": name, "UsePreviousValue": True})
    request: dict[str, Any] = {
        "ChangeSetType": "UPDATE" if current else "CREATE",
        "Parameters": parameters,
        "Capabilities": list(desired.capabilities),
        "Tags": [{"Key": key, "Value": value} for key, value in desired.tags_over(current).items()],
    }
    if desired.service_role:
        request["RoleARN"] = desired.service_role
    if current and current.notifications:
        request["NotificationARNs"] = current.notifications
    # Without this, a database replaced inside a nested stack would not show.
    if current and (has_nested_stacks(desired.template) or desired.template.has_macros):
        request["IncludeNestedStacks"] = True
    return request


def _create(work: Work, request: dict[str, Any]) -> Mapping[str, str]:
    stack = work.step.stack
    try:
        return work.aws.call("cloudformation", "create_change_set", StackName=stack, **request)
    except AwsError as error:
        if error.code == "AlreadyExistsException" and request["ChangeSetName"] in error.message:
            # The name is unique, so this is our own first try, whose reply was lost.
            reply = _describe(work, request["ChangeSetName"], StackName=stack)
            return {"Id": reply["ChangeSetId"], "StackId": reply["StackId"]}
        if _OUT_OF_DATE.search(error.message):
            raise StackMoved(str(error)) from None
        raise Failure(_explain(work, error.message)) from None


def _describe(work: Work, change_set: str, **more: str) -> dict[str, Any]:
    return work.aws.call("cloudformation", "describe_change_set", ChangeSetName=change_set, **more)


def _await_creation(work: Work, change_set_id: str) -> dict[str, Any]:
    misses = 0

    def look() -> dict[str, Any] | Pending:
        nonlocal misses
        try:
            reply = _describe(work, change_set_id)
        except AwsError as error:
            if not error.code.startswith("ChangeSetNotFound"):
                raise
            if (misses := misses + 1) > 6:
                raise StackMoved("Another operation removed the change set.") from None
            return Pending("not visible yet")
        busy = reply["Status"] in ("CREATE_PENDING", "CREATE_IN_PROGRESS")
        return Pending("being computed") if busy else reply

    return work.wait("the change set", look, timeout=_LONGEST_CREATION)


def _changes(work: Work, reply: Mapping[str, Any], stack: Stack | None) -> list[Change]:
    listed = list(reply.get("Changes") or [])
    page = reply
    while token := page.get("NextToken"):
        page = _describe(work, reply["ChangeSetId"], NextToken=token)
        listed += page.get("Changes") or []
    changes = []
    for raw in (entry["ResourceChange"] for entry in listed if "ResourceChange" in entry):
        unsaid = raw["Action"] == "Remove" and not raw.get("PolicyAction")
        deployed = work.stacks.template(stack, "Processed") if stack and unsaid else None
        retained = deployed is not None and is_retained(deployed, raw["LogicalResourceId"])
        changes.append(change := read_change(raw, retained=retained))
        inner: list[Change] = []
        if change.type == NESTED_STACK and change.action in ("delete", "replace"):
            nested = work.stacks.describe(raw["PhysicalResourceId"])
            inner = inventory(work.stacks, nested) if nested else []
        elif raw.get("ChangeSetId"):
            inner = _changes(work, _describe(work, raw["ChangeSetId"]), None)
        changes += [replace(one, resource=f"{change.resource}.{one.resource}") for one in inner]
    return changes


def _validation_errors(work: Work, change_set_id: str, reason: str) -> str:
    if "AWS::EarlyValidation" not in reason:
        return ""
    # Older versions of botocore lack the call.
    with suppress(AwsError, AttributeError):
        events = work.aws.items(
            "cloudformation", "describe_events", "OperationEvents", ChangeSetName=change_set_id
        )
        return "".join(
            f" {event.get('ValidationPath', '')}: {event['ValidationStatusReason']}"
            for event in events
            if "ValidationStatusReason" in event
        )
    return ""


def _explain(work: Work, reason: str) -> str:
    message = f"CloudFormation refused the change to {work.step.stack}: {reason.rstrip('.')}."
    if needed := re.findall(r"CAPABILITY_\w+", reason):
        return f"{message} If you accept that, add {', '.join(needed)} to the step's capabilities."
    return message


def discard(work: Work, change_set_id: str) -> bool:
    """False if it is being executed."""
    try:
        with tidying_up():
            work.aws.call("cloudformation", "delete_change_set", ChangeSetName=change_set_id)
    except AwsError as error:
        if error.code.startswith("InvalidChangeSetStatus"):
            return False
        if not error.code.startswith("ChangeSetNotFound"):
            work.warn(f"The change set {change_set_id} is left behind: {error}")
    return True


def abandon(work: Work, change_set: ChangeSet, stack: Stack | None) -> None:
    """Discard it, and with it the empty stack that a first change set brings into being."""
    with suppress(AwsError, Stopped), tidying_up():
        if discard(work, change_set.id) and stack is None:
            shell = work.stacks.describe(change_set.stack_id)
            if shell and shell.status == "REVIEW_IN_PROGRESS":
                work.aws.call("cloudformation", "delete_stack", StackName=shell.id)
    work.forget_look()


def sweep(work: Work, stack: Stack) -> None:
    """Discard what an interrupted attempt at this run left."""
    with suppress(AwsError):
        for summary in work.aws.items(
            "cloudformation", "list_change_sets", "Summaries", StackName=stack.id
        ):
            executed = summary.get("ExecutionStatus", "").startswith("EXECUTE")
            if summary["ChangeSetName"].startswith(_prefix(work)) and not executed:
                discard(work, summary["ChangeSetId"])


def was_executed(work: Work, change_set_id: str) -> bool | None:
    """None if it is gone. One that was not executed is discarded, so that it never can be."""
    try:
        status = _describe(work, change_set_id)["ExecutionStatus"]
    except AwsError as error:
        if error.code.startswith("ChangeSetNotFound") or "does not exist" in error.message:
            return None
        raise
    return True if status.startswith("EXECUTE") or not discard(work, change_set_id) else None
