"""What a step's template visibly exports and imports."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from phasegate.blueprints.cfn.intrinsics import UNKNOWN, Evaluator, IntrinsicError
from phasegate.blueprints.cfn.template import Template
from phasegate.blueprints.language.model import Step
from phasegate.blueprints.language.values import Late, Secret

# Unknown here, but the same on both sides of an import.
_SHARED = {name: f"${{{name}}}" for name in ("AWS::Region", "AWS::AccountId", "AWS::Partition")}


def evaluator(step: Step, template: Template, pseudo: Mapping[str, str] | None = None) -> Evaluator:
    """Works out as much of the template as is known before a run."""
    parameters = {
        name: UNKNOWN if isinstance(value, Late | Secret) else value
        for name, value in step.parameters.items()
    }
    known = {"AWS::StackName": step.stack} | ({"AWS::Region": step.region} if step.region else {})
    return Evaluator(template, parameters, pseudo={**(pseudo or {}), **known})


def exported_names(step: Step, template: Template) -> set[str]:
    return _names(step, template, "Export", template.outputs)


def imported_names(step: Step, template: Template) -> set[str]:
    entries = [*template.resources.values(), *template.outputs.values()]
    return _names(step, template, "Fn::ImportValue", entries)


def _names(step: Step, template: Template, key: str, tree: object) -> set[str]:
    if key.removeprefix("Fn::") not in template.text:
        return set()
    naming = evaluator(step, template, _SHARED)
    names = set()
    for node in _found(tree, key, evaluator(step, template)):
        with suppress(IntrinsicError):
            name = naming.value(node.get("Name", node) if isinstance(node, dict) else node)
            if isinstance(name, str):
                names.add(name)
    return names


def _found(node: object, key: str, known: Evaluator) -> Iterator[Any]:
    """The values under `key`, apart from those that a condition rules out."""

    def holds(condition: str) -> bool | None:
        with suppress(IntrinsicError):
            return known.condition(condition)
        return None

    match node:
        case {"Condition": str(condition)} if holds(condition) is False:
            pass
        case {"Fn::If": [str(condition), yes, no]} if holds(condition) is not None:
            yield from _found(yes if holds(condition) else no, key, known)
        case dict():
            for name, part in node.items():
                yield from [part] if name == key else []
                yield from _found(part, key, known)
        case list():
            for part in node:
                yield from _found(part, key, known)
