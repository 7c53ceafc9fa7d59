"""Checks on one step's own keys."""

import os
import re
from collections.abc import Iterable, Iterator
from difflib import SequenceMatcher
from pathlib import Path

from phasegate.blueprints.cfn.template import Template
from phasegate.blueprints.cfn.types import (
    ALARM,
    COMPOSITE_ALARM,
    GROUP,
    INSTANCE,
    LOG_ALARM,
    TARGET_GROUP,
    TEMPLATE_PROPERTIES,
)
from phasegate.blueprints.gates.base import Gate
from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.blueprints.language.consent import HOW_TO_QUALIFY, is_misqualified
from phasegate.blueprints.language.values import Late, references
from phasegate.blueprints.problems import InputError, Problem, did_you_mean, suggest
from phasegate.blueprints.syntax.documents import Keys

_ROLE = (r"arn:[a-z-]+:iam::\d{12}:role/\S+", "arn:aws:iam::123456789012:role/deploy")
_FORMS = {
    "region": (r"[a-z]{2,}(-[a-z]+)+-\d+", "eu-west-1"),
    "role_arn": _ROLE,
    "service_role": _ROLE,
    "template_bucket": (r"[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]", "my-bucket"),
}
_NEED_A_TEMPLATE = ("stack", "parameters", "bootstrap", "rollout", "allow_data_loss")


def suggest_file(file: Path) -> str:
    """A remedy for a file that is not there."""
    try:
        advice = did_you_mean(file.name, os.listdir(file.parent))
    except (OSError, ValueError):
        advice = ""
    return advice or "Give a path from the blueprint's folder."


def _setting(blueprint: Blueprint, name: str, *keys: str) -> Keys:
    return blueprint.source.where_set(name, blueprint.environment, *keys)


def malformed(model: object, keys: Iterable[str]) -> dict[str, tuple[str, str]]:
    """A message and a remedy for each of these settings that does not have its form."""
    found = {}
    for key in keys:
        value, (pattern, example) = getattr(model, key), _FORMS[key]
        if value is not None and not isinstance(value, Late) and not re.fullmatch(pattern, value):
            found[key] = f"'{key}' cannot be '{value}'.", f"Write it like {example}."
    return found


def settings(blueprint: Blueprint, name: str) -> Iterator[Problem]:
    step = blueprint.steps[name]
    for key, (message, remedy) in malformed(step, _FORMS).items():
        yield blueprint.problem(*_setting(blueprint, name, key), message=message, remedy=remedy)
    for key, value in step.tags.items():
        fits = isinstance(value, Late) or 0 < len(value) <= 256
        if not fits or not 0 < len(key) <= 128 or key.lower().startswith("aws:"):
            yield blueprint.problem(
                *_setting(blueprint, name, "tags", key),
                message=f"CloudFormation would refuse the tag '{key}'.",
                remedy="A key has 1 to 128 characters and no 'aws:' first; a value has 1 to 256.",
            )


def awaited_steps(blueprint: Blueprint, name: str) -> Iterator[Problem]:
    step = blueprint.steps[name]
    for index, other in enumerate(step.after):
        keys: Keys = ("steps", name, "after", index)
        if other == name:
            message = f"There is a cycle, since this step waits for itself: {name} -> {name}."
            yield blueprint.problem(*keys, message=message, remedy="Remove it from 'after'.")
        elif other not in blueprint.all_steps:
            yield _no_such_step(blueprint, keys, other)
    for resource, bootstrap in step.bootstrap.items():
        for index, entry in enumerate(bootstrap.configure_after):
            keys = ("steps", name, "bootstrap", resource, "configure_after", index)
            other, dot, awaited = entry.partition(".")
            if other not in blueprint.steps:
                yield _no_such_step(blueprint, keys, other)
            elif dot:
                yield from _resource_exists(blueprint, keys, other, awaited)


