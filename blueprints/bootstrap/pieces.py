"""Text in a template, as a row of literal strings and the functions between them."""

import base64
import gzip
from collections.abc import Iterable, Iterator
from typing import Any

from phasegate.blueprints.cfn.template import SUB_VARIABLE
from phasegate.blueprints.syntax.scalars import as_text

Piece = str | dict[str, Any]


def flatten(node: Any) -> Iterator[Piece]:
    """Takes Fn::Join and Fn::Sub apart."""
    match node:
        case {"Fn::Join": [str(separator), list(items)]} if not separator or not any(
            "AWS::NoValue" in str(item) for item in items
        ):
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
    """With neighbouring strings made one."""
    row: list[Piece] = []
    for piece in filter(None, pieces):
        if isinstance(piece, str) and row and isinstance(row[-1], str):
            row[-1] += piece
        else:
            row.append(piece)
    return row


def joined(pieces: Iterable[Piece]) -> Piece:
    row = merged(pieces)
    return {"Fn::Join": ["", row]} if len(row) > 1 else row[0] if row else ""


def with_slots(pieces: Iterable[Piece], slots: list[Piece]) -> str:
    """Plain text that can be searched and edited. Each function in it is added to `slots`."""
    text = ""
    for piece in pieces:
        if not isinstance(piece, str):
            slots.append(piece)
            piece = f"\0{len(slots) - 1}\0"
        text += piece
    return text


def from_slots(text: str, slots: list[Piece]) -> list[Piece]:
    parts = text.split("\0")
    return [slots[int(part)] if index % 2 else part for index, part in enumerate(parts)]


def likely_size(node: Any) -> int:
    """In bytes. A value that only CloudFormation knows is taken to be as long as an ARN."""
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
    """As base64, which neither CloudFormation nor a shell reads anything into."""
    data = gzip.compress(text.encode(), mtime=0) if compress else text.encode()
    # Which system made it is noted in gzip's header, and must not make UserData differ.
    return base64.b64encode(data[:9] + b"\xff" + data[10:] if compress else data).decode()
