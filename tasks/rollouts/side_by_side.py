"""Rolling the groups of one step together, as far as they do not depend on each other."""

from collections.abc import Callable, Sequence
from functools import partial

from phasegate.runtime.threads import Future, in_background
from phasegate.tasks.control.errors import Failure, Halted
from phasegate.tasks.rollouts.roll import Roll


def side_by_side(rolls: Sequence[Roll], work: Callable[[Roll], None]) -> None:
    """Each begins once the earlier ones that it is tied to have ended well.

    If one ends early, the others are called off: each only finishes the batch that it is in.
    """
    if len(rolls) == 1:
        work(rolls[0])
        return

    def take_turn(roll: Roll, earlier: list[Future[None]]) -> None:
        try:
            if not any(one.exception() for one in earlier) and not roll.is_called_off:
                work(roll)
        except BaseException as error:
            for other in rolls:
                other.is_called_off = True
            roll.step.halt.request_after(error)  # This ends any wait at a gate.
            raise

    outcomes: dict[Roll, Future[None]] = {}
    for roll in rolls:
        earlier = [outcomes[one] for one in outcomes if one.spec.is_tied_to(roll.spec)]
        outcomes[roll] = in_background(roll.name, partial(take_turn, roll, earlier))
    if errors := [error for one in outcomes.values() if (error := one.exception())]:
        raise min(errors, key=_rank)


def _rank(error: BaseException) -> int:
    """A stop comes first, since its group may be left held, and the stack must then not go back."""
    return 2 if isinstance(error, Halted) else 1 if isinstance(error, Failure) else 0
