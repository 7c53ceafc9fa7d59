"""Making and discarding change sets."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from phasegate.blueprints.cfn.types import NESTED_STACK
from phasegate.blueprints.language.consent import UNSEEN
from phasegate.runtime import chance
from phasegate.tasks.aws.consistency import Expectation, Lag, read_until
from phasegate.tasks.control.errors import AwsError, Failure, Stopped
from phasegate.tasks.control.waits import Pending, poll_interval, tidying_up
from phasegate.tasks.run.mode import Direction
from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.stacks.change_set_reader import (
    ChangeSetFailed,
    changes_in,
    describe,
    failure_of,
    is_empty,
    refusal,
)
from phasegate.tasks.stacks.desired import Desired
from phasegate.tasks.stacks.diff import Change, has_consent
from phasegate.tasks.stacks.facts import QUIET_SUFFIX, Stack, next_move
from phasegate.tasks.stacks.inventory import inventory
from phasegate.tasks.state.records import TOKEN_PREFIX, Operation

T = TypeVar("T")

_OUT_OF_DATE = re.compile(
    r"state and can ?not be updated|Stack .*(does not exist|already exists)|in OBSOLETE"
)
_LONGEST_CREATION = 1800.0
_ATTEMPTS = 10
_TRIES_TO_ABANDON = 6
_OURS = re.compile(rf"{TOKEN_PREFIX}\d{{8}}-\d{{6}}-")


class StackMoved(Failure):
    """The stack is not as it was last seen. Look again."""


@dataclass(frozen=True)
class ChangeSet:
    id: str
    stack_id: str
    changes: list[Change]
    # If it was made without nested change sets: the resources inside its nested stacks, and what
    # to tell the user.
    unseen: tuple[str, ...] = ()
    warning: str = ""

    @property
    def may_replace(self) -> list[str]:
        """The resources that may not outlive it."""
        return [*(one.resource for one in self.changes if one.destructive), *self.unseen]


def until_stack_holds_still(step: StepRun, attempt: Callable[[], T]) -> T:
    """Call `attempt` again, with a fresh look, for as long as it raises StackMoved."""
    for number in range(_ATTEMPTS):
        try:
            return attempt()
        except StackMoved as error:
            surprise = error
            step.stack.forget()
            step.options.stop.sleep(poll_interval(2.0**number))
    raise Failure(f"The stack {step.stack.name} would not hold still: {surprise}")


def new_token(step: StepRun) -> str:
    """An idempotency token, or a change set's name, that shows which run it belongs to."""
    return f"{TOKEN_PREFIX}{step.journal.run_id}-{chance.token_hex(4)}"


def propose(step: StepRun, desired: Desired, stack: Stack | None) -> ChangeSet | None:
    """None if nothing would change. Only a change set that is returned is left in AWS."""
    request = _request(desired, stack)
    try:
        return _propose(step, desired, stack, request)
    except ChangeSetFailed as failure:
        if not (stack and failure.in_nested_stack):
            raise
        return _propose_unseen(step, desired, stack, failure)


def _propose_unseen(
    step: StepRun, desired: Desired, stack: Stack, failure: ChangeSetFailed
) -> ChangeSet | None:
    """With consent, do without the nested change sets, which fail for some sound templates."""
    nested = step.stack.reader.template(stack, "Processed").of_type(NESTED_STACK)
    if not nested:
        raise failure
    if not all(has_consent(step.consent, f"{step.name}.{name}", UNSEEN) for name in nested):
        raise ChangeSetFailed(
            f"{failure} If the templates are sound, list "
            f"{', '.join(name + UNSEEN for name in nested)} under the step's allow_data_loss. "
            "Then nested stacks are updated unseen, and may lose any data in them.",
            failure.taken,
            in_nested_stack=True,
        )
    inside = [one for one in inventory(step.stack.reader, stack) if "." in one.resource]
    at_risk = ", ".join(one.resource for one in inside if one.loses_data)
    warning = f"The changes inside {', '.join(nested)} cannot be listed, and are made unseen. "
    warning += f"The data in {at_risk} may be lost. " if at_risk else ""
    request = _request(desired, stack) | {"IncludeNestedStacks": False}
    change_set = _propose(step, desired, stack, request)
    unseen = tuple(one.resource for one in inside)
    return change_set and replace(change_set, unseen=unseen, warning=f"{warning}{failure}")


def _propose(
    step: StepRun, desired: Desired, stack: Stack | None, request: dict[str, Any]
) -> ChangeSet | None:
    name = new_token(step) + (QUIET_SUFFIX if desired.quiet else "")
    request = request | {"ChangeSetName": name, "ClientToken": name}
    created: Mapping[str, str] = {}
    with step.journal.editing_stack() as stored:
        stored.repairs.change_sets.append(name)
    try:
        with step.stack.uploads.source(
            step.aws, desired.template.text, step.spec.template_bucket, step.wait
        ) as source:
            created = _create(step, request | source)
            reply = _await_creation(step, created["Id"], created["StackId"])
        if reply["Status"] == "CREATE_COMPLETE":
            changes = changes_in(step, reply, stack, desired.template)
            return ChangeSet(created["Id"], created["StackId"], changes)
        if not is_empty(reply):
            raise failure_of(step, reply)
    except BaseException:
        if created:
            abandon(step, ChangeSet(created["Id"], created["StackId"], []), stack)
        raise
    discard(step, created["Id"])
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
    # Naming a role takes iam:PassRole. Leaving it out keeps the stack's own, and does not.
    if desired.service_role not in (None, current.service_role if current else None):
        request["RoleARN"] = desired.service_role
    if current and current.notifications:
        request["NotificationARNs"] = current.notifications
    # Without this, a database replaced inside a nested stack would not show.
    if current and (desired.template.has_nested_stacks or desired.template.has_macros):
        request["IncludeNestedStacks"] = True
    return request


