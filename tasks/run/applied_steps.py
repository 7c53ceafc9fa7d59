"""Recording a step as it is applied, and reading it back when the blueprint has moved on. Pure."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from datetime import timedelta
from typing import Any

from pydantic import BaseModel, ValidationError

from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.blueprints.language.expressions import evaluate
from phasegate.blueprints.language.model import Step
from phasegate.blueprints.language.stack_names import with_stack_names
from phasegate.blueprints.language.values import Late, Reference, Secret, references
from phasegate.blueprints.problems import InputError, Problem
from phasegate.tasks.run.secrets import Secrets
from phasegate.tasks.state.layout import name_of
from phasegate.tasks.state.records import AppliedStep, damaged

# The key under which an expression is stored. No key of a blueprint can be spelt like this.
_EXPRESSION = "${{"
_KEPT_WHOLE = ("bootstrap", "allow_data_loss", "queue_policies", "template_bucket", "timeout")


def record_step(
    blueprint: Blueprint, name: str, places: Mapping[str, str], secrets: Secrets
) -> AppliedStep:
    """`places` are those of the blueprint's stacks, by step.

    Plain values are left out, since the stack itself has them. So are gates, which a rollback does
    not run, and whose headers and arguments may be confidential.
    """
    step, hidden = blueprint.steps[name], blueprint.templates[name].no_echo_parameters
    spec = {key: getattr(step, key) for key in _KEPT_WHOLE} | {
        "parameters": {
            key: value
            for key, value in step.parameters.items()
            if isinstance(value, Secret) or (isinstance(value, Late) and key not in hidden)
        },
        "tags": {key: value for key, value in step.tags.items() if isinstance(value, Late)},
        "rollout": {
            group: {key: getattr(one, key) for key in sorted(one.model_fields_set - {"between"})}
            for group, one in step.rollout.items()
        },
        "protect": step.protect,
    }
    upstream = {*stacks_before(blueprint, name), *(one.step for one in references(spec))}
    plain = secrets.scrub_values(_plain(spec))
    return AppliedStep(
        spec=plain,
        inputs={
            key: value
            for key, value in blueprint.inputs.items()
            if key in str(plain) and secrets.scrub_values(value) == value
        },
        environment=blueprint.environment,
        step=name,
        upstream={one: places[one] for one in sorted(upstream - {name}) if one in places},
    )


def stacks_before(blueprint: Blueprint, name: str) -> Iterator[str]:
    """A checkpoint has no place, so what it comes after stands in for it."""
    waiting, seen = [name], set[str]()
    while waiting:
        for other in blueprint.upstream(waiting.pop()) - seen:
            seen.add(other)
            if blueprint.steps[other].stack:
                yield other
            else:
                waiting.append(other)


def _plain(value: Any) -> Any:
    if isinstance(value, Late):
        return {_EXPRESSION: str(value)}
    if isinstance(value, BaseModel):
        return {key: _plain(getattr(value, key)) for key in sorted(value.model_fields_set)}
    if isinstance(value, dict):
        return {key: _plain(part) for key, part in value.items()}
    return value.total_seconds() if isinstance(value, timedelta) else value


def read_step(applied: AppliedStep, name: str, names: Mapping[str, str]) -> Step:
    """`name` is what the step is called now, and `names` are those of all steps, by place.

    An expression is left out if it needs a secret input, or a stack that is no step's any more.
    """
    now = {old: names[place] for old, place in applied.upstream.items() if place in names}
    now[applied.step] = name
    stacks = {step: name_of(place) for place, step in names.items()}

    def revive(value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        if _EXPRESSION in value:
            return with_stack_names(_expression(value[_EXPRESSION], applied, now), stacks)
        return {key: part for key in value if (part := revive(value[key])) is not None}

    try:
        return Step.model_validate(revive(applied.spec))
    except ValidationError as error:
        raise damaged(f"The record of the step {name}", error.errors()[0]["msg"]) from None


def _expression(text: str, applied: AppliedStep, now: Mapping[str, str]) -> Late | None:
    def locate(message: str, remedy: str) -> Problem:
        return Problem(f"The record of the step {applied.step}", None, message, remedy)

    try:
        late = evaluate(text, applied.inputs, applied.inputs, locate, applied.environment)
    except InputError:
        return None
    if not isinstance(late, Late) or any(one.step not in now for one in late.references):
        return None

    def renamed(reference: Reference) -> Reference:
        return replace(reference, step=now[reference.step])

    def fill(lookup: Callable[[Reference], str]) -> str:
        return late.fill(lambda reference: lookup(renamed(reference)))

    return Late(text, tuple(map(renamed, late.references)), fill)


def step_to_go_back_with(today: Step, sent: Step | None, earlier: Step | None) -> Step:
    """The step for a rollback, from the one that the run `sent` and the `earlier` one.

    The earlier version's own settings lead. A group that only the run rolled must still be rolled
    back. Today's blueprint says how the stack is reached, and fills in where there is no record.
    """
    recorded = [one for one in (sent, earlier) if one]
    rolling = recorded if sent else [today, *recorded]

    def merged(key: str, steps: list[Step]) -> dict[str, Any]:
        return {name: value for step in steps for name, value in getattr(step, key).items()}

    rollouts = merged("rollout", rolling)
    for name, rollout in sent.rollout.items() if sent else ():
        # The way back keeps as many serving as the run's plan said.
        limit = {"max_unavailable": rollout.max_unavailable}
        rollouts[name] = rollouts[name].model_copy(update=limit)
    return today.model_copy(
        update={
            "rollout": rollouts,
            "bootstrap": merged("bootstrap", rolling),
            # An expression counts only if it accounts for the earlier value, so any may be tried.
            "parameters": merged("parameters", [today, *recorded]),
            "tags": merged("tags", [today, *recorded]),
            "protect": today.protect or bool(sent and sent.protect),
        }
    )
