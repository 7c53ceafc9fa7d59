"""AWS::CloudFormation::Init as lines of UserData, from which an instance writes cfn-init's file.

A line that starts with `+` is JSON text, and one with `~` the same, compressed. One with `=` is
a value that CloudFormation works out, in base64, and that the instance escapes for JSON. Every
member ends in `@`, which becomes a comma unless it is the last: Fn::If may drop any of them.
"""

import json
from collections.abc import Iterator
from typing import Any

from phasegate.blueprints.bootstrap.pieces import Piece, flatten, joined, merged, packed
from phasegate.blueprints.bootstrap.target import (
    BootstrapError,
)
from phasegate.blueprints.cfn.data import Json, dig, is_intrinsic
from phasegate.blueprints.cfn.template import Template
from phasegate.blueprints.cfn.types import AUTHENTICATION as AUTHENTICATION
from phasegate.blueprints.cfn.types import INIT as INIT

_NO_VALUE = {"Ref": "AWS::NoValue"}
_LIST_FUNCTIONS = ("Fn::Split", "Fn::GetAZs", "Fn::Cidr")
_WORTH_COMPRESSING = 300


def find_init(template: Template, *holders: str) -> Json:
    """cfn-init's document, from the first of these resources that has one."""
    for holder in holders:
        metadata = dig(template.resources, holder, "Metadata")
        if dig(metadata, INIT):
            return {key: metadata[key] for key in (INIT, AUTHENTICATION) if key in metadata}
    # Given an empty file, cfn-init would print a complaint and still exit with 0.
    raise BootstrapError(
        f"there is no {INIT} in the Metadata of {' or '.join(dict.fromkeys(holders))}",
        "Add it, or remove 'init'.",
    )


def init_lines(template: Template, document: Json, *, compress: bool) -> list[Piece]:
    encoder = _InitEncoder(template, compress)
    return encoder.lines(encoder.value(document))


def _escaped(text: str) -> str:
    # Double braces are escaped because CloudFormation resolves dynamic references in UserData,
    # which it does not do in Init metadata.
    return json.dumps(text)[1:-1].replace("@", r"\u0040").replace("{{", r"{\u007b")


class _InitEncoder:
    """Encodes Init metadata as pieces.

    A piece that is a string is JSON text, which `lines` has yet to wrap. A piece that is an
    intrinsic function evaluates to finished lines.
    """

    def __init__(self, template: Template, compress: bool) -> None:
        self._template, self._compress = template, compress

    def lines(self, pieces: Iterator[Piece]) -> list[Piece]:
        return [self._line(one) if isinstance(one, str) else one for one in merged(pieces)]

    def _line(self, text: str) -> str:
        if self._compress and len(text) > _WORTH_COMPRESSING:
            return f"~{packed(text, compress=True)}\n"
        return f"+{text}\n"

    def value(self, node: Any) -> Iterator[Piece]:
        if isinstance(node, list):
            yield "["
            for item in node:
                yield from self._member("", item)
            yield "]"
        elif isinstance(node, dict) and not is_intrinsic(node):
            yield "{"
            for key, item in node.items():
                yield from self._member(f'"{_escaped(key)}":', item)
            yield "}"
        else:
            # cfn-init expects strings, since the CloudFormation API returns every scalar as one.
            yield '"'
            yield from self._text(node)
            yield '"'

    def _member(self, label: str, node: Any) -> Iterator[Piece]:
        match node:
            case {"Fn::If": [condition, yes, no]}:
                branches = (joined(self.lines(self._member(label, one))) for one in (yes, no))
                yield {"Fn::If": [condition, *branches]}
            case _ if node is not None and node != _NO_VALUE:
                yield label
                yield from self.value(node)
                yield "@"

    def _text(self, node: Any) -> Iterator[Piece]:
        for piece in merged(flatten(node)):
            match piece:
                case str():
                    yield _escaped(piece)
                case {"Fn::If": [condition, yes, no]}:
                    branches = (joined(self.lines(self._text(one))) for one in (yes, no))
                    yield {"Fn::If": [condition, *branches]}
                case _ if piece != _NO_VALUE:
                    self._check_is_text(piece)
                    yield {"Fn::Join": ["", ["=", {"Fn::Base64": piece}, "\n"]]}

    def _check_is_text(self, function: Json) -> None:
        name, argument = next(iter(function.items()))
        declared = dig(self._template.parameters, str(argument), "Type") if name == "Ref" else ""
        if name in (*_LIST_FUNCTIONS, "Fn::Transform") or "List" in str(declared):
            raise BootstrapError(
                f"its {INIT} uses {name} for a whole list or mapping, which cannot be embedded",
                "Write the items out, or join them with Fn::Join.",
            )