def missing_step(blueprint: Blueprint, name: str) -> tuple[str, str]:
    """The message and the remedy for a use of a step that is not there."""
    if name in blueprint.skipped:
        where = f"in {blueprint.environment}" if blueprint.environment else "with these inputs"
        return (
            f"Step '{name}' is skipped {where}, since its 'when' is false.",
            "Give this step the same 'when', or wait for it only with 'after'.",
        )
    heirs = [new for new, step in blueprint.all_steps.items() if step.renamed_from == name]
    remedy = f"It is now called '{heirs[0]}'." if heirs else suggest(name, blueprint.all_steps)
    return f"There is no step '{name}'.", remedy


def _no_such_step(blueprint: Blueprint, keys: Keys, name: str) -> Problem:
    message, remedy = missing_step(blueprint, name)
    return blueprint.problem(*keys, message=message, remedy=remedy)


def _is_checkpoint(blueprint: Blueprint, name: str) -> bool:
    faulty = blueprint.source.is_faulty("steps", name, "template")
    return blueprint.steps[name].template is None and not faulty


def _resource_exists(
    blueprint: Blueprint, keys: Keys, step: str, logical_id: str, *types: str
) -> Iterator[Problem]:
    if _is_checkpoint(blueprint, step):
        message = f"Step '{step}' has no template, so it has no resource '{logical_id}'."
        yield blueprint.problem(*keys, message=message, remedy="Name the step that has it.")
    if not (template := blueprint.templates.get(step)):
        return
    nested, _, inner = logical_id.rpartition(".")
    if nested and keys[2] != "bootstrap":
        yield from _resource_exists(blueprint, keys, step, nested, *TEMPLATE_PROPERTIES)
        if not (holder := blueprint.holder_of(step, logical_id)):
            return
        template, logical_id = holder.template, inner
    elif nested:
        message = "phasegate generates no bootstrap inside a nested stack."
        yield blueprint.problem(*keys, message=message, remedy="Make its template a step.")
        return
    fitting = _of_type(template, *types)
    if logical_id in fitting or (template.has_macros and logical_id not in template.resources):
        return
    remedy = suggest(logical_id, fitting)
    if logical_id not in template.resources:
        message = f"Step '{step}' has no resource '{logical_id}' in {template.file}."
        yield blueprint.problem(*keys, message=message, remedy=remedy)
    else:
        found = template.resources[logical_id].get("Type")
        message = f"'{logical_id}' is of type {found}, not {' or '.join(types)}."
        yield blueprint.problem(*keys, message=message, remedy=remedy)


def _of_type(template: Template, *types: str) -> list[str]:
    """With no types, every resource fits."""
    return template.of_type(*types) if types else list(template.resources)


def own_references(blueprint: Blueprint, name: str) -> Iterator[Problem]:
    """Finds values that a step needs from its own stack before that stack can have them."""
    step = blueprint.steps[name]
    early: dict[Keys, object] = {("parameters", key): one for key, one in step.parameters.items()}
    early |= {("tags", key): value for key, value in step.tags.items()}
    early[("service_role",)] = step.service_role
    for keys, value in early.items():
        for reference in references(value):
            if reference.step == name:
                yield blueprint.problem(
                    *_setting(blueprint, name, *map(str, keys)),
                    message=f"There is a cycle, since this step needs {reference} to launch: "
                    f"{name} -> {name}.",
                    remedy="Inside one template, use Ref or Fn::GetAtt.",
                )
    for resource, bootstrap in step.bootstrap.items():
        for key, value in bootstrap.env.items():
            if any(one.step == name and one.kind == "outputs" for one in references(value)):
                yield blueprint.problem(
                    *("steps", name, "bootstrap", resource, "env", key),
                    message=f"There is a cycle: '{name}' has outputs only once {resource} has "
                    "configured.",
                    remedy=f"Use steps.{name}.resources.NAME.ATTRIBUTE.",
                )


def has_template_if_needed(blueprint: Blueprint, name: str) -> Iterator[Problem]:
    if _is_checkpoint(blueprint, name):
        step = blueprint.steps[name]
        used = [key for key in _NEED_A_TEMPLATE if getattr(step, key)]
        for key in [*used, *step.model_fields_set & {"queue_policies"}]:
            message = f"'{key}' does nothing, because step '{name}' has no template."
            remedy = f"Add 'template', or remove '{key}'."
            yield blueprint.problem("steps", name, key, message=message, remedy=remedy)


