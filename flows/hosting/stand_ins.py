"""Running a declared task or subflow so that Prefect shows it, and cannot harm it.

Prefect stores a flow's parameters in clear, and pickles results and exceptions. Ours hold secrets.
So Prefect runs a copy of the declaration whose function is a stand-in: it takes no arguments, does
the real work, keeps the outcome here, and gives Prefect only a state with a scrubbed message.
"""

import copy
import secrets
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Generic, TypeVar

from prefect import Flow, Task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State
from prefect.states import Cancelled, Completed, Failed

from phasegate.tasks.run.host import Declaration
from phasegate.tasks.runtime.errors import Failure, Halted, Stopped

T = TypeVar("T")


class Once(Generic[T]):
    """Work that is done exactly once, by whoever asks first: Prefect, or we in its place."""

    def __init__(self, work: Callable[[], T]) -> None:
        self._work = work
        self._claim = threading.Lock()
        self._outcome: Future[T] = Future()

    def attempt(self, on_begin: Callable[[], None] = lambda: None) -> BaseException | None:
        """Do the work, or wait for whoever is doing it. Returns what it raised, if anything."""
        if self._claim.acquire(blocking=False):
            on_begin()
            try:
                self._outcome.set_result(self._work())
            except BaseException as error:
                self._outcome.set_exception(error)
        return self._outcome.exception()

    def result(self) -> T:
        self.attempt()
        return self._outcome.result()


def state_after(error: BaseException | None, scrub: Callable[[str], str]) -> State[None]:
    if error is None:
        return Completed()
    message = scrub(str(error))
    if isinstance(error, Stopped | Halted):
        return Cancelled(message=message)
    return Failed(message=message, data=Failure(message))


def run_task(declared: Declaration[..., Any], name: str, body: Callable[[], State[None]]) -> None:
    assert isinstance(declared, Task)
    task: Task[[], State[None]] = copy.copy(declared)
    task.fn, task.task_run_name = body, lambda: name
    # With results persisted, Prefect would also skip a task that it takes for a repeat.
    task.persist_result, task.cache_policy = False, NO_CACHE
    task(return_state=True)


def run_subflow(
    declared: Declaration[..., Any], name: str, body: Callable[[], State[None]]
) -> None:
    assert isinstance(declared, Flow)

    def stand_in() -> State[None]:
        return body()

    # Prefect knows a subflow by its function's name and a count. If both matched an earlier one,
    # as in a flow run that is retried, it would take that run's state and not call the function.
    stand_in.__qualname__ = f"{declared.fn.__name__}_{secrets.token_hex(4)}"
    flow = copy.copy(declared)
    flow.fn, flow.flow_run_name, flow.persist_result = stand_in, lambda: name, False
    flow(return_state=True)
