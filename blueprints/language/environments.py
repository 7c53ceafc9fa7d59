"""A blueprint's `environments` as they are written, and the choice of one of them."""

from typing import Any

from phasegate.blueprints.language.source import BlueprintSource
from phasegate.blueprints.problems import InputError, suggest


def written_environments(source: BlueprintSource) -> dict[str, dict[str, Any]]:
    """Each entry, unevaluated. One that is bare or malformed is empty."""
    return {name: source.mapping("environments", name) for name in source.mapping("environments")}


def choose_environment(source: BlueprintSource, wanted: str | None) -> str:
    """The environment's name, or an empty string if the blueprint has no `environments`."""
    names = list(written_environments(source))
    if wanted in names:
        return wanted
    if wanted is None and len(names) <= 1:
        return names[0] if names else ""
    if not names:
        if not isinstance(source.mapping().get("environments"), dict | None):
            message = "'environments' is not a mapping."
            remedy = "Write a line under it for each one, like 'staging: {}'."
        elif not wanted:
            return ""
        else:
            message = f"The environment '{wanted}' was named, but there are no 'environments'."
            remedy = "Leave out --env, or add 'environments'."
            for name in source.mapping("inputs").keys() & {"env", "environment"}:
                remedy = f"Did you mean -i {name}={wanted}?"
    elif wanted is None:
        message = f"There are {len(names)} environments, and none was chosen."
        remedy = f"Pass --env NAME. {suggest('', names)}"
    else:
        message, remedy = f"There is no environment '{wanted}'.", suggest(wanted, names)
    raise InputError(source.problem(("environments",), message, remedy))
