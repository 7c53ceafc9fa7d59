"""Deleting a copy, and accounting for what outlives it."""

import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.blueprints.rehearsal.copy import Mark
from phasegate.flows.lifecycle import describe, locked, run_steps, step_order
from phasegate.flows.step import remove_step
from phasegate.tasks.plan.model import Plan, StepPlan
from phasegate.tasks.rehearsals.leftovers import NOTE, Leftover, mark_of, past_rehearsals
from phasegate.tasks.run.options import Options
from phasegate.tasks.run.run import Run
from phasegate.tasks.run.step_run import Work
from phasegate.tasks.runtime.errors import AwsError, Failure, Locked
from phasegate.tasks.runtime.events import Event
from phasegate.tasks.runtime.scheduler import reverse
from phasegate.tasks.runtime.waits import Stop
from phasegate.tasks.stacks.facts import NESTED_STACK, Stack
from phasegate.tasks.state.records import Operation, Span, StepState

# With no DeletionPolicy, these leave a snapshot.
_SNAPSHOT_BY_DEFAULT = ("AWS::RDS::DBCluster", "AWS::RDS::DBInstance")


@dataclass
class Teardown:
    deleted: list[str] = field(default_factory=list)
    # Resources and snapshots that their DeletionPolicy keeps.
    retained: list[str] = field(default_factory=list)
    # Stacks that are still there, each with the reason.
    left: list[str] = field(default_factory=list)

    def lines(self) -> Iterator[str]:
        yield from (f"Retained, and may cost money: {one}" for one in self.retained)
        yield from (f"Not deleted, and may cost money: {one}" for one in self.left)
        if self.left:
            yield "Mend the cause, then run `phasegate rehearse --sweep`."


def tear_down(run: Run, copy: str) -> Teardown:
    """Delete what `run` built. A stop ends the build, but not this."""
    # A run of its own, outside the journal, so that the build's times and states stay on record.
    removal = Run(run.blueprint, _options(run, Stop(), with_states=True), "rehearse")
    removal.record.id, removal.cloud.guard = run.record.id, run.cloud.guard
    built = [work.record.stack_id for work in run.works.values()]
    teardown = _remove_all(removal, copy, run.record.stacks, built)
    for name, work in removal.works.items():
        if any(span.kind == "stack" for span in work.record.spans) and work.record.started:
            run.works[name].record.spans.append(
                Span(
                    kind="teardown",
                    label=work.step.stack,
                    start=work.record.started,
                    end=work.record.finished,
                    outcome="done" if work.record.state == "deleted" else "failed",
                )
            )
    return teardown


def sweep_one(run: Run, original: Blueprint, leftover: Leftover) -> Teardown | None:
    """None if it turns out to be running, or another sweep has it."""
    options = _options(run, run.stop, with_states=False)
    try:
        with locked(leftover.blueprint(original), options, "rehearse", "rehearse --sweep") as sweep:
            sweep.lease = None  # keeps it out of the journal; its calls are still guarded
            journalled = leftover.record.stacks if leftover.record else ()
            teardown = _remove_all(sweep, leftover.copy, journalled, leftover.stack_ids)
            if leftover.record:
                _close_record(run, leftover.record.id, teardown)
            return teardown
    except Locked:
        return None


def _close_record(run: Run, run_id: str, teardown: Teardown) -> None:
    # Read afresh, since that run may have ended by itself after the survey.
    record = next((one for one in past_rehearsals(run) if one.id == run_id), None)
    if record is None:
        return
    if record.state == "planning":
        run.journal.forget(record)
        return
    note = record.notes[NOTE]
    note["retained"] = sorted({*note["retained"], *teardown.retained})
    note["left"], note["torn_down"] = teardown.left, not teardown.left
    if record.state == "running":
        record.state, record.message = "stopped", "It was interrupted, and a later run swept it."
    run.journal.save_run(record)


def _options(run: Run, stop: Stop, *, with_states: bool) -> Options:
    def pass_on(event: Event) -> None:
        if event.kind != "state" or with_states:
            run.events.emit(event.kind, event.step, event.text, event.state)

    return replace(run.options, stop=stop, listeners=[pass_on], wait_for_lock=0.0)


