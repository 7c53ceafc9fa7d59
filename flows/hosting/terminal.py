"""The Host of a command in a terminal. Its flow run starts only once the plan is confirmed."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from prefect import flow
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect.settings import PREFECT_API_URL, temporary_settings

from phasegate.blueprints.gates.base import Verdict
from phasegate.blueprints.problems import InputError, Problem
from phasegate.flows.hosting import names
from phasegate.flows.hosting.conduct import Ending, conduct
from phasegate.flows.hosting.server import Server
from phasegate.runtime.threads import new_event
from phasegate.tasks.control.waits import Stop
from phasegate.tasks.run.host import Declaration, Host, HostedRun, Question
from phasegate.tasks.state.records import RunRecord

T = TypeVar("T")


class TerminalHost(Host):
    """Close it when done. Call the engine off the main thread, or Prefect takes over SIGTERM."""

    def __init__(self, embedded: Server | None, stop: Stop) -> None:
        """`embedded` may still be starting. It is used unless Prefect's settings name a server."""
        self._embedded, self._stop = embedded, stop
        self._inside: Host | None = None

    def flow(self, run: HostedRun, command: str, work: Callable[[], RunRecord]) -> RunRecord:
        url = shared_url = PREFECT_API_URL.value()
        if not url and run.plan and not run.plan.changes_something:
            self._inside = None
            return work()  # Nobody can look at a private server, so it is not worth waiting for.
        run.events.emit("progress", "", "Starting the Prefect flow run")
        if not url and self._embedded:
            url = self._embedded.url_when_ready(run.stop)
        endings: list[Ending] = []
        begun = new_event()
        name = names.in_environment(run.record.blueprint, run.environment)

        def engine(host: Host) -> RunRecord:
            begun.set()
            self._inside = host
            return host.flow(run, command, work)

        @flow(
            name=names.flow_name(command),
            flow_run_name=f"{name}-{run.record.id}",
            persist_result=False,
        )
        def as_flow() -> Any:
            endings.append(conduct(command, self._stop, engine, has_ui=bool(shared_url)))
            return endings[0].final_state()

        with temporary_settings({PREFECT_API_URL: url}):
            try:
                state = as_flow(return_state=True)
                if not endings:
                    state.result()  # This raises whatever kept the flow from ending.
            except Exception as error:
                trouble = f"The Prefect API cannot be used ({type(error).__name__}: {error})."
                if endings:
                    run.events.emit("warning", "", f"{trouble} The run itself is not affected.")
                elif begun.is_set():
                    raise  # The engine's own error, and not Prefect's.
                else:
                    remedy = "Check PREFECT_API_URL and its credentials, or unset it."
                    raise InputError(Problem("Prefect", None, trouble, remedy)) from None
        result = endings[0].result
        if not isinstance(result, RunRecord):
            raise result
        return result

    def subflow(self, declared: Declaration[..., T], name: str, work: Callable[[], T]) -> T:
        return (self._inside or Host()).subflow(declared, name, work)

    def task(self, declared: Declaration[..., T], name: str, work: Callable[[], T]) -> T:
        return (self._inside or Host()).task(declared, name, work)

    def ask(self, question: Question) -> Verdict:
        return (self._inside or Host()).ask(question)

    def close(self) -> None:
        """Task states and logs travel in the background, and must arrive before the server ends."""
        if self._embedded and self._inside:
            with suppress(Exception):
                EventsWorker.drain_all(timeout=10)
                APILogWorker.drain_all(timeout=10)
