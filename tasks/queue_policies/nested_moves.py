"""Refusing a move of a queue's policy out of a nested stack, which phasegate cannot migrate.

A migration edits the template that has the old policy, and a nested one is sent as it is written.
The way back from a move into a nested stack is such a move too.
"""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from phasegate.blueprints.cfn.nesting import view_inside
from phasegate.blueprints.cfn.template import Template
from phasegate.blueprints.cfn.types import TEMPLATE_PROPERTIES
from phasegate.blueprints.cfn.view import TemplateView
from phasegate.blueprints.hazards.checked_stack import CheckedStack
from phasegate.blueprints.hazards.rules.policies import (
    PolicyMove,
    PolicyWriter,
    last_writers_removed,
    moves_between,
)
from phasegate.blueprints.hazards.steps import stacks_of
from phasegate.blueprints.language.values import references
from phasegate.tasks.plan.model import IDLE
from phasegate.tasks.plan.steps import each_step, plan_steps
from phasegate.tasks.queue_policies.ownership import has_queue_policies
from phasegate.tasks.run.secrets import MASK
from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.run.steps import Steps
from phasegate.tasks.stacks.nested_templates import DEEPEST, nested_template
from phasegate.tasks.stacks.nesting import Nested, read_nested
from phasegate.tasks.stacks.snapshot import previous_state

_CANNOT = "phasegate cannot migrate a policy that a nested stack holds."


def review_nested_moves(steps: Steps, nested: Mapping[str, Mapping[str, Nested]]) -> None:
    """`nested` has each step's nested stacks. Those that are deployed have their live templates."""
    blueprint = steps.run.blueprint
    changing = [name for name in nested if steps[name].planned.action not in IDLE]
    templates = [
        *(
            one.template
            for name in changing
            for top in nested[name].values()
            for one in top.family()
        ),
        *(
            one.template
            for name in changing
            if name in blueprint.templates
            for one in blueprint.package(name).family[1:]
        ),
    ]
    if not any(map(has_queue_policies, filter(None, templates))):
        return
    deployed = [one for name in steps for one in _deployed(steps[name], nested.get(name, {}))]
    wanted = stacks_of(blueprint)
    for move in _moves_out(deployed, wanted, changing):
        steps[_step_of(move.giver)].planned.refuse(
            "policy-strategy",
            f"{move} {_CANNOT} First deploy `DeletionPolicy: Retain` on {move.giver.name}, and "
            "then remove it whole.",
        )
    for back in _moves_out(wanted, deployed, changing):
        planned, new = steps[_step_of(back.giver)].planned, back.giver.called(back.taker)
        planned.warn(
            "policy-risk",
            f"{new} takes over queue {back.taker.label} from {back.taker.name}. If this update "
            "fails, CloudFormation's rollback can leave the queue with no policy. Give "
            f"{back.giver.name} `DeletionPolicy: Retain`, and no other queue, to prevent that.",
        )
        planned.limit_rollback(
            "policy-strategy",
            f"A rollback would be refused, since undoing {new} would clear the policy of queue "
            f"{back.taker.label}. {_CANNOT}",
        )


