"""A destroy: deleting a blueprint's stacks, dependents first."""

from collections.abc import Collection
from functools import partial

from phasegate.blueprints.digraph import reverse
from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.blueprints.problems import InputError, Problem, suggest
from phasegate.flows.lifecycle import confirmed_plan, locked, perform_resumably, run_steps
from phasegate.flows.step import StepOutcome, delete_step
from phasegate.tasks.control.errors import Failure
from phasegate.tasks.plan.destroy import plan_destroy
from phasegate.tasks.plan.model import Plan
from phasegate.tasks.run.mode import Goal
from phasegate.tasks.run.options import Options
from phasegate.tasks.run.run import Run
from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.run.steps import Steps
from phasegate.tasks.run.verdict import RunOutcome, judge
from phasegate.tasks.stacks.diff import ask_consent, lacking_consent
from phasegate.tasks.stacks.facts import Stack
from phasegate.tasks.stacks.inventory import inventory, retained_warnings
from phasegate.tasks.state.records import RunRecord

_AGAIN = "It was left as it is. Run `phasegate destroy` again to see a new plan."


def destroy(blueprint: Blueprint, options: Options, only: Collection[str] = ()) -> RunRecord:
    for name in set(only) - blueprint.steps.keys():
        remedy = suggest(name, blueprint.steps)
        raise InputError(Problem("--only", None, f"There is no step '{name}'.", remedy))
    with locked(blueprint, options, "destroy", "destroy") as run:
        earlier = run.read_latest()
        if earlier and earlier.unfinished and earlier.kind == "destroy":
            run.resume(earlier)
        plan = confirmed_plan(run, partial(plan_destroy, run, only))
        return perform_resumably(run, "destroy", plan, partial(_destroy, run, plan))


def _destroy(run: Run, plan: Plan) -> RunOutcome:
    run.enter("running", f"Resuming {run.record.id}." if run.resumed else "")
    steps = Steps.for_acting(run, Goal.DESTROY, plan)
    state, message = judge(run_steps(steps, reverse(steps.upstream()), _destroy_step), run.stop)
    kept = [
        f"Kept {planned.stack}. {' '.join(planned.warnings)}"
        for planned in plan.steps.values()
        if planned.action == "keep" and planned.warnings
    ]
    return state, "\n".join(filter(None, [message, *kept]))


def _destroy_step(step: StepRun) -> StepOutcome:
    planned = step.planned
    if planned.action == "keep":
        return "kept", " ".join(planned.warnings)
    if planned.action == "checkpoint":
        return "deleted", "no stack"
    # Nobody has agreed to delete a stack that has appeared since the plan.
    if planned.action == "absent" and step.stack.look():
        raise Failure(f"The stack {step.stack.name} was not there when the plan was made. {_AGAIN}")
    step.learn_secrets()
    outcome = delete_step(step, partial(_vet_deletion, step))
    for warning in retained_warnings(planned.changes):
        step.log.warn(warning)
    return outcome


def _vet_deletion(step: StepRun, stack: Stack) -> None:
    """The plan may be old by now, and the stack may have gained a resource that holds data."""
    step.planned.changes = inventory(step.stack.reader, stack)
    if lacking := lacking_consent(step.planned.changes, step.name, step.consent):
        reasons = " ".join(ask_consent(change, step.name) for change in lacking)
        raise Failure(f"The stack {stack.name} has changed since the plan. {_AGAIN} {reasons}")
