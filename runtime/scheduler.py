"""The scheduler behind virtual time: many threads on one, in an order that a seed decides.

Each thread is a greenlet, which runs until it waits. Then an asyncio event loop, the same one that
runs the sandbox, takes over. When nothing is ready, the loop's clock jumps to its next timer.
"""

import asyncio
import math
import selectors
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context, copy_context
from dataclasses import dataclass
from random import Random
from typing import Any

from greenlet import GreenletExit, getcurrent, greenlet

from phasegate.runtime.event_loops import cancel_other_tasks

# No wait is shorter than this, so a loop that sleeps for the rest of a deadline comes to an end.
_TICK = 1e-6
# A thread that is started or woken runs after a random delay of up to this, which decides races.
_LONGEST_WAKING = 1e-3
# Not zero, because code takes a monotonic time of zero to mean "long ago".
_FIRST_MONOTONIC = 10_000.0


class Deadlock(Exception):
    """Every thread waits for another, and no timer is left."""


@dataclass(eq=False)
class Process:
    """Threads that die together."""

    machine: str
    killed: bool = False


class _Selector(selectors.SelectSelector):
    """Where an event loop would wait for sockets or for its next timer, this moves the clock on."""

    now = _FIRST_MONOTONIC

    def select(self, timeout: float | None = None) -> list[Any]:
        if timeout is None:
            raise Deadlock(Deadlock.__doc__)
        # The loop runs a timer only once it is overdue, and rounding could leave it just short.
        self.now = math.nextafter(self.now + timeout, math.inf)
        return []


class _Loop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        self._clock = _Selector()
        super().__init__(self._clock)

    def time(self) -> float:
        return self._clock.now


@dataclass(eq=False)
class Waiter:
    """One wait of one thread. It is woken at most once."""

    thread: greenlet
    process: Process
    woken: bool = False

    def resume(self) -> None:
        if not (self.woken or self.process.killed):
            self.woken = True
            self.thread.switch()


class Scheduler:
    """The thread that makes it is the first that it schedules, and the one that must close it."""

    def __init__(self, random: Random) -> None:
        self.loop = _Loop()
        # What threads and the loop's callbacks raised, with nobody to catch it.
        self.errors: list[BaseException] = []
        self._random = random
        self._owner = getcurrent()
        self._hub = greenlet(self._run_loop)
        # Killed threads stay here too. Python would unwind a greenlet that nothing refers to.
        self._threads: dict[greenlet, Process] = {self._owner: Process("owner")}
        self._no_context = Context()
        self._closing = False
        self.loop.set_exception_handler(self._keep_error)

    @property
    def thread(self) -> greenlet:
        """The one that is running."""
        return getcurrent()

    @property
    def process(self) -> Process:
        """That of the running thread."""
        return self._threads[getcurrent()]

    def start(self, work: Callable[[], object], process: Process) -> None:
        def run() -> None:
            try:
                work()
            except Exception as error:
                if not self._closing:
                    self.errors.append(error)
            finally:
                del self._threads[thread]

        self._check_open()
        thread = greenlet(run, self._hub)
        thread.gr_context = copy_context()
        self._threads[thread] = process
        self.wake(Waiter(thread, process))

    def waiter(self) -> Waiter:
        self._check_open()
        return Waiter(getcurrent(), self.process)

    def park(self, waiter: Waiter, timeout: float | None) -> None:
        """Let other threads run, until `waiter` is woken or the time has passed."""
        timer = None if timeout is None else self._resume_after(max(timeout, _TICK), waiter)
        self._hub.switch()
        if timer:
            timer.cancel()

    def wake(self, waiter: Waiter) -> None:
        if not self._closing:
            self._resume_after(self._random.random() * _LONGEST_WAKING, waiter)

    def kill(self, process: Process) -> None:
        """Its threads never run again: no `finally` and no `except` of theirs is entered."""
        self._check_open()
        process.killed = True
        if self._threads.get(getcurrent()) is process:
            self._hub.switch()

    def _resume_after(self, seconds: float, waiter: Waiter) -> asyncio.TimerHandle:
        return self.loop.call_later(seconds, waiter.resume, context=self._no_context)

    def _check_open(self) -> None:
        if self._closing:
            raise GreenletExit

    def _keep_error(self, loop: object, context: dict[str, Any]) -> None:
        if not self._closing:
            self.errors.append(context.get("exception") or RuntimeError(context["message"]))

    def _run_loop(self) -> None:
        while not self._closing:
            try:
                self.loop.run_forever()
            except (Deadlock, KeyboardInterrupt) as error:
                self.loop.call_soon(self._owner.throw, error)
        self.loop.run_until_complete(cancel_other_tasks())
        self.loop.close()

    def close(self) -> None:
        """Free the threads that are left. They unwind now, but each wait of theirs raises."""
        self._closing = True
        for thread, process in list(self._threads.items()):
            process.killed = True
            if thread is not self._owner:
                thread.parent = self._owner
                with suppress(GreenletExit):
                    thread.throw()
        self.loop.stop()
        self._hub.switch()
