"""The plan of a destroy."""

from collections.abc import Collection
from functools import partial

from phasegate.tasks.plan.model import Plan
from phasegate.tasks.plan.steps import keep_upstream_of_kept, plan_steps
from phasegate.tasks.run.mode import Goal
from phasegate.tasks.run.run import Run
from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.run.steps import Steps
from phasegate.tasks.stacks.diff import ask_consent, lacking_consent
from phasegate.tasks.stacks.inventory import inventory


def plan_destroy(run: Run, only: Collection[str]) -> Plan:
    """With `only`, every other step's stack is kept."""
    steps = Steps.for_planning(run, Goal.DESTROY, "destroy")
    plan_steps(steps, {}, partial(_plan_step, only))
    keep_upstream_of_kept(steps.plan, steps.upstream(), "{} is kept, and depends on it.".format)
    for name, step in steps.items():
        lacking = lacking_consent(step.planned.changes, name, step.consent)
        step.planned.refusals += [ask_consent(change, name) for change in lacking]
    return steps.plan


def _plan_step(only: Collection[str], step: StepRun) -> None:
    if not step.stack.name:
        return
    planned, stack = step.planned, step.stack.look()
    planned.action = "keep" if stack else "absent"
    if stack is None or (only and step.name not in only):
        return
    if step.spec.protect:
        planned.warnings.append("It has `protect: true`.")
    elif stack.termination_protection:
        planned.warnings.append("It has termination protection.")
    else:
        planned.action, planned.changes = "delete", inventory(step.stack.reader, stack)
