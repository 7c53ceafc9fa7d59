"""What a rehearsal's report shows an auditor, as rows of text for the page and for Markdown."""

from phasegate.blueprints.durations import spoken, timestamp
from phasegate.reports.report import RehearsalResult, Report
from phasegate.reports.text import inputs_text

POINT_COLUMNS = ("For", "Snapshot", "Taken", "Age", "Looked for")


def facts(report: Report, rehearsal: RehearsalResult) -> list[tuple[str, str]]:
    templates = f"templates sha256:{rehearsal.templates}" if rehearsal.templates else ""
    rows = [
        ("Copy of", report.environment or report.blueprint),
        ("Built in", ", ".join(report.places)),
        ("Release", ", ".join(filter(None, [inputs_text(report.inputs), templates]))),
        ("RTO", _rto(rehearsal)),
        ("RPO", _rpo(rehearsal)),
        ("Doubts", " ".join(dict.fromkeys(one["doubt"] for one in rehearsal.recovery_points))),
        ("Skipped approvals", "; ".join(rehearsal.skipped_approvals)),
        ("Left behind", "; ".join([*rehearsal.left, *rehearsal.retained]) or _nothing(rehearsal)),
    ]
    return [(name, value) for name, value in rows if value.strip()]


def _nothing(rehearsal: RehearsalResult) -> str:
    return "nothing" if rehearsal.torn_down else "not known: the teardown has not finished"


def _rto(rehearsal: RehearsalResult) -> str:
    took = rehearsal.time_to_ready
    verdict = "NOT MET" if rehearsal.rto_missed or took is None else "met"
    return _against(
        rehearsal.rto, verdict, "never ready" if took is None else f"ready in {spoken(took)}"
    )


def _rpo(rehearsal: RehearsalResult) -> str:
    """A young snapshot shows nothing unless a copy became ready from it."""
    age = rehearsal.data_age
    is_shown = age is not None and rehearsal.time_to_ready is not None
    verdict = "NOT MET" if rehearsal.rpo_missed else "met" if is_shown else "NOT SHOWN"
    return _against(
        rehearsal.rpo, verdict, "no recovery point" if age is None else f"data aged {spoken(age)}"
    )


def _against(objective: float | None, verdict: str, result: str) -> str:
    return (
        f"none is set; {result}"
        if objective is None
        else f"{spoken(objective)}, {verdict}: {result}"
    )


def point_rows(rehearsal: RehearsalResult) -> list[tuple[str, ...]]:
    return [
        (
            f"{one['step']}.{one['name']}",
            one["snapshot"] or "none",
            timestamp(one["taken"]) if one["taken"] else "",
            "" if one["age"] is None else spoken(one["age"]),
            f"The latest {one['source']}, in {one['region']}. {one['doubt']}".strip(),
        )
        for one in rehearsal.recovery_points
    ]
