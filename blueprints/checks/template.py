"""Checks a step against its template, for what AWS would refuse only during a deployment."""

import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import timedelta
from typing import Any

from phasegate.blueprints.cfn.capabilities import needed_capability
from phasegate.blueprints.cfn.data import dig, has_dynamic_reference
from phasegate.blueprints.cfn.signals import WAIT_CONDITION_TIMEOUT, timeout_limits
from phasegate.blueprints.cfn.template import LARGEST_TEMPLATE
from phasegate.blueprints.durations import parse_duration, spoken
from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.blueprints.language.expressions import as_text
from phasegate.blueprints.language.values import Late, Secret
from phasegate.blueprints.patterns import TooSlowError, first_mismatch
from phasegate.blueprints.problems import Problem, suggest
from phasegate.blueprints.syntax.documents import Keys

_LONGEST_PARAMETER = 4096
_MOST_OUTPUTS = 200


def parameter_names(blueprint: Blueprint, name: str) -> Iterator[Problem]:
    given, template = blueprint.steps[name].parameters, blueprint.templates[name]
    keys = ("steps", name, "parameters")
    # A macro cannot add parameters, so the list is complete unless it holds a function itself.
    is_complete = not any(key.startswith("Fn::") for key in template.parameters)
    remedies = []
    for key in given:
        if key not in template.parameters and is_complete:
            remedies.append(suggest(key, template.parameters))
            message = f"{template.file} has no parameter '{key}'."
            yield blueprint.problem(*keys, key, message=message, remedy=remedies[-1])
    for key, declaration in template.parameters.items():
        if key in given or key.startswith("Fn::") or not isinstance(declaration, dict):
            continue
        reported = blueprint.source.is_faulty(*keys, key) or f"Did you mean '{key}'?" in remedies
        # An existing stack keeps a NoEcho value that nobody may know any more. The plan sees to it.
        if "Default" not in declaration and not reported and key not in template.no_echo_parameters:
            message = f"Step '{name}' lacks the parameter '{key}', which has no default."
            yield blueprint.problem(*keys, message=message, remedy="Add it under 'parameters'.")


def parameter_values(blueprint: Blueprint, name: str) -> Iterator[Problem]:
    given = blueprint.steps[name].parameters
    return unfit_values(blueprint, name, given, ("steps", name, "parameters"))


def unfit_values(
    blueprint: Blueprint, name: str, given: Mapping[str, str | Secret], section: Keys
) -> Iterator[Problem]:
    """`section` is where in the blueprint these values for the step's parameters stand."""
    template = blueprint.templates[name]
    for key, value in given.items():
        keys = (*section, key)
        declaration = template.parameters.get(key)
        if not isinstance(declaration, dict) or isinstance(value, Late):
            continue
        is_no_echo = key in template.no_echo_parameters
        if isinstance(value, Secret):
            if not is_no_echo:
                message = f"'{key}' is given a secret, which DescribeStacks would show to anyone."
                remedy = f"Add 'NoEcho: true' to the parameter in {template.file}."
                yield blueprint.problem(*keys, message=message, remedy=remedy)
        elif remedy := broken_constraint(value, declaration):
            is_hidden = key in blueprint.hidden_parameters(name)
            shown = "this value" if is_hidden or len(value) > 200 else repr(value)
            message = f"{template.file} does not allow {shown} for '{key}'."
            yield blueprint.problem(*keys, message=message, remedy=remedy)


def broken_constraint(value: str, declaration: Mapping[str, Any]) -> str:
    """A remedy if CloudFormation would refuse the value, or else an empty string."""
    kind = str(declaration.get("Type"))
    if len(value.encode(errors="replace")) > _LONGEST_PARAMETER:
        return "CloudFormation takes at most 4,096 bytes."
    if kind.startswith("AWS::SSM::") or has_dynamic_reference(value):
        return ""
    is_list = kind == "CommaDelimitedList" or kind.startswith("List<")
    items = [item.strip() for item in value.split(",")] if is_list else [value]
    remedy = next(filter(None, (_broken(item, kind, declaration) for item in items)), "")
    pattern = declaration.get("AllowedPattern")
    if not remedy and isinstance(pattern, str) and _breaks_pattern(pattern, items):
        return f"All of it must match {pattern}."
    return remedy


def _number(value: object) -> float | None:
    try:
        return float(str(value))
    except ValueError:
        return None


