"""`steps.NAME.stack`. It is known before a run, and differs only in a rehearsal's copy."""

from collections.abc import Mapping
from typing import Self, TypeVar

from phasegate.blueprints.language.expressions import Unsupplied
from phasegate.blueprints.language.model import Step
from phasegate.blueprints.language.values import Late, Reference, Resolver, references, with_texts

T = TypeVar("T")


class _Named(str):
    """A text with stacks' names in it. It keeps its expression, so that a copy can have others."""

    written: Late

    def __deepcopy__(self, memo: object) -> Self:
        return self


class _PartlyNamed(Late, _Named):
    """One that still needs other values."""


def name_stacks(steps: Mapping[str, Step]) -> dict[str, Step]:
    """The steps with the names filled in. Each comes after those whose stacks it names."""
    stacks = {name: step.stack for name, step in steps.items() if step.stack}
    named = {}
    for name, step in steps.items():
        used = {one.step for one in references(step) if one.kind == "stack"} & stacks.keys()
        after = [*step.after, *sorted(used - {name, *step.after})]
        named[name] = with_stack_names(step, stacks).model_copy(update={"after": after})
    return named


def with_stack_names(value: T, stacks: Mapping[str, str]) -> T:
    """`stacks` are by step. A reference to another step is left for the checks to report."""
    return with_texts(value, lambda text: _named(text, stacks))


def _named(text: str, stacks: Mapping[str, str]) -> str:
    late = text.written if isinstance(text, _Named) else text
    if not isinstance(late, Late) or isinstance(late, Unsupplied):
        return text
    known = [one for one in late.references if one.kind == "stack" and one.step in stacks]
    if not known:
        return text

    def fill(resolver: Resolver) -> str:
        def resolve(reference: Reference) -> str:
            return stacks[reference.step] if reference in known else resolver(reference)

        return late.fill(resolve)

    others = tuple(one for one in late.references if one not in known)
    named = _PartlyNamed(late, others, fill) if others else _Named(fill(str))
    named.written = late
    return named
