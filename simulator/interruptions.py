"""Killing or stopping a command at a chosen call or journal write."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

# What is counted: calls that change AWS, calls that only read, or writes to the journal.
Among = Literal["change", "read", "write"]
_NAMES: dict[Among, str] = {"change": "changing call", "read": "read", "write": "journal write"}


@dataclass(frozen=True)
class Interruption:
    """A kill is SIGKILL. A stop is Ctrl-C, after which the command tidies up."""

    how: Literal["kill", "stop"]
    when: Literal["before", "after"]
    among: Among
    # It counts from 0.
    number: int

    def __str__(self) -> str:
        verb = "killed" if self.how == "kill" else "stopped"
        return f"{verb} {self.when} its {_NAMES[self.among]} {self.number + 1}"


class Tripwire:
    """Counts what one command does, and interrupts it at the chosen point."""

    def __init__(
        self, planned: Interruption | None, interrupt: Callable[[Interruption], None]
    ) -> None:
        self._planned, self._interrupt = planned, interrupt
        self.counts: Counter[Among] = Counter()
        # The call or the write at which the command was interrupted, if it was.
        self.tripped_at = ""

    @contextmanager
    def around(self, among: Among, what: str) -> Iterator[None]:
        planned, number = self._planned, self.counts[among]
        self.counts[among] += 1
        if not planned or (planned.among, planned.number) != (among, number):
            yield
            return
        self.tripped_at = what
        if planned.when == "before":
            self._interrupt(planned)
        try:
            yield
        finally:
            if planned.when == "after":
                self._interrupt(planned)
