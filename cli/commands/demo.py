"""The `demo` command."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from phasegate.cli.options import AsJson
from phasegate.cli.private_sandbox import private_sandbox

if TYPE_CHECKING:
    from phasegate.cli.session import Session

EXAMPLES = Path(__file__).parents[2] / "blueprints" / "examples"


def demo(
    name: Literal["boot", "rollout", "queues", "rehearsal"] = "boot", /, *, json: AsJson = False
) -> int:
    """Run an example on a private sandbox. No AWS account is needed.

    Parameters
    ----------
    name
        Which one.
    """
    from phasegate.cli.session import open_session

    play = _boot if name == "boot" else import_module(f"phasegate.cli.demos.{name}").play
    with open_session(yes=True, as_json=json) as session:
        return play(session)


def _boot(session: "Session") -> int:
    from phasegate.blueprints.language.loader import load
    from phasegate.flows.commands.deploy import deploy

    blueprint = load(EXAMPLES / "shop" / "blueprint.yaml")
    with private_sandbox(EXAMPLES / "shop" / "scenario.yaml") as private:
        return session.finish(session.run(deploy, blueprint, **private.choices), "deploy")
