"""Checks that look at the blueprint as a whole."""

import re
from collections.abc import Iterator

from phasegate.blueprints.arns import account_in
from phasegate.blueprints.language.attributes import attribute_output
from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.blueprints.language.graph import Point, deadlocks
from phasegate.blueprints.language.inputs import InputValueError, convert
from phasegate.blueprints.language.values import Reference
from phasegate.blueprints.problems import Problem, suggest
from phasegate.blueprints.syntax.documents import Keys

_NAME = re.compile(r"[A-Za-z]\w*(-\w+)*", re.ASCII)
_STEP_NAME = re.compile(r"\w+(-\w+)*", re.ASCII)
_STACK_NAME = re.compile(r"[A-Za-z][A-Za-z0-9-]{0,127}")
_NAME_RULE = "Use up to 64 letters, digits, underscores and inner hyphens"


def names(blueprint: Blueprint) -> Iterator[Problem]:
    def is_bad(name: str, pattern: re.Pattern[str]) -> bool:
        return len(name) > 64 or not pattern.fullmatch(name)

    if bad_name := is_bad(blueprint.name, _NAME):
        message = f"'{blueprint.name}' cannot name a blueprint."
        yield blueprint.problem("name", message=message, remedy=f"{_NAME_RULE}, a letter first.")
    if not blueprint.steps and not blueprint.source.is_faulty("steps"):
        yield blueprint.problem("steps", message="There are no steps.", remedy="Add one.")
    for section, entries in (("inputs", blueprint.declared_inputs), ("steps", blueprint.steps)):
        for name in entries:
            if is_bad(name, _STEP_NAME) and (section, name) not in blueprint.source.set_aside:
                message = f"'{name}' cannot name one of the {section}."
                yield blueprint.problem(section, name, message=message, remedy=f"{_NAME_RULE}.")
    for name, step in blueprint.steps.items():
        derived = step.stack == f"{blueprint.name}-{name}".replace("_", "-")
        # A default stack name is bad only if the name that it comes from is, which is reported.
        reported = derived and (bad_name or is_bad(name, _STEP_NAME))
        if step.template is not None and not reported and not _STACK_NAME.fullmatch(step.stack):
            message = f"'{step.stack}' cannot name a stack."
            remedy = "Set 'stack' to at most 128 letters, digits and hyphens, a letter first."
            yield blueprint.problem("steps", name, "stack", message=message, remedy=remedy)


def one_step_per_stack(blueprint: Blueprint) -> Iterator[Problem]:
    owners: dict[tuple[str | None, ...], str] = {}
    for name, step in blueprint.steps.items():
        # Two roles of one account see the same stacks, so only the account counts.
        account = account_in(step.role_arn)
        owner = owners.setdefault((step.stack, step.region, account), name)
        if step.stack and owner != name:
            places = [
                ("steps", one, key) for one in (owner, name) for key in ("region", "role_arn")
            ]
            if not any(blueprint.source.is_faulty(*keys) for keys in places):
                message = f"Steps '{owner}' and '{name}' both deploy the stack {step.stack}."
                remedy = "Give each its own 'stack'."
                yield blueprint.problem("steps", name, "stack", message=message, remedy=remedy)


def state_url(blueprint: Blueprint) -> Iterator[Problem]:
    pattern = r"s3://[a-z0-9][a-z0-9.-]{1,61}[a-z0-9](/.*)?"
    if blueprint.state is not None and not re.fullmatch(pattern, blueprint.state):
        message = f"'{blueprint.state}' is not a place in S3."
        remedy = "Write s3://bucket/prefix, or remove 'state' to keep it under PHASEGATE_HOME."
        yield blueprint.problem("state", message=message, remedy=remedy)


def rehearsal_inputs(blueprint: Blueprint) -> Iterator[Problem]:
    if not blueprint.rehearsal:
        return
    for name, value in blueprint.rehearsal.inputs.items():
        keys = ("rehearsal", "inputs", name)
        if name in blueprint.declared_inputs:
            try:
                convert(value, blueprint.declared_inputs[name])
            except InputValueError as error:
                message = f"The rehearsal's input '{name}' {error.reason}."
                yield blueprint.problem(*keys, message=message, remedy=error.remedy)
        elif not blueprint.source.is_faulty("inputs", name):
            remedy = suggest(name, blueprint.declared_inputs)
            yield blueprint.problem(*keys, message=f"There is no input '{name}'.", remedy=remedy)


def references_exist(blueprint: Blueprint) -> Iterator[Problem]:
    by_output: dict[tuple[str, str | None], Reference] = {}
    for keys, late in blueprint.source.late.items():
        for reference in late.references:
            if fault := _fault(blueprint, reference):
                yield blueprint.source.problem(keys, *fault)
            elif reference.kind == "resources" and reference.output:
                other = by_output.setdefault((reference.step, reference.output), reference)
                if other != reference:
                    message = f"{reference} and {other} both need the output {reference.output}."
                    yield blueprint.source.problem(keys, message, "Give one an output of its own.")


def _fault(blueprint: Blueprint, reference: Reference) -> tuple[str, str] | None:
    step, name = reference.step, reference.name
    if step not in blueprint.steps:
        return f"There is no step '{step}'.", suggest(step, blueprint.steps)
    if not (template := blueprint.templates.get(step)):
        if blueprint.steps[step].template or blueprint.source.is_faulty("steps", step, "template"):
            return None
        message = f"Step '{step}' has no template, so it has no {reference.kind}."
        return message, "To wait for it, use 'after'."
    known = template.outputs if reference.kind == "outputs" else template.resources
    if name not in known and not template.has_macros:
        message = f"Step '{step}' has no {reference.kind[:-1]} '{name}' in {template.file}."
        return message, suggest(name, known)
    if reference.kind == "resources" and reference.output:
        if not re.fullmatch(r"[A-Za-z0-9]{1,255}", reference.output):
            return (
                f"{reference} cannot be read.",
                "Give the template an output for it, and use that.",
            )
        wanted = attribute_output(template, reference)
        if template.outputs.get(reference.output, wanted) != wanted:
            message = f"{reference} needs the output {reference.output}, which is taken."
            return message, f"Rename that output in {template.file}."
    return None


def no_deadlock(blueprint: Blueprint) -> Iterator[Problem]:
    needs = {name: blueprint.needs(name) for name in blueprint.steps}
    for cycle in deadlocks(blueprint.steps, blueprint.templates, needs):
        if any(point.resource for point in cycle):
            shown = [f"{one.step}.{one.resource}".rstrip(".") + f" ({one.moment})" for one in cycle]
            remedy = "Remove one of these waits, or wait for one resource: step.Resource."
        else:
            shown = [point.step for point in cycle if point.moment == "launch"]
            remedy = "Remove an 'after', a reference or an import between two of them."
        message = f"There is a cycle, in which each waits for the next: {' -> '.join(shown)}."
        yield blueprint.problem(*_cause(blueprint, *cycle[:2]), message=message, remedy=remedy)


def _cause(blueprint: Blueprint, waiter: Point, awaited: Point) -> Keys:
    """Where in the blueprint the one is made to wait for the other."""
    step: Keys = ("steps", waiter.step)
    if waiter.resource:
        return (*step, "bootstrap", waiter.resource)
    for keys, late in blueprint.source.late.items():
        if keys[:2] == step and any(one.step == awaited.step for one in late.references):
            return keys
    return (*step, "after")
