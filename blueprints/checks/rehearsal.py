"""Checks on `rehearsal`."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.blueprints.problems import Problem, suggest

_FORMS = {
    "region": (r"[a-z]{2,}(-[a-z]+)+-\d+", "eu-west-1"),
    "role_arn": (r"arn:[a-z-]+:iam::\d{12}:role/\S+", "arn:aws:iam::123456789012:role/rehearse"),
}
_CRON_EXAMPLE = 'Write five fields, like "0 6 * * 1" for Mondays at 06:00.'
_CRON_WORDS = ("@hourly", "@daily", "@midnight", "@weekly", "@monthly", "@yearly", "@annually")
_CRON_FIELDS = (
    "minute (0 to 59)",
    "hour (0 to 23)",
    "day of the month (1 to 31)",
    "month (1 to 12)",
    "day of the week (0 to 7)",
)
_DAY_OF_MONTH, _DAY_OF_WEEK = 2, 4
# Prefect's ways to pick one week of the month: l5 is the last Friday, and fri#2 the second.
_WEEK_OF_MONTH = re.compile(r"^l(?=\d$)|#0*[1-5]$")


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
    """What is wrong with a cron schedule, or an empty string.

    Prefect runs the schedule, but importing its parser would add seconds to `validate`.
    """
    fields = cron.lower().split()
    if len(fields) == 1 and fields[0] in _CRON_WORDS:
        return ""
    if len(fields) != len(_CRON_FIELDS):
        return "it has 1 field" if len(fields) == 1 else f"it has {len(fields)} fields"
    for position, field in enumerate(fields):
        if field == "?" and position in (_DAY_OF_MONTH, _DAY_OF_WEEK):
            continue
        for term in field.split(","):
            if position == _DAY_OF_WEEK:
                term = _WEEK_OF_MONTH.sub("", term)
            if not _is_cron_term(term, position):
                return f"'{term}' is no {_CRON_FIELDS[position]}"
    return ""


def _is_cron_term(term: str, position: int) -> bool:
    """Asks cronsim, and allows for the ways in which Prefect's cron differs from Debian's."""
    if position == _DAY_OF_MONTH:  # `l` is the last day, alone or at the end of a range.
        term = re.sub(r"^l$|(?<=-)l\b", "31", term)
    # Prefect refuses cronsim's other uses of `l` and `#`, such as 5l and lw.
    if not term.isascii() or re.search(r"(?<!ju)l|#", term):
        return False
    # Prefect lets a range wrap around, as in 22-2 or fri-mon.
    swapped = re.sub(r"^(\w+)-(\w+)", r"\2-\1", term)
    for spelling in (term, swapped):
        fields = ["*"] * len(_CRON_FIELDS)
        fields[position] = spelling
        with suppress(CronSimError, ValueError):
            CronSim(" ".join(fields), datetime.min)
            return True
    return False


def _is_time_zone(name: str) -> bool:
    try:
        ZoneInfo(name)
    except (LookupError, ValueError, OSError):
        return False
    return True
