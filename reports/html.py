"""A run as one HTML page, with no scripts and nothing to fetch."""

from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from phasegate.blueprints.durations import spoken
from phasegate.reports import audit, charts
from phasegate.reports.report import Report, facts_of

_KINDS = (
    "stack",
    "boot",
    "wait",
    "configure",
    "batch",
    "phase",
    "action",
    "gate",
    "pause",
    "teardown",
)
_TONES = {
    **dict.fromkeys(("succeeded", "ready", "restored", "deleted", "done"), "good"),
    **dict.fromkeys(
        ("failed", "rollback failed", "RTO missed", "RPO missed", "RTO and RPO missed"), "bad"
    ),
    **dict.fromkeys(("pending", "running", "planning", "absent"), "calm"),
}


def report_html(report: Report) -> str:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["spoken"] = lambda seconds: "" if seconds is None else spoken(seconds)
    environment.filters["tone"] = lambda word: _TONES.get(word, "warn")
    environment.filters["along"] = lambda seconds: charts.share(seconds, report.seconds)
    shown = {bar.kind for step in report.steps for bar in step.bars}
    return environment.get_template("page.html.j2").render(
        report=report,
        charts=charts,
        facts_of=facts_of,
        kinds=[kind for kind in _KINDS if kind in shown],
        audit=audit,
    )
