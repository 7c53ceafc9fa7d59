"""A release: whether one generation of a resource may configure, and with what. Pure.

Its text is read by the scripts of instances that may launch years later. The first line is
`closed`, `open` or `failed:REASON`. Each other line is `KIND:NAME:BASE64:SOURCE:HELD`: base64,
because Parameter Store refuses `{{` and shells disagree about much else.
"""

import base64
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, Self

from phasegate.tasks.state.journal import digest

# Stands for what instances hold when they do not all hold the same.
MIXED = "mixed"


def short(text: str) -> str:
    return digest(text)[:8]


@dataclass(frozen=True)
class Entry:
    """One environment variable."""

    kind: str
    # For the kind `secret`, its reference.
    value: str
    # Identifies the expression that gave it.
    source: str
    # Identifies the value that instances configured with, if that is not this one.
    held: str = ""

    def is_held(self, wanted: "Entry") -> bool:
        return self.kind == wanted.kind and (self.held or short(self.value)) == short(wanted.value)


# None for a value that is not known yet.
Wanted = Mapping[str, Entry | None]


@dataclass(frozen=True)
class Release:
    state: Literal["closed", "open", "failed"]
    entries: Mapping[str, Entry] = field(default_factory=dict)
    reason: str = ""

    @classmethod
    def parse(cls, text: str) -> Self:
        """Anything that phasegate did not write counts as closed, as it does on an instance."""
        first, *lines = text.split("\n")
        if first.startswith("failed:"):
            return cls("failed", reason=first.partition(":")[2])
        try:
            entries = {
                name: Entry(kind, base64.b64decode(value).decode(), source, held)
                for kind, name, value, source, held in (line.split(":") for line in lines)
            }
        except ValueError:
            return cls("closed")
        return cls("open" if first == "open" else "closed", entries)

    def __str__(self) -> str:
        if self.state == "failed":
            return f"failed:{self.reason}"
        lines = (
            f"{one.kind}:{name}:{base64.b64encode(one.value.encode()).decode()}"
            f":{one.source}:{one.held}"
            for name, one in self.entries.items()
        )
        return "\n".join([self.state, *lines])

    def outdated(self, wanted: Wanted) -> set[str]:
        """The variables in which this generation's instances are known to differ."""
        differing = {
            name
            for name, entry in self.entries.items()
            if entry.held == MIXED or ((new := wanted.get(name)) and not entry.is_held(new))
        }
        return differing | (self.entries.keys() ^ wanted.keys())

    def refreshed(self, wanted: Wanted, *, is_group: bool) -> Self:
        """With today's value of each expression, so that a later launch finds what exists.

        A variable whose expression has changed belongs to a later version, and stays.
        """
        entries = dict(self.entries)
        for name, old in self.entries.items():
            new = wanted.get(name)
            if new and new.source == old.source and new.value != old.value:
                held = MIXED if is_group else old.held or short(old.value)
                entries[name] = replace(new, held="" if held == short(new.value) else held)
        return replace(self, entries=entries)

    def held_as(self, held: str) -> Self:
        entries = {name: replace(one, held=held) for name, one in self.entries.items()}
        return replace(self, entries=entries)
