"""Following a stack operation to its end."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from typing import Literal

from phasegate.blueprints.cfn.types import NESTED_STACK
from phasegate.runtime import clock
from phasegate.tasks.aws.consistency import Expectation, Lag, read_until
from phasegate.tasks.control.errors import AwsError, Failure, Stopped, TimedOut, Unreachable
from phasegate.tasks.control.waits import SHORTEST_POLL, Pending
from phasegate.tasks.evidence.failures import collect_after_stack_failure
from phasegate.tasks.run.mode import Direction
from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.stacks.change_sets import new_token
from phasegate.tasks.stacks.events import (
    SignalWait,
    describe_progress,
    events_of,
    first_failure,
    outcome_of,
)
from phasegate.tasks.stacks.facts import Stack, StackEvent
from phasegate.tasks.stacks.nested_events import NestedEvents
from phasegate.tasks.stacks.outputs import shown_outputs
from phasegate.tasks.stacks.repeats import was_accepted_before
from phasegate.tasks.state.records import OVERTAKEN, Operation

# Busy stacks are looked at together, and no oftener than every so many seconds.
_BEAT = 0.7
# Events that only feed the display are read no oftener than this.
_DISPLAY_SECONDS = 10.0
# For a stack that is at rest, and shows no sign of an operation that AWS accepted.
_LONGEST_DOUBT = 300.0
_LONGEST_ROLLBACK = 12 * 3600.0


def start(
    step: StepRun,
    stack: Stack,
    kind: Literal["DELETE", "UPDATE_ROLLBACK"],
    call: str,
    **more: object,
) -> Operation:
    """Write down, then ask for, an operation that needs no change set."""
    operation = Operation(
        kind=kind,
        token=new_token(step),
        stack_id=stack.id,
        revision=stack.revision,
        started=clock.now(),
        restoring=step.direction is Direction.BACK,
    )
    step.journal.begin_operation(operation)
    try:
        # By id, so that a retry can never reach a new stack of the same name.
        step.aws.call(
            "cloudformation", call, StackName=stack.id, ClientRequestToken=operation.token, **more
        )
    except AwsError as error:
        if not was_accepted_before(step, operation, error):
            step.journal.cancel_operation(operation)
            raise
    return operation


def follow(
    step: StepRun, operation: Operation, waits: Mapping[str, SignalWait], *, fatal: bool = True
) -> Stack | None:
    """Wait for the end and record it. If it failed and that is `fatal`, raise the first cause."""
    follower = _Follower(step, operation, waits, fatal)
    what = f"{operation.kind.lower().replace('_', ' ')} of {step.stack.name}"
    with step.journal.span("stack", what):
        try:
            outcome = step.wait(what, follower.look, timeout=step.spec.timeout.total_seconds())
        except TimedOut as error:
            if operation.kind != "UPDATE":
                raise TimedOut(f"{error} It goes on in AWS; run this again to follow it.") from None
            step.stack.observers.request_cancel(str(error))
            outcome = step.wait(what, follower.look, timeout=_LONGEST_ROLLBACK)
        finally:
            step.stack.forget()
        stack = follower.stack if outcome != "DELETE_COMPLETE" else None
        overtaken = follower.was_overtaken()
        replaced = follower.replaced() if outcome == "UPDATE_COMPLETE" else []
        _record(step, operation, outcome, stack, overtaken, replaced)
        cancelled, succeeded = step.stack.observers.take_cancel(), operation.succeeded
        if succeeded:
            step.stack.remember(stack)
            follower.report_failed_cleanup()
        if fatal and cancelled:
            fate = "could not be" if succeeded else "was"
            raise Failure(f"{cancelled} The update {fate} cancelled. {_aftermath(step, outcome)}")
        if fatal and not succeeded:
            follower.collect_evidence()
            raise Failure(f"{follower.cause()} {_aftermath(step, outcome)}")
    return stack


def _record(
    step: StepRun,
    operation: Operation,
    outcome: str,
    stack: Stack | None,
    overtaken: bool,
    replaced: list[str],
) -> None:
    record = step.record
    operation.outcome = outcome
    if stack is None:
        record.left_at = ""
    else:
        # If another operation has followed ours, the revision that ours left was never seen.
        record.left_at = OVERTAKEN if overtaken else stack.revision
    is_only_operation = sum(span.kind == "stack" for span in record.spans) == 1
    record.is_back = is_only_operation and outcome == "UPDATE_ROLLBACK_COMPLETE"
    if stack and operation.succeeded and not operation.restoring:
        record.replaced = sorted({*record.replaced, *replaced})
        record.outputs = shown_outputs(step, stack)
    step.journal.end_operation(operation)


def _lost_its_id(
    path: str, events: list[StackEvent], nested: Callable[[StackEvent], list[StackEvent] | None]
) -> bool:
    """Whether an update's events show the resource deleted, or under a second physical id."""
    name, _, inner = path.partition(".")
    own = [event for event in events if event.logical_id == name and not event.of_stack_itself]
    ids = {event.physical_id for event in own} - {""}
    if len(ids) > 1 or any(event.status.startswith("DELETE") for event in own):
        return True
    if not (own and inner):
        return False
    inside = nested(own[-1])
    if inside is None or (inside and not inside[-1].ends_operation):
        return True
    return _lost_its_id(inner, inside, nested)


