"""Reads the values that a caller supplies, and checks them against their declarations."""

import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from phasegate.blueprints.language.expressions import as_text
from phasegate.blueprints.language.model import Input
from phasegate.blueprints.patterns import MATCH_SECONDS, TooSlowError, first_mismatch
from phasegate.blueprints.problems import InputError, Problem, suggest
from phasegate.blueprints.syntax.documents import parse
from phasegate.blueprints.syntax.files import read_text

_PAIR = re.compile(r"([\w-]+)[ \t]*=[ \t]*(.*)", re.DOTALL)
_UNCLEAR = re.compile(r"""^['"\u2018\u201c]|\s#|\s[\w-]+=""")
_PIPELINE = ("Parameters", "Tags", "StackPolicy")
_TRUTHS = {"true": True, "yes": True, "on": True, "1": True}
_TRUTHS |= {"false": False, "no": False, "off": False, "0": False}
_LONGEST = 65_536
_MOST_ITEMS = 5_000


class InputValueError(ValueError):
    """A value that its declaration does not allow. `reason` follows the input's name."""

    def __init__(self, reason: str, remedy: str) -> None:
        super().__init__(reason, remedy)
        self.reason, self.remedy = reason, remedy


def convert(value: object, declared: Input) -> Any:
    """The value in its declared type, from text or from JSON."""
    if declared.type != "list":
        return _checked([_typed(_scalar(value), declared.type)], declared)[0]
    if isinstance(value, str) and value.lstrip().startswith("["):
        try:
            value = json.loads(value, parse_float=str, parse_int=str)
        except (ValueError, RecursionError):
            raise InputValueError("is not a JSON list", 'Write a,b or ["a", "b"].') from None
    if not isinstance(value, list | tuple):
        text = _scalar(value)
        value = [item.strip() for item in text.split(",")] if text.strip() else []
    if len(value) > _MOST_ITEMS:
        raise InputValueError(f"has more than {_MOST_ITEMS:,} items", "Give fewer.")
    return _checked([_scalar(item) for item in value], declared)


def check_choices(declared: Input) -> None:
    for choice in declared.choices or ():
        _typed(choice, declared.type)


def _scalar(value: object) -> str:
    if value is None:
        raise InputValueError("has no value", 'Give it one, or "" for an empty one.')
    if not isinstance(value, str | int | float):
        found = "a list" if isinstance(value, list | tuple) else "a mapping"
        raise InputValueError(
            f"takes one value, found {found}", "For several, declare 'type: list'."
        )
    text = as_text(value)
    if len(text) > _LONGEST or re.search("[\0\ud800-\udfff]", text):
        raise InputValueError("is not plain text of at most 65,536 characters", "Check its source.")
    return text


def _typed(text: str, kind: str) -> Any:
    if kind in ("string", "list"):
        return text
    word = text.strip().lower()
    if kind == "boolean":
        if word not in _TRUTHS:
            raise InputValueError(f"cannot be {text!r}", "Write true or false.")
        return _TRUTHS[word]
    if re.fullmatch(r"[-+]?[0-9]{1,100}(\.0+)?", word):
        return int(word.partition(".")[0])
    if kind == "integer":
        raise InputValueError(f"cannot be {text!r}", "Write a whole number, like 3.")
    if not re.fullmatch(r"[-+]?(\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?", word) or math.isinf(float(word)):
        raise InputValueError(f"cannot be {text!r}", "Write a number, like 2.5.")
    return float(word)


def _checked(values: list[Any], declared: Input) -> list[Any]:
    if declared.pattern is not None:
        _check_pattern(values, declared.pattern)
    if declared.choices:
        allowed = {_typed(one, declared.type) for one in declared.choices}
        for value in values:
            if value not in allowed:
                text = as_text(value)
                raise InputValueError(f"cannot be {text!r}", suggest(text, declared.choices))
    return values


