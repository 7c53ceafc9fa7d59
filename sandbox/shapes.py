"""Gives a value the form that it would have after a trip over the wire."""

from collections.abc import Callable
from functools import cache
from typing import Any

from botocore.model import Shape

from phasegate.sandbox.wire import Json

Converter = Callable[[Any], Any]


def _text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


_SCALARS: dict[str, Converter] = {
    "string": _text,
    "integer": int,
    "long": int,
    "float": float,
    "double": float,
    "boolean": lambda value: _text(value) == "true",
}


def converter(shape: Shape | None) -> Converter:
    """It makes a deep copy, with no member that is None, and each scalar of its shape's type."""
    if shape is None:
        return lambda value: {}
    if shape.type_name == "structure":
        # Members are looked up as they are met, because shapes can be recursive.
        member = cache(lambda name: converter(shape.members[name]))

        def structure(value: Json) -> Json:
            return {name: member(name)(part) for name, part in value.items() if part is not None}

        return structure
    if shape.type_name == "list":
        item = converter(shape.member)
        return lambda value: [item(part) for part in value]
    if shape.type_name == "map":
        entry = converter(shape.value)
        return lambda value: {key: entry(part) for key, part in value.items()}
    return _SCALARS.get(shape.type_name, lambda value: value)
