"""What commands that change AWS share: the host, the display, the question and the summary."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from rich.text import Text

from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.blueprints.language.release import Release
from phasegate.cli.display import Display, LiveDisplay, WavesDisplay, show
from phasegate.cli.output import print_json
from phasegate.cli.prompts import PromptingHost, at_terminal, require_consent
from phasegate.cli.signals import stopping_on_signals
from phasegate.cli.suggestions import with_env_flag
from phasegate.flows.hosting.server import embedded_server
from phasegate.flows.hosting.settings import silence_console
from phasegate.reports.plan_text import plan_lines
from phasegate.reports.text import summary_lines
from phasegate.runtime.threads import in_background
from phasegate.tasks.control.waits import Stop
from phasegate.tasks.plan.model import Plan
from phasegate.tasks.run.host import Host
from phasegate.tasks.run.options import Options
from phasegate.tasks.state.records import RunRecord

Engine = Callable[[Blueprint, Options], RunRecord]
# Fits the commands that lines suggest to the environment.
_Wording = Callable[[Iterable[Text]], Iterable[Text]]


class CommandSession:
    """One command, which may make several runs."""

    def __init__(self, host: Host, stop: Stop, *, yes: bool, as_json: bool) -> None:
        self._host, self._stop, self._yes, self._as_json = host, stop, yes, as_json

    def run(self, engine: Engine, blueprint: Blueprint, **choices: Any) -> RunRecord:
        """`choices` are fields of Options."""
        needs = {name: blueprint.needs(name) for name in blueprint.steps}
        display = LiveDisplay(needs) if sys.stderr.isatty() else Display()
        worded = partial(with_env_flag, blueprint=blueprint)
        return self._run(partial(engine, blueprint), blueprint, display, worded, choices)

    def promote(
        self, engine: Callable[[Release, Options], RunRecord], release: Release, **choices: Any
    ) -> RunRecord:
        display = WavesDisplay(release.waves) if sys.stderr.isatty() else Display()
        return self._run(partial(engine, release), release, display, iter, choices)

    def _run(
        self,
        engine: Callable[[Options], RunRecord],
        subject: Blueprint | Release,
        display: Display,
        worded: _Wording,
        choices: dict[str, Any],
    ) -> RunRecord:
        confirm = partial(self._confirm, subject, worded, choices.get("sandboxed", False))
        options = Options(PromptingHost(self._host, display), [display.hear], self._stop, confirm)
        try:
            record = in_background("engine", partial(engine, replace(options, **choices))).result()
        finally:
            display.close()
        show(worded(summary_lines(record)), to_stderr=self._as_json)
        return record

    def finish(self, record: RunRecord, command: str, **more: object) -> int:
        if self._as_json:
            path = [step.name for step in record.critical_path()]
            extras = {"outputs": record.outputs, "critical_path": path, **more}
            print_json(record.model_dump(mode="json") | extras)
        return 0 if record.went_well(command) else 1

    def _confirm(
        self, subject: Blueprint | Release, worded: _Wording, sandboxed: bool, plan: Plan
    ) -> None:
        show(worded(plan_lines(plan)), to_stderr=self._as_json)
        if not (plan.refused or sandboxed or at_terminal()):
            from phasegate.flows.hosting.unattended import refuse_unanswerable

            refuse_unanswerable(subject, plan)
        if plan.refused or self._yes or not plan.changes_something:
            return
        require_consent(f"{plan.verb.capitalize()} {plan.subject}?", self._stop.check)


@contextmanager
def open_session(*, yes: bool, as_json: bool) -> Iterator[CommandSession]:
    """Import a command's outline only inside this, since that imports Prefect.

    Prefect reads its settings as it is imported, and its server starts meanwhile.
    """
    with stopping_on_signals() as stop, ExitStack() as cleanup:
        silence_console()
        server = None
        if not os.environ.get("PREFECT_API_URL"):
            server = cleanup.enter_context(closing(embedded_server()))
        from phasegate.flows.hosting.terminal import TerminalHost

        host = cleanup.enter_context(closing(TerminalHost(server, stop)))
        yield CommandSession(host, stop, yes=yes, as_json=as_json)
