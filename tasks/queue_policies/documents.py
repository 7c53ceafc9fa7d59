"""Policy documents, compared by what they mean. Pure."""

import json
import re
from collections.abc import Iterator
from typing import Any

from phasegate.blueprints.cfn.data import has_dynamic_reference
from phasegate.blueprints.cfn.intrinsics import UNKNOWN
from phasegate.blueprints.cfn.template import as_list
from phasegate.blueprints.syntax.scalars import as_text

# A statement, flattened: ("Condition", "ArnEquals", "aws:sourcearn") has a set of values.
_Statement = dict[tuple[str, ...], frozenset[Any]]

# Starts the address of something that a deploy has yet to create.
PLANNED = "phasegate-planned:"
# SQS fills this in where a document has no Version.
_FIRST_VERSION = "2008-10-17"
# SQS turns a bare account id into this.
_ACCOUNT_ROOT = re.compile(r"arn:[\w-]+:iam::(\d{12}):root")


def read_document(value: Any) -> Any:
    """From JSON text or a template's value. What only CloudFormation can fill in is UNKNOWN."""
    if isinstance(value, str):
        try:
            value = json.loads(value)
        except ValueError:
            return UNKNOWN
    return _as_far_as_known(value) if isinstance(value, dict) else UNKNOWN


def _as_far_as_known(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _as_far_as_known(part) for key, part in value.items()}
    if isinstance(value, list):
        return [_as_far_as_known(part) for part in value]
    later = isinstance(value, str) and (has_dynamic_reference(value) or PLANNED in value)
    return UNKNOWN if later else value


def render(document: Any) -> str | None:
    """The text to give SQS, or None if part of it is unknown."""
    try:
        return json.dumps(document, separators=(",", ":"))
    except TypeError:
        return None


def matches(document: Any, live: str) -> bool:
    """Whether a queue's policy means what the document does. An unknown part matches anything."""
    if not live or document is UNKNOWN:
        return bool(live)
    actual = read_document(live)
    if actual is UNKNOWN:
        return False
    if document.get("Version", _FIRST_VERSION) not in (
        UNKNOWN,
        actual.get("Version", _FIRST_VERSION),
    ):
        return False
    written = as_list(document.get("Statement"))
    wanted = [_flatten(one) for one in written if one is not UNKNOWN]
    found = [_flatten(one) for one in as_list(actual.get("Statement"))]
    none_missing = all(any(_fits(one, other) for other in found) for one in wanted)
    none_added = all(any(_fits(one, other) for one in wanted) for other in found)
    return none_missing and (none_added or UNKNOWN in written)


def same_policy(one: str, other: str) -> bool:
    return one == other or (bool(one) and matches(read_document(one), other))


def _flatten(statement: Any) -> _Statement:
    return {path: values for path, values in _leaves(statement, ()) if path != ("Sid",)}


def _leaves(node: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], frozenset[Any]]]:
    if path in (("Principal",), ("NotPrincipal",)) and node == "*":
        node = {"AWS": "*"}
    if not isinstance(node, dict):
        yield path, frozenset(_normal(value, path) for value in as_list(node))
        return
    for key, part in node.items():
        is_condition_key = len(path) == 2
        yield from _leaves(part, (*path, key.lower() if is_condition_key else key))


def _normal(value: Any, path: tuple[str, ...]) -> Any:
    if value is UNKNOWN:
        return value
    text = as_text(value)
    if path in (("Action",), ("NotAction",)):
        return text.lower()
    root = _ACCOUNT_ROOT.fullmatch(text) if path[-1:] == ("AWS",) else None
    return root[1] if root else text


def _fits(wanted: _Statement, found: _Statement) -> bool:
    # A statement in a queue's policy can only be about that queue, whether or not it says so.
    if ("Resource",) not in wanted:
        wanted = wanted | {("Resource",): frozenset([UNKNOWN])}
    loose = [path for path, values in wanted.items() if UNKNOWN in values]
    for path in wanted.keys() | found.keys():
        expected, actual = wanted.get(path, frozenset()), found.get(path, frozenset())
        if any(path[: len(start)] == start for start in loose):
            if not expected - {UNKNOWN} <= actual:
                return False
        elif expected != actual:
            return False
    return True


def statements(document: Any) -> list[str]:
    """A line for each statement, such as `Deny sqs:SendMessage for *`."""
    if document is UNKNOWN:
        return ["(a document that is not known here)"]
    return [_sentence(statement) for statement in as_list(document.get("Statement"))]


def _sentence(statement: Any) -> str:
    if not isinstance(statement, dict):
        return "(a statement that is not known here)"
    joints = {
        "Effect": "",
        "Action": "",
        "NotAction": "all but ",
        "Principal": "for ",
        "NotPrincipal": "for all but ",
        "Resource": "on ",
        "NotResource": "on all but ",
        "Condition": "if ",
    }
    return " ".join(
        joint + _words(statement[key]) for key, joint in joints.items() if key in statement
    )


def _words(value: Any) -> str:
    if isinstance(value, dict):
        return " and ".join(f"{key} {_words(part)}" for key, part in value.items())
    if isinstance(value, list):
        return ", ".join(map(_words, value))
    return "(unknown)" if value is UNKNOWN else as_text(value)
