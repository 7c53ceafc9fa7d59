"""Unquoted YAML values that CloudFormation turns into something else."""

import re
from collections.abc import Iterator

from phasegate.blueprints.hazards.checked_stack import CheckedStack
from phasegate.blueprints.hazards.findings import Finding
from phasegate.blueprints.syntax.nodes import PLAIN, Node
from phasegate.blueprints.syntax.scalars import as_text, unquoted

_SECTIONS = ("Parameters", "Mappings", "Rules", "Conditions", "Resources", "Outputs", "Globals")
# Under these keys a value is text. Elsewhere, `yes` is likely meant as true and `0.50` as a number.
_FREE_TEXT = {"Tags", "Variables", "env", "Fn::Join", "Fn::Sub"}
_COMPARED = {"Default", "AllowedValues", "Value", "ParameterValue", "Fn::Equals", "Mappings"}
_FLAGS = {"PropagateAtLaunch", "NoEcho"}


def yaml_retyped(stack: CheckedStack) -> Iterator[Finding]:
    document = stack.template.source
    if document.is_json:
        return
    seen: set[Node] = set()
    for section in _SECTIONS:
        entries = document.root.child(section)
        if not entries or not entries.keys:
            continue
        for name, entry in entries.value.items():
            declared = stack.template.parameters.get(name, {}) if section == "Parameters" else {}
            for node, keys in _scalars(entry, (section,), seen):
                becomes = _becomes(node.value, keys, name, "Number" in str(declared.get("Type")))
                if declared and keys[-1] == "Default" and _compared_as_text(stack, name, node):
                    becomes = as_text(unquoted(node.value))
                if becomes:
                    if "NoEcho" in declared:
                        message = "This value is unquoted, so CloudFormation reads another value."
                    else:
                        message = f"Unquoted, {node.value} reaches AWS as {becomes}."
                    yield stack.report("yaml-retyped", "warning", name, node.line, message)


def _compared_as_text(stack: CheckedStack, parameter: str, default: Node) -> bool:
    """`Default: True` becomes "true", which a condition's quoted 'True' does not equal."""
    pair = [{"Ref": parameter}, default.value]
    conditions = str(stack.template.conditions)
    return default.value in ("True", "TRUE", "False", "FALSE") and (
        str(pair) in conditions or str(pair[::-1]) in conditions
    )


def _scalars(
    node: Node, keys: tuple[str, ...], seen: set[Node]
) -> Iterator[tuple[Node, tuple[str, ...]]]:
    if node in seen or keys[-1] == "AWS::CloudFormation::Designer":
        return
    seen.add(node)
    if node.tag and (function := node.function):
        keys = (*keys, function)
    if node.keys is not None:
        for key, child in node.value.items():
            if keys[0] == "Mappings":
                yield from _scalars(node.keys[key], keys, seen)
            yield from _scalars(child, (*keys, key), seen)
    elif isinstance(node.value, list):
        for child in node.value:
            yield from _scalars(child, keys, seen)
    elif node.style == PLAIN and not node.tag:
        yield node, keys


def _becomes(text: str, keys: tuple[str, ...], owner: str, numeric: bool) -> str | None:
    """What the value turns into, if that is a change that matters here."""
    value = unquoted(text)
    if isinstance(value, str):
        # YAML readers disagree on 089 and 1e3. CloudFormation has been seen to make them floats.
        return "a number" if re.fullmatch(r"0\d{2,}|\d+[eE]\d+", text) and not numeric else None
    if value is None or as_text(value) == text.removeprefix("+"):
        return None
    # Not everything under Environment is a variable: CodeBuild keeps boolean settings there too.
    variable = "Environment" in keys and (keys[-1] == "Value" or keys[-1].isupper())
    free_text = variable or not _FREE_TEXT.isdisjoint(keys)
    is_text = (
        free_text
        or keys[-1] in _COMPARED
        or keys[0] == "Mappings"
        or keys[-2:-1] == ("Parameters",)
    )
    if isinstance(value, bool):
        word = text.lower()
        if not _FLAGS.isdisjoint(keys):
            matters = False
        elif word in ("true", "false"):
            matters = free_text
        else:
            matters = is_text or word in ("on", "off")
    elif isinstance(value, float):
        # A number below 1 is taken for a price or a share, unless its name says "version".
        quantity = numeric or (value < 1 and "version" not in owner.lower())
        matters = (is_text and not quantity) or "version" in keys[-1].lower()
    else:
        matters = is_text or not re.fullmatch(r"0+[0-7]|0x.*|[\d_]*_[\d_]*", text)
    return as_text(value) if matters else None
