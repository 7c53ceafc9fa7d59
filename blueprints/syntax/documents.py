"""YAML or JSON, read with its line numbers and with every scalar left as it was typed."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import yaml

from phasegate.blueprints.problems import Problem
from phasegate.blueprints.syntax.nodes import PLAIN, Node, TreeBuilder

# A path into a document: mapping keys and list indexes.
Keys = tuple[str | int, ...]

_NULLS = ("", "~", "null")
_JSON_TOKEN = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"|[\[\]{}\n]|\r(?!\n)|[^\s\[\]{},:"]+', re.DOTALL)
_NOT_YAML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ud800-\udfff\ufffe\uffff]")
_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True, eq=False)
class Document:
    file: str
    root: Node = field(repr=False)
    duplicates: list[Problem]
    is_json: bool
    has_aliases: bool

    @cached_property
    def data(self) -> Any:
        """Dicts, lists, strings and None. A tag such as `!Ref` becomes a mapping of one key."""
        return to_data(self.root, _as_typed)

    def line(self, *path: str | int) -> int:
        """The line of a path of keys and indexes, or of as much of the path as exists."""
        return self.locate(*path)[1]

    def locate(self, *path: str | int) -> tuple[Node | None, int]:
        """The node at a path, if there is one, and the nearest line."""
        node, line, untagged = self.root, self.root.line, False
        for part in path:
            if not untagged and node.tag and part == node.function:
                untagged = True
                continue
            child = node.child(part)
            if child is None:
                return None, line
            line = node.keys[str(part)].line if node.keys else child.line
            node, untagged = child, False
        return node, line


def parse(text: str, file: str) -> Document:
    text = text.lstrip("\ufeff")
    tree = TreeBuilder(file)
    is_json = _is_json(text, tree)
    if is_json:
        _read_json(text, tree)
    else:
        _read_yaml(text, tree)
    roots = [root for root in tree.roots if root.value != ""]
    if len(roots) > 1:
        raise tree.refuse(
            roots[1].line, "A second YAML document starts here.", "Remove the `---` before it."
        )
    root = roots[0] if roots else Node("", 1)
    return Document(file, root, tree.duplicates, is_json, tree.has_aliases)


def to_data(node: Node, scalar: Callable[[Node], Any]) -> Any:
    """The tree as plain data, with nothing shared and short tags in their long form."""
    value = node.value
    function = node.function if node.tag else None
    if isinstance(value, dict):
        value = {key: to_data(child, scalar) for key, child in value.items()}
    elif isinstance(value, list):
        value = [to_data(child, scalar) for child in value]
    elif not function:
        value = scalar(node)
    elif function == "Fn::GetAtt" and "." in value:
        value = value.split(".", 1)
    return {function: value} if function else value


def _as_typed(node: Node) -> Any:
    return None if node.value in _NULLS and node.style == PLAIN and not node.tag else node.value


def _is_json(text: str, tree: TreeBuilder) -> bool:
    if not re.match(r"\s*(?:[\[{]|/[/*])", text):
        return False
    try:
        json.loads(text, strict=False, parse_int=str, parse_float=str)
    except RecursionError:
        return True  # The JSON reader then reports the line where it nests too deeply.
    except json.JSONDecodeError as error:
        # YAML would accept much broken JSON, and give it another meaning.
        name = tree.file.lower()
        starts_like_json = re.match(r'[\s\[]*(?:\{\s*"|/[/*])', text)
        if name.endswith(".json") or (starts_like_json and not name.endswith((".yaml", ".yml"))):
            raise tree.refuse(
                error.lineno,
                f"This is not valid JSON: {error.msg.removesuffix(' at')} at column {error.colno}.",
                "Look for a missing or trailing comma, a comment, curly quotes "
                "or a single backslash.",
            ) from None
        return False
    return True


def _read_json(text: str, tree: TreeBuilder) -> None:
    """Reads JSON token by token, since libyaml refuses tabs, surrogate pairs and long keys."""
    line = 1
    for match in _JSON_TOKEN.finditer(text):
        token = match[0]
        if token in ("\n", "\r"):
            line += 1
        elif token[0] == '"':
            value = json.loads(token, strict=False) if "\\" in token else token[1:-1]
            if not value.isascii() and _SURROGATE.search(value):
                raise tree.refuse(line, "A \\u escape is half of a pair.", "Complete or remove it.")
            tree.scalar(Node(value, line, '"'))
            line += token.count("\n")
        elif token in ("{", "["):
            tree.open(Node({} if token == "{" else [], line))
        elif token in ("}", "]"):
            tree.close()
        else:
            tree.scalar(Node(token, line))


def _read_yaml(text: str, tree: TreeBuilder) -> None:
    """Reads events, since PyYAML's composer recurses in C and deep nesting would crash it."""
    if found := _NOT_YAML.search(text):
        raise tree.refuse(
            text.count("\n", 0, found.start()) + 1,
            f"YAML does not allow the control character U+{ord(found[0]):04X}.",
            "Remove it, or write it as an escape in double quotes.",
        )
    parser: Any = getattr(yaml, "CBaseLoader", yaml.BaseLoader)(text)
    try:
        while event := parser.get_event():
            kind, line = type(event), event.start_mark.line + 1
            if kind is yaml.ScalarEvent:
                tree.scalar(Node(event.value, line, event.style or PLAIN, event.tag), event.anchor)
            elif kind is yaml.MappingStartEvent:
                tree.open(Node({}, line, tag=event.tag), event.anchor)
            elif kind is yaml.SequenceStartEvent:
                tree.open(Node([], line, tag=event.tag), event.anchor)
            elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
                tree.close()
            elif kind is yaml.AliasEvent:
                tree.alias(event.anchor, line)
    except yaml.MarkedYAMLError as error:
        raise tree.refuse(*_explain(error, text)) from None
    except (yaml.YAMLError, UnicodeError):
        raise tree.refuse(None, "This is not valid YAML.", "Check its tags and escapes.") from None


