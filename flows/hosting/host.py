"""Runs the engine inside Prefect: named task runs, the log, approvals and Prefect's cancel."""

import logging
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager, suppress
from typing import TypeVar

from prefect import get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State
from prefect.states import Cancelled, Completed, Failed

from phasegate.blueprints.gates.base import Verdict
from phasegate.flows.hosting.approvals import Approvals
from phasegate.flows.hosting.client import Api, this_flow_run
from phasegate.flows.hosting.publisher import Publisher
from phasegate.tasks.run.options import Host, Question
from phasegate.tasks.run.run import Run
from phasegate.tasks.runtime.errors import Failure, Halted, Stopped
from phasegate.tasks.runtime.events import Event
from phasegate.tasks.runtime.waits import Stop, in_background, start_thread
from phasegate.tasks.state.records import RunRecord

T = TypeVar("T")

_CANCEL_POLL_SECONDS = 2.0
_TASK_NAME = "phasegate"


@task(name=_TASK_NAME, task_run_name="{label}", cache_policy=NO_CACHE, persist_result=False)
def _named_task(label: str, work: Callable[[], State[None]]) -> State[None]:
    return work()


def _is_news(record: logging.LogRecord) -> bool:
    own_task = getattr(record, "task_name", None) == _TASK_NAME
    return not (own_task or "temporary server" in str(record.msg))


for _logger in ("prefect", "prefect.task_runs", "prefect.server.api.server"):
    logging.getLogger(_logger).addFilter(_is_news)


class InsideFlow(Host):
    """For an engine that is called from within a flow run."""

    def __init__(self) -> None:
        self._scrub: Callable[[str], str] = str
        self._approvals: Approvals | None = None

    def flow(self, run: Run, command: str, work: Callable[[], RunRecord]) -> RunRecord:
        self._scrub = run.secrets.scrub
        logger = get_run_logger()

        def log(event: Event) -> None:
            bad = event.kind == "warning" or "failed" in event.state
            if event.kind != "progress":
                logger.log(logging.WARNING if bad else logging.INFO, "%s", event)

        api = Api()
        self._approvals = Approvals(api, this_flow_run(), run)
        run.events.listeners.append(log)
        try:
            with (
                closing(self._approvals),
                _watching_for_cancel(api, run.stop),
                closing(Publisher(api, run, command)) as told,
            ):
                record = work()
                told.finish(record)
                return record
        finally:
            run.events.listeners.remove(log)

    def ask(self, question: Question) -> Verdict:
        return self._approvals.ask(question) if self._approvals else super().ask(question)

    def task(self, name: str, work: Callable[[], T]) -> T:
        # Prefect stores results and exceptions, so it is given neither: only a scrubbed message.
        outcome: Future[T] = Future()

        def attempt() -> State[None]:
            try:
                outcome.set_result(work())
            except BaseException as error:
                outcome.set_exception(error)
                message = self._scrub(str(error))
                if isinstance(error, Stopped | Halted):
                    return Cancelled(message=message)
                return Failed(message=message, data=Failure(message))
            return Completed()

        # Prefect only displays the work. Trouble with that must not fail a deployment.
        with suppress(Exception):
            _named_task(name, attempt, return_state=True)
        if not outcome.done():
            attempt()
        return outcome.result()


@contextmanager
def _watching_for_cancel(api: Api, stop: Stop) -> Iterator[None]:
    """A cancel does not interrupt a flow that no worker runs, so its state is polled."""
    flow_run, over = this_flow_run(), threading.Event()

    def watch() -> None:
        while not over.wait(_CANCEL_POLL_SECONDS):
            with suppress(Exception):
                if api.state_of(flow_run) in ("CANCELLING", "CANCELLED"):
                    stop.request("The run was cancelled in Prefect.")

    start_thread("cancel watch", watch)
    try:
        yield
    finally:
        over.set()


def supervised(stop: Stop, work: Callable[[], T]) -> T:
    """Work in another thread, so that a signal becomes an orderly stop and not a torn one."""
    outcome = in_background("engine", work)
    try:
        outcome.exception()
    except BaseException:  # KeyboardInterrupt, or Prefect's TerminationSignal
        stop.request("The run was interrupted.")
        with suppress(TimeoutError):
            outcome.exception(timeout=20)
        raise
    return outcome.result()


def final_state(record: RunRecord, command: str) -> State[None]:
    if record.went_well(command):
        return Completed()
    if record.unfinished:
        return Cancelled(message=record.message)
    return Failed(message=record.message, data=Failure(record.message))