def logical_ids(blueprint: Blueprint, name: str) -> Iterator[Problem]:
    if name not in blueprint.templates:
        return
    step = blueprint.steps[name]
    for resource in step.bootstrap:
        keys: Keys = ("steps", name, "bootstrap", resource)
        yield from _resource_exists(blueprint, keys, name, resource, INSTANCE, GROUP)
    for resource in step.rollout:
        keys = ("steps", name, "rollout", resource)
        yield from _resource_exists(blueprint, keys, name, resource, GROUP)
    # `allow_data_loss` may name a resource that has already left the template, so an unknown name
    # is a mistake only if it looks like a typo.
    known = blueprint.templates[name].resources
    for index, consent in enumerate(step.allow_data_loss):
        resource = consent.partition(":")[0]
        keys = ("steps", name, "allow_data_loss", index)
        if is_misqualified(consent):
            message = f"'{consent}' is not a consent."
            yield blueprint.problem(*keys, message=message, remedy=HOW_TO_QUALIFY)
        elif resource not in known and _is_typo(resource, list(known)):
            yield from _resource_exists(blueprint, keys, name, resource)


def _is_typo(found: str, known: list[str]) -> bool:
    """Whether it differs from a known name by case, or by one or two letters. Db1 is not Db2."""
    return any(
        re.findall(r"\d+", found) == re.findall(r"\d+", name)
        and SequenceMatcher(None, found.lower(), name.lower()).ratio() >= 0.85
        for name in known
    )


def bootstrap_scripts(blueprint: Blueprint, name: str) -> Iterator[Problem]:
    for resource, bootstrap in blueprint.steps[name].bootstrap.items():
        keys = ("steps", name, "bootstrap", resource)
        for key, script in (("boot", bootstrap.boot), ("configure", bootstrap.configure)):
            if script is None:
                continue
            if not blueprint.files.has_script(script):
                message, file = f"There is no script at {script}.", blueprint.path.parent / script
                yield blueprint.problem(*keys, key, message=message, remedy=suggest_file(file))
                continue
            try:
                if not blueprint.files.script(script).strip():
                    message = f"{script} is empty, so an instance would succeed at doing nothing."
                    remedy = f"Write the script, or remove '{key}'."
                    yield blueprint.problem(*keys, key, message=message, remedy=remedy)
            except InputError as error:
                yield from error.problems


def _gates(blueprint: Blueprint, name: str) -> Iterator[tuple[Keys, Gate]]:
    step = blueprint.steps[name]
    for index, entry in enumerate(step.ready):
        yield ("steps", name, "ready", index), entry.gate
    for group, rollout in step.rollout.items():
        for index, entry in enumerate(rollout.between):
            yield ("steps", name, "rollout", group, "between", index), entry.gate


def gate_resources(blueprint: Blueprint, name: str) -> Iterator[Problem]:
    for keys, gate in _gates(blueprint, name):
        for resource, kind in gate.named_resources():
            yield from gate_problems(blueprint, keys, name, resource, kind)


def gate_problems(
    blueprint: Blueprint, keys: Keys, step: str, resource: str, kind: str | None
) -> Iterator[Problem]:
    """For one name in a gate, taken to be of that step's stack."""
    types = [ALARM, COMPOSITE_ALARM, LOG_ALARM] if kind == ALARM else [kind] if kind else []
    template = blueprint.templates.get(step)
    if not isinstance(resource, Late) and _is_meant_as_logical_id(resource, types, template):
        yield from _resource_exists(blueprint, keys, step, resource, *types)


def _is_meant_as_logical_id(name: str, types: list[str], template: Template | None) -> bool:
    """Most gates also take a physical name, which cannot be checked offline."""
    if not types:
        return True
    # A gate takes a target group's ARN but not its name, so a plain word is a logical id.
    if TARGET_GROUP in types and ":" not in name:
        return True
    if template is None:
        return False
    if name in template.resources:
        return True
    # A name that appears as a string in the template may be a resource's physical name.
    if f"'{name}'" in str(template.resources):
        return False
    has_the_form = re.fullmatch(r"[A-Z][A-Za-z0-9]*", name) is not None
    return has_the_form and _is_typo(name, template.of_type(*types))
