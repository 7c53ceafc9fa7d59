"""Launching late, where it would not be safe for instances to wait at a closed latch."""

from collections.abc import Mapping

from phasegate.tasks.bootstrap.generations import Stamp
from phasegate.tasks.bootstrap.latches import Latches
from phasegate.tasks.bootstrap.plan import delays
from phasegate.tasks.bootstrap.readiness import awaited_points, describe, is_ready
from phasegate.tasks.control.waits import Pending
from phasegate.tasks.run.mode import Direction
from phasegate.tasks.run.step_run import StepRun

_POLL_SECONDS = 1.0


def resources_to_delay(step: StepRun, stamps: Mapping[str, Stamp]) -> list[str]:
    if step.direction is Direction.BACK:
        return []
    names = list(delays(step, stamps))
    return names if names and step.blueprint.waits.can_delay(step.name) else []


def wait_before_launch(
    step: StepRun, names: list[str], stamps: Mapping[str, Stamp], latches: Latches
) -> None:
    """Wait for all that these resources configure after in other steps."""
    points = [one for name in names for one in awaited_points(step, name) if one.step != step.name]

    def look() -> bool | Pending:
        points[:] = [point for point in points if not is_ready(step, point)]
        for stamp in stamps.values():
            latches.refresh(stamp, settled=False)
        step.halt.check()
        return Pending(describe(points), within=_POLL_SECONDS) if points else True

    timeout = max(step.blueprint.waits.patience(step.name, name) for name in names)
    step.wait("what must be ready before it launches", look, timeout=timeout)
