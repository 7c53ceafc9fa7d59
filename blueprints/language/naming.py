"""What decides where a step's stack is, and so what tells one environment from another."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from phasegate.blueprints.language.environments import written_environments
from phasegate.blueprints.language.expressions import has_expression
from phasegate.blueprints.language.scope import Scope
from phasegate.blueprints.language.source import BlueprintSource, Keys
from phasegate.blueprints.problems import InputError

# Stands among the names of inputs for the environment's own name.
ENVIRONMENT = "environment.name"


@dataclass(frozen=True)
class Naming:
    """Each set holds the names of inputs, and perhaps ENVIRONMENT."""

    # What the stack's name is made from.
    in_name: frozenset[str] = frozenset()
    # What its region and its role come from.
    in_place: frozenset[str] = frozenset()
    # The stack's name in any environment, with `*` for each part that varies.
    pattern: str = ""

    @property
    def used(self) -> frozenset[str]:
        return self.in_name | self.in_place


def default_stack(blueprint: str, environment: str, step: str) -> str:
    parts = (blueprint, environment, step) if environment else (blueprint, step)
    return "-".join(parts).replace("_", "-")


def find_naming(source: BlueprintSource, scope: Scope, steps: Iterable[str]) -> dict[str, Naming]:
    """It is read from the expressions as they are written, and never guessed from their values."""
    readings: dict[str, tuple[frozenset[str], str]] = {}

    def read(keys: Keys) -> tuple[frozenset[str], str]:
        """What the value at these keys uses, and its pattern."""
        text = source.mapping(*keys[:-1]).get(str(keys[-1]))
        if not isinstance(text, str):
            return frozenset(), ""
        if text not in readings:
            readings[text] = frozenset(), text
            if has_expression(text):
                with suppress(InputError):  # The loader reports a malformed expression.
                    reading = scope.read(text, keys)
                    own = {ENVIRONMENT} if reading.uses_environment else set()
                    readings[text] = reading.inputs | own, reading.pattern
        return readings[text]

    in_stem, stem = read(("renamed_from",) if source.mapping().get("renamed_from") else ("name",))
    if scope.environment:
        in_stem |= {ENVIRONMENT}
    in_any_entry = {key for entry in written_environments(source).values() for key in entry}
    naming = {}
    for name in steps:
        written = source.mapping("steps", name)
        if "stack" in written:
            in_name, pattern = read(("steps", name, "stack"))
        else:
            in_old_name, old_name = read(("steps", name, "renamed_from"))
            in_name = in_stem | in_old_name
            pattern = default_stack(stem, "*" if scope.environment else "", old_name or name)
        in_place: set[str] = set()
        for key in ("region", "role_arn"):
            in_place |= read(source.where_set(name, scope.environment, key))[0]
            if key in in_any_entry and key not in written:
                in_place.add(ENVIRONMENT)
        naming[name] = Naming(in_name, frozenset(in_place), pattern)
    return naming
