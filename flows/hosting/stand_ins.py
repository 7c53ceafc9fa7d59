"""Running a declared task or subflow so that Prefect shows it, and cannot harm it.

Prefect stores a flow's parameters in clear, and pickles results and exceptions. Ours hold secrets.
So Prefect runs a copy of the declaration whose function is a stand-in: it takes no arguments, does
the real work, keeps the outcome here, and gives Prefect only a state with a scrubbed message.
"""

import copy
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property
from typing import Any, Generic, TypeVar

from prefect import Flow, Task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import FlowRun, State
from prefect.context import SettingsContext, get_settings_context
from prefect.flow_engine import run_flow
from prefect.settings import PREFECT_CLIENT_MAX_RETRIES, Settings
from prefect.states import Cancelled, Completed, Failed, Pending

from phasegate.flows.hosting.client import Api, this_flow_run
from phasegate.runtime import chance, clock
from phasegate.runtime.threads import Future, new_lock
from phasegate.tasks.control.errors import Failure, Halted, Stopped
from phasegate.tasks.run.host import Declaration

T = TypeVar("T")

_CREATION_SECONDS = 10.0
_COURTESY_SECONDS = 8.0


class Once(Generic[T]):
    """Work that is done exactly once, by whoever asks first: Prefect, or we in its place."""

    def __init__(self, work: Callable[[], T]) -> None:
        self._work = work
        self._claim = new_lock()
        self._outcome: Future[T] = Future()

    def attempt(self, on_begin: Callable[[], None] = lambda: None) -> BaseException | None:
        """Do the work, or wait for whoever is doing it. Returns what it raised, if anything."""
        if self._claim.acquire(blocking=False):
            on_begin()
            self._outcome.fulfil(self._work)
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


class Subflows:
    """Starts the subflows of one run. Make it inside the command's flow run.

    A server on SQLite refuses most of the writes that reach it together. So subflows start one at a
    time, and each lets those behind it start before it sends its own logs and task runs.
    """

    def __init__(self) -> None:
        self._context = get_settings_context()
        self._turn = new_lock()
        self._starting: set[object] = set()

    def run(
        self, declared: Declaration[..., Any], name: str, body: Callable[[], State[None]]
    ) -> None:
        assert isinstance(declared, Flow)
        flow: Flow[[], State[None]] = copy.copy(declared)

        def after_the_others() -> State[None]:
            start.close()
            give_up_at = clock.monotonic() + _COURTESY_SECONDS
            while self._starting and clock.monotonic() < give_up_at:
                clock.sleep(0.05)
            return body()

        flow.fn, flow.persist_result = after_the_others, False
        with ExitStack() as start:
            self._starting.add(start)
            start.callback(self._starting.remove, start)
            start.enter_context(self._turn)
            run_flow(flow, self._create(flow, name), return_type="state")

    @cached_property
    def _without_retries(self) -> Settings:
        return self._context.settings.copy_with_update({PREFECT_CLIENT_MAX_RETRIES: 0})

    def _create(self, flow: Flow[[], State[None]], name: str) -> FlowRun:
        """A subflow's run, and the task run that ties it to its parent.

        Calling the flow would create both too. But a server on SQLite often answers these requests
        with 503, and Prefect's client then waits 2, 4 and 8 seconds, which would hold up the roll.
        """
        api, parent = Api(patience=_CREATION_SECONDS), this_flow_run()
        link, key = Task(flow.fn, name=flow.name), chance.uuid()
        with SettingsContext(profile=self._context.profile, settings=self._without_retries):
            task_run = api.ask(lambda client: client.create_task_run(link, parent, key, name=name))
            return api.ask(
                lambda client: client.create_flow_run(
                    flow, name=name, parent_task_run_id=task_run.id, state=Pending()
                )
            )
