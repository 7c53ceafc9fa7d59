"""Reads the values that a caller supplies, and checks them against their declarations."""

import json
import math
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from phasegate.blueprints.language.expressions import as_text
from phasegate.blueprints.language.model import Input
from phasegate.blueprints.patterns import MATCH_SECONDS, TooSlowError, first_mismatch
from phasegate.blueprints.problems import InputError, Problem, suggest
from phasegate.blueprints.syntax.documents import parse
from phasegate.blueprints.syntax.files import read_text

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
    """The inputs in a YAML or JSON mapping, or in a parameter file for the AWS CLI."""
    text = read_text(path)
    if not text.strip():
        # Most likely the command that wrote the file failed. Falling back to the defaults could
        # then deploy to another environment.
        raise InputError(Problem(str(path), None, "This file is empty.", "Write {} for no inputs."))
    document = parse(text, str(path))
    problems = list(document.duplicates)
    values: dict[str, object] = {}

    def report(keys: list[int], message: str, remedy: str) -> None:
        problems.append(Problem(str(path), document.line(*keys), message, remedy))

    if isinstance(document.data, Mapping):
        values.update(document.data)
    elif isinstance(document.data, list):
        for index, item in enumerate(document.data):
            match item:
                case {"ParameterKey": str(name)} if name in values:
                    report([index], f"'{name}' is given twice.", "Remove one.")
                case {"ParameterKey": str(name), "ParameterValue": value}:
                    values[name] = value
                case _:
                    message = "This item lacks a ParameterKey or a ParameterValue."
                    report([index], message, "Give both: UsePreviousValue does not work here.")
    elif document.data is not None:
        report([], "This is not a mapping of inputs.", "Write one 'name: value' on each line.")
    if problems:
        raise InputError(*problems)
    return values
