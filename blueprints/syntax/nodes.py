"""The tree that YAML and JSON are both read into, with the limits on its size."""

from dataclasses import dataclass, field
from typing import Any

from phasegate.blueprints.problems import InputError, Problem

MAX_DEPTH = 100
MAX_VALUES = 500_000
MAX_CHARACTERS = 16_000_000

PLAIN = ""
# Text pasted from a web page brings these, and YAML takes them for letters.
_FALSE_SPACES = ("\xa0", "\u2002", "\u2003", "\u200b", "\u3000", "\ufeff")


@dataclass(slots=True, eq=False)
class Node:
    """A scalar, list or mapping, and how it was written. An alias shares its anchor's node."""

    value: Any
    """A str, a list of nodes, or a dict of nodes."""
    line: int
    style: str = PLAIN
    """A scalar's quote, or its block indicator."""
    tag: str | None = None
    keys: dict[str, "Node"] | None = None
    """A mapping's keys, as written."""
    # These three measure the node as it would be with its aliases expanded.
    depth: int = 0
    values: int = 1
    characters: int = 0

    def child(self, part: str | int) -> "Node | None":
        found: Node | None = None
        if isinstance(self.value, dict):
            found = self.value.get(str(part))
        elif isinstance(self.value, list) and isinstance(part, int) and 0 <= part < len(self.value):
            found = self.value[part]
        return found

    @property
    def function(self) -> str | None:
        """The long name of the node's short tag: `Fn::Sub` for `!Sub`."""
        if not self.tag or self.tag == "!" or not self.tag.startswith("!"):
            return None
        name = self.tag[1:]
        return name if name in ("Ref", "Condition") or "::" in name else f"Fn::{name}"


@dataclass(slots=True)
class _OpenCollection:
    node: Node
    anchor: str | None
    key: Node | None = None
    merged: list[Node] = field(default_factory=list)


class TreeBuilder:
    """Builds the tree from a stream of values. It never recurses, so no depth can crash it."""

    def __init__(self, file: str) -> None:
        self.file = file
        self.roots: list[Node] = []
        self.duplicates: list[Problem] = []
        self.has_aliases = False
        self._open: list[_OpenCollection] = []
        self._anchors: dict[str, Node] = {}
        self._values = 0
        self._characters = 0

    def refuse(self, line: int | None, message: str, remedy: str) -> InputError:
        return InputError(Problem(self.file, line, message, remedy))

    def scalar(self, node: Node, anchor: str | None = None) -> None:
        node.characters = len(node.value)
        if anchor:
            self._anchors[anchor] = node
        self._count(node, node.line)
        self._attach(node)

    def alias(self, anchor: str, line: int) -> None:
        node = self._anchors.get(anchor)
        if node is None:
            raise self.refuse(
                line,
                "A value that starts with * is an alias, and no finished anchor has this name.",
                "Put the value in quotes, or define the &anchor before it and outside it.",
            )
        self.has_aliases = True
        self._count(node, line)
        self._attach(node)

    def open(self, node: Node, anchor: str | None = None) -> None:
        node.depth = 1
        if isinstance(node.value, dict):
            node.keys = {}
        self._count(node, node.line)
        self._open.append(_OpenCollection(node, anchor))

    def close(self) -> None:
        done = self._open.pop()
        node = done.node
        for source in done.merged:
            assert node.keys is not None and source.keys is not None
            for key, value in source.value.items():
                if key not in node.value:
                    node.value[key], node.keys[key] = value, source.keys[key]
        if done.anchor:
            self._anchors[done.anchor] = node
        self._attach(node)

    def _count(self, node: Node, line: int) -> None:
        self._values += node.values
        self._characters += node.characters
        if len(self._open) + node.depth > MAX_DEPTH:
            raise self.refuse(line, f"Values nest more than {MAX_DEPTH} deep.", "Flatten them.")
        if self._values > MAX_VALUES or self._characters > MAX_CHARACTERS:
            raise self.refuse(
                line,
                f"With its aliases expanded, the file is past the limit of {MAX_VALUES:,} values "
                f"or {MAX_CHARACTERS:,} characters.",
                "Split it up, or use fewer aliases of aliases.",
            )

    def _attach(self, node: Node) -> None:
        if not self._open:
            self.roots.append(node)
            return
        top = self._open[-1]
        parent = top.node
        parent.values += node.values
        parent.characters += node.characters
        if node.depth >= parent.depth:
            parent.depth = node.depth + 1
        if parent.keys is None:
            parent.value.append(node)
        elif top.key is None:
            if not isinstance(node.value, str) or node.function:
                raise self.refuse(
                    node.line,
                    "A key must be plain text, but this is a list, a mapping or a tag.",
                    "If the value starts with {{, put it in quotes.",
                )
            if node.style == PLAIN and node.value.startswith(_FALSE_SPACES):
                raise self.refuse(
                    node.line,
                    "This key starts with a no-break or invisible space, which does not indent it.",
                    "Type plain spaces instead.",
                )
            top.key = node
        else:
            key, top.key = top.key, None
            if key.value == "<<" and key.style == PLAIN:
                top.merged += self._to_merge(key, node)
                return
            if first := parent.keys.get(key.value):
                message = f"The key '{key.value}' is already on line {first.line}."
                self.duplicates.append(Problem(self.file, key.line, message, "Keep only one."))
            parent.value[key.value], parent.keys[key.value] = node, key

    def _to_merge(self, key: Node, node: Node) -> list[Node]:
        sources: list[Node] = node.value if isinstance(node.value, list) else [node]
        if any(source.keys is None or source.function for source in sources):
            raise self.refuse(key.line, "Only mappings can be merged.", "Write `<<: *anchor`.")
        self.has_aliases = True
        return sources
