"""The type that CloudFormation gives an unquoted value. It follows YAML 1.1, without dates."""

import math
import re
from typing import Any

from phasegate.blueprints.syntax.nodes import PLAIN, Node

_WORDS: dict[str, bool | None] = {
    spelling: value
    for words, value in (("yes true on", True), ("no false off", False), ("null ~", None))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
} | {"": None}
_INTEGERS = (
    (re.compile(r"[-+]?(0|[1-9][0-9_]*)"), 10),
    (re.compile(r"[-+]?0[0-7_]+"), 8),
    (re.compile(r"[-+]?0x_*[0-9a-fA-F][0-9a-fA-F_]*"), 16),
    (re.compile(r"[-+]?0b_*[01][01_]*"), 2),
)
_BASE_60 = re.compile(r"[-+]?[1-9][0-9_]*(:[0-5]?[0-9])+")
_FLOAT = re.compile(r"([-+]?[0-9][0-9_]*\.[0-9_]*|\.[0-9][0-9_]*)([eE][-+][0-9]+)?")
_JSON_FLOAT = re.compile(r"-?[0-9]+(\.[0-9]+)?[eE][-+]?[0-9]+")
_LONGEST_NUMBER = 400
_CORE_TYPES = tuple(f"tag:yaml.org,2002:{name}" for name in ("int", "float", "bool", "null"))


def yaml_scalar(node: Node) -> Any:
    typed = node.tag in _CORE_TYPES if node.tag else node.style == PLAIN
    return unquoted(node.value) if typed else node.value


def json_scalar(node: Node) -> Any:
    if node.style == PLAIN and _JSON_FLOAT.fullmatch(node.value):
        return _finite(node.value)
    return yaml_scalar(node)


def unquoted(text: str) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "+-.0123456789" or len(text) > _LONGEST_NUMBER:
        return text
    digits = text.replace("_", "")
    for pattern, base in _INTEGERS:
        if pattern.fullmatch(text):
            return int(digits, base)
    if _BASE_60.fullmatch(text):
        parts = reversed(digits.lstrip("+-").split(":"))
        size = sum(int(part) * 60**place for place, part in enumerate(parts))
        return -size if text[0] == "-" else size
    return _finite(text) if _FLOAT.fullmatch(text) else text


def as_text(value: object) -> str:
    """A scalar as CloudFormation passes it on to a string."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def _finite(text: str) -> float | str:
    number = float(text.replace("_", ""))
    return number if math.isfinite(number) else text
