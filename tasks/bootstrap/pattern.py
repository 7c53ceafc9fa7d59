"""How bootstrap takes part in a run."""

from phasegate.tasks.pattern import Pattern


class Bootstrapping(Pattern):
    pass
