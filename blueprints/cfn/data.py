"""Small questions about a template's data, which may have any shape."""

from typing import Any

Json = dict[str, Any]

DYNAMIC_REFERENCE = "{{resolve:"


def dig(node: Any, *keys: str) -> Any:
    """The value under nested keys, or None if one of them is absent."""
    for key in keys:
        node = node.get(key) if isinstance(node, dict) else None
    return node


def is_intrinsic(node: object) -> bool:
    """Whether the node is a call of an intrinsic function, such as Ref or Fn::If."""
    if not isinstance(node, dict) or len(node) != 1:
        return False
    [key] = node
    return bool(key == "Ref" or key.startswith("Fn::"))


def is_true(value: object) -> bool:
    """CloudFormation takes both the boolean and the word."""
    return str(value).lower() == "true"


def as_count(value: object) -> int | None:
    """The value as a number if it is written with digits only, or else None."""
    return int(str(value)) if str(value).isdecimal() else None


def has_dynamic_reference(node: object) -> bool:
    """Whether a string, or anything in a list or a mapping, holds a `{{resolve:...}}`."""
    return DYNAMIC_REFERENCE in str(node)
