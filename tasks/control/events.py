"""The one stream of events that feeds the terminal, the Prefect log and the journal."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

from phasegate.runtime import clock
from phasegate.runtime.threads import new_reentrant_lock

# `output` is a program's line that is only displayed. `approval` is a question that has opened.
Kind = Literal["run", "state", "progress", "output", "note", "warning", "approval"]

# The same progress is passed on again after the first, and is worth a line again after the second.
# With a wait's longest poll, that makes a line at least every minute.
_PASS_ON_SECONDS, _TELL_SECONDS = 5.0, 45.0
_COUNTDOWN = re.compile(r"(?<![\d.])[\d.]+ (?:s|min|min \d+ s|h \d+ min) left")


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


class News:
    """Chooses the progress that gets a line in a log: what has changed, and a regular reminder."""

    def __init__(self) -> None:
        self._told: dict[tuple[str, str], tuple[str, float]] = {}

    def has(self, progress: Event) -> bool:
        # A step can have several waits at once. Each begins its text with what it waits for.
        gist = _COUNTDOWN.sub("", progress.text)
        wait = progress.step, gist.partition(": ")[0]
        last, at = self._told.get(wait, (None, 0.0))
        if gist == last and progress.time - at < _TELL_SECONDS:
            return False
        self._told[wait] = (gist, progress.time)
        return True


class Events:
    def __init__(self, scrub: Callable[[str], str], listeners: Iterable[Listener]) -> None:
        self._scrub = scrub
        self._last_progress: dict[str, tuple[str, float]] = {}
        self._emitting = new_reentrant_lock()
        self.listeners = list(listeners)

    def emit(self, kind: Kind, step: str, text: str, state: str = "") -> None:
        with self._emitting:
            if kind == "progress":
                last, at = self._last_progress.get(step, (None, 0.0))
                if last == text and clock.now() - at < _PASS_ON_SECONDS:
                    return
                self._last_progress[step] = (text, clock.now())
            event = Event(clock.now(), kind, step, self._scrub(text), state)
            for listener in self.listeners:
                listener(event)
