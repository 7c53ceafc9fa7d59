"""An entry under a blueprint's `waves`."""

from collections.abc import Iterable
from typing import Any

from pydantic import Field, field_validator

from phasegate.blueprints.gates.entry import GateEntry
from phasegate.blueprints.language.values import Model


class Wave(Model):
    """Environments that take a release side by side, once those of the earlier waves have it."""

    environments: list[str] = Field(min_length=1)
    before: list[GateEntry] = Field(default_factory=list)
    """Gates that pass before the wave changes anything."""
    ready: list[GateEntry] = Field(default_factory=list)
    """Gates that pass in each environment, once it is deployed."""
    max_parallel: int | None = Field(default=None, ge=1)
    """How many environments may be under way at once. The default is all."""

    @field_validator("environments", mode="before")
    @classmethod
    def _may_be_one(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    @property
    def gates(self) -> list[GateEntry]:
        return [*self.before, *self.ready]


def wave_numbers(waves: Iterable[Iterable[str]]) -> dict[str, int]:
    """Each environment's wave, counted from 1."""
    return {name: number for number, wave in enumerate(waves, 1) for name in wave}
