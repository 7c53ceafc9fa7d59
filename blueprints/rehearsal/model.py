"""A blueprint's `rehearsal` section."""

from pydantic import Field

from phasegate.blueprints.durations import Timeout
from phasegate.blueprints.language.lookups import Given
from phasegate.blueprints.language.values import Model


class Schedule(Model):
    """When `phasegate serve` starts a run."""

    cron: str
    """Five fields: minute, hour, day of the month, month, day of the week."""
    timezone: str = "UTC"
    """A name like Europe/Dublin."""


class Rehearsal(Model):
    """A throwaway copy, built to measure how long recovery takes."""

    environment: str | None = None
    """The environment to copy, unless `--env` names another."""
    region: str | None = None
    """Overrides every step's region."""
    role_arn: str | None = None
    """Overrides every step's role. Name one in a separate account if you can."""
    rto: Timeout | None = None
    """The longest acceptable time from start to ready."""
    rpo: Timeout | None = None
    """The greatest acceptable age of each snapshot that `latest_snapshot` finds."""
    timeout: Timeout | None = None
    """When to give up and tear down. The default is twice `rto`, and at least 30 s past it."""
    schedule: Schedule | None = None
    inputs: dict[str, str | list[str]] = Field(default_factory=dict)
    """Inputs for the copy. The caller's override them."""
    parameters: dict[str, dict[str, Given]] = Field(default_factory=dict)
    """The copy's own parameters, by step. They stand over the step's."""
    allow: list[str] = Field(default_factory=list)
    """What may keep a fixed name or reach outside the copy, as a refusal names it."""

    @property
    def patience(self) -> float | None:
        """Seconds until the build is given up. It runs past the RTO, to measure by how much."""
        if self.timeout:
            return self.timeout.total_seconds()
        if self.rto:
            return self.rto.total_seconds() + max(self.rto.total_seconds(), 30.0)
        return None
