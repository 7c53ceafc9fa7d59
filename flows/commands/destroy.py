"""Deleting a blueprint's stacks, dependents first."""

from collections.abc import Collection
from functools import partial

from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.blueprints.problems import InputError, Problem, suggest
from phasegate.flows.lifecycle import (
    approve,
    judge,
    locked,
    perform,
    plan_steps,
    resume,
    run_steps,
    step_order,
)
from phasegate.flows.step import remove_step
from phasegate.tasks.plan.model import Plan, StepPlan
from phasegate.tasks.run.options import Options
from phasegate.tasks.run.run import Run
from phasegate.tasks.run.step_run import Work
from phasegate.tasks.runtime.errors import Failure
from phasegate.tasks.runtime.scheduler import reachable, reverse
from phasegate.tasks.stacks.diff import ask_consent, lacking_consent
from phasegate.tasks.stacks.facts import Stack
from phasegate.tasks.stacks.inventory import inventory, retained_warnings
from phasegate.tasks.state.records import RunRecord, RunState, StepState

_AGAIN = "It was left as it is. Run `phasegate destroy` again to see a new plan."


def destroy(blueprint: Blueprint, options: Options, only: Collection[str] = ()) -> RunRecord:
    for name in set(only) - blueprint.steps.keys():
        remedy = suggest(name, blueprint.steps)
        raise InputError(Problem("--only", None, f"There is no step '{name}'.", remedy))
    with locked(blueprint, options, "destroy", "destroy") as run:
        earlier = run.latest()
        if earlier and earlier.unfinished and earlier.kind == "destroy":
            resume(run, earlier)
        plan = approve(run, partial(plan_destroy, run, only))
        return perform(run, "destroy", partial(destroy_steps, run, plan))


def plan_destroy(run: Run, only: Collection[str] = ()) -> Plan:
    plan = plan_steps(run, "destroy", {}, partial(_plan_step, only))
    upstream = step_order(run)
    for kept in [name for name, step in plan.steps.items() if step.action == "keep"]:
        for name in reachable(upstream, [kept]):
            step = plan.steps[name]
            if step.action == "delete":
                step.action, step.changes = "keep", []
                step.warnings.append(f"{kept} is kept, and depends on it.")
    for name, step in plan.steps.items():
        lacking = lacking_consent(step.changes, name, run.works[name].consent)
        step.refusals += [ask_consent(change, name) for change in lacking]
    return plan


def _plan_step(only: Collection[str], work: Work, step: StepPlan, plan: Plan) -> None:
    if not work.step.stack:
        return
    stack = work.look()
    step.action = "keep" if stack else "absent"
    if stack is None or (only and work.name not in only):
        return
    if work.step.protect:
        step.warnings.append("It has `protect: true`.")
    elif stack.termination_protection:
        step.warnings.append("It has termination protection.")
    else:
        step.action, step.changes = "delete", inventory(work.stacks, stack)


def destroy_steps(run: Run, plan: Plan) -> tuple[RunState, str]:
    run.keeps_going = True
    run.enter("running", f"Resuming {run.record.id}." if run.resumed else "")
    state, message = judge(run, run_steps(run, reverse(step_order(run)), partial(_remove, plan)))
    kept = [
        f"Kept {step.stack}. {' '.join(step.warnings)}"
        for step in plan.steps.values()
        if step.action == "keep" and step.warnings
    ]
    return state, "\n".join(filter(None, [message, *kept]))


def _remove(plan: Plan, work: Work) -> tuple[StepState, str]:
    step = plan.steps[work.name]
    if step.action == "keep":
        return "kept", " ".join(step.warnings)
    # What was not in the plan has not been vetted, even if it has appeared since.
    if step.action == "absent" and work.look():
        raise Failure(f"The stack {step.stack} was not there when the plan was made. {_AGAIN}")
    if step.action == "checkpoint":
        return "deleted", "no stack"
    work.learn_secrets()
    result = remove_step(work, partial(_vet, work, step))
    for warning in retained_warnings(step.changes):
        work.warn(warning)
    return result


def _vet(work: Work, step: StepPlan, stack: Stack) -> None:
    """The question, the dependents and others' updates may all have taken a long time."""
    step.changes = inventory(work.stacks, stack)
    if lacking := lacking_consent(step.changes, work.name, work.consent):
        reasons = " ".join(ask_consent(change, work.name) for change in lacking)
        raise Failure(f"The stack {stack.name} has changed since the plan. {_AGAIN} {reasons}")
