"""The flows behind the deployments. Their only parameter is `inputs`."""

import json
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from prefect import flow, get_run_logger
from prefect.client.schemas.objects import State
from prefect.states import Cancelled, Completed, Failed

from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.blueprints.problems import InputError, Problem
from phasegate.deployments import names
from phasegate.deployments.offers import read_offer
from phasegate.deployments.run_queue import LONGEST_WAIT, heartbeat, wait_for_turn
from phasegate.flows.commands import deploy as deploying
from phasegate.flows.commands import rehearse as rehearsing
from phasegate.flows.commands import rollback as rolling_back
from phasegate.flows.hosting.client import Api, ApiError, Json, this_flow_run
from phasegate.flows.hosting.host import InsideFlow, supervised
from phasegate.flows.hosting.publisher import announce
from phasegate.tasks.run.options import Options
from phasegate.tasks.runtime.errors import Failure, Locked, Stopped
from phasegate.tasks.runtime.events import Event
from phasegate.tasks.state.records import RunRecord

Engine = Callable[[Blueprint, Options], RunRecord]


def _is_news(record: logging.LogRecord) -> bool:
    """Prefect raises a Failed state's error again, and logs that as unexpected."""
    return not (record.exc_info and isinstance(record.exc_info[1], Failure))


logging.getLogger("prefect.flow_runs").addFilter(_is_news)


@flow(name=names.flow_name("deploy"), persist_result=False)
def deploy(inputs: dict[str, Any] | None = None) -> Any:
    return _conduct("deploy", deploying.deploy, inputs or {})


@flow(name=names.flow_name("rollback"), persist_result=False)
def rollback(inputs: dict[str, Any] | None = None) -> Any:
    return _conduct("rollback", rolling_back.rollback, inputs or {})


@flow(name=names.flow_name("rehearse"), persist_result=False)
def rehearse(inputs: dict[str, Any] | None = None) -> Any:
    return _conduct("rehearse", rehearsing.rehearse, inputs or {})


def _conduct(command: str, engine: Engine, inputs: Json) -> State[None]:
    api = Api()
    flow_run = api.call("GET", f"/flow_runs/{this_flow_run()}")
    deployment = api.call("GET", f"/deployments/{flow_run['deployment_id']}")
    options = Options(InsideFlow(), [_log_lock_wait], wait_for_lock=LONGEST_WAIT)

    def work() -> RunRecord:
        if flow_run["job_variables"]:
            message = "The run was given job variables, and callers may supply only inputs."
            raise InputError(Problem("", None, message, "Leave them out."))
        labels = deployment["labels"]
        offer = read_offer(Path(labels[names.BLUEPRINT]), json.loads(labels[names.FIXED_INPUTS]))
        blueprint = offer.blueprint_for(command, inputs)
        wait_for_turn(api, offer, command, blueprint, options.stop)
        return engine(blueprint, options)

    ended_early = partial(announce, blueprint=deployment["name"], record=None, command=command)
    record = None
    with heartbeat(api):
        try:
            record = supervised(options.stop, work)
            result, message = str(record.state), record.message
        except (InputError, Locked, Failure) as error:
            result, message = "refused" if isinstance(error, InputError) else "locked", str(error)
            ended_early("failed", state=result, message=message)
        except Stopped as error:
            result, message = "stopped", str(error)
            ended_early("stopped", state=result, message=message)

    with suppress(ApiError):
        labels = {names.RESULT: result, names.RUN: record.id if record else ""}
        api.call("PATCH", f"/flow_runs/{flow_run['id']}/labels", labels)
    if record and record.went_well(command):
        return Completed(message=message or None)
    with suppress(ApiError):
        if api.state_of(flow_run["id"]) in ("CANCELLING", "CANCELLED"):
            return Cancelled(message=message)
    return Failed(message=message, data=Failure(message))


def _log_lock_wait(event: Event) -> None:
    if event.kind == "progress" and not event.step:
        get_run_logger().info("%s", event)
