"""Fits the commands that a message suggests to its reader: with `--env`, or as deployments."""

import re
from collections.abc import Sequence
from itertools import pairwise

# Messages quote a command in backticks. This matches up to the closing one.
SUGGESTED_COMMAND = re.compile(
    r"`phasegate (?:plan|deploy|status|rollback|recover|destroy|unlock|runs|report|rehearse"
    r"|action)\b"
    r"(?![^`]*--env)[^`]*(?=`)"
)
_SERVED_COMMAND = re.compile(r"`phasegate (deploy|rollback|rehearse)`")


def naming_deployments(text: str, name: str) -> str:
    """For someone in Prefect's UI. Other commands, and those with flags, have no deployment."""
    return _SERVED_COMMAND.sub(lambda found: f"the deployment phasegate-{found[1]}/{name}", text)


def naming_environment(text: str, environment: str) -> str:
    if not environment:
        return text
    return SUGGESTED_COMMAND.sub(lambda command: f"{command[0]} --env {environment}", text)


def environment_in(arguments: Sequence[str]) -> str:
    """The value of --env on a command line, or an empty string."""
    words = [word for argument in arguments for word in argument.split("=", 1)]
    return next((value for flag, value in pairwise(words) if flag == "--env"), "")
