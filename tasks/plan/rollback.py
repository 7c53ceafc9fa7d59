"""The plan of a rollback, and the order in which its steps go back."""

from collections.abc import Collection
from functools import partial

from phasegate.blueprints.digraph import is_acyclic, reachable, reverse
from phasegate.blueprints.language.values import references
from phasegate.tasks.actions.undoing import plan_undoing, warn_of_steps_that_are_gone
from phasegate.tasks.control.scheduler import Graph
from phasegate.tasks.plan.cross_stack import altered_sources
from phasegate.tasks.plan.model import Plan
from phasegate.tasks.plan.removal import keep_what_others_stand_on, plan_removal
from phasegate.tasks.plan.sharing import Sharing
from phasegate.tasks.plan.steps import plan_steps
from phasegate.tasks.queue_policies.nested_moves import review_nested_rollback
from phasegate.tasks.rollouts.plan import review_way_back
from phasegate.tasks.run.run import Run
from phasegate.tasks.run.secrets import MASK
from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.run.steps import Steps
from phasegate.tasks.stacks.desired import changed_parameters
from phasegate.tasks.stacks.diff import estimate_changes
from phasegate.tasks.stacks.facts import Stack, next_move
from phasegate.tasks.stacks.imprints import others_changes, overtaken_refusal
from phasegate.tasks.stacks.settlement import settle
from phasegate.tasks.stacks.snapshot import previous_state
from phasegate.tasks.state.layout import name_of
from phasegate.tasks.state.records import Snapshot, StepRecord

_NEW_ADDRESSES = "It gets the new addresses of resources that are made again upstream."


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


def restore_order(
    upstream: Graph, moved: Collection[str], doomed: Collection[str], takers: Graph
) -> Graph:
    """What each step waits for. Dependents go first, except downstream of a replaced resource.

    Restoring a replaced resource makes yet another one, whose address its dependents need. But
    before all else, a step waits for its `takers`, which hold a name that it is to have again.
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
    preferred = order(downstream - set(doomed))
    waits = preferred if is_acyclic(preferred) else order(downstream)
    for name, taker in sorted((name, one) for name, others in takers.items() for one in others):
        turned = {**waits, name: {*waits[name], taker}, taker: set(waits[taker]) - {name}}
        waits = turned if is_acyclic(turned) else waits
    return waits


def moved_steps(steps: Steps) -> set[str]:
    """The steps in which the run has replaced a resource whose address others may hold."""
    moved = {name for name, step in steps.items() if has_moved(step.record)}
    by_id = {
        reference.step
        for step in steps.values()
        for reference in references([step.spec.parameters, step.spec.tags, step.spec.bootstrap])
        if reference.step != step.name
        if not reference.output and reference.name in steps[reference.step].record.replaced
    }
    return moved | by_id | altered_sources(steps)


def plan_rollback(steps: Steps) -> Plan:
    """`steps` are those of `Steps.for_planning`."""
    plan, sharing = steps.plan, Sharing(steps)
    downstream = reachable(reverse(steps.upstream), moved := moved_steps(steps))
    plan_steps(steps, {}, partial(_plan_step, steps.run, sharing, downstream))
    plan.note("rolls-back", f"Rolling back the run {steps.run.record.id}.")
    keep_what_others_stand_on(steps)
    plan_steps(steps, {}, partial(_review_step, sharing, downstream - moved))
    review_nested_rollback(steps)
    plan_steps(steps, {}, partial(plan_undoing, steps))
    warn_of_steps_that_are_gone(steps)
    return plan


def _plan_step(run: Run, sharing: Sharing, downstream: Collection[str], step: StepRun) -> None:
    planned, record, owner = step.planned, step.record, step.journal.owner
    if not step.stack.name:
        return
    planned.action = "unchanged"
    # An environment whose first deploy is undone leaves the stacks that it shared to the others.
    has_joined = owner is not None and owner.uses and owner.since == step.journal.run_id
    planned.lets_go = has_joined and bool(sharing.users(step))
    if record.pruned:
        planned.limit_rollback("pruned", f"The run pruned {step.stack.name}. It is not made again.")
    if not (record.changed or step.name in downstream):
        if has_joined and step.stack.look() is None:
            planned.action = "absent"
        return
    stack = settle(step) if _saw_the_end(step) else step.stack.look()
    if stack is None:
        planned.action = "delete" if record.created else "absent"
        if record.before:
            planned.warn(
                "gone", f"The stack {step.stack.name} no longer exists, so it is not restored."
            )
    elif record.changed and stack.id != record.stack_id:
        planned.action = "keep"
        planned.warn("other-stack", "The run changed an earlier stack of this name, not this one.")
    elif record.created:
        plan_removal(step, stack, sharing)
        if data := [change.resource for change in planned.changes if change.loses_data]:
            planned.action, planned.changes = "keep", []
            planned.warn("holds-data", f"The run created it, but {', '.join(data)} may hold data.")
    elif record.before:
        _refuse_if_overtaken(step, stack, sharing)
        changed_at = record.operation.started if record.operation else run.record.started
        if users := sharing.deployed_since(step, changed_at):
            planned.action = "keep"
            planned.warn("shared", f"It is not rolled back, since {users} has deployed on it.")
        else:
            _refuse_if_upstream_is_gone(run, step, record.before)
            _plan_restore(step, stack, record.before)
    elif stack.deployed:
        planned.action = "may update"
        planned.note("new-addresses", _NEW_ADDRESSES)


def _review_step(sharing: Sharing, downstream: Collection[str], step: StepRun) -> None:
    """The rest of a step's plan, once it is known which stacks are kept."""
    planned, record = step.planned, step.record
    stack = step.stack.look() if planned.action in ("delete", "keep") else None
    if stack and planned.action == "delete":
        _refuse_if_overtaken(step, stack, sharing)
    elif stack and step.name in downstream:
        if record.created and stack.id == record.stack_id and next_move(stack) == "update":
            step.plan.readdressed.add(step.name)
            planned.note("new-addresses", _NEW_ADDRESSES)
        else:
            planned.warn("old-addresses", "It may go on holding the address of something now gone.")
    if planned.action == "restore":
        planned.warn(
            "old-addresses",
            *[
                f"It gets back the values that {name} gave before the run, though {name} is not "
                "rolled back. Deploy the earlier version to give it the present ones."
                for name in sorted({one.step for one in references(step.spec.parameters)})
                if step.peers[name].planned.action == "keep" and step.peers[name].record.before
            ],
        )


