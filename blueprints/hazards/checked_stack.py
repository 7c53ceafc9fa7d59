"""The stack that the rules of `check` ask their questions of."""

import glob
import re
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any

from phasegate.blueprints.cfn.data import has_dynamic_reference
from phasegate.blueprints.cfn.intrinsics import UNKNOWN
from phasegate.blueprints.cfn.nesting import view_inside
from phasegate.blueprints.cfn.template import FOR_EACH, Template, as_list
from phasegate.blueprints.cfn.view import TemplateView
from phasegate.blueprints.hazards.findings import Finding, Severity, finding
from phasegate.blueprints.syntax.documents import Keys


class CheckedStack(TemplateView):
    """A view that keeps secrets out of findings, and that knows the lines of the user's file.

    If `parameters` is None, the defaults are only the likely values, so a resource that they
    switch off is checked all the same. Pseudo parameters are always unknown: the rules recognise
    `AWS::StackName` and the like by name.
    """

    def __init__(
        self,
        template: Template,
        parameters: Mapping[str, Any] | None = None,
        name: str = "",
        region: str = "",
    ) -> None:
        self.name, self.region = name, region
        self.given = parameters or {}
        self._checks_every_resource = parameters is None
        self._dependencies: dict[str, set[str]] = {}
        # The stack that nests this one and the logical id there, and those that it nests.
        self.parent: tuple[CheckedStack, str] | None = None
        self.children: dict[str, CheckedStack] = {}
        known = {key: value if _is_plain(value) else UNKNOWN for key, value in self.given.items()}
        # A finding may quote a value, so a secret one is never looked at.
        known |= dict.fromkeys(template.no_echo_parameters, UNKNOWN)
        super().__init__(TemplateView(template, known).expanded.template, known)

    def nest(self, logical_id: str, child: Template) -> "CheckedStack":
        values = view_inside(self, logical_id, child).values
        stack = CheckedStack(child, values, f"{self.name}.{logical_id}", self.region)
        stack.parent, self.children[logical_id] = (self, logical_id), stack
        return stack

    def family(self) -> Iterator["CheckedStack"]:
        yield self
        for child in self.children.values():
            yield from child.family()

    @cached_property
    def types(self) -> dict[str, str]:
        """The type of each resource that is checked, by logical id."""
        resources = self.template.resources.items()
        return {name: resource["Type"] for name, resource in resources if self.may_exist(name)}

    @property
    def hides_resources(self) -> bool:
        """Whether a transform, an include or a loop over unknown values may add some."""
        written = self.template.data.get("Resources") or ()
        transforms = set(self.template.transforms) - {"AWS::LanguageExtensions"}
        return bool(transforms) or any(name.startswith("Fn::") for name in written)

    def may_exist(self, logical_id: str) -> bool:
        return self._checks_every_resource or super().may_exist(logical_id)

    def value(self, node: Any) -> Any:
        """A dynamic reference is UNKNOWN too, since CloudFormation has yet to resolve it."""
        value = super().value(node)
        return UNKNOWN if isinstance(value, str) and has_dynamic_reference(value) else value

    def dependencies(self, logical_id: str) -> set[str]:
        # Some rules ask this for every pair of resources.
        if logical_id not in self._dependencies:
            self._dependencies[logical_id] = super().dependencies(logical_id)
        return self._dependencies[logical_id]

    def source_path(self, path: Keys) -> Keys:
        """The path in the user's file, where a resource may be written inside a loop."""
        if len(path) > 1 and self.template.source.locate(*path[:2])[0] is None:
            section = self.template.source.data.get(path[0])
            for pattern, written in _loop_entries(section, path[:1]):
                if fnmatchcase(str(path[1]), pattern):
                    return (*written, *path[2:])
        return path

    def line(self, name: str, *keys: str) -> int:
        return self.template.line(*self.source_path(self.find(name, *keys).path))

    def report(
        self, rule: str, severity: Severity, name: str, line: int, message: str, fix: str = ""
    ) -> Finding:
        return finding(rule, severity, self.template.file, line, name, message, fix)

    def ignores(self, rule: str, name: str) -> bool:
        """Whether the resource's Metadata, or the template's, suppresses a rule."""
        for owner in (self.template.resources.get(name), self.template.data):
            match owner:
                case {"Metadata": {"phasegate": {"ignore": rules}}} if rule in as_list(rules):
                    return True
        return False


def _is_plain(value: object) -> bool:
    """A value from another step is a subclass of str too. It holds an expression."""
    return isinstance(value, str) and not hasattr(value, "references")


def _loop_entries(section: Any, path: Keys) -> Iterator[tuple[str, Keys]]:
    """For each resource in a loop: a pattern for the logical ids that it makes, and its path."""
    for key, value in section.items() if isinstance(section, dict) else ():
        if key.startswith(FOR_EACH) and isinstance(value, list) and len(value) == 3:
            yield from _loop_entries(value[2], (*path, key, 2))
        elif "{" in key:
            yield "*".join(map(glob.escape, re.split(r"[$&]\{[^{}]*\}", key))), (*path, key)
