"""How bootstrap takes part in a run."""

from phasegate.tasks.pattern import Pattern
from phasegate.tasks.work import Work


def is_released(work: Work, logical_id: str) -> bool:
    """Whether the instances that this resource now launches are free to configure."""
    return True


class Bootstrapping(Pattern):
    pass
