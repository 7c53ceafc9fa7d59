"""Following a stack operation to its end."""

import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Literal

from phasegate.tasks.run.step_run import Work
from phasegate.tasks.runtime.errors import AwsError, Failure, Stopped, TimedOut, Unreachable
from phasegate.tasks.runtime.waits import Pending
from phasegate.tasks.stacks.change_sets import new_token
from phasegate.tasks.stacks.events import (
    SignalWait,
    describe_progress,
    events_of,
    first_failure,
    outcome_of,
)
from phasegate.tasks.stacks.facts import NESTED_STACK, Stack, StackEvent
from phasegate.tasks.state.records import Operation

# Events that only feed the display are read no oftener than this.
_DISPLAY_SECONDS = 3.0
_LONGEST_DOUBT = 300.0
_LONGEST_ROLLBACK = 12 * 3600.0


def start(
    work: Work, stack: Stack, kind: Literal["DELETE", "UPDATE_ROLLBACK"], call: str, **more: object
) -> Operation:
    """Write down, then ask for, an operation that needs no change set."""
    operation = work.record.operation = Operation(
        kind=kind,
        token=new_token(work),
        stack_id=stack.id,
        revision=stack.revision,
        started=time.time(),
        restoring=work.run.restoring,
    )
    work.save()
    try:
        # By id, so that a retry can never reach a new stack of the same name.
        work.aws.call(
            "cloudformation", call, StackName=stack.id, ClientRequestToken=operation.token, **more
        )
    except AwsError:
        work.record.operation = None
        raise
    return operation


def follow(
    work: Work, operation: Operation, waits: Mapping[str, SignalWait], *, fatal: bool = True
) -> Stack | None:
    """Wait for the end and record it. If it failed and that is `fatal`, raise the first cause."""
    follower = _Follower(work, operation, waits, fatal)
    what = f"{operation.kind.lower().replace('_', ' ')} of {work.step.stack}"
    with work.span("stack", what):
        try:
            outcome = work.wait(what, follower.look, timeout=work.step.timeout.total_seconds())
        except TimedOut as error:
            if operation.kind != "UPDATE":
                raise TimedOut(f"{error} It goes on in AWS; run this again to follow it.") from None
            work.cancel_because = str(error)
            outcome = work.wait(what, follower.look, timeout=_LONGEST_ROLLBACK)
        finally:
            work.forget_look()
        stack = follower.stack if outcome != "DELETE_COMPLETE" else None
        _record(work, operation, outcome, stack, follower.was_overtaken())
        cancelled, work.cancel_because = work.cancel_because, ""
        succeeded = outcome == f"{operation.kind}_COMPLETE"
        if succeeded:
            work.saw(stack)
            follower.report_failed_cleanup()
        if fatal and cancelled:
            fate = "could not be" if succeeded else "was"
            raise Failure(f"{cancelled} The update {fate} cancelled. {_aftermath(work, outcome)}")
        if fatal and not succeeded:
            raise Failure(f"{follower.cause()} {_aftermath(work, outcome)}")
    return stack


def _record(
    work: Work, operation: Operation, outcome: str, stack: Stack | None, overtaken: bool
) -> None:
    record = work.record
    operation.outcome = outcome
    record.left_at = "" if stack is None else "overtaken" if overtaken else stack.revision
    if stack and outcome == f"{operation.kind}_COMPLETE" and not operation.restoring:
        record.replaced = sorted({*record.replaced, *operation.replaces})
        record.outputs = work.shown_outputs(stack)
    work.save()


def _aftermath(work: Work, outcome: str) -> str:
    advice = {
        "UPDATE_ROLLBACK_FAILED": " Mend the cause, then run `phasegate recover`.",
        "ROLLBACK_COMPLETE": " The next deploy will offer to create it afresh.",
        "DELETE_FAILED": " Mend the cause, then run `phasegate destroy`.",
    }
    return f"The stack {work.step.stack} is {outcome}.{advice.get(outcome, '')}"


