"""How a promotion has ended, and where its release is now."""

from collections.abc import Iterator

from phasegate.blueprints.suggested_commands import naming_environment
from phasegate.tasks.promotions.promotion import Promotion
from phasegate.tasks.promotions.survey import Superseded, Withdrawn
from phasegate.tasks.promotions.undoing import Stuck
from phasegate.tasks.run.verdict import Errors, RunOutcome, describe, state_after
from phasegate.tasks.state.notes import FAILURE_CAUSE
from phasegate.tasks.state.records import RunState

# What is shown for an environment that has passed the release, and no longer has it.
REPLACED = "passed, and has a later deploy"


def verdict(promotion: Promotion, errors: Errors, *, went_back: bool = False) -> RunOutcome:
    notes, record = promotion.notes, promotion.record
    has_failed = any(
        isinstance(error, Stuck) or state_after(error) == "failed" for error in errors.values()
    )
    lines = causes(promotion, errors)
    if went_back or notes.going_back:
        state: RunState = (
            "rollback_failed" if has_failed else "rolling_back" if errors else "rolled_back"
        )
        cause = "" if notes.is_undo else FAILURE_CAUSE.read(record)
        lines = [cause, *(["Going back did not finish:", *lines] if errors else [])]
        advice = "Run the same command again to finish going back." if notes.going_back else ""
    elif not errors:
        return "succeeded", f"The release {record.fingerprint} has passed every wave."
    elif has_failed:
        state, advice = "failed", "Nothing later was started."
    elif any(isinstance(error, Withdrawn) for error in errors.values()):
        state, advice = "failed", "So it goes no further. Promoting it again would put it back."
    elif any(isinstance(error, Superseded) for error in errors.values()):
        state, advice = "failed", "An older release does not replace a newer one, so it ends here."
    else:
        state, advice = "stopped", "Run the same promotion again to go on where it was."
    return state, "\n".join(filter(None, [*lines, *_whereabouts(promotion), advice]))


def causes(promotion: Promotion, errors: Errors) -> list[str]:
    """Every environment repeats the stop's reason, which is said once."""
    reason = promotion.stop.reason
    lines = [
        str(error)
        if isinstance(error, Superseded) or not name
        else f"{name}: {naming_environment(describe(error), name)}"
        for name, error in errors.items()
        if str(error) != reason
    ]
    return [*lines, reason] if errors and reason else lines


def _whereabouts(promotion: Promotion) -> Iterator[str]:
    steps, arrivals = promotion.steps, promotion.notes.arrivals
    passed = [name for name in steps if name in arrivals and arrivals[name].is_ready]
    groups = {
        "Rolled back": [
            f"{one.name} ({one.message})" if one.message else one.name
            for one in steps.values()
            if one.state == "restored"
        ],
        "Left as they were": [
            f"{one.name} ({one.message})" for one in steps.values() if one.state == "kept"
        ],
        "These keep the release": [name for name in passed if steps[name].message != REPLACED],
        "These passed it, and have a later deploy": [
            name for name in passed if steps[name].message == REPLACED
        ],
        "These have it, or a part of it, and have not passed": [
            name for name in steps if name in arrivals and not arrivals[name].is_ready
        ],
        "Not reached": [
            name
            for name, one in steps.items()
            if name not in arrivals and one.state not in ("restored", "kept")
        ],
    }
    yield from (f"{lead}: {', '.join(names)}." for lead, names in groups.items() if names)
    is_going_back = promotion.notes.going_back or promotion.notes.is_undo
    if any(one.is_own for one in arrivals.values()) and not is_going_back:
        yield "`phasegate promote --undo` takes back all that it has reached."
