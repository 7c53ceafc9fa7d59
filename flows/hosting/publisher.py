"""What a run tells Prefect beside its log: events for automations, and artifacts.

None of it may fail a run or hold it up.
"""

import re
import threading
from contextlib import suppress

from prefect.events import emit_event

from phasegate.flows.hosting.client import Api, this_flow_run
from phasegate.reports.markdown import plan_markdown, run_markdown
from phasegate.tasks.run.run import Run
from phasegate.tasks.runtime.waits import start_thread
from phasegate.tasks.state.records import RunRecord

_PROGRESS_SECONDS = 2.0
_LONGEST_DELAY = 30.0
_LONGEST_DELAY_AFTER_STOP = 5.0
_DONE = ("ready", "restored", "deleted", "kept")


def blueprint_resource(name: str) -> str:
    return f"phasegate.blueprint.{name}"


def announce(what: str, blueprint: str, record: RunRecord | None, **details: str) -> None:
    payload: dict[str, object] = {"blueprint": blueprint, "flow_run": this_flow_run()}
    if record:
        payload |= {"run": record.id, "state": record.state, "inputs": record.inputs}
    resource = {
        "prefect.resource.id": blueprint_resource(blueprint),
        "prefect.resource.name": blueprint,
    }
    with suppress(Exception):
        emit_event(f"phasegate.run.{what}", resource, payload=payload | details)


def closing_events(record: RunRecord, command: str) -> list[str]:
    events = ["succeeded" if record.went_well(command) else "failed"]
    if record.unfinished:
        events = ["stopped"]
    if record.state == "rolled_back":
        events.append("rolled-back")
    if record.notes.get("rehearsal", {}).get("rto_missed"):
        events.append("rto-missed")
    return events


class Publisher:
    """Starts publishing when it is made."""

    def __init__(self, api: Api, run: Run, command: str) -> None:
        self._api, self._run, self._command = api, run, command
        self._over = threading.Event()
        self._progress_id, self._progress = "", -1
        inputs = run.secrets.scrub_values(run.blueprint.inputs)
        starting = run.record.model_copy(update={"inputs": inputs, "state": "running"})
        announce("started", run.blueprint.name, starting, command=command)
        self._thread = start_thread("artifacts", self._attach_all)

    def finish(self, record: RunRecord) -> None:
        name, message = self._run.blueprint.name, record.message
        for what in closing_events(record, self._command):
            announce(what, name, record, command=self._command, message=message)

    def close(self) -> None:
        self._over.set()
        self._thread.join(_LONGEST_DELAY_AFTER_STOP if self._run.stop.requested else _LONGEST_DELAY)

    def _attach_all(self) -> None:
        run = self._run
        with suppress(Exception):
            if run.plan:
                self._attach("plan", "markdown", run.secrets.scrub(plan_markdown(run.plan)))
        self._show_progress()
        while not self._over.wait(_PROGRESS_SECONDS):
            self._show_progress()
        with suppress(Exception):
            self._attach("summary", "markdown", run.secrets.scrub(run_markdown(run.record)))
        self._show_progress()

    def _show_progress(self) -> None:
        steps = [work.record for work in self._run.works.values()]
        percent = 100 * sum(step.state in _DONE for step in steps) // len(steps)
        if self._run.record.finished and self._run.record.went_well(self._command):
            percent = 100
        with suppress(Exception):
            if not self._progress_id:
                self._progress_id = self._attach("progress", "progress", percent)
            elif percent != self._progress:
                self._api.call("PATCH", f"/artifacts/{self._progress_id}", {"data": percent})
            self._progress = percent

    def _attach(self, what: str, kind: str, data: object) -> str:
        name = self._run.blueprint.name
        artifact = {
            "key": re.sub("[^a-z0-9]+", "-", f"{name}-{self._command}-{what}".lower()),
            "type": kind,
            "data": data,
            "description": f"{what.capitalize()} of the run {self._run.record.id}",
            "flow_run_id": this_flow_run(),
        }
        return str(self._api.call("POST", "/artifacts/", artifact)["id"])
