"""The flows behind the deployments. Their only parameter is `inputs`."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from prefect import flow, get_run_logger
from prefect.client.schemas.objects import State

from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.blueprints.language.release import Release, first_of_waves
from phasegate.blueprints.problems import InputError, Problem
from phasegate.blueprints.rehearsal.copy import ANY_COPY, make_copy
from phasegate.deployments.drift_events import drift_events, publish_drift
from phasegate.deployments.offers import Offer, deployed_offer, fixed_inputs
from phasegate.deployments.promotion_offer import promoted_release
from phasegate.deployments.run_queue import LONGEST_WAIT, wait_for_turn
from phasegate.flows.commands.deploy import deploy as run_deploy
from phasegate.flows.commands.promote import promote as run_promote
from phasegate.flows.commands.rehearse import rehearse as run_rehearse
from phasegate.flows.commands.rollback import rollback as run_rollback
from phasegate.flows.commands.status import status as run_status
from phasegate.flows.hosting import names
from phasegate.flows.hosting.client import Api, ApiError, Json, link_to, this_flow_run
from phasegate.flows.hosting.conduct import Ending, conduct, in_its_own_thread
from phasegate.flows.hosting.flow_runs import FlowRuns
from phasegate.flows.hosting.publisher import announce
from phasegate.flows.notifications import notify_without_run
from phasegate.reports import messages
from phasegate.reports.drift import drift_verdict
from phasegate.reports.plan_text import title
from phasegate.reports.text import inputs_text, noun_of
from phasegate.tasks.control.errors import Stopped
from phasegate.tasks.control.events import Event, Listener, News
from phasegate.tasks.control.waits import Stop
from phasegate.tasks.plan.model import Plan
from phasegate.tasks.plan.status import Status
from phasegate.tasks.promotions.promotion import Wishes
from phasegate.tasks.run.host import Host
from phasegate.tasks.run.options import Options
from phasegate.tasks.state.records import RunRecord, titled

Engine = Callable[[Blueprint, Options], RunRecord]


@flow(name=names.flow_name("deploy"), persist_result=False)
def deploy(inputs: dict[str, Any] | None = None) -> Any:
    return _serve("deploy", run_deploy, inputs or {})


@flow(name=names.flow_name("rollback"), persist_result=False)
def rollback(inputs: dict[str, Any] | None = None) -> Any:
    return _serve("rollback", run_rollback, inputs or {})


@flow(name=names.flow_name("rehearse"), persist_result=False)
def rehearse(inputs: dict[str, Any] | None = None) -> Any:
    return _serve("rehearse", run_rehearse, inputs or {})


@flow(name=names.flow_name("promote"), persist_result=False)
def promote(inputs: dict[str, Any] | None = None) -> Any:
    """It waits for no turn. Of two releases, the one that was asked for later is the newer."""
    request, stop = _Request(), Stop()

    def in_waves(host: Host) -> RunRecord:
        options = Options(host, stop=stop, confirm=_log_plan)
        return run_promote(
            request.release(inputs or {}), options, Wishes(asked_at=request.asked_at)
        )

    return _conclude(request, "promote", conduct("promote", stop, in_waves))


@flow(name=names.flow_name("drift"), persist_result=False)
def drift(inputs: dict[str, Any] | None = None) -> Any:
    """It only reads, so it waits for no turn, takes no lock and has no record."""
    request, stop = _Request(), Stop()

    def check() -> Status:
        blueprint = request.load(request.offer(), "drift", inputs or {})
        return run_status(blueprint, Options(stop=stop), with_drift=True)

    try:
        with FlowRuns(request.api, stop):
            found = in_its_own_thread(stop, check)
    except (InputError, Stopped) as error:
        result = _early_result(error)
        if not stop.cancelled:
            request.announce("drift-unknown", "drift", result, str(error))
            request.notify(["drift-unknown"], f"drift check {result}", str(error))
        request.label(result)
        return Ending(error, went_well=False, cancelled=stop.cancelled).final_state()
    assert found.drift
    request.label(found.drift.state)
    request.notify(drift_events(found.drift), "drift check", drift_verdict(found.drift))
    return publish_drift(found.drift, found.blueprint, request.environment)


class _Request:
    """This flow run, and the deployment that it was made from."""

    def __init__(self) -> None:
        self.api = api = Api()
        self._flow_run = flow_run = api.ask(lambda client: client.read_flow_run(this_flow_run()))
        deployment = api.ask(lambda client: client.read_deployment(str(flow_run.deployment_id)))
        self._labels = {name: str(value) for name, value in deployment.labels.items()}
        self.environment = self._labels.get(names.ENVIRONMENT, "")
        suffix = f"-{self.environment}" if self.environment else ""
        self._blueprint = deployment.name.removesuffix(suffix)
        self._loaded: Blueprint | None = None

    @property
    def asked_at(self) -> float | None:
        due = self._flow_run.expected_start_time
        return due.timestamp() if due else None

    def offer(self) -> Offer:
        return deployed_offer(self._path(), self._labels)

    def release(self, inputs: Json) -> Release:
        path = self._path()
        with suppress(InputError):  # So that a refusal of the inputs can still be told of.
            self._loaded = first_of_waves(path, fixed_inputs(self._labels))
        return promoted_release(path, self._labels, inputs)

    def _path(self) -> Path:
        if self._flow_run.job_variables:
            message = "The run was given job variables, and callers may supply only inputs."
            raise InputError(Problem("", None, message, "Leave them out."))
        return Path(self._labels[names.BLUEPRINT])

    def load(self, offer: Offer, command: str, inputs: Json) -> Blueprint:
        with suppress(InputError):
            # So that a refusal of the inputs, or of a scheduled run, can still be told of.
            self._loaded = offer.without_callers_inputs()
        blueprint = offer.blueprint_for(command, inputs)
        self._loaded = make_copy(blueprint, ANY_COPY) if command == "rehearse" else blueprint
        if ignored := [name for name in offer.unused_by(command) if name in inputs]:
            get_run_logger().warning("A %s does not use the input %s.", command, ", ".join(ignored))
        return blueprint

    def notify(self, events: list[str], what: str, cause: str) -> None:
        """For an ending that has no run, whose own notifications are the engine's."""
        details = {
            "Link": link_to(self._flow_run.id),
            "Environment": self.environment,
            "Inputs": inputs_text(self._flow_run.parameters.get("inputs") or {}),
        }
        heading = f"{titled(self._blueprint, self.environment)}: {what}"
        if self._loaded:
            told = messages.message(events, heading, cause, details)
            notify_without_run(self._loaded, told, partial(get_run_logger().warning, "%s"))

    def announce(self, event: str, command: str, state: str, message: str) -> None:
        details = {"command": command, "state": state, "message": message}
        announce(event, self._blueprint, self.environment, None, **details)

    def label(self, result: str, run_id: str = "") -> None:
        with suppress(ApiError):
            self.api.label(self._flow_run.id, {names.RESULT: result, names.RUN: run_id})


