"""The kinds of value that a blueprint holds."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self, TypeVar, cast

from pydantic import BaseModel, ConfigDict, Field, PlainValidator, WithJsonSchema, model_validator

T = TypeVar("T")


class Model(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, defer_build=True, use_attribute_docstrings=True
    )

    @model_validator(mode="before")
    @classmethod
    def _allow_empty_sections(cls, value: Any) -> Any:
        """Reads a section with nothing under it, such as a bare `parameters:`, as empty."""
        if not isinstance(value, dict) or None not in value.values():
            return value
        sections = {name for name, field in cls.model_fields.items() if field.default_factory}
        return {key: part for key, part in value.items() if part is not None or key not in sections}


@dataclass(frozen=True, order=True)
class Reference:
    """A value from a step, such as `steps.db.outputs.Address` or `steps.db.resources.Server.id`."""

    step: str
    kind: Literal["outputs", "resources", "stack"]
    name: str = ""
    attribute: str = ""

    def __str__(self) -> str:
        return f"steps.{self.step}.{self.kind}.{self.name}.{self.attribute}".rstrip(".")

    @property
    def output(self) -> str | None:
        """The stack output that holds the value, or None for a physical id or a name.

        No API reads a resource's attributes, so each one that is asked for gains an output.
        """
        if self.kind == "outputs":
            return self.name
        if self.kind == "stack" or self.attribute == "id":
            return None
        return f"Phasegate{self.name}{self.attribute.replace('.', '')}"


class Absent(Exception):
    """A Resolver raises this for a value that its step lacks. `default` stands in for it."""


Resolver = Callable[[Reference], str]


class Late(str):
    """A value known only once other steps have run. As text, it is the expression as written."""

    references: tuple[Reference, ...]
    fill: Callable[[Resolver], str]

    def __new__(
        cls, source: str, references: tuple[Reference, ...], fill: Callable[[Resolver], str]
    ) -> Self:
        late = super().__new__(cls, source)
        late.references, late.fill = references, fill
        return late

    def __deepcopy__(self, memo: object) -> Self:
        return self


def fill(value: T, lookup: Resolver) -> T:
    """A value, model, list or mapping, with every Late in it worked out."""
    return with_texts(value, lambda text: text.fill(lookup) if isinstance(text, Late) else text)


def with_texts(value: T, change: Callable[[str], str]) -> T:
    """A value, model, list or mapping with each text in it changed. The rest is not copied."""
    if isinstance(value, str):
        return cast(T, change(value))
    parts: Mapping[Any, Any] = {}
    if isinstance(value, BaseModel | Mapping | list):
        parts = dict(enumerate(value) if isinstance(value, list) else value)
    changed = {
        key: new for key, old in parts.items() if (new := with_texts(old, change)) is not old
    }
    if not changed:
        return value
    if isinstance(value, BaseModel):
        return cast(T, value.model_copy(update=changed))
    whole = {**parts, **changed}
    return cast(T, list(whole.values()) if isinstance(value, list) else whole)


def lates(value: object) -> Iterator[Late]:
    """Every Late in a value, model, list or mapping."""
    if isinstance(value, Late):
        yield value
    elif isinstance(value, list):
        for part in filter(None, value):
            yield from lates(part)
    elif isinstance(value, Mapping):
        yield from lates(list(value.values()))
    elif isinstance(value, BaseModel):
        yield from lates(vars(value))


def references(value: object) -> Iterator[Reference]:
    """Every reference in a value, model, list or mapping."""
    for late in lates(value):
        yield from late.references


def _text(value: object) -> str:
    if not isinstance(value, str):
        if isinstance(value, dict):
            raise ValueError(
                "Expected one value, found a mapping or a tag. Put JSON in quotes. "
                "For another stack's value, write ${{ steps.STEP.outputs.NAME }}. A parameter "
                "also takes a lookup (output, ssm or file), or a secret."
            )
        found = "a list" if isinstance(value, list) else "nothing"
        raise ValueError(f'Expected one value, found {found}. Write "" for an empty one.')
    return value


# Unlike a plain `str` field, this one may hold a Late.
Text = Annotated[
    str, PlainValidator(_text), WithJsonSchema({"type": ["string", "number", "boolean"]})
]


def as_arguments(value: Any) -> Any:
    """A validator for a program and its arguments."""
    if isinstance(value, str):
        raise ValueError("No shell splits this command. Write a list: [program, argument].")
    return value


class Secret(Model):
    """A value that is read at the last moment and never shown or stored."""

    secret: str = Field(pattern=r"^(ssm|secretsmanager|env):.+")
    """`ssm:/path`, `secretsmanager:id`, `secretsmanager:id#json-key` or `env:NAME`."""

    @property
    def source(self) -> str:
        return self.secret.partition(":")[0]

    @property
    def name(self) -> str:
        return self.secret.partition(":")[2]
