"""`secret`: no secret is stored or shown."""

from phasegate.sandbox.judge.commands import Command
from phasegate.sandbox.judge.invariant import Invariant


class Secret(Invariant):
    name = "secret"

    def on_output(self, command: Command, where: str, text: str) -> None:
        for secret in self.case.secrets:
            if secret in text and not self._is_public(secret):
                self.report("leak", f"A secret is in {where}.")

    def _is_public(self, value: str) -> bool:
        """A value that the user wrote into a template, such as a NoEcho default, is not hidden."""
        blueprints = (command.blueprint for command in self.case.commands.values())
        return any(value in one.text for each in blueprints for one in each.templates.values())
