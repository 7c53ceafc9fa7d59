"""How a step's other threads take part in the stack operation that its main thread follows."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from phasegate.runtime import clock
from phasegate.tasks.control.errors import AwsError, Stopped
from phasegate.tasks.stacks.facts import StackEvent

Listener = Callable[[StackEvent], None]

# One refused read of the events loses nothing, because the next read catches up.
_LONGEST_DEAFNESS = 10.0


class Observers:
    def __init__(self) -> None:
        # Each is told every event of a stack operation, from the thread that follows it.
        self.listeners: list[Listener] = []
        # The resources of nested stacks, as `Nested.Resource`, whose events they need too.
        self.nested_paths: list[str] = []
        self._cancel_reason = ""
        # Since when each read of the events has been refused, and why.
        self._refused: tuple[float, str] | None = None

    @contextmanager
    def listening(self, listeners: Sequence[Listener], paths: Iterable[str] = ()) -> Iterator[None]:
        """A cancel that is requested too late for this operation does not reach the next one."""
        self.listeners += listeners
        before, self.nested_paths = self.nested_paths, [*self.nested_paths, *paths]
        try:
            yield
        finally:
            self.listeners = [one for one in self.listeners if one not in listeners]
            self.nested_paths = before
            self.take_cancel()

    def note_read(self, refusal: AwsError | None) -> None:
        """Told by the thread that follows the operation, after each read of its events."""
        self._refused = (self._refused or (clock.monotonic(), str(refusal))) if refusal else None

    def check_events_arrive(self) -> None:
        """For a listener that the operation waits for. Raises Stopped if it can hear nothing."""
        refused = self._refused
        if refused and clock.monotonic() - refused[0] > _LONGEST_DEAFNESS:
            raise Stopped(f"The stack's events cannot be read: {refused[1]}")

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
