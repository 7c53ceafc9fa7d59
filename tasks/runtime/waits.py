"""The one way to wait: with a deadline, a stop, and words for what is awaited."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from typing import TypeVar

from phasegate.blueprints.durations import spoken
from phasegate.tasks.runtime.errors import Stopped, TimedOut, Unreachable

T = TypeVar("T")

SHORTEST_POLL = 0.25
LONGEST_POLL = 10.0
_LONGEST_BLINDNESS = 900.0
_grace_ends: ContextVar[float] = ContextVar("grace_ends", default=0.0)


class Stop:
    """Once requested, every sleep and every AWS call of the run raises Stopped."""

    def __init__(self) -> None:
        self._requested = threading.Event()
        self.reason = ""

    def request(self, reason: str) -> None:
        self.reason = self.reason or reason
        self._requested.set()

    @property
    def requested(self) -> bool:
        return self._requested.is_set()

    def check(self) -> None:
        if self.requested and time.monotonic() >= _grace_ends.get():
            raise Stopped(self.reason)

    def sleep(self, seconds: float) -> None:
        wake = time.monotonic() + seconds
        if self._requested.wait(seconds):
            time.sleep(max(0.0, min(wake, _grace_ends.get()) - time.monotonic()))
            self.check()


@contextmanager
def tidying_up(seconds: float = 5.0) -> Iterator[None]:
    """Let this thread ignore a stop for a moment, to put things back."""
    token = _grace_ends.set(time.monotonic() + seconds)
    try:
        yield
    finally:
        _grace_ends.reset(token)


@dataclass(frozen=True)
class Pending:
    """Not yet. `seen` says why, and `within` asks for the next look no later than that."""

    seen: str
    within: float = LONGEST_POLL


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
    """Look until the answer is not Pending. Raises TimedOut with what was last seen.

    Looks come quickly again after `last_news`, a monotonic time: a gate that has just opened is
    soon followed by its signal.
    """
    started = answered = time.monotonic()
    while True:
        stop.check()
        overdue = time.monotonic() - started >= timeout
        try:
            answer = look()
            answered = time.monotonic()
        except Unreachable as error:
            # Not being able to look says nothing about what is awaited.
            if overdue or time.monotonic() - answered > _LONGEST_BLINDNESS:
                raise
            answer = Pending(str(error))
        if not isinstance(answer, Pending):
            return answer
        if overdue:
            raise TimedOut(
                f"Timed out after {spoken(timeout)} waiting for {what}. Last seen: {answer.seen}."
            )
        report(answer.seen)
        now = time.monotonic()
        interval = poll_interval(now - max(started, last_news()))
        stop.sleep(max(0.01, min(interval, answer.within, started + timeout - now)))


def start_thread(name: str, work: Callable[[], object]) -> threading.Thread:
    """A thread that carries this one's context, so that Prefect sees its tasks in the same flow."""
    thread = threading.Thread(target=copy_context().run, args=(work,), name=name, daemon=True)
    thread.start()
    return thread


def in_background(name: str, work: Callable[[], T]) -> Future[T]:
    outcome: Future[T] = Future()

    def deliver() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    start_thread(name, deliver)
    return outcome