def _check_pattern(values: list[Any], pattern: str) -> None:
    try:
        text = first_mismatch(pattern, [as_text(value) for value in values])
    except TooSlowError:
        raise InputValueError(
            f"takes more than {MATCH_SECONDS:g} s to match against {pattern}",
            "Check the value. If it is right, rewrite the pattern with no repeat inside a repeat.",
        ) from None
    if text is not None:
        raise InputValueError(f"cannot be {text!r}", f"All of it must match {pattern}.")


def read_pairs(pairs: Iterable[str], flag: str = "--input") -> dict[str, object]:
    """The inputs in `name=value` arguments. The last one for a name wins."""
    values: dict[str, object] = {}
    problems = []
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if equals and name.strip():
            values[name.strip()] = value
        else:
            remedy = f"Write {'-i' if flag == '--input' else flag} name=value."
            problems.append(Problem(flag, None, f"Found '{pair}'.", remedy))
    if problems:
        raise InputError(*problems)
    return values


def read_inputs_file(path: Path) -> dict[str, object]:
    """The inputs in a mapping, in `name=value` lines, or in a parameter file of AWS's own tools."""
    text = read_text(path)
    if not text.strip():
        # Most likely the command that wrote the file failed. Falling back to the defaults could
        # then deploy to another environment.
        raise InputError(Problem(str(path), None, "This file is empty.", "Write {} for no inputs."))
    values: dict[str, object] = {}
    problems: list[Problem] = []
    for line, entry in _entries(path, text, problems):
        match entry:
            case str() if pair := _PAIR.fullmatch(entry):
                name, value = pair[1], pair[2]
            case {"ParameterKey": str(name), "ParameterValue": value}:
                pass
            case str():
                problems.append(Problem(str(path), line, "This is no name=value.", "Write one."))
                continue
            case _:
                message = "This item lacks a ParameterKey or a ParameterValue."
                remedy = "Give both: UsePreviousValue does not work here."
                problems.append(Problem(str(path), line, message, remedy))
                continue
        if name in values:
            problems.append(Problem(str(path), line, f"'{name}' is given twice.", "Remove one."))
        values[name] = value
    if problems:
        raise InputError(*problems)
    return values


def _entries(path: Path, text: str, problems: list[Problem]) -> Iterator[tuple[int, object]]:
    """Each with its line: a `name=value`, or a ParameterKey with its ParameterValue."""

    def report(keys: list[str], message: str, remedy: str) -> None:
        problems.append(Problem(str(path), document.line(*keys), message, remedy))

    lines = [(at, one.strip()) for at, one in enumerate(text.splitlines(), 1)]
    lines = [(at, one) for at, one in lines if one and not one.startswith("#")]
    if lines and _PAIR.fullmatch(lines[0][1]):
        for at, one in lines:
            if (pair := _PAIR.fullmatch(one)) and _UNCLEAR.search(pair[2]):
                message = "Tools differ on quotes, a comment or a second name= in such a line."
                remedy = "Write one plain name=value on each line, or use YAML."
                problems.append(Problem(str(path), at, message, remedy))
        yield from lines
        return
    document = parse(text, str(path))
    problems += document.duplicates
    data, keys = document.data, []
    # No input is a mapping, so this is CodePipeline's template configuration.
    if isinstance(data, Mapping) and any(isinstance(data.get(key), Mapping) for key in _PIPELINE):
        for key in (one for one in data if one != "Parameters" and data[one]):
            remedy = "Move them to `tags` in the blueprint." if key == "Tags" else "Remove it."
            report([key], f"This file's {key} would not be applied.", remedy)
        data, keys = data.get("Parameters") or {}, ["Parameters"]
    if isinstance(data, Mapping):
        for name, value in data.items():
            yield document.line(*keys, name), {"ParameterKey": name, "ParameterValue": value}
    elif isinstance(data, list):
        yield from ((document.line(*keys, at), one) for at, one in enumerate(data))
    elif data is not None:
        report([], "This is not a mapping of inputs.", "Write one 'name: value' on each line.")
