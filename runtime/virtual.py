"""A runtime in which waiting costs nothing, and a seed decides all that is left to chance."""

import asyncio
from collections.abc import Callable
from functools import partial
from random import Random
from typing import Self

from phasegate.runtime.current import CURRENT
from phasegate.runtime.scheduler import Process, Scheduler, Waiter

# The wall clock is this far ahead of the monotonic one. It then starts on 15 January 2027.
EPOCH = 1_800_000_000.0


class VirtualRuntime:
    """Inside `with VirtualRuntime(seed):`, time passes only while every thread waits.

    Threads switch only when they wait, so this finds no race between two lines that do not wait.
    Leaving the block raises what any thread or callback raised with nobody to catch it.
    """

    def __init__(self, seed: int = 0, epoch: float = EPOCH) -> None:
        self._epoch = epoch
        self.random = Random(seed)
        self._signs: dict[str, Process] = {}

    def __enter__(self) -> Self:
        self._scheduler = Scheduler(self.random)
        self._entered = CURRENT.set(self)
        self.sleep(0)  # This starts the event loop.
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        try:
            self._scheduler.close()
        finally:
            CURRENT.reset(self._entered)
        if self._scheduler.errors and kind is None:
            raise self._scheduler.errors[0]

    @property
    def loop(self) -> asyncio.AbstractEventLoop:
        return self._scheduler.loop

    def now(self) -> float:
        return self._epoch + self.monotonic()

    def monotonic(self) -> float:
        return self._scheduler.loop.time()

    def sleep(self, seconds: float) -> None:
        self._scheduler.park(self._scheduler.waiter(), seconds)

    def start_thread(self, name: str, work: Callable[[], object]) -> "_Thread":
        return _Thread(self._scheduler, work, self._scheduler.process)

    def start_process(self, work: Callable[[], object], machine: str) -> Process:
        """Start a thread that can be killed, along with all that it starts."""
        process = Process(machine)
        self._scheduler.start(work, process)
        return process

    def kill(self, process: Process) -> None:
        """Like SIGKILL. If the caller is one of its threads, this never returns."""
        self._scheduler.kill(process)

    def new_event(self) -> "_Event":
        return _Event(self._scheduler)

    def new_lock(self) -> "_Lock":
        return _Lock(self._scheduler, reentrant=False)

    def new_reentrant_lock(self) -> "_Lock":
        return _Lock(self._scheduler, reentrant=True)

    def sign_of_life(self, token: str) -> "_SignOfLife":
        return _SignOfLife(self._scheduler, self._signs, token)


class _Event:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._is_set = False
        self._waiters: list[Waiter] = []

    def set(self) -> None:
        self._is_set = True
        waiters, self._waiters = self._waiters, []
        for waiter in waiters:
            self._scheduler.wake(waiter)

    def clear(self) -> None:
        self._is_set = False

    def is_set(self) -> bool:
        return self._is_set

    def wait(self, timeout: float | None = None) -> bool:
        if self._is_set:
            return True
        waiter, waiters = self._scheduler.waiter(), self._waiters
        waiters.append(waiter)
        self._scheduler.park(waiter, timeout)
        waiters.remove(waiter)
        # `set` starts a new list. So this is true even if the event has been cleared again.
        return waiters is not self._waiters


class _Lock:
    def __init__(self, scheduler: Scheduler, *, reentrant: bool) -> None:
        self._scheduler, self._reentrant = scheduler, reentrant
        self._holder: object = None
        self._depth = 0
        self._released = _Event(scheduler)

    def acquire(self, blocking: bool = True, timeout: float = -1) -> bool:
        me, now = self._scheduler.thread, self._scheduler.loop.time
        deadline = now() + timeout
        while self._depth and not (self._reentrant and self._holder is me):
            if not blocking or (timeout >= 0 and now() >= deadline):
                return False
            self._released.clear()
            self._released.wait(deadline - now() if timeout >= 0 else None)
        self._holder, self._depth = me, self._depth + 1
        return True

    def release(self) -> None:
        self._depth -= 1
        if not self._depth:
            self._released.set()

    def locked(self) -> bool:
        return self._depth > 0

    def __enter__(self) -> bool:
        return self.acquire()

    def __exit__(self, *_: object) -> None:
        self.release()


class _Thread:
    def __init__(self, scheduler: Scheduler, work: Callable[[], object], process: Process) -> None:
        self._ended = _Event(scheduler)
        scheduler.start(partial(self._run, work), process)

    def _run(self, work: Callable[[], object]) -> None:
        try:
            work()
        finally:
            self._ended.set()

    def join(self, timeout: float | None = None) -> None:
        self._ended.wait(timeout)


class _SignOfLife:
    def __init__(self, scheduler: Scheduler, signs: dict[str, Process], token: str) -> None:
        self._scheduler, self._signs, self._token = scheduler, signs, token

    def show(self) -> None:
        self._signs[self._token] = self._scheduler.process

    def withdraw(self) -> None:
        self._signs.pop(self._token, None)

    def has_died(self) -> bool:
        owner = self._signs.get(self._token)
        return bool(owner and owner.killed and owner.machine == self._scheduler.process.machine)
