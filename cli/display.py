"""Showing a run as it goes: a live view on a terminal, plain lines anywhere else."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from rich.console import Console
from rich.live import Live
from rich.table import Table
from rich.text import Text

from phasegate.blueprints.durations import spoken
from phasegate.blueprints.language.blueprint import Blueprint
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

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        self._blueprint = blueprint
        self._rows: dict[str, _Row] = {}
        self._forwards = True
        self._live = Live(console=self._console, get_renderable=self._table, transient=True)

    def hear(self, event: Event) -> None:
        if event.kind == "run":
            if event.state in ("running", "rolling_back"):
                self._rows = {name: _Row() for name in self._blueprint.steps}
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
                row.started = row.started or event.time
                row.ended = None if event.state == "running" else event.time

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
            table.add_row(
                plain(name), state, elapsed, plain(row.detail or self._awaited(name, row))
            )
        return table

    def _awaited(self, name: str, row: _Row) -> str:
        if row.state != "pending" or not self._forwards:
            return ""
        states = {step: self._rows[step].state for step in self._blueprint.needs(name)}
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
