"""A step's `bootstrap` entry."""

from datetime import timedelta

from pydantic import Field

from phasegate.blueprints.durations import Timeout
from phasegate.blueprints.values import Model, Secret, Text


class Bootstrap(Model):
    """How one instance or group boots, waits and configures."""

    boot: str | None = None
    """A script that runs at launch."""
    configure: str | None = None
    """A script that runs once all of `configure_after` is ready."""
    configure_after: list[str] = Field(default_factory=list)
    """Steps, or `step.Resource`."""
    env: dict[str, Text | Secret] = Field(default_factory=dict)
    """Environment variables for `configure`."""
    timeout: Timeout = timedelta(minutes=20)
