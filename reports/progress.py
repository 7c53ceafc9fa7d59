"""How far a command has come, as a percentage. Pure."""

from collections.abc import Sequence

from phasegate.tasks.state.records import UNDO, RunRecord, StepRecord

_DONE = ("ready", "restored", "deleted", "kept", "skipped")
# The share of a step that its rolls stand for. The rest is its stack and its gates.
_ROLLS = 0.9


def percent_done(run: RunRecord, steps: Sequence[StepRecord], command: str, shown: int) -> int:
    """Only a command that has gone well reaches 100. One that fails stays at what was `shown`."""
    if run.finished and run.went_well(command):
        return 100
    if command in ("rollback", UNDO):
        shares = [1.0 if _is_undone(step) else _rolled(step, "old") for step in steps]
    elif run.state.startswith("roll") or any(step.state == "failed" for step in steps):
        shares = []
    else:
        shares = [1.0 if step.state in _DONE else _rolled(step, "new") for step in steps]
    return max(shown, min(99, int(100 * sum(shares) / max(1, len(shares)))))


def _is_undone(step: StepRecord) -> bool:
    return step.undo_finished is not None and step.state in _DONE


def _rolled(step: StepRecord, towards: str) -> float:
    """The share of its instances that are on the version which they are being rolled to."""
    fleets = [one for one in step.fleets if one.launches == towards]
    size = sum(one.instances for one in fleets)
    # An instance that is still starting does not count.
    done = sum(max(0, one.serving - one.outdated) for one in fleets)
    return _ROLLS * done / size if size else 0.0
