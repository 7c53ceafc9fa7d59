"""Freeing stacks whose rollback failed, or never ran."""

from collections.abc import Collection
from functools import partial

from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.blueprints.problems import InputError, Problem, suggest
from phasegate.flows.lifecycle import approve, judge, locked, perform, plan_steps, run_steps
from phasegate.flows.step import apply
from phasegate.tasks.plan.model import Plan, StepPlan
from phasegate.tasks.run.options import Options
from phasegate.tasks.run.run import Run
from phasegate.tasks.run.step_run import Work
from phasegate.tasks.runtime.errors import Failure
from phasegate.tasks.stacks.desired import Desired
from phasegate.tasks.stacks.facts import Stack, next_move
from phasegate.tasks.stacks.operations import follow, start
from phasegate.tasks.stacks.settle import settle
from phasegate.tasks.stacks.stuck import explain_stuck, failed_resources
from phasegate.tasks.state.records import RunRecord, RunState, StepState

_CALLS = {"UPDATE_ROLLBACK_FAILED": "continue_update_rollback", "UPDATE_FAILED": "rollback_stack"}


def recover(blueprint: Blueprint, options: Options, skip: Collection[str] = ()) -> RunRecord:
    """`skip` holds `step.Resource`. Nothing else is ever skipped."""
    for name in skip:
        step, _, resource = name.partition(".")
        if step not in blueprint.steps or not resource:
            remedy = f"Write step.Resource. {suggest(step, blueprint.steps)}"
            raise InputError(Problem("--skip", None, f"'{name}' names no resource.", remedy))
    with locked(blueprint, options, "recover", "recover") as run:
        plan = approve(run, lambda: plan_steps(run, "recover", {}, partial(_plan_step, skip)))
        return perform(run, "recover", partial(_recover_steps, run, plan, skip))


def _skipped(work: Work, skip: Collection[str]) -> list[str]:
    return [name.partition(".")[2] for name in skip if name.partition(".")[0] == work.name]


def _plan_step(skip: Collection[str], work: Work, step: StepPlan, plan: Plan) -> None:
    if not work.step.stack:
        return
    stack = work.look()
    step.action = "unchanged" if stack else "absent"
    failed = []
    if stack and (stack.status in _CALLS or stack.status.startswith("UPDATE_ROLLBACK_IN")):
        step.action, failed = "recover", failed_resources(work, stack)
        step.notes += [f"{one.logical_id} is {one.status}: {one.reason}" for one in failed]
    elif stack and next_move(stack) == "refuse":
        step.warnings.append(explain_stuck(work, stack))
    skippable = [one.logical_id for one in failed if stack and "ROLLBACK" in stack.status]
    for name in _skipped(work, skip):
        # `NestedStackName.Resource` is for CloudFormation to judge.
        if name not in skippable and "." not in name:
            raise Failure(f"{name} did not fail in a rollback. {suggest(name, skippable)}")
        step.warnings.append(f"{name} is skipped, and will no longer match its template.")


def _recover_steps(run: Run, plan: Plan, skip: Collection[str]) -> tuple[RunState, str]:
    run.restoring = run.keeps_going = True
    run.enter("running")
    stuck = {name: () for name, step in plan.steps.items() if step.action == "recover"}
    state, message = judge(run, run_steps(run, stuck, partial(_recover_step, skip)))
    return state, message or ("" if stuck else "No stack needed recovering.")


def _recover_step(skip: Collection[str], work: Work) -> tuple[StepState, str]:
    if stack := work.look():
        # Through the patterns, since a rollback can wait for signals that phasegate sends.
        present = Desired(
            work.stacks.template(stack), dict.fromkeys(stack.parameters), {}, (), None
        )
        work.task("recover", partial(apply, work, present, lambda _: _continue(work, skip)))
    return "restored", ""


def _continue(work: Work, skip: Collection[str]) -> Stack:
    stack = settle(work)
    if stack and stack.status in _CALLS:
        skipping = {"ResourcesToSkip": names} if (names := _skipped(work, skip)) else {}
        operation = start(work, stack, "UPDATE_ROLLBACK", _CALLS[stack.status], **skipping)
        stack = follow(work, operation, {})
    if stack is None:
        raise Failure(f"The stack {work.step.stack} was deleted meanwhile.")
    return stack