def _broken(value: str, kind: str, declaration: Mapping[str, Any]) -> str:
    number = _number(value)
    if "Number" in kind and number is None:
        return "It must be a number."
    if isinstance(allowed := declaration.get("AllowedValues"), list):
        scalars = [one for one in allowed if isinstance(one, str | int | float)]
        choices = [as_text(one) for one in scalars]
        # YAML has already turned an unquoted 1.10 or Yes in the template into 1.1 or true.
        retyped = [one for one in scalars if not isinstance(one, str)]
        meant = {"yes": True, "on": True, "true": True, "no": False, "off": False, "false": False}
        matches = number in retyped or meant.get(value.lower()) in retyped
        if value not in choices and not matches:
            return suggest(value, choices)
    if kind == "String":
        return _broken_bounds(len(value), declaration, "Length", " characters long")
    if "Number" in kind and number is not None:
        return _broken_bounds(number, declaration, "Value", "")
    return ""


def _broken_bounds(found: float, declaration: Mapping[str, Any], measure: str, unit: str) -> str:
    low, high = _number(declaration.get(f"Min{measure}")), _number(declaration.get(f"Max{measure}"))
    if low is not None and found < low:
        return f"It must be at least {low:g}{unit}."
    if high is not None and found > high:
        return f"It must be at most {high:g}{unit}."
    return ""


def _breaks_pattern(pattern: str, items: list[str]) -> bool:
    """Whether one of the items is sure not to match an AllowedPattern.

    The pattern is in Java's syntax. Where Python may read it differently, or takes too long, AWS
    is left to judge.
    """
    undecided = (re.error, Warning, OverflowError, RecursionError, TooSlowError)
    with suppress(*undecided), warnings.catch_warnings(action="error"):
        return "&&" not in pattern and first_mismatch(pattern, items) is not None
    return False


def signal_timeouts(blueprint: Blueprint, name: str) -> Iterator[Problem]:
    view, template = blueprint.view(name), blueprint.templates[name]
    for logical_id, resource in template.resources.items():
        for keys, hours in timeout_limits(resource["Type"]).items():
            if fault := _timeout_fault(view.value(dig(resource, *keys)), hours):
                example = "43200" if keys == WAIT_CONDITION_TIMEOUT else f"PT{hours}H"
                yield Problem(
                    template.file,
                    template.line("Resources", logical_id, *keys),
                    f"The {keys[-1]} of {logical_id} {fault}.",
                    f"Write {example} or less.",
                )


def _timeout_fault(value: object, hours: int) -> str:
    if not isinstance(value, str | int) or has_dynamic_reference(value):
        return ""
    try:
        length = parse_duration(value)
    except ValueError:
        return f"is '{value}', which is not a length of time that AWS takes"
    if length > timedelta(hours=hours):
        return f"is {spoken(length.total_seconds())}, and AWS allows {hours} h"
    return ""


def capabilities(blueprint: Blueprint, name: str) -> Iterator[Problem]:
    keys = ("steps", name, "capabilities")
    if blueprint.source.is_faulty(*keys) or blueprint.source.is_faulty("defaults", "capabilities"):
        return
    declared = blueprint.steps[name].capabilities
    # A change set expands the macros of the step's own template without it, but not these.
    expanded = [one for one in blueprint.package(name).family[1:] if one.template.transforms]
    if expanded and "CAPABILITY_AUTO_EXPAND" not in declared:
        message = f"Step '{name}' nests {expanded[0].template.file}, which has a Transform."
        remedy = "Add CAPABILITY_AUTO_EXPAND to the step's 'capabilities'."
        yield blueprint.problem(*keys, message=message, remedy=remedy)
    needs = [
        (*needed, one)
        for one in blueprint.package(name).family
        if (needed := needed_capability(one.template))
        if not {needed[0], "CAPABILITY_NAMED_IAM"} & set(declared)
    ]
    if needs:
        capability, resource, package = max(needs, key=lambda one: "NAMED" in one[0])
        where = "" if resource in blueprint.templates[name].resources else ", which it adds"
        where = where if package is blueprint.package(name) else f" in {package.template.file}"
        message = f"Step '{name}' needs {capability} for the resource {resource}{where}."
        remedy = f"Add 'capabilities: [{', '.join([*declared, capability])}]' to the step."
        yield blueprint.problem(*keys, message=message, remedy=remedy)


def size(blueprint: Blueprint, name: str) -> Iterator[Problem]:
    template = blueprint.template_to_send(name)
    keys = ("steps", name, "template")
    remedy = "Split it into two steps."
    if (length := len(template.text.encode())) > LARGEST_TEMPLATE:
        message = f"{template.file} comes to {length:,} bytes, and CloudFormation takes 1 MB."
        yield blueprint.problem(*keys, message=message, remedy=remedy)
    if len(template.outputs) > _MOST_OUTPUTS:
        message = f"{template.file} comes to {len(template.outputs)} outputs, and 200 are allowed."
        yield blueprint.problem(*keys, message=message, remedy=remedy)
    if not template.resources and not template.has_macros:
        message = f"{template.file} has no resources."
        yield blueprint.problem(*keys, message=message, remedy="Add one, or remove 'template'.")
