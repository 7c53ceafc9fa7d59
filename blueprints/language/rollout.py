"""A step's `rollout` entry."""

import re
from datetime import timedelta
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PlainValidator, WithJsonSchema, model_validator

from phasegate.blueprints.durations import Timeout
from phasegate.blueprints.gates.entry import GateEntry
from phasegate.blueprints.language.values import Model


def _size(value: object) -> str:
    found = re.fullmatch(r"0*([1-9][0-9]{0,5})\s*(%?)", str(value).strip())
    if not found or (found[2] and int(found[1]) > 100):
        raise ValueError(
            f"'{value}' is not a size. Write a count from 1, such as 2, or a share from 1% to 100%."
        )
    return found[1] + found[2]


def count_of(size: str, group_size: int) -> int:
    """A percentage rounds down, but never to nothing: 25% of 10 is 2, and of 3 is 1."""
    return max(1, group_size * int(size[:-1]) // 100) if size.endswith("%") else int(size)


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _without_sign(value: object) -> object:
    return value.removesuffix("%") if isinstance(value, str) else value


Size = Annotated[
    str,
    PlainValidator(_size),
    WithJsonSchema({"type": ["string", "integer"], "examples": [1, "25%"]}),
]


class Rollout(Model):
    """How one Auto Scaling group moves to a new version."""

    batches: Annotated[list[Size], Field(min_length=1), BeforeValidator(_listed)] | None = None
    """Counts or percentages. The last size repeats. The default is [1, 25%]."""
    timeout: Timeout = timedelta(minutes=15)
    """For each batch."""
    between: list[GateEntry] = Field(default_factory=list)
    """Gates between batches."""
    signal: bool | None = None
    """Whether each new instance signals. By default, only with generated bootstrap."""
    min_successful_percent: Annotated[int, Field(ge=1, le=100), BeforeValidator(_without_sign)] = (
        100
    )
    """The share of a batch that must become ready. The rest is launched again."""
    max_unavailable: Size | None = None
    """For a group that cannot surge: terminate first, with at most this many out of service."""
    take_over: bool = Field(default=False, repr=False)
    """Send the template without the group's UpdatePolicy, so that phasegate rolls the group."""
    keep_failed: int = Field(default=0, ge=0, le=20, repr=False)
    """How many instances of a failed batch are left running, out of service, to be looked at."""
    wait_for_drain: bool = Field(default=False, repr=False)
    """Whether a batch's old instances must have drained before the roll goes on."""

    @property
    def sizes(self) -> list[str]:
        return self.batches or ["1", "25%"]

    @property
    def asks_for_drains(self) -> bool:
        return self.wait_for_drain or self.max_unavailable is not None

    @model_validator(mode="before")
    @classmethod
    def _may_be_bare(cls, value: Any) -> Any:
        return {} if value is None else value
