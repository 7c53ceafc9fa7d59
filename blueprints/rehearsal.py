"""A blueprint's `rehearsal` section."""

from pydantic import Field

from phasegate.blueprints.durations import Timeout
from phasegate.blueprints.values import Model


class Schedule(Model):
    cron: str
    timezone: str = "UTC"


class Rehearsal(Model):
    """A throwaway copy, built to measure how long recovery takes."""

    region: str | None = None
    role_arn: str | None = None
    rto: Timeout | None = None
    """The longest acceptable time from start to ready."""
    schedule: Schedule | None = None
    inputs: dict[str, str | list[str]] = Field(default_factory=dict)
    allow: list[str] = Field(default_factory=list)
    """What may reach outside the copy."""
