"""Writing out the Fn::ForEach loops of AWS::LanguageExtensions."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from phasegate.blueprints.cfn.template import FOR_EACH

MAX_LOOP_VALUES = 200_000
MAX_LOOP_CHARACTERS = 4_000_000
_PLACEHOLDER = re.compile(r"([$&])\{([^{}]*)\}")

Bindings = dict[str, str]


def expand_loops(data: Any, items: Callable[[Any], list[str] | None]) -> Any:
    """The data with its loops written out. A malformed loop raises ValueError.

    `items` gives the values in a loop's collection, or None to leave that loop as it is.
    """
    remaining, characters = MAX_LOOP_VALUES, MAX_LOOP_CHARACTERS

    def write(text: str) -> str:
        nonlocal characters
        characters -= len(text)
        if characters < 0:
            raise ValueError(f"Fn::ForEach comes to more than {MAX_LOOP_CHARACTERS:,} characters")
        return text

    def fill(text: str, bound: Bindings) -> str:
        if not bound:
            return text
        return _PLACEHOLDER.sub(lambda match: write(_value(match, bound)), write(text))

    def spend(bound: Bindings) -> None:
        nonlocal remaining
        if bound:  # Only values inside a loop count towards the limit.
            remaining -= 1
        if remaining < 0:
            raise ValueError(f"Fn::ForEach comes to more than {MAX_LOOP_VALUES:,} values")

    def expand(node: Any, bound: Bindings) -> Any:
        spend(bound)
        match node:
            case str() if bound:
                return write(node)
            case list():
                return [expand(item, bound) for item in node]
            case {"Ref": str(name)} if name in bound:
                return write(bound[name])
            case {"Fn::Sub": str(text)} if bound:
                text = fill(text, bound)
                return {"Fn::Sub": text} if "${" in text else text
            case {"Fn::Sub": [str(text), dict(variables)]} if bound:
                outer = {name: value for name, value in bound.items() if name not in variables}
                return {"Fn::Sub": [fill(text, outer), expand(variables, bound)]}
            case dict():
                expanded: dict[str, Any] = {}
                for key, value in entries(node, bound):
                    if key in expanded:
                        raise ValueError(f"Fn::ForEach makes the key {key} twice")
                    expanded[key] = value
                return expanded
        return node

    def entries(node: dict[str, Any], bound: Bindings) -> Iterator[tuple[str, Any]]:
        spend(bound)
        for key, value in node.items():
            if not key.startswith(FOR_EACH):
                yield fill(key, bound), expand(value, bound)
                continue
            match value:
                case [str(name), collection, dict(body)]:
                    values = items(expand(collection, bound))
                case _:
                    raise ValueError(f"{key} needs a name, a list and a mapping")
            if values is None:
                # The suffix keeps the key unique when an outer loop repeats this one.
                yield key + "".join(bound.values()), value
                continue
            for item in values:
                yield from entries(body, bound | {name: item})

    return expand(data, {})


def _value(match: re.Match[str], bound: Bindings) -> str:
    if match[2] not in bound:
        return match[0]
    # &{Name} is the value without the characters that a logical id cannot hold.
    return bound[match[2]] if match[1] == "$" else re.sub("[^A-Za-z0-9]", "", bound[match[2]])