def _aftermath(step: StepRun, outcome: str) -> str:
    advice = {
        "UPDATE_ROLLBACK_FAILED": " Mend the cause, then run `phasegate recover`.",
        "UPDATE_FAILED": " Mend the cause, then deploy again.",
        "ROLLBACK_COMPLETE": " The next deploy will offer to create it afresh.",
        "DELETE_FAILED": " Mend the cause, then run `phasegate destroy`.",
    }
    return f"The stack {step.stack.name} is {outcome}.{advice.get(outcome, '')}"


class _Follower:
    """Polls one operation. `look` gives the status in which it ended."""

    def __init__(
        self, step: StepRun, operation: Operation, waits: Mapping[str, SignalWait], fatal: bool
    ) -> None:
        self._step, self._operation, self._waits, self._fatal = step, operation, waits, fatal
        self._began = self._read_at = clock.monotonic()
        # A stack ends the moment that its last signal comes, and the next tier waits for that.
        self._beat = SHORTEST_POLL if waits else _BEAT
        self._doubted_since: float | None = None
        # All of the stack's events since the operation began, and the operation's own among them.
        self._log: list[StackEvent] = []
        self._events: list[StackEvent] = []
        self._nested = NestedEvents(step.stack.reader, step.stack.observers.nested_paths)
        self._cancelled = self._cause_told = self._collected = False
        self.stack: Stack | None = None

    def look(self) -> str | Pending:
        step, operation = self._step, self._operation
        try:
            status = step.stack.reader.status_in_flight(operation.stack_id, self._began, self._beat)
            if status is None:
                self.stack = step.stack.reader.describe(operation.stack_id)
                if not (self.stack and self.stack.busy):
                    return self._conclude()
                status = self.stack.status
        except AwsError as error:
            raise Stopped(f"The stack {step.stack.name} can no longer be read: {error}") from None
        self._doubted_since = None
        if step.stack.observers.cancel_reason and status == "UPDATE_IN_PROGRESS":
            self._cancel()
        if "ROLLBACK" in status and operation.kind != "UPDATE_ROLLBACK":
            self._announce_rollback()
        if self._events_are_due():
            self._read_events()
        if status == "IN_PROGRESS":
            status = f"{operation.kind}_IN_PROGRESS"
        detail = describe_progress(self._events, self._waits, clock.now())
        if detail and "ROLLBACK" in status:
            return Pending(f"{status}, {detail}", beat=self._beat)
        return Pending(detail or status, beat=self._beat)

    def _conclude(self) -> str | Pending:
        self._doubted_since = self._doubted_since or clock.monotonic()
        doubted = clock.monotonic() - self._doubted_since
        outcome = outcome_of(self._operation, self.stack, self._events, doubted)
        if outcome is None or self._step.stack.observers.listeners:
            self._read_events()
            outcome = outcome_of(self._operation, self.stack, self._events, doubted)
        if outcome is None and doubted > _LONGEST_DOUBT:
            raise Stopped(f"The stack {self._step.stack.name} shows no sign of the operation.")
        return outcome or Pending("waiting for the stack to show it")

    def was_overtaken(self) -> bool:
        """Whether another operation has followed this one."""
        return bool(self._events) and self._events[-1] is not self._log[-1]

    def _events_are_due(self) -> bool:
        if self._step.stack.observers.listeners:
            return True
        if self._step.aws.budget("cloudformation").congested:
            return False
        return clock.monotonic() - self._read_at > (1.0 if self._waits else _DISPLAY_SECONDS)

    def _read_events(self, attempts: int = 1) -> None:
        # Trouble with reading the events says nothing about the deployment, so it is ignored.
        try:
            self._log += self._step.stack.reader.events(
                self._operation.stack_id,
                since=self._operation.started,
                after=self._log[-1].id if self._log else "",
                attempts=attempts,
            )
            told, self._events = len(self._events), events_of(self._operation.token, self._log)
            if self._events:
                self._nested.read(self._events[told:], self._events[0].time)
        except AwsError as error:
            self._step.stack.observers.note_read(error)
        except Unreachable:
            pass
        else:
            self._step.stack.observers.note_read(None)
        self._read_at = clock.monotonic()
        for event in self._nested.untold():
            for listener in self._step.stack.observers.listeners:
                listener(event)

    def _cancel(self) -> None:
        if not self._cancelled:
            self._read_events()
            if self._events and self._events[-1].ends_operation:
                return  # the update in progress is someone else's
            try:
                self._step.aws.call(
                    "cloudformation",
                    "cancel_update_stack",
                    StackName=self._operation.stack_id,
                    ClientRequestToken=f"{self._operation.token}-cancel",
                )
            except AwsError as error:
                # Any other refusal means that the update has just ended by itself.
                if error.denied:
                    self._step.log.warn(
                        f"The update goes on, since it cannot be cancelled. {error}"
                    )
            self._cancelled = True

    def _announce_rollback(self) -> None:
        """A rollback can take an hour. Other steps, and the user, should know now."""
        if self._fatal and not self._cause_told:
            self._read_events()
            own = [event.status for event in self._events if event.of_stack_itself]
            if own and not any("ROLLBACK" in status for status in own):
                return  # a stale status, or that of someone else's operation
            self._cause_told = True
            self._step.halt.request()
            self._step.log.warn(
                f"Rolling back. {self._step.stack.observers.cancel_reason or self.cause()}"
            )
            self.collect_evidence()

    def collect_evidence(self) -> None:
        """CloudFormation is rolling back by itself meanwhile, so this holds nothing up."""
        if not self._collected and (failures := self._failures()):
            self._collected = True
            collect_after_stack_failure(self._step, *failures[-1])

    def replaced(self) -> list[str]:
        """Those of the resources that the update might replace or delete which it really did.

        Where the events cannot be read to their end, a resource counts as replaced.
        """
        if not self._operation.replaces:
            return []

        def read() -> bool:
            self._read_events(attempts=4)
            return bool(self._events) and self._events[-1].ends_operation

        ended = Expectation[bool](lambda found: "" if found else "behind", Lag.STACK_BEHIND_EVENTS)
        if not read_until(self._step.wait, "the events", read, [ended], timeout=_LONGEST_DOUBT):
            return self._operation.replaces
        nested = cache(self._nested_events)
        return [
            path for path in self._operation.replaces if _lost_its_id(path, self._events, nested)
        ]

    def report_failed_cleanup(self) -> None:
        """CloudFormation gives up on a delete after three tries, and still reports success."""
        if self._operation.kind != "UPDATE" or not self._operation.replaces:
            return
        last = {event.physical_id: event for event in self._events}
        for event in last.values():
            if event.status == "DELETE_FAILED":
                self._step.log.warn(
                    f"{event.logical_id} ({event.physical_id}) could not be deleted and is no "
                    f"longer part of the stack: {event.reason}. Delete it yourself."
                )

    def cause(self) -> str:
        """Why the operation failed: its first failed resource, followed into nested stacks."""
        if failures := [failure for _, failure, _ in self._failures()]:
            path, last = ".".join(one.logical_id for one in failures), failures[-1]
            return f"{path} ({last.type}) is {last.status}: {last.reason.rstrip('.')}."
        reasons = [event.reason for event in self._events[1:] if event.of_stack_itself]
        if self.stack:
            reasons.append(self.stack.reason)
        reason = next(filter(None, reasons), "")
        return f"{reason.rstrip('.')}." if reason else "CloudFormation gave no reason."

    def _failures(self) -> list[tuple[str, StackEvent, list[StackEvent]]]:
        """A stack's id, its first failure and its events, and the same for each nested cause."""
        self._read_events(attempts=6)
        stack_id, events, found = self._operation.stack_id, self._events, []
        while failure := first_failure(events):
            found.append((stack_id, failure, events))
            if failure.type != NESTED_STACK or not failure.physical_id:
                break
            stack_id, events = failure.physical_id, self._nested_events(failure) or []
        return found

    def _nested_events(self, nested: StackEvent) -> list[StackEvent] | None:
        """A nested stack's events since the operation began. None if they cannot be read."""
        with suppress(AwsError, Unreachable):
            began = self._events[0].time
            events = self._step.stack.reader.events(nested.physical_id, since=began)
            return [event for event in events if event.time >= began]
        return None