def _explain(error: yaml.MarkedYAMLError, text: str) -> tuple[int, str, str]:
    """The line, cause and remedy of an error. The line is not quoted: it may hold a secret."""
    lines = text.splitlines() or [""]
    context, problem = error.context or "", error.problem or ""
    start = error.context_mark.line if error.context_mark else None
    index = error.problem_mark.line if error.problem_mark else 0
    if start is not None and ("quoted scalar" in context or "simple key" in context):
        index = start
    index = min(index, len(lines) - 1)
    above = next((at for at in reversed(range(index)) if lines[at].strip()), index)
    if ":\xa0" in lines[above]:  # A no-break space made that line run on into this one.
        index = above
    source = lines[index]
    if re.match(r" *\t", source):
        remedy = "The line is indented with a tab: use spaces."
    elif re.match(r"\s*[\xa0\u2000-\u200b\u3000\ufeff]", source) or ":\xa0" in source:
        remedy = "The line holds a no-break or invisible space: type plain spaces instead."
    elif source.startswith(("<<<<<<<", "=======", ">>>>>>>")):
        remedy = "This is a merge conflict marker: finish the merge."
    elif source.startswith("```"):
        remedy = "This is a Markdown fence: remove it."
    elif "escape" in problem or "hexdecimal" in problem:
        remedy = "In double quotes a backslash starts an escape: use single quotes."
    elif "flow" in context and "${" in source:
        remedy = "Inside [ ] or { }, put a value that holds ${ in quotes."
    elif re.search(r"![\w:]+ +!\w", source):
        remedy = "Two short tags cannot follow each other: write the first as `Fn::Name:`."
    elif "mapping values" in problem:
        remedy = "Check the indentation, and put a value that holds ': ' in quotes."
    elif "alias" in context or "cannot start any token" in problem:
        remedy = "Put a value that starts with *, &, %, @ or ` in quotes."
    elif start is not None and start != index and "flow" in context:
        remedy = f"Check the bracket that opens on line {start + 1}."
    else:
        remedy = "Check the indentation, quotes and brackets here and just above."
    return index + 1, f"This is not valid YAML: {f'{problem} {context}'.strip()}.", remedy
