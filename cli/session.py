"""What commands that change AWS share: the display, the question, signals and the summary."""

import os
import select
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from types import FrameType
from typing import Any, TypeVar

from phasegate.blueprints.durations import spoken
from phasegate.blueprints.gates.base import Verdict
from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.blueprints.problems import InputError, Problem
from phasegate.cli.display import Display, LiveDisplay, show
from phasegate.cli.output import print_json
from phasegate.flows.hosting.terminal import TerminalHost
from phasegate.flows.hosting.unattended import refuse_unanswerable
from phasegate.reports.text import plain, plan_lines, summary_lines
from phasegate.tasks.plan.model import Plan
from phasegate.tasks.run.options import Host, Options, Question
from phasegate.tasks.run.run import Run
from phasegate.tasks.runtime.errors import Stopped
from phasegate.tasks.runtime.waits import Stop, in_background
from phasegate.tasks.state.lock import actor
from phasegate.tasks.state.records import RunRecord

T = TypeVar("T")
Engine = Callable[[Blueprint, Options], RunRecord]


class Session:
    """One command, which may make several runs."""

    def __init__(self, host: TerminalHost, stop: Stop, *, yes: bool, as_json: bool) -> None:
        self._host, self._stop, self._yes, self._as_json = host, stop, yes, as_json

    def run(self, engine: Engine, blueprint: Blueprint, **choices: Any) -> RunRecord:
        """`choices` are fields of Options."""
        display = LiveDisplay(blueprint) if sys.stderr.isatty() else Display()
        confirm = partial(self._confirm, blueprint, choices.get("sandboxed", False))
        options = Options(_Prompting(self._host, display), [display.hear], self._stop, confirm)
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

    def _confirm(self, blueprint: Blueprint, sandboxed: bool, plan: Plan) -> None:
        show(plan_lines(plan), to_stderr=self._as_json)
        if not (plan.refused or sandboxed or _at_terminal()):
            refuse_unanswerable(blueprint, plan)
        if plan.refused or self._yes or not plan.changes_something:
            return
        if not sys.stdin.isatty():
            remedy = "Pass --yes to go ahead without asking."
            raise InputError(Problem("", None, "There is no terminal to ask on.", remedy))
        if not ask(f"{plan.verb.capitalize()} {plan.blueprint}?", self._stop.check):
            raise InputError(Problem("", None, "Declined. Nothing was changed."))


class _Prompting(Host):
    """Asks for approvals on the terminal, where there is one. All else is left to `inner`."""

    def __init__(self, inner: Host, display: Display) -> None:
        self._inner, self._display = inner, display
        self._run: Run | None = None
        self._terminal = threading.Lock()

    def flow(self, run: Run, command: str, work: Callable[[], RunRecord]) -> RunRecord:
        self._run = run
        return self._inner.flow(run, command, work)

    def task(self, name: str, work: Callable[[], T]) -> T:
        return self._inner.task(name, work)

    def ask(self, question: Question) -> Verdict:
        if _at_terminal():
            # One at a time. A question's time starts when it is shown.
            while not self._terminal.acquire(timeout=0.2):
                question.check_still_wanted()
            try:
                question.check_still_wanted()
                with self._display.paused():
                    return _prompt(question)
            finally:
                self._terminal.release()
        if self._run and self._run.options.sandboxed:
            warning = f"Skipped in the sandbox: approval ({question.text})"
            self._run.events.emit("warning", question.step, warning)
            return Verdict("passed", "skipped, with no terminal to ask on")
        return self._inner.ask(question)


def _at_terminal() -> bool:
    """With its output in a file, a prompt would wait unseen."""
    return sys.stdin.isatty() and sys.stderr.isatty()


def _prompt(question: Question) -> Verdict:
    give_up_at, allowed = time.monotonic() + question.timeout, spoken(question.timeout)
    words = plain(f"{question.step}: {question.text} Approve within {allowed}? [y/n] ").plain
    while True:
        _discard_typed_ahead()
        print(words, end="", file=sys.stderr, flush=True)
        while not select.select([sys.stdin], [], [], 0.2)[0]:
            question.check_still_wanted()
            if time.monotonic() > give_up_at:
                print(file=sys.stderr)
                return Verdict("failed", f"nobody answered within {allowed}")
        typed = b""
        with suppress(OSError):  # a terminal that has hung up
            typed = os.read(sys.stdin.fileno(), 4096)
        if not typed:
            raise Stopped("The terminal closed before the approval was answered.")
        if typed.strip().lower() in (b"y", b"yes"):
            return Verdict("passed", f"approved by {actor()}")
        if typed.strip().lower() in (b"n", b"no"):
            return Verdict("failed", f"rejected by {actor()}")


def _discard_typed_ahead() -> None:
    """What was typed before a question was shown cannot be its answer."""
    import termios

    with suppress(termios.error):
        termios.tcflush(sys.stdin, termios.TCIFLUSH)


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
