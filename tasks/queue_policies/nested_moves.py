"""Refusing a move of a queue's policy out of a nested stack, which phasegate cannot migrate.

A migration edits the template that has the old policy, and a nested one is sent as it is written.
"""

from collections.abc import Iterator, Mapping

from phasegate.blueprints.hazards.checked_stack import CheckedStack
from phasegate.blueprints.hazards.rules.policies import moves_between
from phasegate.blueprints.hazards.steps import stacks_of
from phasegate.tasks.plan.model import IDLE
from phasegate.tasks.queue_policies.ownership import has_queue_policies
from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.run.steps import Steps
from phasegate.tasks.stacks.nesting import Nested


def review_nested_moves(steps: Steps, nested: Mapping[str, Mapping[str, Nested]]) -> None:
    """`nested` has each step's nested stacks. Those that are deployed have their live templates."""
    changing = [name for name in nested if steps[name].planned.action not in IDLE]
    family = (one for name in changing for top in nested[name].values() for one in top.family())
    if not any(one.stack and one.template and has_queue_policies(one.template) for one in family):
        return
    deployed = [one for name in steps for one in _deployed(steps[name], nested.get(name, {}))]
    wanted = stacks_of(steps.run.blueprint)
    for move in moves_between(deployed, wanted):
        holder = move.giver.stack
        name = holder.name.partition(".")[0]
        if move.kind == "queue" and holder.parent and name in changing and _is_seen(holder, wanted):
            steps[name].planned.refuse(
                "policy-strategy",
                f"{move} phasegate cannot migrate a policy that a nested stack holds. First deploy "
                f"`DeletionPolicy: Retain` on {move.giver.name}, and then remove it whole.",
            )


def _deployed(step: StepRun, nested: Mapping[str, Nested]) -> Iterator[CheckedStack]:
    """With today's parameters, so that a queue is named alike on both sides."""
    if step.stack.name and (stack := step.stack.look()) and stack.deployed:
        template, spec = step.stack.template(stack), step.spec
        checked = CheckedStack(template, spec.parameters, step.name, spec.region or "")
        _nest(checked, nested)
        yield from checked.family()


def _nest(stack: CheckedStack, nested: Mapping[str, Nested]) -> None:
    for name, one in nested.items():
        if one.stack and one.template and name in stack.template.resources:
            _nest(stack.nest(name, one.template), one.nested)


def _is_seen(old: CheckedStack, wanted: list[CheckedStack]) -> bool:
    """Whether it is known what becomes of it. A template in S3 may still hold the policy."""
    if any(one.name == old.name for one in wanted) or not old.parent:
        return True
    parent, logical_id = old.parent
    successor = next((one for one in wanted if one.name == parent.name), None)
    return logical_id not in successor.types if successor else _is_seen(parent, wanted)
