"""An entry under a blueprint's `notify`."""

from typing import Any, Literal

from pydantic import Field, field_validator

from phasegate.blueprints.language.values import Model, Secret

Occasion = Literal[
    "started",
    "awaiting-approval",
    "succeeded",
    "failed",
    "stopped",
    "rolled-back",
    "rto-missed",
    "rpo-missed",
    "drift-detected",
    "drift-unknown",
]
_USUAL: list[Occasion] = ["awaiting-approval", "failed", "stopped", "rolled-back", "drift-detected"]


class Notification(Model):
    """Where messages about runs are sent."""

    url: Secret
    """An Apprise URL, such as slack://… or pagerduty://…, given as a secret."""
    events: list[Occasion] = Field(default=_USUAL, min_length=1)
    """When to send one. The default is whenever a person is needed."""

    @field_validator("url", mode="before")
    @classmethod
    def _is_a_secret(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            raise ValueError(
                "Whoever has such a URL can post to it, so it cannot stand in the blueprint. "
                'Write {secret: "env:NAME"}, or name one in SSM or Secrets Manager.'
            )
        return value