def _serve(command: str, engine: Engine, inputs: Json) -> State[None]:
    request, stop = _Request(), Stop()

    def in_its_turn(host: Host) -> RunRecord:
        offer = request.offer()
        blueprint = request.load(offer, command, inputs)
        wait_for_turn(request.api, offer, command, blueprint, stop)
        options = Options(host, [_lock_wait_log()], stop, _log_plan)
        return engine(
            blueprint, replace(options, wait_for_lock=LONGEST_WAIT, deployment=offer.name)
        )

    return _conclude(request, command, conduct(command, stop, in_its_turn))


def _conclude(request: _Request, command: str, ending: Ending) -> State[None]:
    if isinstance(ending.result, RunRecord):
        request.label(str(ending.result.state), ending.result.id)
    else:
        # The run never began to act, so it has announced nothing itself.
        result = _early_result(ending.result)
        event = "stopped" if result == "stopped" else "failed"
        request.announce(event, command, result, ending.message)
        request.notify([event], f"{noun_of(command)} {result}", ending.message)
        request.label(result)
    return ending.final_state()


def _early_result(error: Exception) -> str:
    if isinstance(error, InputError):
        return "refused"
    return "stopped" if isinstance(error, Stopped) else "locked"


def _log_plan(plan: Plan) -> None:
    """Nobody has confirmed it, so the log at least says what each stack is in for."""
    steps = (one for one in plan.steps.values() if one.changes_something)
    listed = ", ".join(f"{one.action} {one.stack or one.step}" for one in steps)
    get_run_logger().info("%s: %s.", title(plan), listed or "no changes")


def _lock_wait_log() -> Listener:
    news = News()

    def hear(event: Event) -> None:
        if event.kind == "progress" and not event.step and news.has(event):
            get_run_logger().info("%s", event)

    return hear