def _remove_all(
    run: Run, copy: str, journalled: Collection[str], stack_ids: Collection[str]
) -> Teardown:
    teardown = Teardown()
    for work in run.works.values():
        part = f":{work.aws.region}:{work.aws.account}:stack/{work.step.stack}/"
        work.record.stack_id = next((one for one in stack_ids if part in one), "")
    run.keeps_going = True
    steps = {
        name: StepPlan(name, work.step.stack, work.aws.region, "delete")
        for name, work in run.works.items()
    }
    run.plan = Plan("destroy", run.blueprint.name, steps)
    errors = run_steps(run, reverse(step_order(run)), partial(_remove, copy, journalled, teardown))
    for name, error in errors.items():
        stack = run.works[name].step.stack if name else ""
        teardown.left.append(f"{stack or 'The copy'}: {describe(error)}")
    teardown.left += [
        f"{work.step.stack}: its turn did not come."
        for name, work in run.works.items()
        if work.step.stack and work.record.state == "pending" and name not in errors
    ]
    return teardown


def _remove(
    copy: str, journalled: Collection[str], teardown: Teardown, work: Work
) -> tuple[StepState, str]:
    if not work.step.stack:
        return "deleted", "no stack"
    # A failure is returned and not raised, so that the stacks beneath are still tried.
    try:
        stack = _find(work)
        if stack and not _is_ours(work, stack, copy, journalled):
            work.warn(f"The stack {stack.name} lacks this rehearsal's tags, so it is left alone.")
            return "kept", "not this rehearsal's"
        if stack:
            _delete(work, stack, teardown)
        else:
            remove_step(work)  # its gate data may remain
    except Failure as error:
        reason = str(error).removesuffix(" Mend the cause, then run `phasegate destroy`.")
        teardown.left.append(f"{work.step.stack} in {work.aws.region}: {reason}")
        return "failed", reason
    return "deleted", ""


def _find(work: Work) -> Stack | None:
    stack = work.look()
    if stack is None and work.record.stack_id:
        stack = work.saw(work.stacks.unless_deleted(work.record.stack_id))
    return stack


def _is_ours(work: Work, stack: Stack, copy: str, journalled: Collection[str]) -> bool:
    if mark := mark_of(work.aws, stack):
        return mark == Mark(work.run.blueprint.name, copy, work.name)
    # An empty shell whose change set is gone has no tags anywhere.
    return stack.status == "REVIEW_IN_PROGRESS" and work.record.place in journalled


def _delete(work: Work, stack: Stack, teardown: Teardown) -> None:
    if stack.status == "CREATE_IN_PROGRESS":
        # Claiming the create has it cut short, where a stranger's would be waited for.
        work.record.operation = Operation(
            kind="CREATE",
            token="",
            stack_id=stack.id,
            revision="",
            started=time.time(),
            outcome=stack.status,
        )
    try:
        remove_step(work)
        teardown.deleted.append(stack.name)
    finally:
        if stack.status != "REVIEW_IN_PROGRESS":
            where = f"from {stack.name} in {work.aws.region}"
            try:
                teardown.retained += [f"{one} {where}" for one in _survivors(work, stack)]
            except AwsError as error:
                work.warn(f"What {stack.name} retained could not be listed: {error}")


def _survivors(work: Work, stack: Stack) -> Iterator[str]:
    """Read afterwards, so that it includes what the rollback of a failed create retained."""
    for name, resource in work.stacks.resources(stack.id).items():
        if not resource.physical_id:
            continue
        if resource.status == "DELETE_SKIPPED":
            yield f"{name} ({resource.type}, {resource.physical_id})"
        elif resource.type == NESTED_STACK:
            if nested := work.stacks.describe(resource.physical_id):
                yield from (f"{name}.{inner}" for inner in _survivors(work, nested))
        elif resource.status == "DELETE_COMPLETE" and _leaves_snapshot(work, stack, name):
            yield f"a snapshot of {name} ({resource.type}, {resource.physical_id})"


def _leaves_snapshot(work: Work, stack: Stack, name: str) -> bool:
    with suppress(AwsError):
        declared = work.stacks.template(stack, "Processed").resources.get(name, {})
        in_cluster = "DBClusterIdentifier" in (declared.get("Properties") or {})
        member = in_cluster and declared.get("Type") == "AWS::RDS::DBInstance"
        default = "Snapshot" if declared.get("Type") in _SNAPSHOT_BY_DEFAULT and not member else ""
        return bool(declared.get("DeletionPolicy", default) == "Snapshot")
    return False
