"""Finding what earlier runs have left unfinished on each stack. Every plan starts with this.

The stack's record says most of it. AWS is asked too, since the record may have been lost, or the
run may have had another store. What is found goes into the record in memory, and is written with
it if the plan is carried out.
"""

from contextlib import suppress

from phasegate.blueprints.cfn.types import GROUP, SCHEDULED_ACTION
from phasegate.tasks.control.errors import AwsError
from phasegate.tasks.evidence.kept_instances import plan_termination
from phasegate.tasks.plan.steps import each_step
from phasegate.tasks.rollouts.group_changes import left_behind
from phasegate.tasks.rollouts.live_groups import find_group
from phasegate.tasks.rollouts.marks import read_mark
from phasegate.tasks.run.mode import Direction
from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.run.steps import Steps
from phasegate.tasks.run.takeover import take_over
from phasegate.tasks.stacks.change_sets import leftovers
from phasegate.tasks.stacks.facts import Stack
from phasegate.tasks.stacks.secrecy import hide_secrets
from phasegate.tasks.stacks.settlement import operation_in_flight
from phasegate.tasks.state.layout import name_of


def plan_repairs(steps: Steps) -> None:
    for name, refusal in find_repairs(steps).items():
        # A stack that is only kept must not stand in the way of the others.
        steps[name].planned.add(
            "warning" if steps[name].is_dropped else "refusal", "error", refusal
        )
    for step in steps.values():
        repairs = step.journal.stack.repairs
        step.planned.add_phase(
            "repair",
            *[
                f"Put back what was left changed: {left_behind(name, hold)}"
                for name, hold in repairs.owed_holds.items()
            ],
        )
        step.planned.note("repair", *lesser_repairs(step))
        if steps.goal.direction is Direction.FORWARD and step.is_chosen:
            plan_termination(step)
    steps.plan.note("out-of-reach", *out_of_reach(steps))


def lesser_repairs(step: StepRun) -> list[str]:
    """What is owed apart from the groups."""
    repairs = step.journal.stack.repairs
    queues = ", ".join(map(name_of, repairs.queues.at_risk))
    found = [f"The change set {name} was left, and is discarded." for name in repairs.change_sets]
    if queues:
        found.append(f"A migration did not finish. {queues} gets its policy back if it has none.")
    return found


def out_of_reach(steps: Steps) -> list[str]:
    return [
        f"The blueprint no longer names {name_of(place)}, and it cannot be looked at. {why}."
        for place, why in steps.run.roster.out_of_reach.items()
    ]


def find_repairs(steps: Steps) -> dict[str, str]:
    """Returns what AWS refused, by step."""

    def find(step: StepRun) -> None:
        if not step.stack.name:
            return
        # Made together, these reads share one listing.
        stack, stored = step.stack.look(), step.journal.stack
        is_known = steps.run.state.is_known(step.record.place)
        if stack and (stored.repairs.change_sets or not is_known):
            stored.repairs.change_sets = leftovers(step, stack)
        elif not stored.in_flight:
            stored.repairs.change_sets = []
        if stack and stack.busy:
            _recognise_operation(step, stack)
        take_over(step.record, stored)
        if stack and stack.deployed:
            hide_secrets(step, stack)
            _find_marks(step, is_known=is_known)

    return each_step(steps, {}, find)


def _recognise_operation(step: StepRun, stack: Stack) -> None:
    stored, found = step.journal.stack, operation_in_flight(step, stack)
    known = [one.token for one in (stored.operation, step.record.operation) if one]
    if found and found.token not in known:
        stored.operation, stored.left_at = found, ""


def _find_marks(step: StepRun, *, is_known: bool) -> None:
    """A group is held only for a batch or for its schedule, perhaps in another version."""
    template, holds = step.blueprint.templates.get(step.name), step.journal.stack.repairs.holds
    names = {*step.spec.rollout, *step.spec.bootstrap}
    groups = {*step.spec.rollout, *(template.of_type(GROUP) if template else ())}
    names |= groups if template and template.of_type(SCHEDULED_ACTION) else set()
    for name in sorted(groups & names if is_known else groups):
        with suppress(AwsError):  # The plan of the group itself reports a read that is refused.
            live = find_group(step, name)
            hold = read_mark(*live) if live else None
            # The record is the better witness of a run that it knows. That read may be stale.
            if hold and (name not in holds or holds[name].run != hold.run):
                holds[name] = hold
