"""What commands that change AWS share: the display, the question, signals and the summary."""

import os
import select
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from types import FrameType
from typing import Any

from phasegate.blueprints.blueprint import Blueprint
from phasegate.blueprints.problems import InputError, Problem
from phasegate.cli.display import Display, LiveDisplay, show
from phasegate.cli.options import print_json
from phasegate.flows.terminal import TerminalHost
from phasegate.reports.text import plan_lines, summary_lines
from phasegate.tasks.options import Options
from phasegate.tasks.plans import Plan
from phasegate.tasks.state.records import RunRecord
from phasegate.tasks.waiting import Stop, in_background

Engine = Callable[[Blueprint, Options], RunRecord]


class Session:
    """One command, which may make several runs."""

    def __init__(self, host: TerminalHost, stop: Stop, *, yes: bool, as_json: bool) -> None:
        self._host, self._stop, self._yes, self._as_json = host, stop, yes, as_json

    def run(self, engine: Engine, blueprint: Blueprint, **choices: Any) -> RunRecord:
        """`choices` are fields of Options."""
        display = LiveDisplay(blueprint) if sys.stderr.isatty() else Display()
        options = Options(self._host, [display.hear], self._stop, self._confirm)
        options = replace(options, **choices)
        try:
            record = in_background("engine", lambda: engine(blueprint, options)).result()
        finally:
            display.close()
        show(summary_lines(record), to_stderr=self._as_json)
        return record

    def finish(self, record: RunRecord, command: str, **more: object) -> int:
        if self._as_json:
            path = [step.name for step in record.critical_path()]
            extras = {"outputs": record.outputs, "critical_path": path, **more}
            print_json(record.model_dump(mode="json") | extras)
        return 0 if record.went_well(command) else 1

    def _confirm(self, plan: Plan) -> None:
        show(plan_lines(plan), to_stderr=self._as_json)
        if plan.refused or self._yes or not plan.changes_something:
            return
        if not sys.stdin.isatty():
            remedy = "Pass --yes to go ahead without asking."
            raise InputError(Problem("", None, "There is no terminal to ask on.", remedy))
        if not ask(f"{plan.command.capitalize()} {plan.blueprint}?", self._stop.check):
            raise InputError(Problem("", None, "Declined. Nothing was changed."))


def ask(question: str, check_still_wanted: Callable[[], None]) -> bool:
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    while not select.select([sys.stdin], [], [], 0.2)[0]:
        check_still_wanted()
    return sys.stdin.readline().strip().lower() in ("y", "yes")


@contextmanager
def stopping_on_signals() -> Iterator[Stop]:
    stop = Stop()

    def interrupt(number: int, frame: FrameType | None) -> None:
        if stop.requested and number == signal.SIGINT:
            os._exit(130)  # as safe as a kill: the journal is written ahead
        os.write(2, b"\nStopping. Ctrl-C again ends it at once.\n")
        stop.request(f"The run was stopped by {signal.Signals(number).name}.")

    earlier = {
        number: signal.signal(number, interrupt) for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield stop
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


@contextmanager
def open_session(*, yes: bool, as_json: bool) -> Iterator[Session]:
    with stopping_on_signals() as stop:
        host = TerminalHost()
        host.warm_up()
        try:
            yield Session(host, stop, yes=yes, as_json=as_json)
        finally:
            host.close()
