"""An action: a program that changes something, where a gate only looks."""

from datetime import timedelta

from pydantic import Field, field_validator

from phasegate.blueprints.durations import Timeout
from phasegate.blueprints.language.lookups import Given
from phasegate.blueprints.language.values import Model, Secret, Text, as_arguments


class Action(Model):
    """Runs a program once, in the blueprint's folder and the step's account and region."""

    command: list[Text] = Field(min_length=1)
    """The program and its arguments. There is no shell."""
    name: str | None = Field(default=None, pattern=r"^[A-Za-z][A-Za-z0-9_-]{0,63}$")
    """What it is remembered by. Without one, an edited command is another action."""
    env: dict[str, Given] = Field(default_factory=dict)
    once_per: Text | None = None
    """It is skipped if it has succeeded for this value in this environment."""
    idempotent: bool = False
    """Whether it may be run again, unasked, after it was interrupted."""
    undo: list[Text] | None = Field(default=None, min_length=1)
    """The program and arguments that a rollback runs."""
    timeout: Timeout = timedelta(hours=1)
    grace: Timeout = timedelta(minutes=5)
    """How long it may go on once the run is stopped."""

    _is_a_list = field_validator("command", "undo", mode="before")(as_arguments)

    @property
    def secrets(self) -> list[Secret]:
        return [value for value in self.env.values() if isinstance(value, Secret)]