def _create(step: StepRun, request: dict[str, Any]) -> Mapping[str, str]:
    stack = step.stack.name
    try:
        return step.aws.call("cloudformation", "create_change_set", StackName=stack, **request)
    except AwsError as error:
        if error.code == "AlreadyExistsException" and request["ChangeSetName"] in error.message:
            # The name is unique, so this is our own first try, whose reply was lost.
            reply = describe(step, request["ChangeSetName"], stack)
            return {"Id": reply["ChangeSetId"], "StackId": reply["StackId"]}
        if _OUT_OF_DATE.search(error.message):
            raise StackMoved(str(error)) from None
        raise Failure(refusal(step, error.message)) from None


def _is_gone(error: AwsError) -> bool:
    """Whether the change set does not exist, or its stack does not."""
    return error.code.startswith("ChangeSetNotFound") or "does not exist" in error.message


def _await_creation(step: StepRun, change_set_id: str, stack_id: str) -> dict[str, Any]:
    def read() -> dict[str, Any] | Pending | None:
        try:
            reply = describe(step, change_set_id, stack_id)
        except AwsError as error:
            if not _is_gone(error):
                raise
            return None
        busy = reply["Status"] in ("CREATE_PENDING", "CREATE_IN_PROGRESS")
        return Pending("being computed") if busy else reply

    def is_invisible(reply: dict[str, Any] | None) -> str:
        return "not visible yet" if reply is None else ""

    visible = Expectation(is_invisible, Lag.CHANGE_SET)
    step.options.stop.sleep(0.1)  # A change set is never ready at once, so this saves a call.
    reply = read_until(step.wait, "the change set", read, [visible], timeout=_LONGEST_CREATION)
    if reply is None:
        raise StackMoved("Another operation removed the change set.")
    return reply


def discard(step: StepRun, change_set_id: str, stack_id: str = "") -> bool:
    """Delete a change set. Returns False if that is too late, because it is being executed.

    A new stack may not be visible by its name yet, so give its id.
    """
    try:
        with tidying_up():
            step.aws.call(
                "cloudformation",
                "delete_change_set",
                StackName=stack_id or step.stack.name,
                ChangeSetName=change_set_id,
            )
    except AwsError as error:
        if error.code.startswith("InvalidChangeSetStatus"):
            return False
        if not _is_gone(error):
            step.log.warn(f"The change set {change_set_id} is left behind: {error}")
            return True
    step.journal.stack.forget_change_set(change_set_id)
    return True


def abandon(step: StepRun, change_set: ChangeSet, stack: Stack | None) -> None:
    """Discard a change set. A stack's first one makes an empty stack, which is deleted too."""
    with suppress(AwsError, Stopped), tidying_up():
        # One that is still being computed cannot be deleted yet.
        for _ in range(_TRIES_TO_ABANDON):
            if is_gone := discard(step, change_set.id, change_set.stack_id):
                break
            step.options.stop.sleep(1.0)
        if is_gone and stack is None:
            shell = step.stack.reader.describe(change_set.stack_id)
            if shell and shell.status == "REVIEW_IN_PROGRESS":
                step.aws.call("cloudformation", "delete_stack", StackName=shell.id)
    step.stack.forget()


def is_ours(token: str) -> bool:
    """Whether a request token or a change set's name is that of any run of phasegate."""
    return bool(_OURS.match(token))


def _unexecuted(step: StepRun, stack: Stack) -> dict[str, str]:
    """The id of each change set of phasegate's that is waiting on the stack, by name."""
    listed = step.aws.items("cloudformation", "list_change_sets", "Summaries", StackName=stack.id)
    return {
        one["ChangeSetName"]: one["ChangeSetId"]
        for one in listed
        if is_ours(one["ChangeSetName"])
        and not one.get("ExecutionStatus", "").startswith("EXECUTE")
    }


def leftovers(step: StepRun, stack: Stack) -> list[str]:
    """If the stack's change sets cannot be listed, those that its record suspects."""
    with suppress(AwsError):
        return sorted(_unexecuted(step, stack))
    return step.journal.stack.repairs.change_sets


def discard_leftovers(step: StepRun) -> None:
    """Discard the change sets that interrupted runs have left."""
    owed = step.journal.stack.repairs.change_sets
    if not owed:
        return
    stack = step.stack.look()
    with suppress(AwsError):
        found = _unexecuted(step, stack) if stack else {}
        owed[:] = [name for name in owed if name in found]
        for name in list(owed):
            assert stack
            # One that is still being computed cannot be deleted.
            with suppress(StackMoved):
                reply = _await_creation(step, found[name], stack.id)
                # On the way back, nothing will use the empty stack that a first one made.
                keeps = stack if step.direction is Direction.FORWARD else None
                abandon(step, ChangeSet(found[name], reply["StackId"], []), keeps)


def was_executed(step: StepRun, operation: Operation) -> bool:
    """False also if it is gone. One that was not executed is discarded, so that it never can be."""
    try:
        status = describe(step, operation.change_set_id, operation.stack_id)["ExecutionStatus"]
    except AwsError as error:
        if _is_gone(error):
            return False
        raise
    if status.startswith("EXECUTE"):
        return True
    return not discard(step, operation.change_set_id, operation.stack_id)
