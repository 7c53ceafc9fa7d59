"""A template with its parameter values: what the rules ask their questions of."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from phasegate.blueprints.cfn.intrinsics import UNKNOWN, Evaluator, IntrinsicError, expand_for_each
from phasegate.blueprints.cfn.template import FOR_EACH, Template, as_list
from phasegate.blueprints.hazards.findings import Finding, Severity, finding
from phasegate.blueprints.syntax.scalars import as_text

Path = tuple[str | int, ...]

INSTANCE = "AWS::EC2::Instance"
GROUP = "AWS::AutoScaling::AutoScalingGroup"
WAIT_CONDITION = "AWS::CloudFormation::WaitCondition"
HANDLE = "AWS::CloudFormation::WaitConditionHandle"


class Stack:
    """With `parameters`, the deployment is known. With None, defaults are only the likely values,
    so a resource that they switch off is checked all the same."""

    def __init__(
        self,
        template: Template,
        parameters: Mapping[str, Any] | None = None,
        name: str = "",
        region: str = "",
    ) -> None:
        self.name, self.region = name, region
        self.given = parameters or {}
        # A blueprint's late value is a subclass of str that holds an expression.
        known = {key: value if type(value) is str else UNKNOWN for key, value in self.given.items()}
        # A finding may quote a value, so a secret one is never looked at.
        known |= {key: UNKNOWN for key, it in template.parameters.items() if flag(it.get("NoEcho"))}
        with suppress(IntrinsicError):  # cfn-lint reports a malformed loop.
            template = expand_for_each(template, known)
        self.template = template
        self._dependencies: dict[str, set[str]] = {}
        self.evaluator = Evaluator(template, known)
        self.types: dict[str, str] = {
            key: resource["Type"]
            for key, resource in template.resources.items()
            if parameters is None or self.exists(key) is not False
        }

    @property
    def hides_resources(self) -> bool:
        """Whether a transform, an include or a loop over unknown values may add some."""
        written = self.template.data.get("Resources") or ()
        transforms = set(self.template.transforms) - {"AWS::LanguageExtensions"}
        return bool(transforms) or any(name.startswith("Fn::") for name in written)

    def of_type(self, *types: str) -> list[str]:
        return [name for name, kind in self.types.items() if kind in types]

    def condition(self, name: str) -> bool | None:
        try:
            return self.evaluator.condition(name)
        except IntrinsicError:
            return None

    def exists(self, name: str) -> bool | None:
        condition = self.template.resources[name].get("Condition")
        return True if condition is None else self.condition(str(condition))

    def evaluate(self, node: Any) -> Any:
        try:
            value = self.evaluator.value(node)
        except IntrinsicError:
            return UNKNOWN
        return UNKNOWN if isinstance(value, str) and "{{resolve:" in value else value

    def find(self, name: str, *keys: str) -> tuple[Any, Path]:
        """A part of a resource as written, and its path, through any Fn::If that is decided.

        The part is None if it is absent, and UNKNOWN if a function hides it.
        """
        node, path = self.template.resources[name], ("Resources", name)
        found: Path = path
        for key in keys:
            if not isinstance(node, dict):
                return None, found
            if key not in node:
                hidden = any(other.startswith("Fn::") or other == "Ref" for other in node)
                return UNKNOWN if hidden else None, found
            node, found = self.branch(node[key], (*found, key))
        return node, found

    def branch(self, node: Any, path: Path) -> tuple[Any, Path]:
        match node:
            case {"Fn::If": [str(name), yes, no]} if (holds := self.condition(name)) is not None:
                return self.branch(yes if holds else no, (*path, "Fn::If", 1 if holds else 2))
            case {"Ref": "AWS::NoValue"}:
                return None, path
        return node, path

    def value(self, name: str, *keys: str) -> Any:
        return self.evaluate(self.find(name, *keys)[0])

    def number(self, name: str, *keys: str, default: int | None = None) -> int | None:
        """A whole number, the default if it is absent, or None if it is not known."""
        value = self.value(name, *keys)
        if value is None:
            return default
        whole = re.fullmatch(r"(\d{1,12})(?:\.0+)?", as_text(value))
        return int(whole[1]) if whole else None

    def dependencies(self, name: str) -> set[str]:
        if name not in self._dependencies:
            found = self.template.dependencies(name, self.condition)
            self._dependencies[name] = found & self.types.keys()
        return self._dependencies[name]

    def source_path(self, path: Path) -> Path:
        """The path in the user's file, where a resource may be written inside a loop."""
        if len(path) > 1 and self.template.source.locate(*path[:2])[0] is None:
            section = self.template.source.data.get(path[0])
            for pattern, written in _loop_entries(section, path[:1]):
                if re.fullmatch(pattern, str(path[1])):
                    return (*written, *path[2:])
        return path

    def line(self, name: str, *keys: str) -> int:
        return self.template.line(*self.source_path(self.find(name, *keys)[1]))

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


def flag(value: Any) -> bool:
    return as_text(value).lower() == "true"


def _loop_entries(section: Any, path: Path) -> Iterator[tuple[str, Path]]:
    for key, value in section.items() if isinstance(section, dict) else ():
        if key.startswith(FOR_EACH) and isinstance(value, list) and len(value) == 3:
            yield from _loop_entries(value[2], (*path, key, 2))
        elif "{" in key:
            yield ".*".join(map(re.escape, re.split(r"(?:[$&]\{[^}]*\})+", key))), (*path, key)
