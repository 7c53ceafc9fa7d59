"""A latch: whether one generation of a resource may configure, and with which variables. Pure.

It is a parameter in Parameter Store, which booted instances poll. Its text is read by the scripts
of instances that may launch years later, so the format never changes. The first line is `closed`,
`open` or `failed:REASON`. Each other line is `KIND:NAME:BASE64:SOURCE:HELD`. Values are in base64,
because Parameter Store refuses `{{` and shells disagree about much else.
"""

import base64
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, Self

from phasegate.tasks.state.journal import digest

# Stands in `held` when a group's instances did not all configure with the same value.
MIXED = "mixed"


def short(text: str) -> str:
    return digest(text)[:8]


@dataclass(frozen=True)
class Variable:
    """One environment variable."""

    # `value` or `secret`.
    kind: str
    # For a secret, its reference and never the secret itself.
    value: str
    # A digest of the blueprint's expression that gave the value.
    source: str
    # A digest of the value that running instances configured with. Empty if it is this value.
    held: str = ""

    def is_held(self, wanted: "Variable") -> bool:
        """Whether running instances configured with the wanted value."""
        held = self.held or short(self.value)
        return self.kind == wanted.kind and held == short(wanted.value)


# None for a value that is not known yet.
Variables = Mapping[str, Variable | None]


@dataclass(frozen=True)
class Latch:
    state: Literal["closed", "open", "failed"]
    variables: Mapping[str, Variable] = field(default_factory=dict)
    reason: str = ""

    @classmethod
    def parse(cls, text: str) -> Self:
        """Anything that phasegate did not write counts as closed, as it does on an instance."""
        first, *lines = text.split("\n")
        if first.startswith("failed:"):
            return cls("failed", reason=first.partition(":")[2])
        try:
            variables = {
                name: Variable(kind, base64.b64decode(value).decode(), source, held)
                for kind, name, value, source, held in (line.split(":") for line in lines)
            }
        except ValueError:
            return cls("closed")
        return cls("open" if first == "open" else "closed", variables)

    def __str__(self) -> str:
        if self.state == "failed":
            return f"failed:{self.reason}"
        lines = (
            f"{one.kind}:{name}:{base64.b64encode(one.value.encode()).decode()}"
            f":{one.source}:{one.held}"
            for name, one in self.variables.items()
        )
        return "\n".join([self.state, *lines])

    def outdated(self, wanted: Variables) -> set[str]:
        """The variables in which this generation's instances are known to differ."""
        differing = {
            name
            for name, variable in self.variables.items()
            if variable.held == MIXED or ((new := wanted.get(name)) and not variable.is_held(new))
        }
        return differing | (self.variables.keys() ^ wanted.keys())

    def refreshed(self, wanted: Variables, *, is_group: bool) -> Self:
        """The latch with each expression's present value, so that a later launch can use it.

        A variable whose expression has been edited keeps its value: the edit is for a later
        generation.
        """
        variables = dict(self.variables)
        for name, old in self.variables.items():
            new = wanted.get(name)
            if new and new.source == old.source and new.value != old.value:
                held = MIXED if is_group else old.held or short(old.value)
                variables[name] = replace(new, held="" if held == short(new.value) else held)
        return replace(self, variables=variables)

    def held_as(self, held: str) -> Self:
        """The latch with the same `held` for every variable."""
        variables = {name: replace(one, held=held) for name, one in self.variables.items()}
        return replace(self, variables=variables)
