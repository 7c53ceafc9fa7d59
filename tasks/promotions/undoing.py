"""Choosing what a promotion may take back."""

from collections.abc import Mapping, Sequence

from phasegate.blueprints.problems import InputError, Problem
from phasegate.tasks.control.errors import Stopped
from phasegate.tasks.promotions.precedence import release_in, standing_deploy
from phasegate.tasks.promotions.promotion import Promotion
from phasegate.tasks.run.run import Run
from phasegate.tasks.run.secrets import MASK
from phasegate.tasks.state.promotion_notes import PROMOTION_NOTES, Arrival
from phasegate.tasks.state.records import RunRecord


class Kept(Stopped):
    """An environment is left as it is. The message says why."""


class Stuck(Kept):
    """It has the release, and cannot be rolled back."""


def promotion_to_undo(
    blueprint: str, promotions: Sequence[RunRecord], inputs: Mapping[str, object]
) -> RunRecord:
    """The newest that has deployed anything, of those with these inputs."""
    for name in (name for name, value in inputs.items() if value == MASK):
        message = f"The input '{name}' is not recorded, so it cannot tell one release from another."
        raise InputError(Problem("--undo", None, message, "Leave it out."))
    for run in promotions:
        is_meant = all(run.inputs.get(name) == value for name, value in inputs.items())
        if is_meant and PROMOTION_NOTES.read(run).has_deployed:
            return run
    which = " with these inputs" if inputs and promotions else ""
    message = f"No recent promotion of {blueprint}{which} has deployed anything."
    remedy = "It needs the promotion's journal, which only `state: s3://…` shares between machines."
    raise InputError(Problem("--undo", None, message, remedy))


def run_to_undo(promotion: Promotion, run: Run, arrival: Arrival) -> RunRecord:
    """The deploy that brought the release. Raises Kept if there is none to roll back."""
    history = run.state.history
    if not arrival.is_own:
        raise Kept("it had the release before this promotion")
    if run.state.is_new:
        raise Stuck(
            "Its journal is gone, so nothing can be rolled back. Deploy the earlier version."
        )
    own, standing = history.run(arrival.run), standing_deploy(history.record)
    if own is None and not (standing and standing.id > arrival.run):
        raise Kept("its deploy had not begun")
    if own and own.state == "rolled_back":
        return own
    if standing is None:
        raise Kept("it has been destroyed")
    is_overtaken = standing.id != arrival.run and standing.fingerprint != arrival.fingerprint
    if own is None or is_overtaken or release_in(own).release != promotion.record.fingerprint:
        raise Kept(f"it has a newer deploy (run {standing.id})")
    last = history.last_change()
    if history.with_steps(own).can_be_undone and not (last and last.id == own.id):
        raise Stuck(
            "A later deploy has changed it, and a rollback does not reach past that. Deploy the "
            "earlier version."
        )
    return own
