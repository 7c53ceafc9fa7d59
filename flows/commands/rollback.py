"""A rollback: putting back the stacks that a run changed."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial

from phasegate.blueprints.digraph import reachable, reverse
from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.blueprints.problems import InputError, Problem
from phasegate.flows.lifecycle import confirmed_plan, locked, perform_resumably, run_steps
from phasegate.flows.step import StepOutcome, apply_patterns, delete_step
from phasegate.tasks.control.errors import Failure
from phasegate.tasks.launch import launch
from phasegate.tasks.plan.model import Plan
from phasegate.tasks.plan.rollback import moved_steps, plan_rollback, restore_order
from phasegate.tasks.queue_policies.plan import review_policy_rollback
from phasegate.tasks.run.mode import Goal
from phasegate.tasks.run.options import Options
from phasegate.tasks.run.run import Run
from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.run.steps import Steps
from phasegate.tasks.run.verdict import RunOutcome, judge
from phasegate.tasks.stacks.addresses import readdressed, record_superseded
from phasegate.tasks.stacks.facts import Stack
from phasegate.tasks.stacks.inventory import inventory, retained_warnings
from phasegate.tasks.stacks.settlement import settle
from phasegate.tasks.stacks.snapshot import previous_state, take_snapshot
from phasegate.tasks.state.notes import FAILURE_CAUSE
from phasegate.tasks.state.records import RunRecord, RunState


def rollback(blueprint: Blueprint, options: Options) -> RunRecord:
    """Undo the last deploy that changed something."""
    with locked(blueprint, options, "deploy", "rollback") as run:
        run.resume(_last_change(run))
        if run.record.state == "rolled_back":
            run.events.emit("note", "", f"The run {run.record.id} is already rolled back.")
            return run.record
        return confirm_and_roll_back(run)


def _last_change(run: Run) -> RunRecord:
    for earlier in run.environment.history():
        if earlier.kind == "destroy":
            break
        steps = run.journal.with_steps(earlier).steps if earlier.kind == "deploy" else []
        if any(step.changed or (step.notes and earlier.unfinished) for step in steps):
            if theirs := run.environment.foreign_inputs(earlier):
                message = f"A stack here was last changed by the run {earlier.id}, with {theirs}."
                remedy = "Roll that back with those inputs, or deploy the version that you want."
                raise InputError(Problem(str(run.blueprint.path), None, message, remedy))
            return earlier
    message = "No recorded deploy has changed these stacks, so there is nothing to roll back."
    remedy = "Check the inputs and the region, or see `phasegate runs`."
    raise InputError(Problem(str(run.blueprint.path), None, message, remedy))


def confirm_and_roll_back(run: Run) -> RunRecord:
    def plan_to_show() -> Plan:
        steps = Steps.for_planning(run, Goal.ROLLBACK, "rollback")
        for step in steps.values():
            step.learn_secrets()
        plan = plan_rollback(steps)
        review_policy_rollback(steps)
        return plan

    plan = confirmed_plan(run, plan_to_show)
    cause = FAILURE_CAUSE.read(run.record)
    return perform_resumably(run, "rollback", plan, partial(roll_back, run, cause, plan))


def roll_back(run: Run, cause: str, plan: Plan | None = None) -> RunOutcome:
    """A deploy that rolls itself back has no confirmed plan, so one is made here."""
    run.enter("rolling_back", cause)
    plan = plan or plan_rollback(Steps.for_planning(run, Goal.ROLLBACK, "rollback"))
    steps = Steps.for_acting(run, Goal.ROLLBACK, plan)
    upstream, moved = steps.upstream(), moved_steps(steps)
    created = [name for name, step in steps.items() if step.record.created]
    may_move = reachable(reverse(upstream), moved)
    order = restore_order(upstream, moved, created)
    state, trouble = judge(run_steps(steps, order, partial(_restore_step, may_move)), run.stop)

    kept = [planned for planned in plan.steps.values() if planned.action == "keep"]
    lines = [cause, *(f"Kept {planned.stack}. {' '.join(planned.warnings)}" for planned in kept)]
    if state == "failed":
        lines += ["The rollback failed too. Mend this and run `phasegate rollback` again:"]
    outcomes: dict[RunState, RunState] = {"succeeded": "rolled_back", "failed": "rollback_failed"}
    return outcomes.get(state, "rolling_back"), "\n".join(filter(None, [*lines, trouble]))


def _restore_step(may_move: Collection[str], step: StepRun) -> StepOutcome:
    """`may_move` are the steps whose addresses may change as they are restored."""
    planned = step.planned
    if planned.refusals:
        raise Failure(" ".join(planned.refusals))
    if planned.action == "delete":
        outcome = delete_step(step, partial(_vet_deletion, step))
        for warning in retained_warnings(planned.changes):
            step.log.warn(warning)
        return outcome
    if planned.action == "keep":
        return "kept", " ".join(planned.warnings)
    for limit in planned.warnings + planned.irreversible:
        step.log.warn(limit)
    if planned.action not in ("restore", "may update"):
        return "restored", "nothing to undo"

    before = step.record.before
    if before is None:
        # The run did not change this stack. It stays as it is, but for its upstream's addresses.
        stack = settle(step)
        if stack is None:
            return "restored", "nothing to undo"
        before = take_snapshot(step, stack)
    desired = previous_state(step, before)
    if step.name in may_move:
        record_superseded(step)
        desired = replace(desired, parameters=readdressed(step, desired.parameters, may_move))
    apply_patterns(step, desired, partial(launch, step))
    return "restored", ""


def _vet_deletion(step: StepRun, stack: Stack) -> None:
    data = [one.resource for one in inventory(step.stack.reader, stack) if one.loses_data]
    if data or stack.id != step.record.stack_id:
        why = f"{', '.join(data)} may hold data" if data else "the run did not create it"
        raise Failure(f"The stack {stack.name} has changed since the plan. It is kept: {why}.")
