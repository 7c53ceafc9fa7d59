"""Runs and status as text for a terminal. Nothing in them is read as markup."""

import re
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from rich.text import Text

from phasegate.blueprints.durations import spoken
from phasegate.blueprints.language.expressions import as_text
from phasegate.reports.fleets import fleet_lines
from phasegate.reports.tiers import tier_lines
from phasegate.tasks.plan.status import Status
from phasegate.tasks.state.notes import SWEEP_NOTES
from phasegate.tasks.state.promotion_notes import PROMOTION_NOTES
from phasegate.tasks.state.records import UNDO, RunRecord, StepRecord, titled

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_NOUNS = {"rehearse": "rehearsal", "recover": "recovery", "promote": "promotion", UNDO: "undo"}
STYLES = {
    **dict.fromkeys(("succeeded", "ready", "passed", "restored", "deleted", "create"), "green"),
    **dict.fromkeys(("failed", "rollback_failed", "delete", "recreate"), "bold red"),
    **dict.fromkeys(("stopped", "halted", "kept", "rolling_back", "rolled_back"), "yellow"),
    **dict.fromkeys(("update", "may update", "restore", "recover", "running"), "cyan"),
}


def plain(text: str, style: str = "") -> Text:
    """Text from users or AWS, with anything that could steer a terminal taken out."""
    return Text(_CONTROL.sub("", text), style=style)


def columns(rows: Sequence[Sequence[str]], indent: str = "  ") -> Iterator[Text]:
    """Aligned lines. Not a Rich table, which would wrap or cut values that people copy."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        line = Text(indent)
        for cell, width in zip(row, widths, strict=True):
            # A state such as `rolled_back` is shown as "rolled back", and keeps its style.
            style = STYLES.get(cell.replace(" back", "_back"), "")
            line.append(plain(f"{cell:<{width}}  ", style))
        line.rstrip()
        yield line


def _duration(timed: StepRecord | RunRecord) -> str:
    return _between(timed.started, timed.finished)


def _between(start: float | None, end: float | None) -> str:
    return spoken(end - start) if start and end else ""


def noun_of(command: str) -> str:
    return _NOUNS.get(command, command)


def inputs_text(inputs: Mapping[str, Any]) -> str:
    def shown(value: Any) -> str:
        try:
            return as_text(value)
        except ValueError:  # A caller can send any JSON.
            return str(value)

    return " ".join(f"{name}={shown(value)}" for name, value in inputs.items())


def _step_row(step: StepRecord, went_back: bool) -> tuple[str, ...]:
    times = (step.undo_started, step.undo_finished) if went_back else (step.started, step.finished)
    detail = "" if step.state == "failed" else step.message.partition("\n")[0]
    return step.name, step.shown_state, _between(*times), detail


def summary_lines(run: RunRecord) -> Iterator[Text]:
    went_back = run.state.startswith("roll")
    if run.inputs:
        yield plain("Inputs", "bold") + plain(f"  {inputs_text(run.inputs)}")
    if waves := PROMOTION_NOTES.read(run).numbers:
        yield plain("Waves", "bold")
        yield from columns(
            [(str(waves[one.name]), *_step_row(one, bool(one.undo_started))) for one in run.steps]
        )
    elif run.steps:
        yield plain("Steps", "bold")
        yield from columns([_step_row(step, went_back) for step in run.steps])
    if fleets := fleet_lines(run):
        yield plain("Fleets", "bold")
        yield from (plain(f"  {line}") for line in fleets)
    if not went_back:
        yield from (plain(line) for line in tier_lines(run))
    if run.state == "succeeded" and run.kind != "destroy":
        if run.kind != "rehearse":  # A rehearsal's stacks are gone, and so are their outputs.
            yield from _output_lines(run.outputs.items())
        if len(path := run.critical_path()) > 1:
            chain = " > ".join(f"{step.name} ({_duration(step)})" for step in path)
            yield plain(f"Critical path: {chain}")
    verdict = run.state.replace("_", " ")
    noun = "sweep" if SWEEP_NOTES.are_in(run) else noun_of(run.kind)
    words = f"{noun.capitalize()} of {run.subject} {verdict}"
    # A rollback may come days after the deploy whose record it shares.
    if run.rollback and went_back:
        words += f" in {_between(run.rollback.started, run.finished)}"
    elif not went_back:
        words += f" after {_duration(run)}"
    yield plain(f"{words} (run {run.id}).", STYLES.get(run.state, ""))
    if run.message:
        yield plain(run.message)


def _output_lines(outputs: Iterable[tuple[str, dict[str, str]]]) -> Iterator[Text]:
    rows = [(f"{step}.{key}", value) for step, pairs in outputs for key, value in pairs.items()]
    if rows:
        yield plain("Outputs", "bold")
        yield from columns(rows)


def status_lines(status: Status) -> Iterator[Text]:
    yield plain(titled(status.blueprint, status.environment), "bold")
    rows = [
        (one.step, one.stack, one.region, one.status or "not deployed", f"account {one.account}")
        for one in status.steps
    ]
    for step, line in zip(status.steps, columns(rows), strict=True):
        yield line
        yield from (plain(f"    warning: {warning}", "yellow") for warning in step.warnings)
    yield from (plain(note, "yellow") for note in status.notes)
    yield from _output_lines((step.step, step.outputs) for step in status.steps)
    yield from (plain(f"Locked by {holder}.", "yellow") for holder in status.holders)
    if run := status.last_run:
        state = run.shown_state(alive=bool(status.holders))
        yield plain(f"Last run: {run.kind} {run.id}, {state}.")
        if run.unfinished and not status.holders:
            again = f"Run `phasegate {run.kind}` again, with the same arguments, to finish it."
            yield plain(again, "yellow")


def history_lines(runs: Sequence[RunRecord], alive: Collection[str]) -> Iterator[Text]:
    commands = sorted(
        (one for run in runs for one in _commands(run, run.id in alive)), reverse=True
    )
    rows = [
        (run_id, time.strftime("%Y-%m-%d %H:%M", time.localtime(started)), *rest)
        for started, run_id, *rest in commands
    ]
    yield from columns([("RUN", "STARTED", "KIND", "STATE", "TOOK", "BY"), *rows], indent="")


def _commands(run: RunRecord, alive: bool) -> Iterator[tuple[float, str, str, str, str, str]]:
    """A rollback shares the record of the deploy that it undoes, and gets a row of its own."""
    state, back = run.shown_state(alive=alive), run.rollback
    if back is None:
        yield run.started, run.id, run.kind, state, _duration(run), run.actor
        return
    yield back.started, run.id, "rollback", state, _between(back.started, run.finished), back.actor
    was = back.deploy_state if back.deploy_finished else "interrupted"
    yield run.started, run.id, run.kind, was, _between(run.started, back.deploy_finished), run.actor