def _refuse_if_overtaken(step: StepRun, stack: Stack, sharing: Sharing) -> None:
    theirs = [*step.record.overtaken_by, *others_changes(step, stack)]
    if not theirs:
        return
    if step.options.force:
        step.planned.warn("overtaken", f"It has been changed since the run: {'; '.join(theirs)}.")
        return
    stored = step.journal.stack
    who = (
        sharing.last_to_change(step) if stored.in_flight or stored.left_at == stack.revision else ""
    )
    step.planned.refuse("overtaken", overtaken_refusal(stack.name, theirs, who or "Someone else"))
    step.plan.overtaken.add(step.name)


def _refuse_if_upstream_is_gone(run: Run, step: StepRun, before: Snapshot) -> None:
    places = before.applied.upstream.values() if before.applied else ()
    gone = [name_of(place) for place in places if run.state.stack(place).is_deleted]
    if gone and not step.options.force:
        step.planned.refuse(
            "upstream-gone",
            f"Its earlier version was built on {', '.join(gone)}, which has been deleted since. "
            "Deploy the earlier blueprint, or pass --force to roll back all the same.",
        )
        step.plan.overtaken.add(step.name)


def _saw_the_end(step: StepRun) -> bool:
    """Whether the run saw its last operation end, so that a read that disagrees is stale."""
    return bool(step.record.operation and step.record.operation.outcome)


def _plan_restore(step: StepRun, stack: Stack, before: Snapshot) -> None:
    planned, desired = step.planned, previous_state(step, before)
    deployed, moving = step.stack.template(stack), changed_parameters(desired, stack)
    planned.action = "restore"
    planned.changes = estimate_changes(deployed, desired.template, desired.values(stack), moving)
    planned.limit_rollback(
        "secret-kept",
        *[
            f"{name} is secret, so it keeps its present value."
            for name, value in before.parameters.items()
            if value is None
        ],
    )
    review_way_back(step, desired)
