"""Writing a changed template so that CloudFormation reads exactly what is meant.

A value that the user left unquoted, and that has not changed, keeps its spelling: whatever
CloudFormation made of `1.10` or `012345678910` before, it makes of it again. Any other string that
some reader could take for a number, a boolean or a date is quoted.
"""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

import yaml

from phasegate.blueprints.syntax.nodes import PLAIN, Node
from phasegate.blueprints.syntax.scalars import as_text, json_scalar, yaml_scalar

_AMBIGUOUS = re.compile(r"[-+.0-9~=<].*|y|n|yes|no|on|off|true|false|null|", re.I | re.DOTALL)
_NUMBER_OR_WORD = re.compile(r"(?!\d{4}-\d\d?-\d)[-+]?[\w.~][\w.:+-]*(?<!:)", re.ASCII)
# YAML 1.1 takes these for line breaks, and would change them outside double quotes.
_OTHER_BREAKS = re.compile("[\r\x85\u2028\u2029]")


def to_json(data: Any, original: Node | None, indent: str = "") -> str:
    deeper = indent + " "
    if isinstance(data, dict) and data:
        rows = [
            f"{deeper}{to_json(key, None)}: {to_json(value, _child(original, key), deeper)}"
            for key, value in data.items()
        ]
        return "{\n" + ",\n".join(rows) + f"\n{indent}}}"
    if isinstance(data, list) and data:
        rows = [
            deeper + to_json(item, _child(original, index), deeper)
            for index, item in enumerate(data)
        ]
        return "[\n" + ",\n".join(rows) + f"\n{indent}]"
    return _spelling(data, original, json_scalar) or json.dumps(data, ensure_ascii=False)


def to_yaml(data: Any, original: Node | None) -> str:
    events = [
        yaml.StreamStartEvent(),
        yaml.DocumentStartEvent(),
        *_events(data, original),
        yaml.DocumentEndEvent(),
        yaml.StreamEndEvent(),
    ]
    dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
    return str(yaml.emit(events, Dumper=dumper, allow_unicode=True, width=2**30))


def _events(data: Any, original: Node | None) -> Iterator[yaml.Event]:
    if isinstance(data, dict):
        yield yaml.MappingStartEvent(None, None, True)
        keys = original.keys if original and original.keys else {}
        for key, value in data.items():
            yield _scalar(key, _spelling(key, keys.get(key), lambda node: node.value))
            yield from _events(value, _child(original, key))
        yield yaml.MappingEndEvent()
    elif isinstance(data, list):
        yield yaml.SequenceStartEvent(None, None, True)
        for index, item in enumerate(data):
            yield from _events(item, _child(original, index))
        yield yaml.SequenceEndEvent()
    else:
        yield _scalar(data, _spelling(data, original, yaml_scalar))


def _scalar(value: Any, spelling: str | None) -> yaml.ScalarEvent:
    style = None
    if spelling:
        text = spelling
    elif value is None:
        text = "null"
    elif isinstance(value, float):
        text = re.sub(r"^(-?\d+)e", r"\1.0e", repr(value))  # YAML 1.1 needs a point in a float.
    else:
        text = as_text(value)
        if _OTHER_BREAKS.search(text):
            style = '"'
        elif "\n" in text:
            style = "|"
        elif isinstance(value, str) and _AMBIGUOUS.fullmatch(text):
            style = "'"
    return yaml.ScalarEvent(None, None, (True, True), text, style=style)


def _child(node: Node | None, part: str | int) -> Node | None:
    if node is None:
        return None
    return node if part == node.function else node.child(part)


def _spelling(value: Any, node: Node | None, read: Callable[[Node], Any]) -> str | None:
    """How the user wrote an unquoted value, if it has not changed."""
    if node is None or node.style != PLAIN or node.tag or not isinstance(node.value, str):
        return None
    before = read(node)
    same = type(before) is type(value) and before == value
    return node.value if same and _NUMBER_OR_WORD.fullmatch(node.value) else None
