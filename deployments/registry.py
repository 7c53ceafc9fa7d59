"""Puts a blueprint's deployments, and the automations that they need, on a Prefect server."""

import json
from collections.abc import Callable
from dataclasses import dataclass

from phasegate.deployments.offers import COMMANDS, Offer, parameter_schema
from phasegate.flows.hosting import names
from phasegate.flows.hosting.client import Api, ApiError, Json
from phasegate.flows.hosting.publisher import blueprint_resource

_PURPOSES = {
    "deploy": "Deploys {}, or resumes its interrupted run.",
    "rollback": "Undoes the last deploy of {}.",
    "rehearse": "Builds, times and tears down a copy of {}.",
}
_WATCHDOG = "phasegate: end runs that were killed"


@dataclass(frozen=True)
class Placement:
    """Where a run executes, and how it finds the blueprint there."""

    blueprint: str
    pool: str | None = None
    pull_step: Json | None = None


def publish(
    api: Api, offer: Offer, placement: Placement, warn: Callable[[str], None]
) -> dict[str, str]:
    """Creates or replaces the deployments, and gives their ids by name."""
    labels = {names.BLUEPRINT: placement.blueprint, names.FIXED_INPUTS: json.dumps(offer.fixed)}
    earlier = (api.find(names.deployment_path("deploy", offer.name)) or {}).get("labels", {})
    if names.BLUEPRINT in earlier and not labels.items() <= earlier.items():
        was = f"{earlier[names.BLUEPRINT]} with the fixed inputs {earlier[names.FIXED_INPUTS]}"
        warn(f"The deployments named {offer.name} were for {was}. They are replaced.")
    ids = {}
    for command in COMMANDS:
        flow = api.call("POST", "/flows/", {"name": names.flow_name(command)})
        deployment = {
            "name": offer.name,
            "flow_id": flow["id"],
            "description": f"{_PURPOSES[command].format(offer.name)} {offer.description}".strip(),
            "entrypoint": f"phasegate.deployments.served.{command}",
            "parameter_openapi_schema": parameter_schema(offer, command),
            "enforce_parameter_schema": True,
            "parameters": {},
            "job_variables": {},
            "labels": labels,
            "tags": ["phasegate"],
            "paused": False,
            "schedules": _schedules(offer) if command == "rehearse" else [],
            "work_pool_name": placement.pool,
            "pull_steps": [placement.pull_step] if placement.pull_step else [],
        }
        if not placement.pool:
            deployment["work_queue_name"] = None
        deployment_id = api.call("POST", "/deployments/", deployment)["id"]
        _put_automation(api, _on_request(offer.name, command, deployment_id))
        ids[f"{flow['name']}/{offer.name}"] = deployment_id
    _put_automation(api, _watchdog())
    return ids


def _schedules(offer: Offer) -> list[Json]:
    if not (schedule := offer.schedule):
        return []
    cron = {"cron": schedule.cron, "timezone": schedule.timezone}
    return [{"slug": "rehearsal", "schedule": cron}]


def _on_request(blueprint: str, command: str, deployment_id: str) -> Json:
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


def _put_automation(api: Api, automation: Json) -> None:
    query = {"automations": {"name": {"any_": [automation["name"]]}}}
    if not (found := api.call("POST", "/automations/filter", query)):
        api.call("POST", "/automations/", automation)
    elif "owner_resource" in automation:
        # Whoever has switched it off wants it to stay off.
        update = {key: part for key, part in automation.items() if key != "owner_resource"}
        update["enabled"] = found[0]["enabled"]
        api.call("PUT", f"/automations/{found[0]['id']}", update)


def ensure_pool(api: Api, pool: str, warn: Callable[[str], None]) -> None:
    """A new pool takes no job variables: `command` or `env` would let a caller run anything."""
    closed = {"type": "object", "properties": {}, "additionalProperties": False}
    template = {"job_configuration": {"stream_output": True}, "variables": closed}
    if not (found := api.find(f"/work_pools/{pool}")):
        try:
            new = {"name": pool, "type": "process", "base_job_template": template}
            api.call("POST", "/work_pools/", new)
        except ApiError as error:
            if error.status != 409:
                raise
    elif not closed.items() <= found["base_job_template"].get("variables", {}).items():
        warn(
            f"The work pool {pool} accepts job variables, so whoever can trigger a run can choose "
            "the command that a worker starts. Remove them from its base job template, or name a "
            "new pool."
        )
