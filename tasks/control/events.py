"""The one stream of events that feeds the terminal, the Prefect log and the journal."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

from phasegate.runtime import clock
from phasegate.runtime.threads import new_reentrant_lock

Kind = Literal["run", "state", "progress", "note", "warning"]


@dataclass(frozen=True)
class Event:
    """`run` and `state` events carry the new state of the run or of the step."""

    time: float
    kind: Kind
    step: str
    text: str
    state: str = ""

    def __str__(self) -> str:
        label = "warning" if self.kind == "warning" else self.state.replace("_", " ")
        subject = "run" if self.kind == "run" else self.step
        return ": ".join(part for part in (subject, label, self.text) if part)


Listener = Callable[[Event], None]


class Events:
    def __init__(self, scrub: Callable[[str], str], listeners: Iterable[Listener]) -> None:
        self._scrub = scrub
        self._last_progress: dict[str, str] = {}
        self._emitting = new_reentrant_lock()
        self.listeners = list(listeners)

    def emit(self, kind: Kind, step: str, text: str, state: str = "") -> None:
        with self._emitting:
            if kind == "progress":
                if self._last_progress.get(step) == text:
                    return
                self._last_progress[step] = text
            event = Event(clock.now(), kind, step, self._scrub(text), state)
            for listener in self.listeners:
                listener(event)
