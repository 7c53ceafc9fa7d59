"""The flows behind the deployments. Their only parameter is `inputs`."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from prefect import flow, get_run_logger
from prefect.client.schemas.objects import State

from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.blueprints.problems import InputError, Problem
from phasegate.deployments.offers import deployed_offer
from phasegate.deployments.run_queue import LONGEST_WAIT, wait_for_turn
from phasegate.flows.commands.deploy import deploy as run_deploy
from phasegate.flows.commands.rehearse import rehearse as run_rehearse
from phasegate.flows.commands.rollback import rollback as run_rollback
from phasegate.flows.hosting import names
from phasegate.flows.hosting.client import Api, ApiError, Json, this_flow_run
from phasegate.flows.hosting.conduct import conduct
from phasegate.flows.hosting.publisher import announce
from phasegate.tasks.control.errors import Stopped
from phasegate.tasks.control.events import Event
from phasegate.tasks.control.waits import Stop
from phasegate.tasks.run.host import Host
from phasegate.tasks.run.options import Options
from phasegate.tasks.state.records import RunRecord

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


def _serve(command: str, engine: Engine, inputs: Json) -> State[None]:
    api, stop = Api(), Stop()
    flow_run = api.ask(lambda client: client.read_flow_run(this_flow_run()))
    deployment = api.ask(lambda client: client.read_deployment(str(flow_run.deployment_id)))
    labels = {name: str(value) for name, value in deployment.labels.items()}
    environment = labels.get(names.ENVIRONMENT, "")

    def in_its_turn(host: Host) -> RunRecord:
        if flow_run.job_variables:
            message = "The run was given job variables, and callers may supply only inputs."
            raise InputError(Problem("", None, message, "Leave them out."))
        offer = deployed_offer(Path(labels[names.BLUEPRINT]), labels)
        blueprint = offer.blueprint_for(command, inputs)
        wait_for_turn(api, offer, command, blueprint, stop)
        return engine(blueprint, Options(host, [_log_lock_wait], stop, wait_for_lock=LONGEST_WAIT))

    ending = conduct(command, stop, in_its_turn)
    if isinstance(ending.result, RunRecord):
        result, run_id = str(ending.result.state), ending.result.id
    else:
        # The run never began to act, so it has announced nothing itself.
        result, run_id = _early_result(ending.result), ""
        event = "stopped" if result == "stopped" else "failed"
        details = {"command": command, "state": result, "message": ending.message}
        name = deployment.name.removesuffix(f"-{environment}") if environment else deployment.name
        announce(event, name, environment, None, **details)
    with suppress(ApiError):
        api.label(flow_run.id, {names.RESULT: result, names.RUN: run_id})
    return ending.final_state()


def _early_result(error: Exception) -> str:
    if isinstance(error, InputError):
        return "refused"
    return "stopped" if isinstance(error, Stopped) else "locked"


def _log_lock_wait(event: Event) -> None:
    if event.kind == "progress" and not event.step:
        get_run_logger().info("%s", event)
