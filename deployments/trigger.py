"""Starting a run through Prefect's API, and following it to its end."""

import hashlib
import json
from collections.abc import Callable, Mapping
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentFlowRunCreate
from prefect.client.schemas.filters import (
    FlowFilter,
    FlowFilterName,
    LogFilter,
    LogFilterFlowRunId,
)
from prefect.client.schemas.objects import TERMINAL_STATES, FlowRun, Log, StateType
from prefect.client.schemas.responses import DeploymentResponse

from phasegate.blueprints.language.expressions import as_text
from phasegate.blueprints.problems import InputError, Problem, suggest
from phasegate.deployments.forms import accepted_inputs
from phasegate.flows.hosting import names
from phasegate.flows.hosting.client import PAGE, Api, ApiError, Json
from phasegate.runtime import clock
from phasegate.tasks.control.errors import Failure
from phasegate.tasks.control.waits import poll_interval

_EXIT_STATUS = {"refused": 2, "locked": 3, "drifted": 4}
_UNCLAIMED_SECONDS = 30.0


def start_run(
    api: Api, command: str, blueprint: str, inputs: Json, key: str, environment: str | None = None
) -> FlowRun:
    """The flow run. The same key gives the same one, however often it is sent."""
    deployment = _deployment(api, command, blueprint, environment)
    _check_names(deployment, inputs)
    # Prefect's keys hold across all deployments of a flow, so this one names its target.
    short = key if len(key) <= 128 else hashlib.sha256(key.encode()).hexdigest()
    scoped = f"{deployment.name}:{short}"

    def create(client: SyncPrefectClient) -> FlowRun:
        # Not the client's create_flow_run_from_deployment, which takes the start time from this
        # machine's clock. Runs queue in the order of that time, so it must be the server's.
        request = DeploymentFlowRunCreate(parameters={"inputs": inputs}, idempotency_key=scoped)
        reply = client.request(
            "POST",
            "/deployments/{id}/create_flow_run",
            path_params={"id": deployment.id},
            json=request.model_dump(mode="json", exclude_unset=True),
        )
        return FlowRun.model_validate(reply.json())

    try:
        run = api.ask(create)
    except ApiError as error:
        if error.transient:
            raise Failure(
                f"It is not known whether the run was created: {error}. "
                f"Trigger it again with --key {key}, which cannot start a second one."
            ) from None
        if error.status not in (400, 409, 422):
            raise
        found = error.detail.removeprefix("Error creating flow run: ")
        raise InputError(Problem(blueprint, None, f"{found}.", "No run was started.")) from None
    if differing := _differing(run.parameters.get("inputs") or {}, inputs):
        message = (
            f"The key '{key}' has started the run {run.name} ({run.id}) already, "
            f"with another value of {', '.join(differing)}. No run was started."
        )
        raise InputError(Problem("--key", None, message, "Use a new key."))
    return run


def _deployment(
    api: Api, command: str, blueprint: str, environment: str | None
) -> DeploymentResponse:
    flow = FlowFilter(name=FlowFilterName(any_=[names.flow_name(command)]))
    found = api.each(
        lambda client, offset: client.read_deployments(flow_filter=flow, limit=PAGE, offset=offset)
    )
    served = {one.name: one for one in found}
    if environment is None and blueprint in served:
        return served[blueprint]
    by_environment = {
        name: one
        for one in served.values()
        if (name := str(one.labels.get(names.ENVIRONMENT, "")))
        if one.name in (blueprint, names.in_environment(blueprint, name))
    }
    for name, one in by_environment.items():
        if name == environment or (environment is None and one.labels[names.IS_DEFAULT] == "true"):
            return one
    wanted = names.in_environment(blueprint, environment or "")
    message = f"There is no deployment {names.deployment_name(command, wanted)}."
    if by_environment and environment is None:
        message = f"{blueprint} is served by environment, and none was chosen."
        remedy = f"Pass --env NAME. {suggest('', by_environment)}"
    elif by_environment:
        message = f"{blueprint} is not served in the environment '{environment}'."
        remedy = suggest(environment or "", by_environment)
    elif blueprint in served:
        message, remedy = f"{blueprint} is served with no environments.", "Leave out --env."
    elif command == "drift":
        remedy = "Give the blueprint a 'drift' schedule, and serve or register it again."
    elif command == "promote":
        remedy = "Give the blueprint 'waves', and serve or register it again, without --env."
    else:
        remedy = suggest(wanted, served) if served else "Run `phasegate serve` or `register`."
    raise InputError(Problem("", None, message, remedy))


def _check_names(deployment: DeploymentResponse, inputs: Json) -> None:
    known = accepted_inputs(deployment.parameter_openapi_schema or {})
    fixed = json.loads(str(deployment.labels.get(names.FIXED_INPUTS, "{}")))
    fixed = {*fixed, *json.loads(str(deployment.labels.get(names.ENVIRONMENT_INPUTS, "[]")))}
    if problems := [
        Problem("", None, f"The input '{name}' is fixed for this deployment.", "Leave it out.")
        if name in fixed
        else Problem("", None, f"There is no input '{name}'.", suggest(name, known))
        for name in inputs
        if name not in known
    ]:
        raise InputError(*problems)


def _differing(earlier: Mapping[str, object], now: Mapping[str, object]) -> list[str]:
    def same(name: str) -> bool:
        try:
            return earlier[name] == now[name] or as_text(earlier[name]) == as_text(now[name])
        except (KeyError, ValueError):
            return False

    return sorted(name for name in {*earlier, *now} if not same(name))


def follow(api: Api, flow_run: UUID, say: Callable[[str], None]) -> FlowRun:
    """Repeats the run's log until it ends, and gives the run as it ended."""
    its_log = LogFilter(flow_run_id=LogFilterFlowRunId(any_=[flow_run]))

    def lines_from(client: SyncPrefectClient, offset: int) -> list[Log]:
        return client.read_logs(its_log, limit=PAGE, offset=offset)

    began, seen, hinted = clock.monotonic(), 0, False
    while True:
        try:
            run = api.ask(lambda client: client.read_flow_run(flow_run))
            lines = list(api.each(lines_from, seen))
        except ApiError as error:
            message = f"Lost sight of the run {flow_run}, which may still be going: {error}."
            raise Failure(message) from None
        seen += len(lines)
        for line in lines:
            if not line.message.startswith("Finished in state"):  # the caller says that
                say(line.message)
        if run.state_type in TERMINAL_STATES:
            return run
        waited = clock.monotonic() - began
        if run.state_type == StateType.SCHEDULED and waited > _UNCLAIMED_SECONDS and not hinted:
            say("Nothing has picked the run up yet. Is `phasegate serve` or a worker running?")
            hinted = True
        clock.sleep(api.paced(min(5.0, max(1.0, poll_interval(waited)))))


def exit_status(run: FlowRun) -> int:
    if run.state_type not in TERMINAL_STATES:
        return 0
    # A check that finds drift has done its work, so its flow run is Completed.
    otherwise = 0 if run.state_type == StateType.COMPLETED else 1
    return _EXIT_STATUS.get(str(run.labels.get(names.RESULT)), otherwise)
