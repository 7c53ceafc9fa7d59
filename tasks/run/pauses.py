"""Holding a step while a person has the run paused."""

from phasegate.blueprints.durations import spoken
from phasegate.tasks.control.errors import Stopped, TimedOut
from phasegate.tasks.control.waits import Pending
from phasegate.tasks.run.step_run import StepRun

LONGEST_PAUSE = 24 * 3600.0


def hold_while_paused(step: StepRun) -> bool:
    """Call it before a step starts and between batches. Returns whether the step was held."""

    def look() -> bool | Pending:
        step.halt.check_unless_committed()
        return Pending("waiting for Resume", within=1.0) if _is_held(step) else True

    if not _is_held(step):
        return False
    step.log.info("Held by the pause. Nothing stays suspended or raised.")
    try:
        with step.journal.span("pause", "paused"):
            step.wait("paused", look, timeout=LONGEST_PAUSE)
    except TimedOut:
        raise Stopped(f"Nobody resumed the run within {spoken(LONGEST_PAUSE)}.") from None
    return True


def _is_held(step: StepRun) -> bool:
    """No point is safe while instances wait at a latch, a schedule is held or a queue is at risk.

    Another group's batch is no obstacle, since it ends by itself.
    """
    if not step.options.stop.paused:
        return False
    if any(one.is_of_schedule_alone for one in step.journal.stack.repairs.owed_holds.values()):
        return False
    return not any(
        peer.boot.now.latched or peer.journal.stack.repairs.queues.at_risk
        for peer in step.peers.values()
    )
