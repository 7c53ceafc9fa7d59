"""The plan of a destroy."""

from functools import partial

from phasegate.tasks.plan.deployed_order import deployed_order
from phasegate.tasks.plan.model import Plan
from phasegate.tasks.plan.removal import (
    ask_for_consent,
    keep_what_others_stand_on,
    plan_dropped,
    plan_removal,
)
from phasegate.tasks.plan.repairs import plan_repairs
from phasegate.tasks.plan.sharing import Sharing
from phasegate.tasks.plan.steps import check_only, plan_steps
from phasegate.tasks.queue_policies.plan import review_policy_deletions
from phasegate.tasks.run.mode import Goal
from phasegate.tasks.run.run import Run
from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.run.steps import Steps


def plan_destroy(run: Run) -> Plan:
    """With `--only`, every other step's stack is kept."""
    steps = Steps.for_planning(run, Goal.DESTROY, "destroy")
    check_only(steps, steps)
    steps.plan.deployed_order = deployed_order(steps)
    plan_repairs(steps)
    plan_steps(steps, {}, partial(_plan_step, Sharing(steps)))
    keep_what_others_stand_on(steps)
    for step in steps.values():
        ask_for_consent(step)
    review_policy_deletions(steps)
    return steps.plan


def _plan_step(sharing: Sharing, step: StepRun) -> None:
    if not step.stack.name:
        return
    stack = step.stack.look()
    if step.is_dropped:
        plan_dropped(step, sharing)
    elif stack and step.is_chosen:
        plan_removal(step, stack, sharing)
    else:
        step.planned.action = "keep" if stack else "absent"
