"""The text that Join, Sub, Base64 and If build, with the template's line for each part of it.

It is only for reading: values that are not known become placeholders. `bootstrap.pieces` keeps the
functions, for text that is written back into a template.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from phasegate.blueprints.cfn.intrinsics import UNKNOWN
from phasegate.blueprints.cfn.template import SUB_VARIABLE
from phasegate.blueprints.hazards.checked_stack import CheckedStack
from phasegate.blueprints.syntax.documents import Keys
from phasegate.blueprints.syntax.scalars import as_text

# A value that only a deployment knows stands in the text as its name in these brackets.
PLACEHOLDER = re.compile("⟦([^⟦⟧]*)⟧")
OPAQUE = "⟦?⟧"
# Text is cut off at sixty times the limit on UserData, since nested Fn::Subs could fill the memory.
_LONGEST = 1_000_000

Fragment = tuple[str, int]
"""Some text, and the line that it comes from."""


def placeholder(name: str) -> str:
    return f"⟦{name}⟧"


@dataclass(frozen=True)
class LocatedText:
    value: str
    offsets: list[int]
    lines: list[int]

    @classmethod
    def of(cls, fragments: Iterator[Fragment]) -> "LocatedText":
        parts, offsets, lines, length = [], [0], [1], 0
        for count, (part, line) in enumerate(fragments):
            parts.append(part)
            offsets.append(length)
            lines.append(line)
            length += len(part)
            if length + count > _LONGEST:
                break
        return cls("".join(parts), offsets, lines)

    def line(self, offset: int) -> int:
        return self.lines[bisect_right(self.offsets, offset) - 1]

    def slice(self, start: int, end: int | None = None) -> "LocatedText":
        return LocatedText(self.value[start:end], [at - start for at in self.offsets], self.lines)


def rows(text: str, first_line: int) -> Iterator[Fragment]:
    for line, row in enumerate(re.findall(r"[^\n]*\n|[^\n]+", text), first_line):
        yield row, line


def text_of(stack: CheckedStack, node: Any, path: Keys) -> LocatedText:
    return LocatedText.of(_fragments(stack, node, stack.source_path(path)))


def _fragments(stack: CheckedStack, node: Any, path: Keys) -> Iterator[Fragment]:
    node, path = stack.branch(node, path)
    line = stack.template.line(*path)
    match node:
        case None:
            return
        case str():
            yield from _literal(stack, node, path)
        case {"Fn::Base64": inner}:
            yield from _fragments(stack, inner, (*path, "Fn::Base64"))
        case {"Fn::Join": [str(separator), list(items)]}:
            for index, item in enumerate(items):
                if index:
                    yield separator, line
                yield from _fragments(stack, item, (*path, "Fn::Join", 1, index))
        case {"Fn::Sub": str(text)}:
            yield from _sub(stack, text, {}, (*path, "Fn::Sub"))
        case {"Fn::Sub": [str(text), dict(variables)]}:
            yield from _sub(stack, text, variables, (*path, "Fn::Sub", 0))
        case {"Fn::If": [_, yes, no]}:
            # The condition is undecided. Branches of whole lines are both kept, but two branches
            # within one line would run together, so then only the first is.
            last = ""
            for fragment in _fragments(stack, yes, (*path, "Fn::If", 1)):
                last = fragment[0] or last
                yield fragment
            if not last or last.endswith("\n"):
                yield from _fragments(stack, no, (*path, "Fn::If", 2))
        case {"Fn::GetAtt": [str(name), str(attribute)]}:
            yield placeholder(f"{name}.{attribute}"), line
        case {"Fn::GetAtt": str(name)}:
            yield placeholder(name), line
        case {"Fn::ImportValue": inner}:
            name = text_of(stack, inner, (*path, "Fn::ImportValue")).value
            yield placeholder("import:" + PLACEHOLDER.sub(r"<\1>", name)), line
        case _:
            yield _evaluated(stack, node), line


def _evaluated(stack: CheckedStack, node: Any) -> str:
    value = stack.value(node)
    if value is not UNKNOWN and not isinstance(value, dict | list):
        return "" if value is None else as_text(value)
    name = node.get("Ref") if isinstance(node, dict) else None
    return placeholder(name) if isinstance(name, str) else OPAQUE


def _literal(stack: CheckedStack, text: str, path: Keys) -> Iterator[Fragment]:
    written, line = stack.template.source.locate(*path)
    if written is None or written.value != text:
        yield text, line
    elif written.style == "|":
        yield from rows(text, written.line + 1)
    else:
        yield text, written.line + 1 if written.style == ">" else written.line


def _sub(
    stack: CheckedStack, text: str, variables: dict[str, Any], path: Keys
) -> Iterator[Fragment]:
    for row, line in _literal(stack, text, path):
        for index, part in enumerate(SUB_VARIABLE.split(row)):
            name = part.strip()
            if index % 2 == 0:
                yield part, line
            elif name.startswith("!"):
                yield "${" + name[1:] + "}", line
            elif name in variables:
                yield from _fragments(stack, variables[name], (*path[:-1], 1, name))
            else:
                yield _evaluated(stack, {"Ref": name}), line
