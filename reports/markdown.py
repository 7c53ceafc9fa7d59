"""Runs as Markdown. Text from users and from AWS is escaped, so it stays text."""

import re
from collections.abc import Iterable, Iterator, Sequence

from phasegate.blueprints.durations import spoken
from phasegate.blueprints.language.expressions import as_text
from phasegate.reports import audit
from phasegate.reports.report import Capacity, Report, build_report, facts_of
from phasegate.reports.text import plain
from phasegate.tasks.state.records import RunRecord

# Inline markup, table cells, maths, mentions, and what a renderer would turn into a link.
_MARKUP = re.compile(r"[\\`*_\[\]|~#$@!]|:(?=//)|(?<=www)\.", re.IGNORECASE)
# What would start a list, a rule or a heading's underline.
_BLOCK_START = re.compile(r"^(?:\d+(?=[.)](?: |$))|(?=[-+=]))")


def escape(text: str) -> str:
    """One line that renders as the text itself."""
    text = _MARKUP.sub(r"\\\g<0>", " ".join(plain(text).plain.split()))
    text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return _BLOCK_START.sub(r"\g<0>\\", text)


def _table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [heading, ["---"] * len(heading), *([escape(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {escape(line)}" for line in lines)


def run_markdown(record: RunRecord) -> str:
    return report_markdown(build_report(record))


def report_markdown(report: Report) -> str:
    return "\n\n".join(filter(None, _blocks(report))) + "\n"


def _took(seconds: float | None) -> str:
    return "" if seconds is None else spoken(seconds)


def _code(lines: Sequence[str]) -> str:
    """An indented block has no fence that its own text could close."""
    return "\n".join(f"    {plain(line).plain}" for line in lines)


def _evidence(report: Report) -> Iterator[str]:
    found = [(step.name, one) for step in report.steps for one in step.evidence]
    if found:
        yield "## Failed instances"
    for name, one in found:
        yield f"### {escape(name)}: {escape(one['headline'])}"
        yield _bullets(facts_of(one))
        if one["console"]:
            yield "The end of its console:"
            yield _code(one["console"])


def _capacity_row(one: Capacity, end: float) -> tuple[str, ...]:
    counts = (f"{count:g}" for count in (one.first, one.low, one.high, one.last))
    unknown = sum(until - since for since, until in one.unknown(end))
    return one.step, one.group, *counts, spoken(unknown) if unknown >= 1 else ""


def _blocks(report: Report) -> Iterator[str]:
    yield f"# {escape(report.title)}: {escape(report.verdict)}"
    if report.sandbox:
        yield "**This is a sandbox run.** Its times come from a simulation, not from AWS."
    took = f", and took {spoken(report.seconds)}" if report.finished else ""
    yield escape(f"Run {report.id} was started by {report.actor} at {report.started}{took}.")
    yield from map(escape, report.message.splitlines())
    yield _bullets(report.fleets)
    if report.inputs:
        yield "## Inputs"
        yield _table(("Input", "Value"), ((k, as_text(v)) for k, v in report.inputs.items()))
    if rehearsal := report.rehearsal:
        yield "## Rehearsal"
        yield _table(("What", "Found"), audit.facts(report, rehearsal))
        if points := audit.point_rows(rehearsal):
            yield _table(audit.POINT_COLUMNS, points)
    yield from _evidence(report)
    if report.promotion:
        yield f"## Waves of the release {report.promotion.release}"
        yield _table(
            ("Wave", "Environment", "State", "Took", "Detail", "Account", "Region"),
            (
                (str(wave), s.name, s.state, _took(s.seconds), s.message, s.account, s.region)
                for wave, s in report.waves
            ),
        )
    elif report.steps:
        yield "## Steps"
        yield _table(
            ("Step", "Stack", "State", "Took", "Detail", "Account", "Region"),
            (
                (s.name, s.stack, s.state, _took(s.seconds), s.message, s.account, s.region)
                for s in report.steps
            ),
        )
    if report.critical_path:
        took_by_step = {step.name: _took(step.seconds) for step in report.steps}
        chain = " → ".join(f"{name} ({took_by_step[name]})" for name in report.critical_path)
        yield f"**Critical path:** {escape(chain)}"
    if bars := [(step, bar) for step in report.steps for bar in step.bars]:
        yield "## Timeline"
        yield _table(
            ("Step", "Kind", "What", "From", "Took", "Outcome"),
            (
                (step.name, bar.kind, bar.label, _took(bar.start), _took(bar.seconds), bar.outcome)
                for step, bar in bars
            ),
        )
    if report.checks:
        yield "## Gates and actions"
        yield _table(
            ("Step", "What", "Outcome", "Output"),
            ((step.name, bar.label, bar.outcome, bar.output) for step, bar in report.checks),
        )
    if report.capacity:
        yield "## Serving capacity"
        yield _table(
            ("Step", "Group", "At first", "Lowest", "Highest", "Last seen", "Not observed"),
            (_capacity_row(one, report.seconds) for one in report.capacity),
        )
    if report.trend:
        yield "## Time to ready, and age of the data"
        yield _table(
            ("Rehearsal", "Started", "Time to ready", "RTO", "Data's age", "RPO", "Verdict"),
            (
                (
                    one.id,
                    one.started,
                    *map(_took, (one.time_to_ready, one.rto, one.data_age, one.rpo)),
                    one.verdict,
                )
                for one in report.trend
            ),
        )
    if report.warnings:
        yield "## Warnings"
        yield _bullets(report.warnings)
    if outputs := [(s.name, *pair) for s in report.steps for pair in s.outputs.items()]:
        yield "## Outputs"
        yield _table(("Step", "Output", "Value"), outputs)
