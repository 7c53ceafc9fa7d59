"""Jinja that is sandboxed, strict and bounded in time and memory."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from jinja2 import StrictUndefined, Undefined, nodes, pass_context
from jinja2.exceptions import SecurityError
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

from phasegate.blueprints.problems import suggest

LONGEST_VALUE = 2_000_000
MOST_OPERATIONS = 200_000
# A large result counts as one more operation for each so many characters.
_CHARACTERS_PER_OPERATION = 100
# The size of what these filters and methods return grows with a number that they are given.
_PADDING = {"center", "ljust", "rjust", "zfill", "expandtabs", "indent", "batch", "slice"}
_PADDING |= {"tojson", "round", "to_bytes"}
_WIDE_FORMAT = re.compile(
    r"%(\(\w*\))?[-+ #0.]*(\d{5}|\*|\d+\.(\d{5}|\*))|(?<![^{}])[^{}:]*+:[^{}]*(\d{5}|\{)"
)
# The time that the patterns in `urlize` take grows with the square of a word's length, or faster.
_LONGEST_LINK = 500
_GROWING = (nodes.Concat, nodes.Filter, nodes.Add, nodes.List, nodes.Tuple, nodes.Dict)

_spent: ContextVar[float] = ContextVar("spent")


@contextmanager
def budget() -> Iterator[None]:
    """Starts a new count of operations, for one rendering."""
    token = _spent.set(0)
    try:
        yield
    finally:
        _spent.reset(token)


def _refuse_past(size: float) -> None:
    if size > LONGEST_VALUE:
        raise SecurityError(f"it makes a value of more than {LONGEST_VALUE:,} characters")


def _size(value: object) -> int:
    size, waiting = 0, [value]
    while waiting and size <= LONGEST_VALUE:
        part = waiting.pop()
        if isinstance(part, list | tuple | dict):
            size += len(part)
            waiting.extend(part.values() if isinstance(part, dict) else part)
        elif isinstance(part, int):
            size += part.bit_length() if part.bit_length() < 10_000 else LONGEST_VALUE + 1
        elif isinstance(part, str | bytes | range):
            size += len(part)
    return size


@pass_context
def _charged(_: Context | None, value: Any) -> Any:
    size = _size(value)
    _refuse_past(size)
    _spent.set(_spent.get() + 1 + size / _CHARACTERS_PER_OPERATION)
    if _spent.get() > MOST_OPERATIONS:
        raise SecurityError(f"it takes more than {MOST_OPERATIONS:,} operations")
    return value


@pass_context
def _each_charged(context: Context, items: Iterable[Any]) -> Iterator[Any]:
    return (_charged(context, item) for item in items)


def _check_arguments(name: str, subject: object, arguments: Sequence[object]) -> None:
    """Refuses, before it is made, a result that could fill the memory."""
    if name in _PADDING and any(isinstance(one, int) and abs(one) > 10_000 for one in arguments):
        raise SecurityError(f"'{name}' is given a number over 10,000")
    if name in ("format", "format_map") and _WIDE_FORMAT.search(str(subject)):
        raise SecurityError("a format is too wide")
    if name == "urlize" and any(len(word) > _LONGEST_LINK for word in str(subject).split()):
        raise SecurityError(f"'urlize' is given a word of more than {_LONGEST_LINK} characters")
    if name in ("replace", "join"):
        _refuse_past(_size(subject) * max(map(_size, arguments), default=0) / 50)


def _guarded(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    @pass_context
    def guarded(context: Context, subject: Any, *arguments: Any, **named: Any) -> Any:
        _check_arguments(name, subject, [*arguments, *named.values()])
        return context.call(function, subject, *arguments, **named)

    return guarded


def _from_json(text: object) -> Any:
    try:
        # A number stays as it was written, like every other value.
        return json.loads(str(text), parse_float=str)
    except json.JSONDecodeError as error:
        raise ValueError(f"from_json was given text that is not JSON ({error})") from None


class _Metering(NodeTransformer):
    """Charges each loop turn, and each result that can be larger than its parts."""

    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        node = super().generic_visit(node, *args, **kwargs)
        if isinstance(node, nodes.For):
            node.iter = self._through("_each_charged", node.iter)
        elif isinstance(node, nodes.AssignBlock):
            node.filter = self._through("_charged", node.filter, node.lineno)
        elif isinstance(node, _GROWING) and getattr(node, "ctx", "load") == "load":
            return self._through("_charged", node)
        return node

    @staticmethod
    def _through(name: str, node: nodes.Node | None, line: int = 0) -> nodes.Filter:
        return nodes.Filter(node, name, [], [], None, None, lineno=node.lineno if node else line)


class BoundedJinja(ImmutableSandboxedEnvironment):
    """A Jinja environment that limits its work. Every rendering must run inside `budget()`."""

    intercepted_binops = frozenset({"*", "**", "%"})

    def __init__(self, **options: Any) -> None:
        super().__init__(undefined=StrictUndefined, optimized=False, **options)
        # The same files and inputs must give the same deployment.
        del self.globals["lipsum"], self.filters["random"]
        for name in (_PADDING | {"format", "replace", "join", "urlize"}) & self.filters.keys():
            self.filters[name] = _guarded(name, self.filters[name])
        self.filters.update(from_json=_from_json, _charged=_charged, _each_charged=_each_charged)

    def compile(self, source: Any, name: Any = None, filename: Any = None, *rest: Any) -> Any:
        tree = self.parse(source, name, filename) if isinstance(source, str) else source
        tree = _Metering().visit(tree).set_environment(self)
        return super().compile(tree, name, filename, *rest)

    def getattr(self, obj: Any, attribute: str) -> Any:
        # Keys come first, so that an input may be called `items` or `values`.
        if isinstance(obj, Mapping) and attribute in obj:
            return obj[attribute]
        found = super().getattr(obj, attribute)
        if isinstance(obj, Mapping) and isinstance(found, Undefined):
            advice = suggest(attribute, map(str, obj))
            return self.undefined(f"There is no '{attribute}'. {advice}")
        return found

    def call(self, context: Context, function: Any, /, *arguments: Any, **named: Any) -> Any:
        method = getattr(function, "__wrapped__", function)
        if isinstance(subject := getattr(method, "__self__", None), str | bytes | int):
            _check_arguments(method.__name__, subject, [*arguments, *named.values()])
        return _charged(context, super().call(context, function, *arguments, **named))

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if operator == "%" and isinstance(left, str):
            _check_arguments("format", left, [])
        elif operator == "**" and isinstance(right, int):
            _refuse_past(_size(left) * right * 100)
        elif operator == "*" and isinstance(left, int) != isinstance(right, int):
            count, repeated = (left, right) if isinstance(left, int) else (right, left)
            _refuse_past(count * _size(repeated))
        return _charged(context, super().call_binop(context, operator, left, right))


def reason(error: Exception) -> str:
    """Why Jinja failed, as a sentence."""
    if isinstance(error, RecursionError):
        return "it nests too deeply."
    text = getattr(error, "message", None) or str(error) or type(error).__name__
    return text if text.endswith((".", "?")) else f"{text}."
