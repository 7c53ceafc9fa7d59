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
        ("RTO", _against(rehearsal.rto, rehearsal.time_to_ready, "ready in", "never ready")),
        ("RPO", _against(rehearsal.rpo, rehearsal.data_age, "data aged", "no recovery point")),
        ("Doubts", " ".join(dict.fromkeys(one["doubt"] for one in rehearsal.recovery_points))),
        ("Skipped approvals", "; ".join(rehearsal.skipped_approvals)),
        ("Left behind", "; ".join([*rehearsal.left, *rehearsal.retained]) or _nothing(rehearsal)),
    ]
    return [(name, value) for name, value in rows if value.strip()]


def _nothing(rehearsal: RehearsalResult) -> str:
    return "nothing" if rehearsal.torn_down else "not known: the teardown has not finished"


def _against(objective: float | None, measured: float | None, words: str, otherwise: str) -> str:
    result = otherwise if measured is None else f"{words} {spoken(measured)}"
    if objective is None:
        return f"none is set; {result}"
    is_met = measured is not None and measured <= objective
    return f"{spoken(objective)}, {'met' if is_met else 'NOT MET'}: {result}"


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
