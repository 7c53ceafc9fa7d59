"""Deleting a rehearsal's copy: the run's own, or one that an earlier rehearsal left."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial

from phasegate.blueprints.digraph import reverse
from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.flows.lifecycle import run_steps
from phasegate.flows.locks import locked
from phasegate.flows.step import StepOutcome, delete_step
from phasegate.tasks.control.errors import AwsError, Failure, Locked, RefusedRead
from phasegate.tasks.control.events import Event
from phasegate.tasks.control.waits import Stop
from phasegate.tasks.rehearsals.leftovers import Leftover
from phasegate.tasks.rehearsals.plan import plan_teardown
from phasegate.tasks.rehearsals.teardown import (
    Teardown,
    close_record,
    find_stack,
    is_of_copy,
    survivors,
)
from phasegate.tasks.run.mode import Goal
from phasegate.tasks.run.options import Options
from phasegate.tasks.run.run import Run
from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.run.steps import Steps
from phasegate.tasks.run.verdict import describe, state_after
from phasegate.tasks.stacks.facts import Stack
from phasegate.tasks.state.records import NO_STACK, Span


def tear_down(run: Run, copy: str) -> Teardown:
    """Delete what `run` built. A stop ends the build, but not this."""
    # The deletion is a run of its own, which is never journalled, so that the times and states of
    # the build stay on record. It acts under the rehearsal's id and lock.
    deletion = Run(run.blueprint, _options(run, Stop(), with_states=True), "rehearse")
    deletion.record.id, deletion.cloud.guard = run.record.id, run.cloud.guard
    built = [step.stack_id for step in run.roster.records.values()]
    teardown = _delete_copy(deletion, copy, run.record.stacks, built)
    for name, step in deletion.roster.records.items():
        if step.started and any(span.kind == "stack" for span in step.spans):
            outcome = "done" if step.state == "deleted" else "failed"
            run.roster.records[name].spans.append(
                Span(
                    kind="teardown",
                    label=step.stack,
                    start=step.started,
                    end=step.finished,
                    outcome=outcome,
                )
            )
    return teardown


def sweep_one(run: Run, original: Blueprint, leftover: Leftover) -> Teardown | None:
    """Returns None if the copy turns out to be running, or another sweep is deleting it."""
    options = _options(run, run.stop, with_states=False)
    try:
        with locked(leftover.blueprint(original), options, "rehearse", "rehearse --sweep") as sweep:
            journalled = leftover.record.stacks if leftover.record else ()
            teardown = _delete_copy(sweep, leftover.copy, journalled, leftover.stack_ids)
            if leftover.record:
                close_record(run, leftover.record.id, teardown)
            return teardown
    except Locked:
        return None


def _options(run: Run, stop: Stop, *, with_states: bool) -> Options:
    def pass_on(event: Event) -> None:
        if event.kind != "state" or with_states:
            run.events.emit(event.kind, event.step, event.text, event.state)

    return replace(run.options, stop=stop, listeners=[pass_on], wait_for_lock=0.0)


def _delete_copy(
    run: Run, copy: str, journalled: Collection[str], stack_ids: Collection[str]
) -> Teardown:
    """`journalled` are the places of the copy's stacks, and `stack_ids` their known ids."""
    teardown = Teardown()
    for record in run.roster.records.values():
        part = f":{record.region}:{record.account}:stack/{record.stack}/"
        record.stack_id = next((one for one in stack_ids if part in one), "")
    steps = Steps.for_acting(run, Goal.DESTROY, plan_teardown(run))
    delete = partial(_delete_if_ours, copy, journalled, teardown)
    errors = run_steps(steps, reverse(steps.upstream), delete)
    for name, error in errors.items():
        stack = steps[name].stack.name if name else ""
        teardown.left.append(f"{stack or 'The copy'}: {describe(error)}")
    teardown.left += [
        f"{step.stack.name}: its turn did not come."
        for name, step in steps.items()
        if step.stack.name and step.record.state == "pending" and name not in errors
    ]
    return teardown


def _delete_if_ours(
    copy: str, journalled: Collection[str], teardown: Teardown, step: StepRun
) -> StepOutcome:
    if not step.stack.name:
        return "deleted", NO_STACK
    try:
        stack = find_stack(step)
        if stack is None:
            delete_step(step)  # Its latches may remain.
        elif is_of_copy(step, stack, copy, journalled):
            _delete(step, stack, teardown)
        else:
            step.log.warn(
                f"The stack {stack.name} lacks this rehearsal's tags, so it is left alone."
            )
            return "kept", "not this rehearsal's"
    except (Failure, AwsError) as error:
        # The failure is returned and not raised, so that the stacks beneath are still tried.
        reason = str(error).removesuffix(" Mend the cause, then run `phasegate destroy`.")
        teardown.left.append(f"{step.stack.name} in {step.aws.region}: {reason}")
        teardown.unread += isinstance(error, RefusedRead)
        return state_after(error), reason
    return "deleted", ""


def _delete(step: StepRun, stack: Stack, teardown: Teardown) -> None:
    # The copy created this stack, so a create that is still in progress is cut short.
    step.record.created, step.record.stack_id = True, stack.id
    try:
        delete_step(step)
        teardown.deleted.append(stack.name)
    finally:
        if stack.status != "REVIEW_IN_PROGRESS":
            where = f"from {stack.name} in {step.aws.region}"
            try:
                teardown.retained += [f"{one} {where}" for one in survivors(step, stack)]
            except AwsError as error:
                step.log.warn(f"What {stack.name} retained could not be listed: {error}")
