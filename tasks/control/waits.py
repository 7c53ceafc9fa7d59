"""The one way to wait: with a deadline, a stop, and words for what is awaited."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

from phasegate.blueprints.durations import spoken
from phasegate.runtime import clock
from phasegate.runtime.threads import new_event
from phasegate.tasks.control.errors import Stopped, TimedOut, Unreachable

T = TypeVar("T")

SHORTEST_POLL = 0.25
LONGEST_POLL = 10.0
# Even a wait whose end is known looks this often, since a machine may sleep or set its clock.
_LONGEST_REST = 60.0
_LONGEST_OUTAGE = 900.0
_grace_ends: ContextVar[float] = ContextVar("grace_ends", default=0.0)


class Stop:
    """Once requested, every sleep and every AWS call of the run raises Stopped."""

    def __init__(self) -> None:
        self._requested = new_event()
        self.reason = ""
        # Whether a person asked for it, with a signal or with a cancel in Prefect.
        self.cancelled = False
        # The monotonic time until which some thread may be tidying up in spite of it.
        self.tidying_until = 0.0
        # Whether a person wants the run held at its next safe point. Unlike a stop, it is undone.
        self._paused = False
        self._parent: Stop | None = None
        self._children: list[Stop] = []

    def child(self) -> "Stop":
        """One that follows this one, and that can also be requested by itself."""
        child = Stop()
        child._parent = self
        self._children.append(child)
        if self.requested:
            child.request(self.reason)
        return child

    @property
    def paused(self) -> bool:
        return self._parent.paused if self._parent else self._paused

    @paused.setter
    def paused(self, paused: bool) -> None:
        self._paused = paused

    def request(self, reason: str) -> None:
        self.reason = self.reason or reason
        self._requested.set()
        for child in list(self._children):
            child.request(self.reason)

    def cancel(self, reason: str) -> None:
        self.cancelled = True
        self.request(reason)

    @property
    def requested(self) -> bool:
        return self._requested.is_set()

    def check(self) -> None:
        if not self.requested:
            return
        if clock.monotonic() >= _grace_ends.get():
            raise Stopped(self.reason)
        self.tidying_until = max(self.tidying_until, _grace_ends.get())

    def sleep(self, seconds: float) -> None:
        wake = clock.monotonic() + seconds
        if self._requested.wait(seconds):
            # A thread that is tidying up sleeps on, until it is due or its grace has ended.
            clock.sleep(max(0.0, min(wake, _grace_ends.get()) - clock.monotonic()))
            self.check()


@contextmanager
def tidying_up(seconds: float = 5.0) -> Iterator[None]:
    """Let this thread ignore a stop for a moment, to put things back."""
    token = _grace_ends.set(clock.monotonic() + seconds)
    try:
        yield
    finally:
        _grace_ends.reset(token)


@dataclass(frozen=True)
class Pending:
    """Not yet. `seen` says why, and `within` asks for the next look no later than that."""

    seen: str
    within: float = LONGEST_POLL
    # For so many seconds, another look would be of no use.
    sure_for: float = 0.0
    # If set, looks fall on multiples of so many seconds, so that many waits can share one read.
    beat: float = 0.0


def poll_interval(waited: float) -> float:
    """Grows with the wait, so that polling adds at most 4% to it."""
    return min(LONGEST_POLL, max(SHORTEST_POLL, waited * 0.04))


def wait_for(
    what: str,
    look: Callable[[], T | Pending],
    *,
    timeout: float,
    stop: Stop,
    report: Callable[[str], None] = lambda seen: None,
    last_news: Callable[[], float] = lambda: 0.0,
) -> T:
    """Poll `look` until its answer is not Pending. Raises TimedOut with what was last seen.

    Polls grow further apart as the wait goes on. They start again from the shortest interval at
    `last_news`, a monotonic time, because one event is often soon followed by the next.
    """
    started = answered = clock.monotonic()
    while True:
        stop.check()
        overdue = clock.monotonic() - started >= timeout
        try:
            answer = look()
            answered = clock.monotonic()
        except Unreachable as error:
            # An outage of AWS's API says nothing about what is awaited, so the wait goes on.
            if overdue or clock.monotonic() - answered > _LONGEST_OUTAGE:
                raise
            answer = Pending(str(error))
        if not isinstance(answer, Pending):
            return answer
        if overdue:
            raise TimedOut(
                f"Timed out after {spoken(timeout)} waiting for {what}. Last seen: {answer.seen}."
            )
        report(answer.seen)
        now = clock.monotonic()
        interval = poll_interval(now - max(started, last_news()))
        interval = max(min(interval, answer.within), min(answer.sure_for, _LONGEST_REST))
        if beat := answer.beat:
            interval = max((now + interval) // beat, now // beat + 1) * beat - now
        stop.sleep(max(0.01, min(interval, started + timeout - now)))
