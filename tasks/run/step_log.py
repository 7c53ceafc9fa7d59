"""What one step tells the user, also while it waits."""

from collections.abc import Callable
from typing import TypeVar

from phasegate.runtime import clock
from phasegate.tasks.control.events import Events
from phasegate.tasks.control.waits import Pending, Stop, wait_for

T = TypeVar("T")


class StepLog:
    def __init__(self, step: str, events: Events, stop: Stop) -> None:
        self._step, self._events, self._stop = step, events, stop
        self._last_info_at = 0.0
        self._warned: set[str] = set()
        # It ends the waits of this step alone. A helper thread requests it when it cannot go on,
        # since the step's own thread would otherwise wait for work that nobody is doing.
        self.own_stop = Stop()

    def info(self, text: str) -> None:
        self._last_info_at = clock.monotonic()
        self._events.emit("note", self._step, text)

    def warn(self, text: str) -> None:
        self._events.emit("warning", self._step, text)

    def warn_once(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            self.warn(text)

    def progress(self, text: str) -> None:
        """Unlike the other two, this is only displayed, and not kept in the run's record."""
        self._events.emit("progress", self._step, text)

    def output(self, line: str) -> None:
        """A line of a program's, which is only displayed, and not logged in Prefect either."""
        self._events.emit("output", self._step, line)

    def wait(self, what: str, look: Callable[[], T | Pending], *, timeout: float) -> T:
        """`wait_for`, with each thing that it sees shown as the step's progress."""

        def look_unless_stopped() -> T | Pending:
            self.own_stop.check()
            return look()

        return wait_for(
            what,
            look_unless_stopped,
            timeout=timeout,
            stop=self._stop,
            report=lambda seen: self.progress(f"{what}: {seen}"),
            last_news=lambda: self._last_info_at,
        )
