"""One stack of a copy, with as much of its template worked out as can be known beforehand."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from phasegate.blueprints.cfn.intrinsics import UNKNOWN, Evaluator, IntrinsicError, expand_for_each
from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.blueprints.language.values import Late, Secret
from phasegate.blueprints.rehearsal.resource_names import Scope, naming_properties, scope_of

# Stands for whatever comes from the copy's own resources. Unlike UNKNOWN, it spoils no string.
OWN = "<own>"


@dataclass(frozen=True)
class Place:
    partition: str
    account: str
    region: str


@dataclass(frozen=True)
class Placement:
    """Where a step's copy goes, and where its original is."""

    copy: Place
    original: Place


class CopiedStack:
    def __init__(self, blueprint: Blueprint, name: str, placement: Placement) -> None:
        self.name, self.step, self.placement = name, blueprint.steps[name], placement
        self.template = blueprint.template_to_send(name)
        values: dict[str, Any] = {
            key: UNKNOWN if isinstance(value, Late | Secret) else value
            for key, value in self.step.parameters.items()
        }
        from_ssm = {}
        for key, declared in self.template.parameters.items():
            # Its value is whatever SSM holds, which is not the copy's doing.
            if str(declared.get("Type")).startswith("AWS::SSM::Parameter::Value"):
                path = values.get(key, declared.get("Default"))
                values[key] = path if path is UNKNOWN else f"{{{{resolve:ssm:{path}}}}}"
                from_ssm[key] = UNKNOWN
        with suppress(IntrinsicError):
            self.template = expand_for_each(self.template, values)
        self.imports: set[str] = set()
        evaluator = partial(
            Evaluator,
            self.template,
            pseudo={
                "AWS::StackName": self.step.stack,
                "AWS::Partition": placement.copy.partition,
                "AWS::AccountId": placement.copy.account,
                "AWS::Region": placement.copy.region,
                "AWS::URLSuffix": "amazonaws.com",
            },
            ref=lambda _: OWN,
            attribute=lambda *_: OWN,
            import_value=self._import,
        )
        self._evaluator = evaluator(values)
        # A condition on a value from SSM may go either way.
        self._condition = evaluator(values | from_ssm).condition
        self.resources = {
            key: resource
            for key, resource in self.template.resources.items()
            if self.applies(resource)
        }

    def _import(self, name: str) -> str:
        self.imports.add(name)
        return OWN  # an import from outside is reported once, as an import

    def applies(self, entry: Mapping[str, Any]) -> bool:
        with suppress(IntrinsicError):
            condition = entry.get("Condition")
            return not isinstance(condition, str) or self._condition(condition) is not False
        return True

    def texts(self, node: Any, path: str = "") -> Iterator[str]:
        """The known strings at a dotted path. Where a condition is unknown, both branches'."""
        match node:
            case list():
                for part in node:
                    yield from self.texts(part, path)
            case {"Fn::If": [str(condition), yes, no]}:
                yield from self.texts(self._branches(condition, yes, no), path)
            case dict() if path:
                key, _, rest = path.partition(".")
                yield from self.texts(node.get(key), rest)
            case dict() if not _is_function(node):
                yield from self.texts(list(node.values()))
            case dict():
                with suppress(IntrinsicError):
                    yield from self.texts(self._evaluator.value(node))
            case str() if node and not path:
                yield node

    def all_texts(self, node: Any) -> Iterator[str]:
        """Like `texts`, but also inside what is encoded or cannot be worked out as a whole."""
        match node:
            case {"Fn::Base64": inner} | {"Fn::Select": inner}:
                yield from self.all_texts(inner)
            case list():
                for part in node:
                    yield from self.all_texts(part)
            case {"Fn::If": [str(condition), yes, no]}:
                yield from self.all_texts(self._branches(condition, yes, no))
            case dict() if not _is_function(node):
                yield from self.all_texts(list(node.values()))
            case dict():
                parts = (one for one in self.all_texts([*node.values()]) if "${" not in one)
                yield from list(self.texts(node)) or parts
            case str():
                yield node

    def _branches(self, condition: str, yes: Any, no: Any) -> list[Any]:
        with suppress(IntrinsicError):
            if (holds := self._condition(condition)) is not None:
                return [yes if holds else no]
        return [yes, no]

    def names(self) -> Iterator[tuple[str, str, Scope, Any]]:
        """Each name that the template chooses: logical id, name, scope and how it was written."""
        for key, resource in self.resources.items():
            kind, properties = str(resource.get("Type")), resource.get("Properties")
            for path in naming_properties(kind):
                written = properties.get(path.partition(".")[0]) if type(properties) is dict else ""
                for name in self.texts(properties, path):
                    yield key, name, scope_of(kind), written

    def exports(self) -> Iterator[tuple[str, str, Any]]:
        for key, output in self.template.outputs.items():
            if isinstance(output, dict) and self.applies(output):
                for name in self.texts(output, "Export.Name"):
                    yield key, name, output.get("Export")


def _is_function(node: Mapping[str, Any]) -> bool:
    return len(node) == 1 and all(key == "Ref" or key.startswith("Fn::") for key in node)
