"""What a pass over the steps is for."""

from enum import Enum, auto


class Mode(Enum):
    # Only reading. A value that depends on a change to come raises KnownLater.
    PLANNING = auto()
    ACTING = auto()


class Direction(Enum):
    FORWARD = auto()
    # Towards the state from before the run.
    BACK = auto()


class Goal(Enum):
    DEPLOY = auto()
    ROLLBACK = auto()
    RECOVER = auto()
    DESTROY = auto()

    @property
    def direction(self) -> Direction:
        return Direction.BACK if self in (Goal.ROLLBACK, Goal.RECOVER) else Direction.FORWARD

    @property
    def halts_on_failure(self) -> bool:
        """A deploy starts nothing new after a failure. The others do as much as they can."""
        return self is Goal.DEPLOY
