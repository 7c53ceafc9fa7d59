"""How a step's other threads take part in the stack operation that its main thread follows."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from phasegate.tasks.stacks.facts import StackEvent

Listener = Callable[[StackEvent], None]


class Observers:
    def __init__(self) -> None:
        # Each is told every event of a stack operation, from the thread that follows it.
        self.listeners: list[Listener] = []
        self._cancel_reason = ""

    @contextmanager
    def listening(self, listeners: Sequence[Listener]) -> Iterator[None]:
        """A cancel that is requested too late for this operation does not reach the next one."""
        self.listeners += listeners
        try:
            yield
        finally:
            self.listeners = [one for one in self.listeners if one not in listeners]
            self.take_cancel()

    def request_cancel(self, reason: str) -> None:
        """Have the update in flight cancelled. The reason becomes the failure's message."""
        self._cancel_reason = reason

    @property
    def cancel_reason(self) -> str:
        return self._cancel_reason

    def take_cancel(self) -> str:
        """The reason for the requested cancel, if there is one. The request is then gone."""
        reason, self._cancel_reason = self._cancel_reason, ""
        return reason
