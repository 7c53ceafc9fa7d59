"""Small pieces of output that several commands print."""

import json
import sys


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2, default=str))


def say(text: str) -> None:
    """Print a line on standard output, without any control characters in it."""
    from phasegate.reports.text import plain

    print(plain(text).plain, flush=True)


def say_aside(text: str) -> None:
    """Like `say`, on standard error."""
    from phasegate.reports.text import plain

    print(plain(text).plain, file=sys.stderr, flush=True)


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def input_flags(names: list[str]) -> str:
    return "".join(f" -i {name}=VALUE" for name in names)
