"""Showing the batches and signals of a roll that CloudFormation makes, from the stack's events."""

import re

from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.stacks.facts import StackEvent
from phasegate.tasks.state.records import Span

_SIGNAL = re.compile(r"Received (SUCCESS|FAILURE) signal with UniqueId (\S+)")
_TERMINATING = "Terminating instance(s)"
_ADDED = "New instance(s) added"
_WORTH_TELLING = (
    "Rolling update initiated",
    "Temporarily setting",
    "Failed to receive",
    "Instance refresh",
)


class RollEvents:
    """One group's part in a stack operation. Success or failure never rests on events' wording."""

    def __init__(self, step: StepRun, logical_id: str) -> None:
        self._step, self._name = step, logical_id
        self._span: Span | None = None
        # Whether the batch under way began with a termination, before its instances were added.
        self._announced = False
        # The group's physical name, while CloudFormation is updating or creating it.
        self.group = ""
        # The stack that holds it, which may be a nested one.
        self.stack_id = ""
        self.rolling_back = False
        self.signalled: set[str] = set()
        self.batches = 0

    def hear(self, event: StackEvent) -> None:
        # A resumed run may follow a rollback to its end, and then try the update again.
        if event.of_stack_itself and event.status == "UPDATE_IN_PROGRESS" and self.rolling_back:
            self.rolling_back, self.batches = False, 0
        if event.of_stack_itself and "ROLLBACK" in event.status and not self.rolling_back:
            self.rolling_back, self.batches = True, 0
        if event.of_stack_itself or event.logical_id != self._name or "DELETE" in event.status:
            return
        busy = event.status.endswith("_IN_PROGRESS")
        self.stack_id, self.group = event.stack_id, event.physical_id if busy else ""
        if not busy:
            self._end_batch(event, "done" if event.status.endswith("_COMPLETE") else "failed")
        elif signal := _SIGNAL.match(event.reason):
            self.signalled.add(signal[2])
            if self._span or signal[1] == "FAILURE":
                self._step.log.info(f"{self._label}: {signal[2]} signalled {signal[1]}.")
        elif event.reason.startswith(_TERMINATING):
            self._begin_batch(event)
            self._announced = True
        elif event.reason.startswith(_ADDED):
            # After a surge, instances are added with none terminated first.
            if not self._announced:
                self._begin_batch(event)
            self._announced = False
        elif event.reason.startswith(_WORTH_TELLING):
            self._step.log.info(f"{self._name}: {event.reason}")

    @property
    def _label(self) -> str:
        return self._span.label if self._span else self._name

    def _begin_batch(self, event: StackEvent) -> None:
        self._end_batch(event, "done")
        self.batches += 1
        label = f"{self._name} {'rollback ' if self.rolling_back else ''}batch {self.batches}"
        spans = self._step.record.spans
        # A resumed run hears the operation's events again.
        spans[:] = [one for one in spans if (one.label, one.start) != (label, event.time)]
        self._span = Span(kind="batch", label=label, start=event.time)
        spans.append(self._span)
        self._step.log.info(f"{label}: {event.reason}")

    def _end_batch(self, event: StackEvent, outcome: str) -> None:
        if self._span:
            self._span.end, self._span.outcome = event.time, outcome
        self._span, self._announced = None, False