class _Follower:
    def __init__(
        self, work: Work, operation: Operation, waits: Mapping[str, SignalWait], fatal: bool
    ) -> None:
        self._work, self._operation, self._waits, self._fatal = work, operation, waits, fatal
        self._began = self._read_at = time.monotonic()
        self._doubted_since: float | None = None
        self._log: list[StackEvent] = []
        self._events: list[StackEvent] = []
        self._cancelled = self._cause_told = False
        self.stack: Stack | None = None

    def look(self) -> str | Pending:
        work, operation = self._work, self._operation
        try:
            status = work.stacks.status_in_flight(operation.stack_id, self._began)
            if status is None:
                self.stack = work.stacks.describe(operation.stack_id)
                if not (self.stack and self.stack.busy):
                    return self._conclude()
                status = self.stack.status
        except AwsError as error:
            raise Stopped(f"The stack {work.step.stack} can no longer be read: {error}") from None
        self._doubted_since = None
        if work.cancel_because and status == "UPDATE_IN_PROGRESS":
            self._cancel()
        if "ROLLBACK" in status and operation.kind != "UPDATE_ROLLBACK":
            self._raise_the_alarm()
        if self._events_are_due():
            self._read_events()
        status = f"{operation.kind}_{status}" if status == "IN_PROGRESS" else status
        detail = describe_progress(self._events, self._waits, time.time())
        return Pending(
            f"{status}, {detail}" if detail and "ROLLBACK" in status else detail or status
        )

    def _conclude(self) -> str | Pending:
        self._doubted_since = self._doubted_since or time.monotonic()
        doubted = time.monotonic() - self._doubted_since
        outcome = outcome_of(self._operation, self.stack, self._events, doubted)
        if outcome is None or self._work.stack_listeners:
            self._read_events()
            outcome = outcome_of(self._operation, self.stack, self._events, doubted)
        if outcome is None and doubted > _LONGEST_DOUBT:
            raise Stopped(f"The stack {self._work.step.stack} shows no sign of the operation.")
        return outcome or Pending("waiting for the stack to show it")

    def was_overtaken(self) -> bool:
        """Whether another operation has followed this one."""
        return bool(self._events) and self._events[-1] is not self._log[-1]

    def _events_are_due(self) -> bool:
        if self._work.stack_listeners:
            return True
        if self._work.aws.budget("cloudformation").congested:
            return False
        return time.monotonic() - self._read_at > (1.0 if self._waits else _DISPLAY_SECONDS)

    def _read_events(self, attempts: int = 1) -> None:
        # The event log is commentary: trouble with it says nothing about the deployment.
        with suppress(AwsError, Unreachable):
            self._log += self._work.stacks.events(
                self._operation.stack_id,
                since=self._operation.started,
                after=self._log[-1].id if self._log else "",
                attempts=attempts,
            )
        self._read_at = time.monotonic()
        told, self._events = len(self._events), events_of(self._operation.token, self._log)
        for event in self._events[told:]:
            for listener in self._work.stack_listeners:
                listener(event)

    def _cancel(self) -> None:
        if not self._cancelled:
            self._read_events()
            if self._events and self._events[-1].ends_operation:
                return  # the update in progress is someone else's
            try:
                self._work.aws.call(
                    "cloudformation",
                    "cancel_update_stack",
                    StackName=self._operation.stack_id,
                    ClientRequestToken=f"{self._operation.token}-cancel",
                )
            except AwsError as error:
                # Any other refusal means that the update has just ended by itself.
                if error.denied:
                    self._work.warn(f"The update goes on, since it cannot be cancelled. {error}")
            self._cancelled = True

    def _raise_the_alarm(self) -> None:
        """A rollback can take an hour. Other steps, and the user, should know now."""
        if self._fatal and not self._cause_told:
            self._read_events()
            own = [event.status for event in self._events if event.of_stack_itself]
            if own and not any("ROLLBACK" in status for status in own):
                return  # a stale status, or that of someone else's operation
            self._cause_told = True
            self._work.run.halt()
            self._work.warn(f"Rolling back. {self._work.cancel_because or self.cause()}")

    def report_failed_cleanup(self) -> None:
        """CloudFormation gives up on a delete after three tries, and still reports success."""
        if self._operation.kind != "UPDATE" or not self._operation.replaces:
            return
        self._read_events(attempts=4)
        last = {event.physical_id: event for event in self._events}
        for event in last.values():
            if event.status == "DELETE_FAILED":
                self._work.warn(
                    f"{event.logical_id} ({event.physical_id}) could not be deleted and is no "
                    f"longer part of the stack: {event.reason}. Delete it yourself."
                )

    def cause(self) -> str:
        self._read_events(attempts=6)
        events, path = self._events, ""
        cause = ""
        while failure := first_failure(events):
            path += failure.logical_id
            cause = f"{path} ({failure.type}) is {failure.status}: {failure.reason.rstrip('.')}."
            if failure.type != NESTED_STACK or not failure.physical_id:
                break
            events, path = self._nested_events(failure), f"{path}."
        if cause:
            return cause
        reasons = [event.reason for event in self._events[1:] if event.of_stack_itself]
        reason = next(filter(None, [*reasons, self.stack and self.stack.reason]), "")
        return f"{reason.rstrip('.')}." if reason else "CloudFormation gave no reason."

    def _nested_events(self, failure: StackEvent) -> list[StackEvent]:
        with suppress(AwsError, Unreachable):
            began = self._events[0].time
            events = self._work.stacks.events(failure.physical_id, since=began)
            return [event for event in events if event.time >= began]
        return []
