"""Builds and edits text in a template, as literal strings and intrinsic functions in a row."""

import base64
import gzip
from collections.abc import Iterable, Iterator
from typing import Any

from phasegate.blueprints.cfn.template import SUB_VARIABLE
from phasegate.blueprints.syntax.scalars import as_text

Piece = str | dict[str, Any]


def flatten(node: Any) -> Iterator[Piece]:
    """The pieces of a node, with Fn::Join and Fn::Sub taken apart.

    A join that may hold AWS::NoValue stays whole, since that item would drop its separator too.
    """
    match node:
        case {"Fn::Join": [str(separator), list(items)]} if _can_split(separator, items):
            for index, item in enumerate(items):
                yield separator if index else ""
                yield from flatten(item)
        case {"Fn::Sub": str(text) | [str(text)]}:
            yield from _substituted(text, {})
        case {"Fn::Sub": [str(text), dict(variables)]}:
            yield from _substituted(text, variables)
        case dict():
            yield node
        case _:
            yield as_text(node)


def _can_split(separator: str, items: list[Any]) -> bool:
    return not separator or not any("AWS::NoValue" in str(item) for item in items)


def _substituted(text: str, variables: dict[str, Any]) -> Iterator[Piece]:
    for index, part in enumerate(SUB_VARIABLE.split(text)):
        name = part.strip()
        if index % 2 == 0:
            yield part
        elif name.startswith("!"):
            yield "${" + part.replace("!", "", 1) + "}"
        elif name in variables:
            yield from flatten(variables[name])
        else:
            yield {"Fn::GetAtt": name.split(".", 1)} if "." in name else {"Ref": name}


def merged(pieces: Iterable[Piece]) -> list[Piece]:
    """The pieces without empty strings, and with neighbouring strings joined."""
    row: list[Piece] = []
    for piece in filter(None, pieces):
        if isinstance(piece, str) and row and isinstance(row[-1], str):
            row[-1] += piece
        else:
            row.append(piece)
    return row


def joined(pieces: Iterable[Piece]) -> Piece:
    """One node that evaluates to all the pieces in a row."""
    row = merged(pieces)
    if len(row) > 1:
        return {"Fn::Join": ["", row]}
    return row[0] if row else ""


def with_slots(pieces: Iterable[Piece], slots: list[Piece]) -> str:
    """The pieces as plain text that can be searched and edited.

    Each function is added to `slots`, and its index stands in the text between two NULs.
    """
    text = ""
    for piece in pieces:
        if not isinstance(piece, str):
            slots.append(piece)
            piece = f"\0{len(slots) - 1}\0"
        text += piece
    return text


def from_slots(text: str, slots: list[Piece]) -> list[Piece]:
    """The inverse of `with_slots`."""
    parts = text.split("\0")
    return [slots[int(part)] if index % 2 else part for index, part in enumerate(parts)]


def likely_size(node: Any) -> int:
    """An estimate in bytes. A value that is not known yet is taken to be as long as an ARN."""
    match node:
        case str():
            return len(node.encode())
        case {"Fn::Join": ["", list(items)]}:
            return sum(map(likely_size, items))
        case {"Fn::If": [_, yes, no]}:
            return max(likely_size(yes), likely_size(no))
        case {"Fn::Base64": inner}:
            return likely_size(inner) * 4 // 3
    return 128


def packed(text: str, *, compress: bool) -> str:
    """The text as base64, in which neither CloudFormation nor a shell finds anything to expand."""
    data = text.encode()
    if compress:
        data = gzip.compress(data, mtime=0)
        # Byte 9 of gzip's header names the operating system, which must not change UserData.
        data = data[:9] + b"\xff" + data[10:]
    return base64.b64encode(data).decode()
