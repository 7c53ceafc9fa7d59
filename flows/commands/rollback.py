"""Putting back the stacks that a run changed."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial

from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.blueprints.language.values import references
from phasegate.blueprints.problems import InputError, Problem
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
from phasegate.flows.step import PATTERNS, apply, remove_step
from phasegate.tasks.plan.model import Plan, StepPlan
from phasegate.tasks.run.options import Options
from phasegate.tasks.run.run import Run
from phasegate.tasks.run.secrets import MASK
from phasegate.tasks.run.step_run import Work
from phasegate.tasks.runtime.errors import Failure
from phasegate.tasks.runtime.scheduler import Graph, is_acyclic, reachable, reverse
from phasegate.tasks.stacks.addresses import note_superseded, readdressed
from phasegate.tasks.stacks.converge import previous_state, take_snapshot
from phasegate.tasks.stacks.desired import changed_parameters
from phasegate.tasks.stacks.diff import estimate_changes
from phasegate.tasks.stacks.facts import Stack
from phasegate.tasks.stacks.inventory import inventory, retained_warnings
from phasegate.tasks.stacks.settle import settle
from phasegate.tasks.state.records import RunRecord, RunState, StepRecord, StepState


def rollback(blueprint: Blueprint, options: Options) -> RunRecord:
    """Undo the last deploy that changed something."""
    with locked(blueprint, options, "deploy", "rollback") as run:
        resume(run, _last_change(run))
        if run.record.state == "rolled_back":
            run.events.emit("note", "", f"The run {run.record.id} is already rolled back.")
            return run.record
        return confirm_and_roll_back(run)


def _last_change(run: Run) -> RunRecord:
    for earlier in run.history():
        if earlier.kind == "destroy":
            break
        steps = run.journal.with_steps(earlier).steps if earlier.kind == "deploy" else []
        if any(step.changed or (step.notes and earlier.unfinished) for step in steps):
            if theirs := run.other_environment(earlier):
                message = f"A stack here was last changed by the run {earlier.id}, with {theirs}."
                remedy = "Roll that back with those inputs, or deploy the version that you want."
                raise InputError(Problem(str(run.blueprint.path), None, message, remedy))
            return earlier
    message = "No recorded deploy has changed these stacks, so there is nothing to roll back."
    remedy = "Check the inputs and the region, or see `phasegate runs`."
    raise InputError(Problem(str(run.blueprint.path), None, message, remedy))


def confirm_and_roll_back(run: Run) -> RunRecord:
    back = run.for_rollback()
    for work in back.works.values():
        work.learn_secrets()
    approve(back, partial(_reviewed_plan, back))
    cause = run.record.notes.get("cause", "")
    return perform(back, "rollback", partial(roll_back, back, cause, back.plan))


def _reviewed_plan(run: Run) -> Plan:
    plan = plan_rollback(run)
    for pattern in PATTERNS:
        pattern.review_rollback(run, plan)
    return plan


def has_moved(record: StepRecord) -> bool:
    """Whether its old outputs name things that no longer exist."""
    if not record.before:
        return False
    operation = record.operation
    if operation and operation.replaces and not (operation.outcome or operation.restoring):
        return bool(record.before.outputs)
    altered = any(
        old == MASK or record.outputs.get(name) != old
        for name, old in record.before.outputs.items()
    )
    return bool(record.replaced) and altered


def restore_order(upstream: Graph, moved: Collection[str], created: Collection[str]) -> Graph:
    """Dependents go first, except downstream of a replaced resource.

    Restoring that makes yet another resource, whose address the dependents need.
    """
    dependents = reverse(upstream)

    def order(forwards: Collection[str]) -> Graph:
        waits: dict[str, set[str]] = {name: set() for name in upstream}
        for earlier, names in dependents.items():
            for name in names:
                if earlier in forwards and name in forwards:
                    waits[name].add(earlier)
                else:
                    waits[earlier].add(name)
        return waits

    downstream = reachable(dependents, moved)
    # A stack that is to be deleted needs no address, and may hold an import that blocks others.
    preferred = order(downstream - set(created))
    return preferred if is_acyclic(preferred) else order(downstream)


def _moved_steps(run: Run) -> set[str]:
    moved = {name for name, work in run.works.items() if has_moved(work.record)}
    by_id = {
        reference.step
        for work in run.works.values()
        for reference in references([work.step.parameters, work.step.bootstrap])
        if reference.step != work.name
        if not reference.output and reference.name in run.works[reference.step].record.replaced
    }
    return moved | by_id


def plan_rollback(run: Run) -> Plan:
    upstream = step_order(run)
    downstream = reachable(reverse(upstream), _moved_steps(run))
    plan = plan_steps(run, "rollback", {}, partial(_plan_step, downstream))
    plan.notes.append(f"Rolling back the run {run.record.id}.")
    kept = [name for name, step in plan.steps.items() if step.action == "keep"]
    for name in reachable(upstream, kept):
        if plan.steps[name].action == "delete":
            plan.steps[name].action, plan.steps[name].changes = "keep", []
            plan.steps[name].warnings.append("A stack that is kept depends on it.")
    return plan


def _plan_step(downstream: Collection[str], work: Work, step: StepPlan, plan: Plan) -> None:
    record = work.record
    if not work.step.stack:
        return
    step.action = "unchanged"
    if not (record.changed or work.name in downstream):
        return
    stack = settle(work) if _saw_the_end(work) else work.look()
    if stack is None:
        step.action = "delete" if record.created else "absent"
        if record.before:
            step.warnings.append(f"The stack {step.stack} no longer exists, so it is not restored.")
    elif record.changed and stack.id != record.stack_id:
        step.action = "keep"
        step.warnings.append("The run changed an earlier stack of this name, not this one.")
    elif record.created:
        step.changes = inventory(work.stacks, stack)
        data = [change.resource for change in step.changes if change.loses_data]
        step.action = "delete"
        if data or work.step.protect or stack.termination_protection:
            step.action, step.changes = "keep", []
            why = f"{', '.join(data)} may hold data" if data else "it is protected"
            step.warnings.append(f"The run created {stack.name}, but {why}.")
    elif record.before:
        step.action = "restore"
        desired = previous_state(work, record.before)
        deployed = work.stacks.template(stack)
        moving = changed_parameters(desired, stack)
        step.changes = estimate_changes(deployed, desired.template, desired.values(stack), moving)
        step.phases = [
            f"Instances of {group} that are not on the earlier version are replaced."
            for group in work.step.rollout
        ]
        step.irreversible = [
            f"{name} is secret, so it keeps its present value."
            for name, value in record.before.parameters.items()
            if value is None
        ]
        if record.left_at not in ("", stack.revision) and not stack.busy:
            step.warnings.append("It has been changed since the run. That change is undone too.")
    elif stack.deployed:
        step.action = "may update"
        step.notes.append("It gets the new addresses of resources that are made again upstream.")


def _saw_the_end(work: Work) -> bool:
    """Whether the run saw its last operation end, so that a read that disagrees is stale."""
    return bool(work.record.operation and work.record.operation.outcome)


def roll_back(run: Run, cause: str, plan: Plan | None = None) -> tuple[RunState, str]:
    """`run` comes from `for_rollback`."""
    run.enter("rolling_back", cause)
    plan = run.plan = plan or plan_rollback(run)
    upstream, moved = step_order(run), _moved_steps(run)
    created = [name for name, work in run.works.items() if work.record.created]
    stale = reachable(reverse(upstream), moved)
    order = restore_order(upstream, moved, created)
    state, trouble = judge(run, run_steps(run, order, partial(_restore_step, plan, stale)))

    kept = [step for step in plan.steps.values() if step.action == "keep"]
    lines = [cause, *(f"Kept {step.stack}. {' '.join(step.warnings)}" for step in kept)]
    if state == "failed":
        lines += ["The rollback failed too. Mend this and run `phasegate rollback` again:"]
    outcomes: dict[RunState, RunState] = {"succeeded": "rolled_back", "failed": "rollback_failed"}
    return outcomes.get(state, "rolling_back"), "\n".join(filter(None, [*lines, trouble]))


def _restore_step(plan: Plan, stale: Collection[str], work: Work) -> tuple[StepState, str]:
    step, record = plan.steps[work.name], work.record
    if step.refusals:
        raise Failure(" ".join(step.refusals))
    if step.action == "delete":
        result = remove_step(work, partial(_vet_deletion, work))
        for warning in retained_warnings(step.changes):
            work.warn(warning)
        return result
    if step.action == "keep":
        return "kept", " ".join(step.warnings)
    for limit in step.warnings + step.irreversible:
        work.warn(limit)
    if step.action not in ("restore", "may update"):
        return "restored", "nothing to undo"
    before = record.before
    if before is None:
        stack = settle(work)
        if stack is None:
            return "restored", "nothing to undo"
        before = take_snapshot(work, stack)
    desired = previous_state(work, before)
    if work.name in stale:
        note_superseded(work)
        desired = replace(desired, parameters=readdressed(work, desired.parameters, stale))
    work.task("restore", partial(apply, work, desired))
    return "restored", ""


def _vet_deletion(work: Work, stack: Stack) -> None:
    data = [change.resource for change in inventory(work.stacks, stack) if change.loses_data]
    if data or stack.id != work.record.stack_id:
        why = f"{', '.join(data)} may hold data" if data else "the run did not create it"
        raise Failure(f"The stack {stack.name} has changed since the plan. It is kept: {why}.")
