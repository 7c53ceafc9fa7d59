"""`--env` in the commands that the terminal's lines suggest."""

from collections.abc import Iterable, Iterator

from rich.text import Text

from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.blueprints.suggested_commands import SUGGESTED_COMMAND


def with_env_flag(lines: Iterable[Text], blueprint: Blueprint) -> Iterator[Text]:
    flag = Text(f" --env {blueprint.environment_to_name}")
    for line in lines:
        ends = [command.end() for command in SUGGESTED_COMMAND.finditer(line.plain)]
        yield flag.join(line.divide(ends)) if ends and blueprint.environment_to_name else line
