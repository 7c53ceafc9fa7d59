"""Lengths of time, as users write them and as phasegate prints them."""

import re
import time
from datetime import timedelta
from typing import Annotated

import isodate
from pydantic import PlainValidator, WithJsonSchema

_NUMBER = r"\d+(?:\.\d+)?"
_SHORT = re.compile(rf"(?:({_NUMBER})d)?(?:({_NUMBER})h)?(?:({_NUMBER})m)?(?:({_NUMBER})s?)?")
_LONGEST = timedelta(days=366)
_FORMS = "Write it like PT15M, 15m or 900."


def parse_duration(value: object) -> timedelta:
    """Read ISO 8601, plain seconds, or the short form `1h30m`."""
    if isinstance(value, timedelta):
        return value
    text = "" if value is None else str(value).strip()
    try:
        if text and (short := _SHORT.fullmatch(text)):
            days, hours, minutes, seconds = (float(part or 0) for part in short.groups())
            length = timedelta(days=days, hours=hours, minutes=minutes, seconds=seconds)
        elif not re.search(r"\d", text):
            raise ValueError(text)
        else:
            length = isodate.parse_duration(text)
    except (ValueError, OverflowError):
        raise ValueError(f"'{text}' is not a duration. {_FORMS}") from None
    if not isinstance(length, timedelta):
        raise ValueError(f"'{text}' counts months or years: minutes come after a T. {_FORMS}")
    if not timedelta(0) <= length <= _LONGEST:
        raise ValueError(f"'{text}' is negative or longer than a year. {_FORMS}")
    return length


def _parse_timeout(value: object) -> timedelta:
    if not (length := parse_duration(value)):
        raise ValueError(f"A limit of '{value}' can never be met. {_FORMS}")
    return length


def spoken(seconds: float) -> str:
    """A length of time for people to read: `0.4 s`, `42 s`, `2 min 28 s`, `11 min`, `2 h 5 min`."""
    if seconds < 10:
        return f"{max(seconds, 0):.1f} s"
    if seconds < 120:
        return f"{seconds:.0f} s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes} min {rest} s" if rest else f"{minutes} min"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours} h {minutes} min"


def timestamp(moment: float) -> str:
    """A time for people to read, which means the same wherever they are."""
    return time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(moment))


_SCHEMA = WithJsonSchema({"type": ["string", "number"], "examples": ["PT15M", "15m", 900]})
Duration = Annotated[timedelta, PlainValidator(parse_duration), _SCHEMA]
Timeout = Annotated[timedelta, PlainValidator(_parse_timeout), _SCHEMA]
