"""A step's `rollout` entry."""

from datetime import timedelta

from pydantic import Field

from phasegate.blueprints.durations import Timeout
from phasegate.blueprints.gates.entry import GateEntry
from phasegate.blueprints.values import Model


class Rollout(Model):
    """How one Auto Scaling group moves to a new version."""

    batches: list[str] | None = None
    """Counts or percentages. The last size repeats."""
    timeout: Timeout = timedelta(minutes=15)
    """For each batch."""
    between: list[GateEntry] = Field(default_factory=list)
    """Gates between batches."""
    signal: bool | None = None
    """Whether each new instance signals. By default, only with generated bootstrap."""
