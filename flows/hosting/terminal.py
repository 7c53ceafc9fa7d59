"""Hosts a command's run. Prefect gets ready while the plan is made and confirmed."""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import Any, TypeVar

from phasegate.blueprints.gates.base import Verdict
from phasegate.blueprints.problems import InputError, Problem
from phasegate.flows.hosting.server import embedded_server
from phasegate.flows.hosting.settings import silence_console
from phasegate.tasks.run.options import Host, Question
from phasegate.tasks.run.run import Run
from phasegate.tasks.runtime.waits import in_background
from phasegate.tasks.state.records import RunRecord

T = TypeVar("T")


class TerminalHost(Host):
    """Close it when done. Call the engine off the main thread, or Prefect takes over SIGTERM."""

    def __init__(self) -> None:
        silence_console()
        self._server = None if os.environ.get("PREFECT_API_URL") else embedded_server()
        self._inside: Host | None = None
        self._imported: Any = None

    def warm_up(self) -> None:
        """Start importing Prefect, which takes seconds."""
        self._imported = self._imported or in_background(
            "import Prefect", lambda: import_module("phasegate.flows.hosting.host")
        )

    def flow(self, run: Run, command: str, work: Callable[[], RunRecord]) -> RunRecord:
        run.events.emit("progress", "", "Starting the Prefect flow run")
        self.warm_up()
        self._imported.result()
        from prefect import flow
        from prefect.settings import PREFECT_API_URL, temporary_settings

        from phasegate.flows.hosting.host import InsideFlow, final_state

        url = PREFECT_API_URL.value() or (self._server and self._server.url_when_ready(run.stop))
        inside = self._inside = InsideFlow()
        records: list[RunRecord] = []
        begun = threading.Event()

        @flow(
            name=f"phasegate-{command}",
            flow_run_name=f"{run.blueprint.name}-{run.record.id}",
            persist_result=False,
        )
        def as_flow() -> Any:
            begun.set()
            records.append(inside.flow(run, command, work))
            return final_state(records[0], command)

        with temporary_settings({PREFECT_API_URL: url}):
            try:
                state = as_flow(return_state=True)
                if not records:
                    state.result()
            except Exception as error:
                if begun.is_set() and not records:
                    raise
                trouble = f"The Prefect API cannot be used ({type(error).__name__}: {error})."
                if not records:
                    remedy = "Check PREFECT_API_URL and its credentials, or unset it."
                    raise InputError(Problem("Prefect", None, trouble, remedy)) from None
                run.events.emit("warning", "", f"{trouble} The run itself is not affected.")
        return records[0]

    def task(self, name: str, work: Callable[[], T]) -> T:
        return self._inside.task(name, work) if self._inside else work()

    def ask(self, question: Question) -> Verdict:
        return self._inside.ask(question) if self._inside else super().ask(question)

    def close(self) -> None:
        if self._server:
            if self._inside:
                _deliver_reports()
            self._server.close()


def _deliver_reports() -> None:
    """Task states and logs travel in the background, and need the server until they are there."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    with suppress(Exception):
        EventsWorker.drain_all(timeout=10)
        APILogWorker.drain_all(timeout=10)