def review_nested_rollback(steps: Steps) -> None:
    """Call it once it is known which stacks a rollback restores, and which it deletes."""
    changing = [name for name, one in steps.items() if one.planned.action in ("restore", "delete")]
    sides: dict[str, list[CheckedStack]] = {}
    earlier: dict[str, list[CheckedStack]] = {}

    def read_deployed(names: Collection[str], step: StepRun) -> None:
        if step.name in names and step.stack.name and (stack := step.stack.look()):
            template = step.stack.template(stack) if stack.deployed else None
            live = read_nested(step.stack.reader, stack, template) if template else {}
            sides[step.name] = _deployed(step, live)

    def read_earlier(step: StepRun) -> None:
        if step.name not in changing:
            earlier[step.name] = sides.get(step.name, [])
        elif step.planned.action == "restore" and (before := step.record.before):
            template = previous_state(step, before).template
            earlier[step.name] = _family(step, template, before.parameters, {})

    plan_steps(steps, {}, lambda step: read_deployed(changing, step))
    inner = (one for side in sides.values() for one in side if one.parent)
    if not any(has_queue_policies(one.template) for one in inner):
        return
    # The other stacks only lend their outputs, so one that cannot be read holds nothing back.
    each_step(steps, {}, lambda step: read_deployed(steps.keys() - changing, step))
    plan_steps(steps, {}, read_earlier)
    deployed, wanted = (
        [one for name in steps for one in by.get(name, ())] for by in (sides, earlier)
    )
    for move in _moves_out(deployed, wanted, changing):
        name = _step_of(move.giver)
        steps[name].planned.refuse(
            "policy-strategy",
            f"Going back is refused. {move} {_CANNOT} Deploy `DeletionPolicy: Retain` on "
            f"{move.giver.name}, and then deploy the earlier version.",
        )
        steps.plan.overtaken.add(name)
    for writer in last_writers_removed(deployed, wanted):
        if writer.stack.parent and (name := _step_of(writer)) in changing:
            where = f"{writer.name} in {writer.stack.name}"
            steps[name].planned.warn(
                "policy-risk",
                f"This removes {where}, which clears the policy of queue {writer.label}. One that "
                "the queue had from elsewhere before the run is not put back."
                if _is_seen(writer.stack, wanted)
                else f"The earlier template of {writer.stack.name} cannot be read. If it lacks "
                f"{writer.name}, this clears the policy of queue {writer.label}.",
            )


def _moves_out(
    old: list[CheckedStack], new: list[CheckedStack], changing: Collection[str]
) -> Iterator[PolicyMove]:
    for move in moves_between(old, new):
        holder, is_changing = move.giver.stack, _step_of(move.giver) in changing
        if move.kind == "queue" and holder.parent and is_changing and _is_seen(holder, new):
            yield move


def _step_of(writer: PolicyWriter) -> str:
    stack = writer.stack
    while stack.parent:
        stack, _ = stack.parent
    return stack.name


def _deployed(step: StepRun, live: Mapping[str, Nested]) -> list[CheckedStack]:
    if not (step.stack.name and (stack := step.stack.look()) and stack.deployed):
        return []
    # An update in flight may not have reached its nested stacks yet.
    return _family(step, step.stack.template(stack), stack.parameters, {} if stack.busy else live)


def _family(
    step: StepRun, template: Template, values: Mapping[str, str | None], live: Mapping[str, Nested]
) -> list[CheckedStack]:
    """A value from another step stays an expression, so that a queue is named alike everywhere."""
    plain: dict[str, Any] = {key: one for key, one in values.items() if one not in (None, MASK)}
    late = {key: one for key, one in step.spec.parameters.items() if any(references(one))}
    stack = CheckedStack(template, {**values, **late}, step.name, step.spec.region or "")
    _nest(step, stack, TemplateView(template, plain, step.place).expanded, live)
    return list(stack.family())


def _nest(
    step: StepRun, stack: CheckedStack, view: TemplateView, live: Mapping[str, Nested]
) -> None:
    for name in view.of_type(*TEMPLATE_PROPERTIES) if stack.name.count(".") < DEEPEST else ():
        one = live.get(name, Nested())
        # As it was written, since a Transform gives the policies that it makes other names.
        child = step.stack.reader.template(one.stack) if one.stack else None
        if name in stack.template.resources and (
            child := child or nested_template(step, view, name)
        ):
            inner = view_inside(view, name, child).expanded
            _nest(step, stack.nest(name, child), inner, one.nested)


def _is_seen(old: CheckedStack, wanted: list[CheckedStack]) -> bool:
    """Whether it is known what becomes of it. A template in S3 may still hold the policy."""
    if any(one.name == old.name for one in wanted) or not old.parent:
        return True
    parent, logical_id = old.parent
    successor = next((one for one in wanted if one.name == parent.name), None)
    return logical_id not in successor.types if successor else _is_seen(parent, wanted)
