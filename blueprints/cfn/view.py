"""A template together with its parameter values and its place."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from types import MappingProxyType
from typing import Any, NamedTuple

from phasegate.blueprints.cfn.intrinsics import UNKNOWN, Evaluator, IntrinsicError, expand_for_each
from phasegate.blueprints.cfn.place import Place
from phasegate.blueprints.cfn.template import Template
from phasegate.blueprints.syntax.documents import Keys
from phasegate.blueprints.syntax.scalars import as_text


@dataclass(frozen=True)
class Resolvers:
    """Supply the values that exist only in a deployed stack. Any that is left out is UNKNOWN."""

    ref: Callable[[str], Any] | None = None
    """Answers a Ref to a resource, given its logical id."""
    attribute: Callable[[str, str], Any] | None = None
    """Answers Fn::GetAtt, given a logical id and an attribute's name."""
    import_value: Callable[[str], Any] | None = None
    """Answers Fn::ImportValue, given an export's name."""
    pseudo_parameters: Mapping[str, str] = field(default_factory=dict)
    """Stand in for the pseudo parameters that the place does not know."""


class Found(NamedTuple):
    """A part of a template as it is written, and the path to it."""

    node: Any
    path: Keys


_NOWHERE = Place()
_NO_RESOLVERS = Resolvers()


class TemplateView:
    """Answers questions about a template as far as the known values allow.

    A parameter that is not in `values` takes its default. An intrinsic function that is malformed
    counts as unknown, which leaves it to CloudFormation to explain the mistake.

    Making a view costs nothing. `values` is never iterated, and a value is read or a resolver is
    called only when an answer depends on it, so either may call AWS.
    """

    def __init__(
        self,
        template: Template,
        values: Mapping[str, Any] = MappingProxyType({}),
        place: Place = _NOWHERE,
        resolvers: Resolvers = _NO_RESOLVERS,
    ) -> None:
        self.template = template
        self.values = values
        self.place = place
        self.resolvers = resolvers

    @cached_property
    def expanded(self) -> "TemplateView":
        """The view with Fn::ForEach written out, as far as the parameter values allow.

        If a loop is malformed, the template stays as it is.
        """
        try:
            template = expand_for_each(self.template, self.values)
        except IntrinsicError:
            return self
        if template is self.template:
            return self
        return TemplateView(template, self.values, self.place, self.resolvers)

    def value(self, node: Any) -> Any:
        """The node with its intrinsic functions evaluated. AWS::NoValue gives None."""
        try:
            return self._evaluator.value(node)
        except (IntrinsicError, RecursionError):  # Resolvers may lead back to each other.
            return UNKNOWN

    def condition(self, name: str) -> bool | None:
        """Whether a condition holds, or None if that is not known."""
        try:
            return self._evaluator.condition(name)
        except IntrinsicError:
            return None

    def exists(self, logical_id: str) -> bool | None:
        """Whether the stack has the resource, or None if its Condition is not known."""
        resource = self.template.resources.get(logical_id)
        if resource is None:
            return False
        condition = resource.get("Condition")
        return True if condition is None else self.condition(str(condition))

    def may_exist(self, logical_id: str) -> bool:
        return self.exists(logical_id) is not False

    def of_type(self, *types: str) -> list[str]:
        """The logical ids of the resources of these types that may exist."""
        return [name for name in self.template.of_type(*types) if self.may_exist(name)]

    def dependencies(self, logical_id: str) -> set[str]:
        """The resources that may exist and that CloudFormation creates before this one."""
        names = self.template.dependencies(logical_id, self.condition)
        return {name for name in names if self.may_exist(name)}

    def find(self, logical_id: str, *keys: str) -> Found:
        """A part of a resource as it is written, through any Fn::If that is decided.

        The node is None if the part is absent, and UNKNOWN if an intrinsic function hides it.
        """
        node = self.template.resources.get(logical_id)
        path: Keys = ("Resources", logical_id)
        for key in keys:
            if not isinstance(node, dict):
                return Found(None, path)
            if key not in node:
                is_hidden = any(other.startswith("Fn::") or other == "Ref" for other in node)
                return Found(UNKNOWN if is_hidden else None, path)
            node, path = self.branch(node[key], (*path, key))
        return Found(node, path)

    def branch(self, node: Any, path: Keys) -> Found:
        """The branch that a decided Fn::If takes. AWS::NoValue gives None."""
        match node:
            case {"Fn::If": [str(name), yes, no]} if (holds := self.condition(name)) is not None:
                return self.branch(yes if holds else no, (*path, "Fn::If", 1 if holds else 2))
            case {"Ref": "AWS::NoValue"}:
                return Found(None, path)
        return Found(node, path)

    def value_at(self, logical_id: str, *keys: str) -> Any:
        """The value of a part of a resource, or None if it is absent."""
        return self.value(self.find(logical_id, *keys).node)

    def number(self, logical_id: str, *keys: str, default: int | None = None) -> int | None:
        """A whole number in a resource, the default if it is absent, or None if it is not known."""
        value = self.value_at(logical_id, *keys)
        if value is None:
            return default
        whole = re.fullmatch(r"(\d{1,12})(?:\.0+)?", as_text(value))
        return int(whole[1]) if whole else None

    @cached_property
    def _evaluator(self) -> Evaluator:
        return Evaluator(
            self.template,
            self.values,
            pseudo={**self.resolvers.pseudo_parameters, **self.place.pseudo_parameters},
            ref=self.resolvers.ref,
            attribute=self.resolvers.attribute,
            import_value=self.resolvers.import_value,
        )
