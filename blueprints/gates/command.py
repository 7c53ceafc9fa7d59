"""The `command` gate."""

from pydantic import Field, field_validator

from phasegate.blueprints.gates.base import Gate, Surroundings, Verdict
from phasegate.blueprints.language.values import Text, as_arguments


class Command(Gate):
    """Runs a program in the blueprint's folder until it exits with 0."""

    shorthand = "run"
    reaches_outside = True

    run: list[Text] = Field(min_length=1)
    """The program and its arguments. There is no shell."""
    env: dict[str, Text] = Field(default_factory=dict)
    retry: bool = True
    """Whether a failure is tried again until the timeout."""

    _is_a_list = field_validator("run", mode="before")(as_arguments)

    def title(self) -> str:
        return f"command {self.run[0]}"

    def look(self, world: Surroundings) -> Verdict:
        status, output = world.execute(self.run, self.env)
        seen = f"exit status {status}" + (f": {output}" if output else "")
        if status == 0:
            return Verdict("passed", seen)
        return Verdict("waiting" if self.retry else "failed", seen)
