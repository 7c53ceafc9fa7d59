"""The `demo` command."""

from importlib import import_module
from typing import Literal

from phasegate.cli.options import AsJson


def demo(
    name: Literal["boot", "rollout", "queues", "rehearsal", "waves"] = "boot",
    /,
    *,
    json: AsJson = False,
) -> int:
    """Run an example on a private sandbox. No AWS account is needed.

    Parameters
    ----------
    name
        Which one.
    """
    from phasegate.cli.session import open_session

    with open_session(yes=True, as_json=json) as session:
        status: int = import_module(f"phasegate.cli.demos.{name}").play(session)
        return status
