"""How rollouts takes part in a run."""

from phasegate.tasks.pattern import Pattern


class Rolling(Pattern):
    pass
