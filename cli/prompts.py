"""Questions on the terminal: whether to go ahead, and approvals."""

import os
import select
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from phasegate.blueprints.durations import spoken
from phasegate.blueprints.gates.base import Verdict
from phasegate.blueprints.problems import InputError, Problem
from phasegate.cli.display import Display
from phasegate.cli.streams import has_lost
from phasegate.reports.text import plain
from phasegate.runtime import clock
from phasegate.runtime.threads import new_lock
from phasegate.tasks.control.errors import Stopped
from phasegate.tasks.control.events import Kind
from phasegate.tasks.run.host import Declaration, Host, HostedRun, Question, changed_facts
from phasegate.tasks.state.lock import actor
from phasegate.tasks.state.records import RunRecord

T = TypeVar("T")


class PromptingHost(Host):
    """Asks for approvals on the terminal, where there is one. All else is left to `inner`."""

    def __init__(self, inner: Host, display: Display) -> None:
        self._inner, self._display = inner, display
        self._run: HostedRun | None = None
        self._terminal = new_lock()

    def flow(self, run: HostedRun, command: str, work: Callable[[], RunRecord]) -> RunRecord:
        self._run = run
        return self._inner.flow(run, command, work)

    def subflow(self, declared: Declaration[..., T], name: str, work: Callable[[], T]) -> T:
        return self._inner.subflow(declared, name, work)

    def task(self, declared: Declaration[..., T], name: str, work: Callable[[], T]) -> T:
        return self._inner.task(declared, name, work)

    def _tell(self, kind: Kind, step: str, text: str) -> None:
        assert self._run
        self._run.events.emit(kind, step, text)

    def ask(self, question: Question) -> Verdict:
        if at_terminal():
            # One at a time. A question's time starts when it is shown.
            while not self._terminal.acquire(timeout=0.2):
                question.check_still_wanted()
            try:
                question.check_still_wanted()
                with self._display.paused():
                    return _prompt(question, self._tell)
            finally:
                self._terminal.release()
        if self._run and self._run.sandboxed:
            warning = f"Skipped in the sandbox: approval ({question.text})"
            self._run.events.emit("warning", question.step, warning)
            return Verdict("passed", "skipped, with no terminal to ask on")
        return self._inner.ask(question)


def at_terminal() -> bool:
    """Both streams must be one: with standard error in a file, a prompt would wait unseen."""
    return sys.stdin.isatty() and sys.stderr.isatty()


def _prompt(question: Question, tell: Callable[[Kind, str, str], None]) -> Verdict:
    expires, facts = clock.now() + question.timeout, question.facts()
    lines = [question.text, *question.in_full(expires, facts), "Answer on the run's terminal."]
    tell("approval", question.step, "\n  ".join(lines))
    give_up_at, allowed = clock.monotonic() + question.timeout, spoken(question.timeout)

    def show_prompt() -> None:
        _discard_typed_ahead()
        left = spoken(round(give_up_at - clock.monotonic()))
        words = plain(f"{question.step}: {question.text} Approve within {left}? [y/n] ").plain
        print(words, end="", file=sys.stderr, flush=True)

    while True:
        show_prompt()
        while not select.select([sys.stdin], [], [], 0.2)[0]:
            question.check_still_wanted()
            if clock.monotonic() > give_up_at:
                print(file=sys.stderr)
                return Verdict("failed", f"nobody answered within {allowed}")
            if (now := question.facts()) != facts:
                print(file=sys.stderr)
                tell("note", question.step, changed_facts(facts, now))
                facts = now
                show_prompt()
        typed = b""
        with suppress(OSError):  # a terminal that has hung up
            typed = os.read(sys.stdin.fileno(), 4096)
        if not typed:
            raise Stopped("The terminal closed before the approval was answered.")
        if typed.strip().lower() in (b"y", b"yes"):
            return Verdict("passed", f"approved by {actor()}", by=actor())
        if typed.strip().lower() in (b"n", b"no"):
            return Verdict("failed", f"rejected by {actor()}", by=actor())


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


def require_consent(question: str, check_still_wanted: Callable[[], None]) -> None:
    """Raises InputError unless the user has seen what was printed, and answers yes."""
    if not sys.stdin.isatty():
        remedy = "Pass --yes to go ahead without asking."
        raise InputError(Problem("", None, "There is no terminal to ask on.", remedy))
    if has_lost(sys.stdout) or has_lost(sys.stderr):
        message = "The plan or the question cannot be shown, so nothing was changed."
        raise InputError(Problem("", None, message, "Redirect the output, or pass --yes."))
    if not ask(question, check_still_wanted):
        raise InputError(Problem("", None, "Declined. Nothing was changed."))
