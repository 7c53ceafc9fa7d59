"""The `approval` gate."""

from datetime import timedelta

from phasegate.blueprints.durations import Timeout
from phasegate.blueprints.gates.base import Gate, Surroundings, Verdict
from phasegate.blueprints.language.values import Text


class Approval(Gate):
    """Waits for a person. `--yes` does not answer it."""

    shorthand = "message"
    is_common = True

    message: Text = "Continue?"
    timeout: Timeout = timedelta(hours=1)

    def title(self) -> str:
        return "approval"

    def look(self, world: Surroundings) -> Verdict:
        return world.ask(self.message)
