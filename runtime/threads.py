"""Threads, and the ways in which they wait for each other."""

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Generic, TypeVar

from phasegate.runtime.current import CURRENT, REAL
from phasegate.runtime.interface import Event, Lock, PlainLock, SignOfLife, Thread

T = TypeVar("T")


def start_thread(name: str, work: Callable[[], object]) -> Thread:
    """The thread gets this one's context variables, which tell Prefect its flow run.

    Raises MemoryError if the system has no room for it.
    """
    return CURRENT.get().start_thread(name, work)


def new_event() -> Event:
    return CURRENT.get().new_event()


def new_lock() -> PlainLock:
    return CURRENT.get().new_lock()


def new_reentrant_lock() -> Lock:
    return CURRENT.get().new_reentrant_lock()


def new_module_lock() -> Lock:
    """A reentrant lock for a module's own state, which outlives any virtual runtime.

    Never sleep, wait or call AWS while holding it. In virtual time that would stop every thread.
    """
    return REAL.new_reentrant_lock()


def sign_of_life(token: str) -> SignOfLife:
    return CURRENT.get().sign_of_life(token)


class Future(Generic[T]):
    """A result or an exception that one thread sets once, and others wait for."""

    _result: T

    def __init__(self) -> None:
        self._done = new_event()
        self._error: BaseException | None = None

    def set_result(self, result: T) -> None:
        self._result = result
        self._done.set()

    def set_exception(self, error: BaseException) -> None:
        self._error = error
        self._done.set()

    def fulfil(self, work: Callable[[], T]) -> None:
        """Do `work` in this thread, and keep its result or whatever it raised."""
        try:
            self.set_result(work())
        except BaseException as error:
            self.set_exception(error)

    def done(self) -> bool:
        return self._done.is_set()

    def wait(self, timeout: float | None = None) -> bool:
        """Whether it was done in time."""
        return self._done.wait(timeout)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        if not self.wait(timeout):
            raise TimeoutError(f"It was not done within {timeout} s.")
        return self._error

    def result(self, timeout: float | None = None) -> T:
        if (error := self.exception(timeout)) is not None:
            raise error
        return self._result


def in_background(name: str, work: Callable[[], T]) -> Future[T]:
    """Do `work` in a new thread."""
    outcome: Future[T] = Future()
    start_thread(name, lambda: outcome.fulfil(work))
    return outcome


def in_lanes(names: Sequence[str], work: Callable[[str], T], lanes: int) -> dict[str, Future[T]]:
    """Begin `work` for each name in order, in at most `lanes` threads at once."""
    outcomes: dict[str, Future[T]] = {name: Future() for name in names}
    waiting = deque(names)

    def work_through() -> None:
        with suppress(IndexError):
            while True:
                name = waiting.popleft()
                outcomes[name].fulfil(partial(work, name))

    for name in names[:lanes]:
        start_thread(name, work_through)
    return outcomes
