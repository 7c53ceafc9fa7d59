"""Lookups: values that are read once, before a run, and are plain values from then on."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Any, Self, TypeVar

from pydantic import BeforeValidator, model_validator

from phasegate.blueprints.language.values import Late, Model, Resolver, Secret, Text, with_texts
from phasegate.blueprints.problems import InputError, Problem
from phasegate.blueprints.syntax.documents import Keys

T = TypeVar("T")


class OutsideOutput(Model):
    """An output of a stack that is no step of this blueprint."""

    stack: Text
    name: Text
    region: Text | None = None
    """The default is the step's."""
    role_arn: Text | None = None
    """The default is the step's."""


class SnapshotSource(Model):
    """Whose snapshots are meant. They are looked for in the step's region and account."""

    rds: Text | None = None
    """A DB instance's identifier. With its ARN, the snapshots that its account shares count too."""
    rds_cluster: Text | None = None
    """A DB cluster's identifier or ARN, likewise."""
    ebs: dict[str, Text] | None = None
    """The tags that the EBS snapshots have."""
    backup: Text | None = None
    """The ARN of a resource that AWS Backup protects."""

    @model_validator(mode="after")
    def _has_one_kind(self) -> Self:
        if sum(bool(source) for _, source in self) != 1:
            raise ValueError(f"Name one of: {', '.join(SnapshotSource.model_fields)}.")
        arn = self.backup
        if arn and not isinstance(arn, Late) and not arn.startswith("arn:"):
            raise ValueError(f"'{arn}' is no ARN. Give that of the resource which is backed up.")
        return self

    def __str__(self) -> str:
        if self.ebs:
            return "EBS snapshot tagged " + ", ".join(map("=".join, self.ebs.items()))
        if self.backup:
            return f"recovery point of {self.backup}"
        kind = "instance" if self.rds else "cluster"
        return f"snapshot of the DB {kind} {self.rds or self.rds_cluster}"

    def __hash__(self) -> int:
        return hash(str(self))


class Lookup(Model):
    """A value that is read once, shown in the plan and recorded."""

    output: OutsideOutput | None = None
    ssm: Text | None = None
    """The name or ARN of an SSM parameter that is no SecureString. `:3` after it is a version."""
    file: Text | None = None
    """A text file, relative to the blueprint."""
    latest_snapshot: SnapshotSource | None = None
    """The newest snapshot that can be restored. A stack that exists keeps the one that it has."""

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if sum(bool(source) for _, source in self) != 1:
            raise ValueError(f"A lookup names one of: {', '.join(Lookup.model_fields)}.")
        return self

    def __str__(self) -> str:
        if self.latest_snapshot:
            return f"the latest {self.latest_snapshot}"
        if self.output:
            where = f" in {self.output.region}" if self.output.region else ""
            return f"the output {self.output.name} of the stack {self.output.stack}{where}"
        return f"the SSM parameter {self.ssm}" if self.ssm else f"the file {self.file}"


class Unread(Late):
    """Stands where a lookup's value will be. To all that works offline, it is not known yet."""

    lookup: Lookup

    def __new__(cls, lookup: Lookup) -> Self:
        def refuse(_: Resolver) -> str:
            raise InputError(Problem("", None, f"This command does not read {lookup}."))

        unread = super().__new__(cls, f"({lookup})", (), refuse)
        unread.lookup = lookup
        return unread


@dataclass(frozen=True)
class LookedUp:
    """What one lookup gave."""

    # Where it stands in its step, such as ("parameters", "ImageId").
    keys: Keys
    lookup: Lookup
    value: str
    # Why the value may not be the one that is meant.
    doubt: str = ""
    # For a snapshot, the time that its data is from.
    taken: float | None = None

    @property
    def name(self) -> str:
        return str(self.keys[-1])


def with_found(value: T, found: Iterable[LookedUp]) -> T:
    """A copy of a step, or of any part of one, with these values in place of their lookups."""
    values = {one.lookup: one.value for one in found}
    return with_texts(
        value, lambda text: values.get(text.lookup, text) if isinstance(text, Unread) else text
    )


def _as_unread(value: Any) -> Any:
    is_lookup = isinstance(value, dict) and value.keys() & Lookup.model_fields.keys()
    return Unread(Lookup.model_validate(value)) if is_lookup else value


# What a stack's parameter or an action's variable may be given.
Given = Annotated[
    Text | Secret, BeforeValidator(_as_unread, json_schema_input_type=Text | Secret | Lookup)
]
