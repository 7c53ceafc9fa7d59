"""Checks that look at the blueprint as a whole."""

import re
from collections.abc import Iterator

from phasegate.blueprints.checks.environments import is_environment_name
from phasegate.blueprints.checks.step import missing_step
from phasegate.blueprints.language import conflicts
from phasegate.blueprints.language.attributes import attribute_output
from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.blueprints.language.inputs import InputValueError, convert
from phasegate.blueprints.language.values import Reference
from phasegate.blueprints.problems import Problem, suggest

_NAME = re.compile(r"[A-Za-z]\w*(-\w+)*", re.ASCII)
_STEP_NAME = re.compile(r"\w+(-\w+)*", re.ASCII)
_STACK_NAME = re.compile(r"[A-Za-z][A-Za-z0-9-]{0,127}")
_NAME_RULE = "Use up to 64 letters, digits, underscores and inner hyphens"


def _is_bad(name: str, pattern: re.Pattern[str]) -> bool:
    return len(name) > 64 or not pattern.fullmatch(name)


def names(blueprint: Blueprint) -> Iterator[Problem]:
    bad_stem = bool(blueprint.environment) and not is_environment_name(blueprint.environment)
    for key, own in (("name", blueprint.name), ("renamed_from", blueprint.renamed_from)):
        if own is not None and _is_bad(own, _NAME):
            bad_stem = True
            message = f"'{own}' cannot name a blueprint."
            yield blueprint.problem(key, message=message, remedy=f"{_NAME_RULE}, a letter first.")
    for section, entries in (("inputs", blueprint.declared_inputs), ("steps", blueprint.all_steps)):
        for name in entries:
            if _is_bad(name, _STEP_NAME) and (section, name) not in blueprint.source.set_aside:
                message = f"'{name}' cannot name one of the {section}."
                yield blueprint.problem(section, name, message=message, remedy=f"{_NAME_RULE}.")
    for name, step in blueprint.steps.items():
        derived = step.stack == blueprint.default_stack(name)
        # A default stack name is bad only if the name that it comes from is, which is reported.
        reported = derived and (bad_stem or _is_bad(step.renamed_from or name, _STEP_NAME))
        if step.template is not None and not reported and not _STACK_NAME.fullmatch(step.stack):
            message = f"'{step.stack}' cannot name a stack."
            remedy = "Set 'stack' to at most 128 letters, digits and hyphens, a letter first."
            yield blueprint.problem("steps", name, "stack", message=message, remedy=remedy)


def has_steps(blueprint: Blueprint) -> Iterator[Problem]:
    if blueprint.steps:
        return
    if blueprint.skipped:
        where = f"in {blueprint.environment}" if blueprint.environment else "with these inputs"
        message = f"Every step is skipped {where}, so there is nothing to deploy."
        yield blueprint.problem("steps", message=message, remedy="Make one step's 'when' true.")
    elif not blueprint.source.is_faulty("steps"):
        yield blueprint.problem("steps", message="There are no steps.", remedy="Add one.")


def old_names(blueprint: Blueprint) -> Iterator[Problem]:
    if blueprint.renamed_from == blueprint.name:
        message = f"The blueprint is still called '{blueprint.name}'."
        remedy = "Give its earlier name, or remove 'renamed_from'."
        yield blueprint.problem("renamed_from", message=message, remedy=remedy)
    heirs: dict[str, str] = {}
    # A rehearsal's copy has none of the skipped steps.
    for name in (one for one in blueprint.source.mapping("steps") if one in blueprint.all_steps):
        if (old := blueprint.all_steps[name].renamed_from) is None:
            continue
        if _is_bad(old, _STEP_NAME):
            message, remedy = f"'{old}' cannot have named a step.", f"{_NAME_RULE}."
        elif old in blueprint.all_steps:
            message = f"Step '{name}' is renamed from '{old}', which is still a step."
            remedy = f"Remove 'renamed_from', or give '{old}' another name."
        elif (heir := heirs.setdefault(old, name)) != name:
            message = f"Steps '{heir}' and '{name}' are both renamed from '{old}'."
            remedy = "Keep 'renamed_from' on the one that takes over its stack."
        else:
            continue
        yield blueprint.problem("steps", name, "renamed_from", message=message, remedy=remedy)


def one_step_per_stack(blueprint: Blueprint) -> Iterator[Problem]:
    # Two steps that claim one old name get one stack, and `old_names` gives the cause.
    if not any(old_names(blueprint)):
        yield from conflicts.shared_stacks(blueprint.source, blueprint.steps, blueprint.caller)


def order_of_skipped_steps(blueprint: Blueprint) -> Iterator[Problem]:
    """Other steps inherit this order, so a mistyped name in it would let them start too soon."""
    for name, step in blueprint.skipped.items():
        for other in step.after:
            if other not in blueprint.all_steps:
                yield blueprint.source.problem(
                    ("steps", name, "after"), *missing_step(blueprint, other)
                )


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
        return missing_step(blueprint, step)
    if not (template := blueprint.templates.get(step)):
        if blueprint.steps[step].template or blueprint.source.is_faulty("steps", step, "template"):
            return None
        message = f"Step '{step}' has no template, so it has no {reference.kind}."
        return message, "To wait for it, use 'after'."
    if reference.kind == "stack":
        return None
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
    return conflicts.cycles(blueprint.source, blueprint.steps, blueprint.templates, needs)
