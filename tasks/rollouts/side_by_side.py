"""Rolling the groups of one step together, as far as that is safe."""

from collections.abc import Callable, Sequence
from functools import partial

from phasegate.runtime.threads import Future, in_background
from phasegate.tasks.control.errors import Failure, Halted
from phasegate.tasks.rollouts.roll import Roll


def side_by_side(
    rolls: Sequence[Roll], work: Callable[[Roll], None], on_failure: Callable[[str], object]
) -> None:
    """Each begins once the earlier ones that it is tied to have ended, unless any ended early.

    `on_failure` is told the cause at once, while the others may still be at work.
    """
    errors: list[BaseException] = []

    def take_turn(roll: Roll, earlier: list[Future[None]]) -> None:
        for one in earlier:
            one.exception()
        try:
            if not errors:
                work(roll)
        except BaseException as error:
            errors.append(error)
            if isinstance(error, Failure):
                on_failure(str(error))
            roll.step.halt.request_after(error)  # This ends any wait at a gate.

    if len(rolls) == 1:
        work(rolls[0])
        return
    ties = {
        roll: [one for one in rolls[:at] if _are_tied(one, roll)] for at, roll in enumerate(rolls)
    }
    outcomes: dict[Roll, Future[None]] = {}
    for roll, tied in ties.items():
        earlier = [outcomes[one] for one in tied]
        outcomes[roll] = in_background(roll.name, partial(take_turn, roll, earlier))
    errors += filter(None, [one.exception() for one in outcomes.values()])
    if errors:
        raise min(errors, key=_rank)


def _are_tied(one: Roll, other: Roll) -> bool:
    """Groups that may lose only so many instances at once are often parts of one service."""
    return one.spec.is_tied_to(other.spec) or (one.waits_for_drains and other.waits_for_drains)


def _rank(error: BaseException) -> int:
    """A stop comes first, since its group may be left held, and the stack must then not go back."""
    return 2 if isinstance(error, Halted) else 1 if isinstance(error, Failure) else 0
