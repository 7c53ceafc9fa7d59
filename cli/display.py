"""Showing a run as it goes: a live view on a terminal, plain lines anywhere else."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from rich.console import Console
from rich.live import Live
from rich.table import Table
from rich.text import Text

from phasegate.blueprints.durations import spoken
from phasegate.blueprints.language.wave import wave_numbers
from phasegate.reports.text import STYLES, plain
from phasegate.runtime import clock
from phasegate.tasks.control.events import Event, News


def show(lines: Iterable[Text], *, to_stderr: bool = False) -> None:
    console = Console(stderr=to_stderr, soft_wrap=True)
    for line in lines:
        console.print(line)


def _line(event: Event) -> Text:
    style = "yellow" if event.kind == "warning" else STYLES.get(event.state, "")
    return plain(str(event), style)


class Display:
    """Plain lines, on standard error."""

    def __init__(self) -> None:
        self._console = Console(stderr=True, soft_wrap=True)
        self._began = clock.now()
        self._news = News()

    def hear(self, event: Event) -> None:
        if event.kind == "run" and event.state not in ("running", "rolling_back"):
            return  # The summary tells how the run ended.
        if event.kind == "progress" and not self._news.has(event):
            return
        self._console.print(Text(f"{event.time - self._began:7.1f}s  ", "dim") + _line(event))

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leave the terminal to a prompt."""
        yield

    def close(self) -> None:
        pass


@dataclass
class _Row:
    state: str = "pending"
    detail: str = ""
    started: float | None = None
    ended: float | None = None


class LiveDisplay(Display):
    """A row for each step. Notes and warnings scroll past above."""

    def __init__(self, needs: Mapping[str, Collection[str]]) -> None:
        """`needs` has, for each step, those that it waits for."""
        super().__init__()
        self._needs = needs
        self._rows: dict[str, _Row] = {}
        self._forwards = True
        self._live = Live(console=self._console, get_renderable=self._table, transient=True)

    def hear(self, event: Event) -> None:
        if event.kind == "run":
            if event.state in ("running", "rolling_back"):
                self._rows = self._first_rows()
                self._forwards = event.state == "running"
                self._live.start()
                if event.text:
                    self._console.print(_line(event))
            else:
                self._live.stop()
        elif event.kind in ("note", "warning", "approval") or not event.step:
            self._console.print(_line(event))
        elif self._rows:
            # A stack that the blueprint no longer names gets a row when its turn comes.
            row = self._rows.setdefault(event.step, _Row())
            row.detail = event.text.partition("\n")[0]
            if event.kind == "state":
                row.state = event.state
                row.started = None if row.state == "pending" else row.started or event.time
                row.ended = None if event.state == "running" else event.time

    def _first_rows(self) -> dict[str, _Row]:
        return {name: _Row() for name in self._needs}

    def _label(self, name: str) -> str:
        return name

    def _table(self) -> Table:
        table = Table.grid(padding=(0, 2))
        for justify in ("left", "left", "right"):
            table.add_column(justify=justify, no_wrap=True)
        table.add_column()
        rows = list(self._rows.items())
        room = max(3, self._console.height - 4)
        if len(rows) > room:
            urgency = {"failed": 0, "running": 1, "pending": 2}
            rows.sort(key=lambda named: urgency.get(named[1].state, 3))
            table.caption = f"and {len(rows) - room} more steps"
        for name, row in rows[:room]:
            elapsed = spoken((row.ended or clock.now()) - row.started) if row.started else ""
            state = plain(row.state, STYLES.get(row.state, "dim"))
            detail = plain(row.detail or self._awaited(name, row))
            table.add_row(plain(self._label(name)), state, elapsed, detail)
        return table

    def _awaited(self, name: str, row: _Row) -> str:
        if row.state != "pending" or not self._forwards:
            return ""
        states = {step: self._rows[step].state for step in self._needs[name]}
        awaited = sorted(step for step, state in states.items() if state != "ready")
        return f"waits for {', '.join(awaited)}" if awaited else ""

    @contextmanager
    def paused(self) -> Iterator[None]:
        was_live = self._live.is_started
        self._live.stop()
        try:
            yield
        finally:
            if was_live:
                self._live.start()

    def close(self) -> None:
        self._live.stop()


class WavesDisplay(LiveDisplay):
    """A row for each environment of a promotion."""

    def __init__(self, waves: Sequence[Sequence[str]]) -> None:
        self._numbers = wave_numbers(waves)
        before = zip(waves, [(), *waves], strict=False)
        super().__init__({name: earlier for wave, earlier in before for name in wave})

    def _first_rows(self) -> dict[str, _Row]:
        """The earlier waves stay as they are when one goes back."""
        return self._rows or super()._first_rows()

    def _label(self, name: str) -> str:
        return f"wave {self._numbers[name]}  {name}"
