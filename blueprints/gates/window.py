"""The `window` gate."""

import re
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from typing import Annotated, Any, Literal, Self, get_args
from zoneinfo import ZoneInfo

from pydantic import (
    BeforeValidator,
    Field,
    PlainValidator,
    WithJsonSchema,
    field_validator,
    model_validator,
)

from phasegate.blueprints.durations import Timeout, spoken
from phasegate.blueprints.gates.base import Gate, Surroundings, Verdict
from phasegate.blueprints.time_zones import time_zone_fault
from phasegate.runtime import clock

Day = Literal["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
_DAYS: list[Day] = list(get_args(Day))
_FULL_NAMES = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DAY = timedelta(days=1)
_FURTHEST_DAYS = 400
# Clocks are changed at a whole quarter of an hour of UTC, in every zone.
_QUARTER = 900


def _day(value: object) -> object:
    word = str(value).lower()
    return word[:3] if word in (*_DAYS, *_FULL_NAMES) else value


def _time_of_day(value: object) -> timedelta:
    found = re.fullmatch(r"([01]?\d|2[0-3]):([0-5]\d)|(24):(00)", str(value).strip())
    if not found:
        raise ValueError(f"'{value}' is not a time of day. Write it like 09:00 or 16:30.")
    hours, minutes = map(int, filter(None, found.groups()))
    return timedelta(hours=hours, minutes=minutes)


def _dates(value: object) -> tuple[date, date]:
    first, _, last = str(value).partition("..")
    try:
        span = date.fromisoformat(first.strip()), date.fromisoformat((last or first).strip())
    except ValueError:
        remedy = "Write it like 2027-12-24, or 2027-12-24..2028-01-02"
        raise ValueError(f"'{value}' is not a date. {remedy}.") from None
    if span[0] > span[1]:
        raise ValueError(f"'{value}' ends before it begins. Check the years.")
    return span


TimeOfDay = Annotated[
    timedelta,
    PlainValidator(_time_of_day),
    WithJsonSchema({"type": "string", "examples": ["09:00"]}),
]
Dates = Annotated[tuple[date, date], PlainValidator(_dates), WithJsonSchema({"type": "string"})]


class Window(Gate):
    """Waits for the days and hours in which a change may begin."""

    shorthand = "days"
    is_condition = True
    is_common = True

    days: list[Annotated[Day, BeforeValidator(_day)]] = Field(default=_DAYS, min_length=1)
    opens: TimeOfDay = Field(default=timedelta(0), alias="from")
    closes: TimeOfDay = Field(default=_DAY, alias="to")
    """If it is earlier than `from`, the window closes on the next day."""
    timezone: str = "UTC"
    closed: list[Dates] = Field(default_factory=list)
    """Dates on which it is shut all day, each like 2027-12-24 or 2027-12-24..2028-01-02."""
    timeout: Timeout = timedelta(days=90)

    @field_validator("days", "closed", mode="before")
    @classmethod
    def _may_be_one(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    @field_validator("timezone")
    @classmethod
    def _is_known(cls, name: str) -> str:
        if fault := time_zone_fault(name):
            raise ValueError(" ".join(fault))
        return name

    @model_validator(mode="after")
    def _has_a_length(self) -> Self:
        if self.opens in (self.closes, _DAY):
            raise ValueError("It closes as it opens. For the whole day, leave out 'from' and 'to'.")
        return self

    def title(self) -> str:
        return "window"

    def look(self, world: Surroundings) -> Verdict:
        now = clock.now()
        if self.is_open(now):
            return Verdict("passed", f"it is open at {self._spoken(now)}")
        if (opening := self.next_opening(now)) is None:
            return Verdict("failed", f"it does not open in the next {_FURTHEST_DAYS} days")
        seen = f"it opens {self._spoken(opening)}, {spoken(opening - now)} left"
        return Verdict("waiting", seen, sure_for=opening - now)

    def is_open(self, moment: float) -> bool:
        """By the clock on the wall. An hour that is skipped never comes, and one may come twice."""
        wall = datetime.fromtimestamp(moment, ZoneInfo(self.timezone)).replace(tzinfo=None)
        if any(first <= wall.date() <= last for first, last in self.closed):
            return False
        length = (self.closes - self.opens) % _DAY or _DAY
        began = wall - self.opens
        return _DAYS[began.weekday()] in self.days and _since_midnight(began) < length

    def next_opening(self, after: float) -> float | None:
        today = datetime.fromtimestamp(after, ZoneInfo(self.timezone)).date()
        for day in (today + _DAY * count for count in range(_FURTHEST_DAYS)):
            if found := [one for one in self._moments(day) if one > after and self.is_open(one)]:
                return min(found)
        return None

    def _moments(self, day: date) -> Iterator[float]:
        """When it could open on a day: at `from`, at midnight, or as the clocks are changed."""
        zone = ZoneInfo(self.timezone)
        midnight = datetime.combine(day, time(), zone)
        for wall in (midnight, midnight + self.opens):
            yield from (wall.replace(fold=fold).timestamp() for fold in (0, 1))
        start, end = int(midnight.timestamp()), int((midnight + _DAY).timestamp())
        if end - start != _DAY.total_seconds():
            yield from range(start, end, _QUARTER)

    def _spoken(self, moment: float) -> str:
        wall = datetime.fromtimestamp(moment, ZoneInfo(self.timezone))
        return f"{_DAYS[wall.weekday()].capitalize()} {wall:%Y-%m-%d %H:%M} {self.timezone}"


def _since_midnight(wall: datetime) -> timedelta:
    return wall - datetime.combine(wall.date(), time())
