"""A rollback: putting back the stacks that a run changed."""

from collections.abc import Collection
from functools import partial

from phasegate.blueprints.digraph import reachable, reverse
from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.blueprints.problems import InputError, Problem
from phasegate.flows.lifecycle import confirmed_plan, perform_resumably, run_steps
from phasegate.flows.locks import locked
from phasegate.flows.removal import kept_lines, remove_step
from phasegate.flows.step import StepOutcome, apply_patterns
from phasegate.runtime import clock
from phasegate.tasks.action import undo_actions
from phasegate.tasks.control.errors import Failure, Stopped
from phasegate.tasks.launch import launch
from phasegate.tasks.plan.collisions import name_takers
from phasegate.tasks.plan.model import Plan
from phasegate.tasks.plan.repairs import plan_repairs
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
from phasegate.tasks.stacks.imprints import others_changes, overtaken_refusal
from phasegate.tasks.stacks.inventory import inventory
from phasegate.tasks.stacks.settlement import settle
from phasegate.tasks.stacks.snapshot import previous_state, take_snapshot
from phasegate.tasks.state.lock import actor
from phasegate.tasks.state.notes import FAILURE_CAUSE
from phasegate.tasks.state.records import Rollback, RunRecord, RunState, Snapshot


def rollback(blueprint: Blueprint, options: Options) -> RunRecord:
    """Undo the last deploy that changed something."""
    with locked(blueprint, options, "deploy", "rollback") as run:
        run.take_up(_last_change(run))
        if run.record.state == "rolled_back":
            message = f"The run {run.record.id} is already rolled back. Nothing was changed."
            run.events.emit("note", "", message)
            return run.record.model_copy(update={"message": message})
        return roll_back_under_lock(run)


def roll_back_under_lock(run: Run) -> RunRecord:
    return _confirm_and_roll_back(run, plan_to_show(run))


def _last_change(run: Run) -> RunRecord:
    history = run.state.history
    if earlier := history.last_change():
        return earlier
    message = "No recorded deploy has changed these stacks, so there is nothing to roll back."
    remedy = "Check the environment, the inputs and the region, or see `phasegate runs`."
    if destroy := next((one for one in history.record.recent[::-1] if one.kind == "destroy"), None):
        message = (
            f"No deploy has changed these stacks since a destroy ({destroy.id}), and a rollback "
            "does not reach past one."
        )
        remedy = "Deploy the earlier version."
    elif not run.blueprint.state:
        remedy += (
            " A rollback needs the journal of the deploy, which only `state: s3://…` shares between"
            " machines. Without it, deploy the earlier version."
        )
    raise InputError(Problem(str(run.blueprint.path), None, message, remedy))


def plan_to_show(run: Run) -> Plan:
    steps = Steps.for_planning(run, Goal.ROLLBACK, "rollback")
    for step in steps.values():
        step.learn_secrets()
    plan_repairs(steps)
    plan = plan_rollback(steps)
    review_policy_rollback(steps)
    return plan


def finish_rollback(run: Run) -> RunRecord | None:
    """For a deploy that finds one half done. None if others' changes now stand in its way."""
    plan = plan_to_show(run)
    if not plan.overtaken:
        return _confirm_and_roll_back(run, plan)
    run.begin_recording()
    reasons = [text for planned in plan.steps.values() for text in planned.refusals]
    run.events.emit("warning", "", f"The rollback of {run.record.id} is given up. {reasons[0]}")
    run.record.state, run.record.message = "rollback_failed", run.secrets.scrub(" ".join(reasons))
    run.save()
    return None


def _confirm_and_roll_back(run: Run, plan: Plan) -> RunRecord:
    confirmed_plan(run, lambda: plan)
    record = run.record
    cause = FAILURE_CAUSE.read(record)
    if not (record.rollback or record.state.startswith("roll")):
        record.rollback = Rollback(
            actor=actor(),
            started=clock.now(),
            deploy_state=record.state,
            deploy_finished=record.finished,
        )
    # What comes first is read as the outcome, and the deploy's failure is not this command's.
    is_needed = not record.rollback or any(one.is_still_changed for one in record.steps)
    lead = "This undoes" if is_needed else "The stacks were back already, after"
    cause = cause and f"{lead} a deploy that had failed:\n{cause}"
    return perform_resumably(run, "rollback", plan, partial(roll_back, run, cause, plan))


def roll_back(run: Run, cause: str, plan: Plan | None = None) -> RunOutcome:
    """A deploy that rolls itself back has no confirmed plan, so one is made here."""
    run.enter("rolling_back", cause)
    plan = plan or plan_rollback(Steps.for_planning(run, Goal.ROLLBACK, "rollback"))
    steps = Steps.for_acting(run, Goal.ROLLBACK, plan)
    moved = moved_steps(steps)
    may_move = reachable(reverse(steps.upstream), moved)
    doomed = [name for name, planned in plan.steps.items() if planned.action == "delete"]
    order = restore_order(steps.upstream, moved, doomed, name_takers(steps) if moved else {})
    state, trouble = judge(run_steps(steps, order, partial(_restore_step, may_move)), run.stop)

    not_undone = [one.text for one in plan.remarks if one.code == "no-undo"]
    lines = [cause, *kept_lines(plan), *not_undone]
    if state == "failed":
        lines += ["The rollback failed too. Mend this and run `phasegate rollback` again:"]
    outcomes: dict[RunState, RunState] = {"succeeded": "rolled_back", "failed": "rollback_failed"}
    return outcomes.get(state, "rolling_back"), "\n".join(filter(None, [*lines, trouble]))


def _restore_step(may_move: Collection[str], step: StepRun) -> StepOutcome:
    """`may_move` are the steps whose addresses may change as they are restored."""
    planned = step.planned
    if planned.refusals:
        raise (Stopped if step.name in step.plan.unread else Failure)(" ".join(planned.refusals))
    undo_actions(step)
    if planned.action in ("delete", "keep"):
        for limit in (one.text for one in planned.remarks if one.code == "no-undo"):
            step.log.warn(limit)
    if planned.action == "delete":
        return remove_step(step, partial(_vet_deletion, step))
    if planned.action == "keep":
        if step.name in step.plan.readdressed:
            _restore(step, None, may_move)
        return remove_step(step)
    for limit in (*planned.warnings, *planned.irreversible):
        step.log.warn(limit)
    restores = planned.action in ("restore", "may update")
    is_restored = restores and _restore(step, step.record.before, may_move)
    if planned.lets_go:
        step.journal.let_go()
    return "restored", "" if is_restored or planned.has("phase", "action") else "nothing to undo"


def _restore(step: StepRun, before: Snapshot | None, may_move: Collection[str]) -> bool:
    """With no `before`, the stack stays as it is, but for its upstream's addresses."""
    if before is None:
        stack = settle(step)
        if not (stack and stack.deployed):
            return False
        before = take_snapshot(step, stack)
    desired = previous_state(step, before)
    if step.name in may_move:
        record_superseded(step)
        desired = readdressed(step, desired, may_move)
    apply_patterns(step, desired, partial(launch, step))
    return True


def _vet_deletion(step: StepRun, stack: Stack) -> None:
    data = [one.resource for one in inventory(step.stack.reader, stack) if one.loses_data]
    if data or stack.id != step.record.stack_id:
        why = f"{', '.join(data)} may hold data" if data else "the run did not create it"
        raise Failure(f"The stack {stack.name} has changed since the plan. It is kept: {why}.")
    if not step.options.force and (theirs := others_changes(step, stack)):
        raise Failure(overtaken_refusal(stack.name, theirs))
