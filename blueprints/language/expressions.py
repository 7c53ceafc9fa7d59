"""`${{ }}` in a single value of a blueprint."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import product
from typing import Any, cast

from jinja2 import StrictUndefined, Undefined, nodes

from phasegate.blueprints.language.jinja import BoundedJinja, budget, reason
from phasegate.blueprints.language.values import Absent, Late, Reference, Resolver
from phasegate.blueprints.problems import InputError, Problem, suggest

_STRING = r"""(?<!\\)(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
_OPENING = re.compile(r"\$\{\{(?!resolve:)")
_MISTYPED = re.compile(r"(?:\$\{|\{\{)\s*((?:inputs|steps)\.[\w.-]+)")
_MISTYPED_ENVIRONMENT = re.compile(r"(?:\$\{|\{\{)\s*(environment\.name)\b")
_TOKEN = re.compile(rf"{_STRING}|[{{}}]", re.DOTALL)
# A link is one `.db` or `['outputs']` in `steps.db['outputs'].Name`. A name that is followed by an
# opening parenthesis is a method, and not a link.
_LINK = re.compile(r"""\.(\w+(?:-\w+)*)(?![\w(]|-\w)|\[\s*['"]([^'"]+)['"]\s*\]""")
_NAMES = re.compile(
    rf"{_STRING}|(?<![\w.])(?P<root>steps|inputs)\b(?P<links>(?:{_LINK.pattern})*)", re.DOTALL
)
_FORMS = (
    "Write steps.STEP.outputs.NAME, steps.STEP.stack, steps.STEP.resources.NAME.id or "
    "….NAME.ATTRIBUTE."
)

NO_ENVIRONMENTS = "Add 'environments' to the blueprint, or use an input."

Locate = Callable[[str, str], Problem]


class _ExpressionError(Exception):
    """An expression is malformed. The arguments are a message and a remedy."""


@dataclass(frozen=True)
class Reading:
    """What a text's expressions use, found without working them out."""

    inputs: frozenset[str]
    uses_environment: bool
    references: tuple[Reference, ...]
    # The text with `*` for each expression.
    pattern: str


@dataclass(frozen=True)
class _Compiled:
    evaluate: Callable[..., Any]
    # An undefined name that it uses, if there is one.
    unknown: str
    # The keys that it takes from each. None stands for one that is computed, or for all of them.
    input_keys: frozenset[str | None]
    environment_keys: frozenset[str | None]


class _NotFound(Exception):
    """Carries a lookup's own error out through Jinja, which would swallow some kinds."""

    def __init__(self, error: Exception) -> None:
        self.error = error


@dataclass(frozen=True)
class _Found:
    """An expression's references. One is looked up only if the expression comes to it."""

    references: tuple[Reference, ...]
    lookup: Resolver

    def __getitem__(self, index: int) -> str | Undefined:
        try:
            return self.lookup(self.references[index])
        except Absent as error:
            return _Missing(error)
        except Exception as error:
            raise _NotFound(error) from None


class _Missing(StrictUndefined):
    """`default` and `is defined` can ask about it. Any other use raises the lookup's error."""

    def __init__(self, error: Absent) -> None:
        super().__init__(exc=cast(Any, lambda _: _NotFound(error)))

    def __repr__(self) -> str:
        return str(self)


@dataclass(frozen=True)
class _Expression:
    written: str
    compiled: _Compiled
    references: tuple[Reference, ...]
    inputs: tuple[str, ...]
    environment: str

    def text(self, inputs: Mapping[str, Any], lookup: Resolver, locate: Locate) -> str:
        found = _Found(self.references, lookup)
        try:
            with budget():
                names = {"inputs": inputs, "environment": {"name": self.environment}}
                return as_text(self.compiled.evaluate(**names, _found=found))
        except _NotFound as stopped:
            raise stopped.error from None
        except Exception as error:  # A filter or a method may raise anything.
            message = f"{self.written} cannot be worked out: {reason(error)}"
            raise InputError(locate(message, "Correct the expression.")) from None


class Unsupplied(Late):
    """A value that needs an input which was not given."""

    inputs: tuple[str, ...]


def has_expression(text: str) -> bool:
    """Whether the text holds an expression, even a mistyped one, which must not reach AWS."""
    return any(one.search(text) for one in (_OPENING, _MISTYPED, _MISTYPED_ENVIRONMENT))


def as_text(value: object) -> str:
    """A result as CloudFormation takes it: `true`, `3`, `a,b`."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str | int | float | Undefined):
        return str(value)
    if isinstance(value, Mapping):
        raise ValueError("it gives a mapping. Pick one key, or add | tojson")
    if isinstance(value, Iterable):
        return ",".join(as_text(item) for item in value)
    raise ValueError("it gives a function" if callable(value) else "it gives no value")


def read(text: str, declared: Collection[str], locate: Locate, environment: str = "") -> Reading:
    """An expression that computes an input's name counts as using every input."""
    parts = _parts(text, declared, locate, environment)
    expressions = [part for part in parts if isinstance(part, _Expression)]
    keys = {key for part in expressions for key in part.compiled.input_keys}
    return Reading(
        inputs=frozenset(name for name in declared if name in keys or None in keys),
        uses_environment=any(part.compiled.environment_keys for part in expressions),
        references=tuple(one for part in expressions for one in part.references),
        pattern="".join(part if isinstance(part, str) else "*" for part in parts),
    )


def evaluate(
    text: str,
    inputs: Mapping[str, Any],
    declared: Collection[str],
    locate: Locate,
    environment: str = "",
) -> str:
    """The text with its expressions filled in, or a Late if that cannot be done yet."""
    parts = _parts(text, declared, locate, environment)
    expressions = [part for part in parts if isinstance(part, _Expression)]
    references = tuple(dict.fromkeys(one for part in expressions for one in part.references))
    absent = tuple(name for part in expressions for name in part.inputs if name not in inputs)

    def fill(lookup: Resolver) -> str:
        if absent:
            remedy = f"Pass -i {absent[0]}=VALUE."
            raise InputError(locate(f"The input '{absent[0]}' was not given.", remedy))
        texts, errors = [], []
        for part in parts:
            try:
                texts.append(part if isinstance(part, str) else part.text(inputs, lookup, locate))
            except Exception as error:
                errors.append(error)
        if errors:  # A value that will never be there matters more than one that comes later.
            raise next((one for one in errors if isinstance(one, Absent)), errors[0])
        return "".join(texts)

    if absent:
        unsupplied = Unsupplied(text, references, fill)
        unsupplied.inputs = absent
        return unsupplied
    return Late(text, references, fill) if references else fill(str)


def _parts(
    text: str, declared: Collection[str], locate: Locate, environment: str
) -> list[str | _Expression]:
    try:
        return _parse(text, declared, environment)
    except _ExpressionError as error:
        raise InputError(locate(*error.args)) from None


def _parse(text: str, declared: Collection[str], environment: str) -> list[str | _Expression]:
    parts: list[str | _Expression] = []
    position = 0
    while opening := _OPENING.search(text, position):
        end = _closing(text, opening.end())
        expression = _expression(text[opening.start() : end], declared, environment)
        parts += [text[position : opening.start()], expression]
        position = end
    parts.append(text[position:])
    # Without `environments`, {{ environment.name }} can only be text for some other tool.
    mistakes = [_MISTYPED, _MISTYPED_ENVIRONMENT] if environment else [_MISTYPED]
    for part, mistake in product(parts, mistakes):
        if isinstance(part, str) and (mistyped := mistake.search(part)):
            message = f"{mistyped[1]} stands in the wrong brackets."
            raise _ExpressionError(message, f"Write ${{{{ {mistyped[1]} }}}}.")
    return parts


def _closing(text: str, start: int) -> int:
    depth = 0
    for token in _TOKEN.finditer(text, start):
        if depth == 0 and text.startswith("}}", token.start()):
            return token.start() + 2
        depth += {"{": 1, "}": -1}.get(token[0], 0)
    raise _ExpressionError(
        "A ${{ is never closed.", "End it with }}, or write ${{ '${{' }} for text."
    )


def _expression(written: str, declared: Collection[str], environment: str) -> _Expression:
    """Compiles one expression.

    Its references to steps are found in the text and not by running it, so that the order of the
    steps is known before any of them has a value.
    """
    references: list[Reference] = []
    inputs: list[str] = []

    def replace(match: re.Match[str]) -> str:
        links = [dotted or quoted for dotted, quoted in _LINK.findall(match["links"] or "")]
        if match["root"] == "steps":
            references.append(_reference(match[0], links))
            return f"_found[{len(references) - 1}]"
        if not links:
            return match[0]
        name, rest = _input(links[0], declared)
        inputs.append(name)
        return f"inputs[{name!r}]{rest}" + _LINK.sub("", match["links"], count=1)

    source = _NAMES.sub(replace, written[3:-2]).strip()
    try:
        compiled = _compile(source)
    except Exception as error:
        message = f"{written} is not a valid expression: {reason(error)}"
        raise _ExpressionError(message, "It is written in Jinja, like ${{ inputs.env }}.") from None
    unknown = compiled.unknown
    if compiled.environment_keys == {"name"}:
        if not environment:
            message = f"{written} uses environment.name, but there are no 'environments'."
            raise _ExpressionError(message, NO_ENVIRONMENTS)
    elif compiled.environment_keys:
        if environment and "environment" not in declared:
            message = f"{written} uses 'environment', which has only a name."
            raise _ExpressionError(message, "Write environment.name.")
        unknown = "environment"
    if unknown:
        remedy = suggest(unknown, ["inputs", "steps", *(["environment"] if environment else [])])
        if unknown in declared:
            remedy = f"Did you mean 'inputs.{unknown}'?"
        raise _ExpressionError(f"{written} uses '{unknown}', which is not defined.", remedy)
    return _Expression(written, compiled, tuple(references), tuple(inputs), environment)


def _input(link: str, declared: Collection[str]) -> tuple[str, str]:
    """The input's name and the rest of the link, since `inputs.size-1` may be a subtraction."""
    if link in declared:
        return link, ""
    if (subtraction := re.fullmatch(r"(.+)(-\d+)", link)) and subtraction[1] in declared:
        return subtraction[1], subtraction[2]
    remedy = suggest(link, declared) if declared else "Declare it under 'inputs'."
    raise _ExpressionError(f"There is no input '{link}'.", remedy)


def _reference(written: str, links: list[str]) -> Reference:
    match links:
        case [step, "outputs", name]:
            return Reference(step, "outputs", name)
        case [step, "stack"]:
            return Reference(step, "stack")
        case [step, "resources", name, *attribute] if attribute:
            return Reference(step, "resources", name, ".".join(attribute))
    raise _ExpressionError(
        f"'{written}' does not name an output or a resource's attribute.", _FORMS
    )


@cache
def _jinja() -> BoundedJinja:
    return BoundedJinja()


@lru_cache(maxsize=1024)
def _compile(source: str) -> _Compiled:
    jinja = _jinja()
    compiled = jinja.compile_expression(source, undefined_to_none=False)
    tree = jinja.parse(f"{{{{ {source} }}}}")
    used = {node.name for node in tree.find_all(nodes.Name)}
    return _Compiled(
        compiled,
        unknown=min(used - {"inputs", "environment", "_found", *jinja.globals}, default=""),
        input_keys=frozenset(_keys_taken(tree, "inputs")),
        environment_keys=frozenset(_keys_taken(tree, "environment")),
    )


def _keys_taken(node: nodes.Node, root: str) -> Iterator[str | None]:
    """The x of each `root.x`, `root['x']` and `root.get('x')`, and None for any other use."""
    children = list(node.iter_child_nodes())
    match node:
        case nodes.Call(
            node=nodes.Getattr(node=nodes.Name(name=name), attr="get"),
            args=[nodes.Const(value=str(key)), *_],
        ) if name == root:
            yield key
            children = children[1:]
        case (
            nodes.Getitem(node=nodes.Name(name=name), arg=nodes.Const(value=str(key)))
            | nodes.Getattr(node=nodes.Name(name=name), attr=str(key))
        ) if name == root:
            yield key
            children = []
        case nodes.Call(node=nodes.Getattr(node=nodes.Name(name=name))) | nodes.Name(name=name) if (
            name == root
        ):
            yield None
    for child in children:
        yield from _keys_taken(child, root)
