"""`phasegate demo`: three tiers that boot together and configure in order."""

from phasegate.blueprints.language.loader import load
from phasegate.cli.demos import EXAMPLES
from phasegate.cli.private_sandbox import private_sandbox
from phasegate.cli.session import CommandSession
from phasegate.flows.commands.deploy import deploy


def play(session: CommandSession) -> int:
    blueprint = load(EXAMPLES / "shop" / "blueprint.yaml")
    with private_sandbox(EXAMPLES / "shop" / "scenario.yaml") as private:
        return session.finish(session.run(deploy, blueprint, **private.choices), "deploy")
