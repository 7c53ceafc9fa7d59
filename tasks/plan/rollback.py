"""The plan of a rollback, and the order in which its steps go back."""

from collections.abc import Collection
from functools import partial

from phasegate.blueprints.digraph import is_acyclic, reachable, reverse
from phasegate.blueprints.language.values import references
from phasegate.tasks.control.scheduler import Graph
from phasegate.tasks.plan.model import Plan
from phasegate.tasks.plan.steps import keep_upstream_of_kept, plan_steps
from phasegate.tasks.rollouts.group_specs import group_specs
from phasegate.tasks.rollouts.relaunch import may_relaunch
from phasegate.tasks.run.secrets import MASK
from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.run.steps import Steps
from phasegate.tasks.stacks.desired import changed_parameters
from phasegate.tasks.stacks.diff import estimate_changes
from phasegate.tasks.stacks.facts import Stack
from phasegate.tasks.stacks.inventory import inventory
from phasegate.tasks.stacks.settlement import settle
from phasegate.tasks.stacks.snapshot import previous_state
from phasegate.tasks.state.records import Snapshot, StepRecord


def has_moved(record: StepRecord) -> bool:
    """Whether a step's outputs from before the run name resources that the run has replaced."""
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
    """What each step waits for. Dependents go first, except downstream of a replaced resource.

    Restoring a replaced resource makes yet another one, whose address its dependents need.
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


def moved_steps(steps: Steps) -> set[str]:
    """The steps in which the run has replaced a resource whose address others may hold."""
    moved = {name for name, step in steps.items() if has_moved(step.record)}
    by_id = {
        reference.step
        for step in steps.values()
        for reference in references([step.spec.parameters, step.spec.bootstrap])
        if reference.step != step.name
        if not reference.output and reference.name in steps[reference.step].record.replaced
    }
    return moved | by_id


def plan_rollback(steps: Steps) -> Plan:
    """`steps` are those of `Steps.for_planning`."""
    plan, upstream = steps.plan, steps.upstream()
    downstream = reachable(reverse(upstream), moved_steps(steps))
    plan_steps(steps, {}, partial(_plan_step, downstream))
    plan.notes.append(f"Rolling back the run {steps.run.record.id}.")
    keep_upstream_of_kept(plan, upstream, lambda kept: "A stack that is kept depends on it.")
    return plan


def _plan_step(downstream: Collection[str], step: StepRun) -> None:
    planned = step.planned
    record = step.record
    if not step.stack.name:
        return
    planned.action = "unchanged"
    if not (record.changed or step.name in downstream):
        return
    stack = settle(step) if _saw_the_end(step) else step.stack.look()
    if stack is None:
        planned.action = "delete" if record.created else "absent"
        if record.before:
            planned.warnings.append(
                f"The stack {step.stack.name} no longer exists, so it is not restored."
            )
    elif record.changed and stack.id != record.stack_id:
        planned.action = "keep"
        planned.warnings.append("The run changed an earlier stack of this name, not this one.")
    elif record.created:
        planned.changes = inventory(step.stack.reader, stack)
        data = [change.resource for change in planned.changes if change.loses_data]
        planned.action = "delete"
        if data or step.spec.protect or stack.termination_protection:
            planned.action, planned.changes = "keep", []
            why = f"{', '.join(data)} may hold data" if data else "it is protected"
            planned.warnings.append(f"The run created {stack.name}, but {why}.")
    elif record.before:
        _plan_restore(step, stack, record.before)
    elif stack.deployed:
        planned.action = "may update"
        planned.notes.append("It gets the new addresses of resources that are made again upstream.")


def _saw_the_end(step: StepRun) -> bool:
    """Whether the run saw its last operation end, so that a read that disagrees is stale."""
    return bool(step.record.operation and step.record.operation.outcome)


def _plan_restore(step: StepRun, stack: Stack, before: Snapshot) -> None:
    planned, desired = step.planned, previous_state(step, before)
    deployed, moving = step.stack.template(stack), changed_parameters(desired, stack)
    planned.action = "restore"
    planned.changes = estimate_changes(deployed, desired.template, desired.values(stack), moving)
    planned.phases = [
        f"Instances of {group} that are not on the earlier version are replaced."
        for group in step.spec.rollout
    ]
    planned.irreversible = [
        f"{name} is secret, so it keeps its present value."
        for name, value in before.parameters.items()
        if value is None
    ]
    if step.record.left_at not in ("", stack.revision) and not stack.busy:
        planned.warnings.append("It has been changed since the run. That change is undone too.")
    rolled = [one.name for one in group_specs(step, desired) if one.owner.who != "nobody"]
    if any(may_relaunch(deployed, desired.template, moving, name) for name in rolled):
        step.plan.rolling.add(step.name)
