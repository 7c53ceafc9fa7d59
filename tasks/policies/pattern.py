"""How policies takes part in a run."""

from phasegate.tasks.pattern import Pattern


class Migrating(Pattern):
    pass
