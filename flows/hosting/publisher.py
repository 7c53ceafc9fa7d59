"""What a run tells Prefect beside its log: events for automations, and artifacts.

None of it may fail a run or hold it up.
"""

import re
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from typing import Any
from uuid import UUID

from prefect.client.schemas.actions import ArtifactCreate, ArtifactUpdate
from prefect.events import emit_event

from phasegate.flows.hosting import names
from phasegate.flows.hosting.client import Api, this_flow_run
from phasegate.flows.notifications import closing_events
from phasegate.reports.markdown import run_markdown
from phasegate.reports.plan_markdown import plan_markdown
from phasegate.reports.progress import percent_done
from phasegate.runtime.threads import new_event, start_thread
from phasegate.tasks.run.host import HostedRun
from phasegate.tasks.state.records import RunRecord

_PROGRESS_SECONDS = 2.0
_LONGEST_DELAY = 30.0
_LONGEST_DELAY_AFTER_STOP = 5.0


def blueprint_resource(name: str) -> str:
    return f"phasegate.blueprint.{name}"


def announce(
    what: str, blueprint: str, environment: str, record: RunRecord | None, **details: object
) -> None:
    payload: dict[str, object] = {
        "blueprint": blueprint,
        "environment": environment,
        "flow_run": str(this_flow_run()),
    }
    if record:
        payload |= {"run": record.id, "state": record.state, "inputs": record.inputs}
    resource = {
        "prefect.resource.id": blueprint_resource(blueprint),
        "prefect.resource.name": blueprint,
    }
    with suppress(Exception):
        emit_event(f"phasegate.run.{what}", resource, payload=payload | details)


class Publisher:
    """Make it inside the command's flow run. It starts publishing at once."""

    def __init__(self, api: Api, run: HostedRun, command: str) -> None:
        self._api, self._run, self._command = api, run, command
        self._top_context = copy_context()
        self._over = new_event()
        self._progress_id: UUID | None = None
        self._progress = -1
        starting = run.record.model_copy(update={"inputs": dict(run.inputs), "state": "running"})
        announce("started", run.record.blueprint, run.environment, starting, command=command)
        self._thread = start_thread("artifacts", self._attach_all)

    def announce(self, what: str, **details: str) -> None:
        """The event is the top flow run's, even if it comes from a subflow."""
        record = self._run.record
        tell = partial(announce, what, record.blueprint, self._run.environment, record, **details)
        self._top_context.copy().run(tell)

    def finish(self, record: RunRecord) -> None:
        for what in closing_events(record, self._command):
            self.announce(what, command=self._command, message=record.message)

    def close(self) -> None:
        self._over.set()
        self._thread.join(_LONGEST_DELAY_AFTER_STOP if self._run.stop.requested else _LONGEST_DELAY)

    def _attach_all(self) -> None:
        run = self._run
        with suppress(Exception):
            if run.plan:
                self._attach("plan", "markdown", run.scrub(plan_markdown(run.plan)))
        self._show_progress()
        while not self._over.wait(_PROGRESS_SECONDS):
            self._show_progress()
        with suppress(Exception):
            self._attach("summary", "markdown", run.scrub(run_markdown(run.record)))
        self._show_progress()

    def _show_progress(self) -> None:
        percent = percent_done(self._run.record, self._run.steps, self._command, self._progress)
        with suppress(Exception):
            if not self._progress_id:
                self._progress_id = self._attach("progress", "progress", percent)
            elif percent != self._progress:
                artifact, update = self._progress_id, ArtifactUpdate(data=percent)
                self._api.ask(lambda client: client.update_artifact(artifact, update))
            self._progress = percent

    def _attach(self, what: str, kind: str, data: Any) -> UUID:
        name = names.in_environment(self._run.record.blueprint, self._run.environment)
        artifact = ArtifactCreate(
            key=re.sub("[^a-z0-9]+", "-", f"{name}-{self._command}-{what}".lower()),
            type=kind,
            data=data,
            description=f"{what.capitalize()} of the run {self._run.record.id}",
            flow_run_id=this_flow_run(),
        )
        return self._api.ask(lambda client: client.create_artifact(artifact)).id
