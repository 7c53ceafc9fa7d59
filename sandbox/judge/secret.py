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
        """What the user wrote into a template or a name, such as a NoEcho default, is no secret."""
        for command in self.case.commands.values():
            blueprint = command.blueprint
            names = [blueprint.name, *blueprint.steps, *map(str, command.steps)]
            if any(
                value in text
                for text in (*names, *(one.text for one in blueprint.templates.values()))
            ):
                return True
        return False
