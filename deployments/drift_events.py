"""What a served drift check tells Prefect: its log, its events and its last state."""

from prefect import get_run_logger
from prefect.client.schemas.objects import State
from prefect.states import Completed, Failed

from phasegate.flows.hosting.publisher import announce
from phasegate.reports.drift import drift_lines, drift_verdict
from phasegate.tasks.control.errors import Failure
from phasegate.tasks.drift.model import DRIFTED, Drift

# Prefect refuses an event that is too large, and the log has them all.
_MOST_NAMES = 200


def drift_events(drift: Drift) -> list[str]:
    applies = {"drift-detected": drift.state == "drifted", "drift-unknown": drift.has_gaps}
    return [event for event in applies if applies[event]]


def publish_drift(drift: Drift, blueprint: str, environment: str) -> State[None]:
    """An event names steps and resources, and never has their values."""
    for line in drift_lines(drift):
        get_run_logger().info("%s", line.plain)
    message = drift_verdict(drift)

    def tell(what: str, steps: list[str], resources: list[str]) -> None:
        details = {"command": "drift", "state": drift.state, "message": message}
        names = {"steps": steps[:_MOST_NAMES], "resources": resources[:_MOST_NAMES]}
        announce(what, blueprint, environment, None, **details, **names)

    if drift.state == "drifted":
        drifted = [step.step for step in drift.steps if step.state == "drifted"]
        tell("drift-detected", drifted, drift.names(*DRIFTED))
    if drift.has_gaps:
        unsure = [step.step for step in drift.steps if step.has_gaps]
        tell("drift-unknown", unsure, drift.names("unknown"))
        return Failed(message=message, data=Failure(message))
    return Completed(message=message)
