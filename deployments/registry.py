"""Puts a blueprint's deployments, and the automations that they need, on a Prefect server."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentCreate, DeploymentScheduleCreate
from prefect.client.schemas.responses import DeploymentResponse
from prefect.client.schemas.schedules import CronSchedule
from prefect.events.schemas.automations import AutomationCore

from phasegate.deployments.connection import explained
from phasegate.deployments.forms import PURPOSES, parameter_schema
from phasegate.deployments.offers import Offer
from phasegate.flows.hosting import names
from phasegate.flows.hosting.client import Api, ApiError, Json
from phasegate.flows.hosting.publisher import blueprint_resource
from phasegate.tasks.control.errors import Failure

_DRIFT_SLUG = "drift"
_WATCHDOG = "phasegate: end runs that were killed"


@dataclass(frozen=True)
class Placement:
    """Where a run executes, and how it finds the blueprint there."""

    blueprint: str
    pool: str | None = None
    pull_step: Json | None = None


def publish(
    api: Api,
    placed: Sequence[tuple[Offer, Placement]],
    warn: Callable[[str], None],
    keep_job_variables: bool = False,
) -> dict[str, str]:
    """Creates or replaces the deployments, and gives their ids by name."""
    ids: dict[str, str] = {}
    try:
        for offer, placement in placed:
            for command in offer.commands:
                name = names.deployment_name(command, offer.name)
                earlier = api.find(partial(SyncPrefectClient.read_deployment_by_name, name=name))
                if earlier and command == offer.commands[0]:
                    _warn_of_replacement(earlier, offer, placement, warn)
                variables = _job_variables(name, earlier, placement, keep_job_variables, warn)
                its_id = api.ask(partial(_put_deployment, offer, command, placement, variables))
                ids[name] = str(its_id)
                _put_automation(api, _on_request(offer.name, command, its_id))
            if "deploy" in offer.commands and not offer.checks_drift:
                _end_drift_schedule(api, offer, warn)
        _put_automation(api, _watchdog())
    except ApiError as error:
        if not ids:
            raise
        # A plan's limit on deployments or automations is met part of the way through.
        raise Failure(
            f"{explained(api, error)}\nOnly these deployments were made: {', '.join(ids)}. "
            "Run the command again to finish."
        ) from None
    return ids


def _warn_of_replacement(
    earlier: DeploymentResponse, offer: Offer, placement: Placement, warn: Callable[[str], None]
) -> None:
    labels = earlier.labels
    if names.BLUEPRINT in labels and not _labels(offer, placement).items() <= labels.items():
        was = f"{labels[names.BLUEPRINT]} with the fixed inputs {labels[names.FIXED_INPUTS]}"
        warn(f"The deployments named {offer.name} were for {was}. They are replaced.")


def _job_variables(
    name: str,
    earlier: DeploymentResponse | None,
    placement: Placement,
    keep: bool,
    warn: Callable[[str], None],
) -> Json:
    """Those that someone has set on the deployment, such as an image, belong to its pool."""
    if not earlier or not earlier.job_variables:
        return {}
    if keep and earlier.work_pool_name == placement.pool:
        return earlier.job_variables
    listed = ", ".join(sorted(earlier.job_variables))
    warn(f"The job variables of {name} ({listed}) do not apply where it runs. They are removed.")
    return {}


def _labels(offer: Offer, placement: Placement) -> Json:
    return {names.BLUEPRINT: placement.blueprint, names.FIXED_INPUTS: json.dumps(offer.fixed)}


def _environment_labels(offer: Offer, command: str) -> Json:
    if not offer.environment:
        return {}
    if command == "promote":
        return {names.ENVIRONMENT_INPUTS: json.dumps(offer.preset)}
    return {
        names.ENVIRONMENT: offer.environment,
        names.ENVIRONMENT_INPUTS: json.dumps(offer.preset),
        names.IS_DEFAULT: json.dumps(offer.is_default_for(command)),
    }


def _put_deployment(
    offer: Offer, command: str, placement: Placement, variables: Json, client: SyncPrefectClient
) -> UUID:
    deployment = DeploymentCreate(
        name=offer.name,
        flow_id=client.create_flow_from_name(names.flow_name(command)),
        description=f"{PURPOSES[command].format(offer.name)} {offer.description}".strip(),
        entrypoint=f"phasegate.deployments.served.{command}",
        parameter_openapi_schema=parameter_schema(offer, command),
        enforce_parameter_schema=True,
        parameters={},
        job_variables=variables,
        labels=_labels(offer, placement) | _environment_labels(offer, command),
        tags=["phasegate"],
        paused=False,
        schedules=_schedules(offer, command),
        work_pool_name=placement.pool,
        pull_steps=[placement.pull_step] if placement.pull_step else [],
    )
    if not placement.pool:
        deployment.work_queue_name = None
    # Not the client's create_deployment, which cannot send labels. What is unset here keeps the
    # value that it has on the server, so a schedule that someone has paused stays paused.
    body = deployment.model_dump(mode="json", exclude_unset=True)
    return UUID(client.request("POST", "/deployments/", json=body).json()["id"])


def _schedules(offer: Offer, command: str) -> list[DeploymentScheduleCreate]:
    if command == "rehearse":
        slug, schedule = "rehearsal", offer.schedule
    else:
        slug, schedule = _DRIFT_SLUG, offer.drift_schedule if command == "drift" else None
    if not schedule:
        return []
    cron = CronSchedule(cron=schedule.cron, timezone=schedule.timezone)
    return [DeploymentScheduleCreate(slug=slug, schedule=cron)]


def _end_drift_schedule(api: Api, offer: Offer, warn: Callable[[str], None]) -> None:
    """A schedule that has left the blueprint would go on making runs."""
    name = names.deployment_name("drift", offer.name)
    if not (earlier := api.find(partial(SyncPrefectClient.read_deployment_by_name, name=name))):
        return
    if ours := next((one.id for one in earlier.schedules if one.slug == _DRIFT_SLUG), None):
        api.ask(lambda client: client.delete_deployment_schedule(earlier.id, ours))
        warn(f"The blueprint has no 'drift' any more, so the schedule of {name} is removed.")


def _on_request(blueprint: str, command: str, deployment_id: UUID) -> Json:
    as_json = {
        "__prefect_kind": "jinja",
        "template": "{{ event.payload.get('inputs', {}) | tojson }}",
    }
    return {
        "name": f"phasegate: {command} {blueprint} on request",
        "owner_resource": f"prefect.deployment.{deployment_id}",
        "trigger": {
            "type": "event",
            "posture": "Reactive",
            "expect": [f"phasegate.{command}.requested"],
            "match": {"prefect.resource.id": blueprint_resource(blueprint)},
            "threshold": 1,
            "within": 0,
        },
        "actions": [
            {
                "type": "run-deployment",
                "source": "selected",
                "deployment_id": deployment_id,
                "parameters": {"inputs": {"__prefect_kind": "json", "value": as_json}},
            }
        ],
    }


def _watchdog() -> Json:
    """A run that dies together with its worker tells nobody, and would stay Running."""
    endings = [f"prefect.flow-run.{one}" for one in ("Completed", "Failed", "Cancelled", "Crashed")]
    message = (
        f"The run showed no sign of life for {names.SILENCE_SECONDS} s. "
        "Trigger it again with the same inputs to resume it."
    )
    return {
        "name": _WATCHDOG,
        "trigger": {
            "type": "event",
            "posture": "Proactive",
            "after": [names.HEARTBEAT],
            "expect": [names.HEARTBEAT, *endings],
            "match": {"prefect.resource.id": "prefect.flow-run.*"},
            "for_each": ["prefect.resource.id"],
            "threshold": 1,
            "within": names.SILENCE_SECONDS,
        },
        "actions": [{"type": "change-flow-run-state", "state": "CRASHED", "message": message}],
    }


def _put_automation(api: Api, fields: Json) -> None:
    automation = AutomationCore.model_validate(fields)
    found = api.ask(lambda client: client.read_automations_by_name(automation.name))
    if not found:
        api.ask(lambda client: client.create_automation(automation))
    elif automation.owner_resource:
        # An update may not name an owner. Whoever has switched it off wants it to stay off.
        kept = {key: part for key, part in fields.items() if key != "owner_resource"}
        update = AutomationCore.model_validate(kept | {"enabled": found[0].enabled})
        api.ask(lambda client: client.update_automation(found[0].id, update))
