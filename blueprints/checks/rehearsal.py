"""Checks on `rehearsal`."""

import re
from collections.abc import Iterator
from zoneinfo import ZoneInfo, available_timezones

from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.blueprints.problems import Problem, suggest

_FORMS = {
    "region": (r"[a-z]{2,}(-[a-z]+)+-\d+", "eu-west-1"),
    "role_arn": (r"arn:[a-z-]+:iam::\d{12}:role/\S+", "arn:aws:iam::123456789012:role/rehearse"),
}
_CRON_EXAMPLE = 'Write five fields, like "0 6 * * 1" for Mondays at 06:00.'
_CRON_WORDS = ("@hourly", "@daily", "@midnight", "@weekly", "@monthly", "@yearly", "@annually")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_DAYS = ("sun", "mon", "tue", "wed", "thu", "fri", "sat")
# Each field's name, range, and words for its values from the lowest on.
_FIELDS = (
    ("minute", 0, 59, ()),
    ("hour", 0, 23, ()),
    ("day of the month", 1, 31, ()),
    ("month", 1, 12, _MONTHS),
    ("day of the week", 0, 7, _DAYS),
)
_TERM = re.compile(r"(?:\*|(\w+)(?:-(\w+))?)(?:/0*[1-9]\d*)?", re.ASCII)


def problems(blueprint: Blueprint) -> Iterator[Problem]:
    if not (rehearsal := blueprint.rehearsal):
        return

    def problem(*keys: str, message: str, remedy: str) -> Iterator[Problem]:
        if not blueprint.source.is_faulty("rehearsal", *keys):
            yield blueprint.problem("rehearsal", *keys, message=message, remedy=remedy)

    for key, (pattern, example) in _FORMS.items():
        if (value := getattr(rehearsal, key)) is not None and not re.fullmatch(pattern, value):
            message = f"'{key}' cannot be '{value}'."
            yield from problem(key, message=message, remedy=f"Write it like {example}.")
    if rehearsal.timeout and rehearsal.rto and rehearsal.timeout < rehearsal.rto:
        message = "The rehearsal would be given up before its RTO."
        yield from problem("timeout", message=message, remedy="Make it at least as long as 'rto'.")
    if schedule := rehearsal.schedule:
        if fault := cron_fault(schedule.cron):
            message = f"'{schedule.cron}' is not a cron schedule: {fault}."
            yield from problem("schedule", "cron", message=message, remedy=_CRON_EXAMPLE)
        if not _is_time_zone(schedule.timezone):
            message = f"'{schedule.timezone}' is not a time zone."
            advice = suggest(schedule.timezone, available_timezones())
            remedy = advice if advice.startswith("Did") else "Write it like Europe/Dublin or UTC."
            yield from problem("schedule", "timezone", message=message, remedy=remedy)


def cron_fault(cron: str) -> str:
    """Prefect's own parser would do, but importing it takes `validate` seconds."""
    fields = cron.lower().split()
    if len(fields) == 1 and fields[0] in _CRON_WORDS:
        return ""
    if len(fields) != len(_FIELDS):
        return f"it has {len(fields)} field{'s' * (len(fields) != 1)}"
    for field, (name, low, high, words) in zip(fields, _FIELDS, strict=True):
        for term in field.split(","):
            if words is _DAYS:
                term = re.sub(r"^l(?=\d$)|#[1-5]$", "", term)  # l5, fri#2: the last, the second
            elif high == 31 and term == "l":  # the month's last day
                continue
            found = _TERM.fullmatch(term)
            values = filter(None, found.groups()) if found else ()
            known = {*words, *(f"{n:0{width}}" for n in range(low, high + 1) for width in (1, 2))}
            if not found or not known.issuperset(values):
                return f"'{term}' is no {name} ({low} to {high})"
    return ""


def _is_time_zone(name: str) -> bool:
    try:
        ZoneInfo(name)
    except (LookupError, ValueError, OSError):
        return False
    return True
