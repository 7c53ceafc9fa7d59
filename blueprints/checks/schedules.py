"""Checks on the schedules of rehearsals and of drift detection."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime

from cronsim import CronSim, CronSimError

from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.blueprints.problems import Problem
from phasegate.blueprints.rehearsal.model import Schedule
from phasegate.blueprints.time_zones import time_zone_fault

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
    for name, section in (("rehearsal", blueprint.rehearsal), ("drift", blueprint.drift)):
        if section and section.schedule:
            for key, message, remedy in _faults(section.schedule):
                if not blueprint.source.is_faulty(name, "schedule", key):
                    yield blueprint.problem(name, "schedule", key, message=message, remedy=remedy)


def _faults(schedule: Schedule) -> Iterator[tuple[str, str, str]]:
    """Each is a key, a message and a remedy."""
    if fault := cron_fault(schedule.cron):
        yield "cron", f"'{schedule.cron}' is not a cron schedule: {fault}.", _CRON_EXAMPLE
    if zone_fault := time_zone_fault(schedule.timezone):
        yield "timezone", *zone_fault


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
