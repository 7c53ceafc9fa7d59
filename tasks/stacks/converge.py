"""Bringing a stack to a desired state: look, decide, act. Deploy, resume and rollback share it."""

import time
from dataclasses import replace

from phasegate.blueprints.cfn.template import parse_template
from phasegate.tasks.run.step_run import Work
from phasegate.tasks.runtime.errors import AwsError, Failure
from phasegate.tasks.runtime.waits import poll_interval
from phasegate.tasks.stacks.change_sets import (
    ChangeSet,
    StackMoved,
    abandon,
    new_token,
    propose,
    sweep,
)
from phasegate.tasks.stacks.deletion import delete_stack
from phasegate.tasks.stacks.desired import (
    Desired,
    from_ssm,
    may_be_unchanged,
    no_echo,
    omitted_parameters,
    revealing_outputs,
    visible_parameters,
)
from phasegate.tasks.stacks.diff import ask_consent, lacking_consent
from phasegate.tasks.stacks.events import signal_waits
from phasegate.tasks.stacks.facts import Stack, next_move
from phasegate.tasks.stacks.operations import follow
from phasegate.tasks.stacks.settle import has_started, settle
from phasegate.tasks.stacks.stuck import explain_stuck
from phasegate.tasks.state.records import Operation, Snapshot

_LOOKS = 10


def converge(work: Work, desired: Desired) -> Stack:
    surprise = StackMoved("It kept changing.")
    for look in range(_LOOKS):
        stack = settle(work, desired)
        if stack and work.run.resumed:
            sweep(work, stack)
        move = next_move(stack)
        if stack and move == "refuse":
            raise Failure(explain_stuck(work, stack))
        if move == "recreate":
            _delete_failed_create(work)
            continue
        if stack and move == "update":
            _check_that_the_plan_saw(work, stack)
        # Again, since someone else may have changed the stack while we waited for it.
        keeping, notes = keep_omitted(work, desired, stack)
        if keeping != desired:
            desired = keeping
            work.warn(" ".join(notes))
        if stack and move == "update" and is_unchanged(work, desired, stack):
            return stack
        try:
            return _change(work, desired, stack)
        except StackMoved as error:
            surprise = error
            work.forget_look()
            work.run.stop.sleep(poll_interval(2.0**look))
    raise Failure(f"The stack {work.step.stack} would not hold still: {surprise}")


def keep_omitted(work: Work, desired: Desired, stack: Stack | None) -> tuple[Desired, list[str]]:
    """Keep omitted parameters from falling back to their defaults, and say what that means."""
    omitted = desired.template.parameters.keys() - desired.parameters
    if not (stack and stack.deployed and omitted) or desired.exact_tags:
        return desired, []
    deployed = work.stacks.template(stack)
    kept, notes = omitted_parameters(desired.template, desired.parameters, stack, deployed)
    return replace(desired, parameters={**desired.parameters, **dict.fromkeys(kept)}), notes


def is_unchanged(work: Work, desired: Desired, stack: Stack) -> bool:
    """True only where that is certain without a change set."""
    if operation := work.record.operation:
        undone_by_aws = operation.outcome == "UPDATE_ROLLBACK_COMPLETE" and not operation.restoring
        if work.run.restoring and undone_by_aws:
            return work.record.left_at == stack.revision and _reads_as(work, desired, stack)
        return (
            operation.aim == desired.aim
            and operation.outcome == f"{operation.kind}_COMPLETE"
            and work.record.left_at == stack.revision
            and not (no_echo(desired.template) or from_ssm(desired.template))
        )
    return (
        may_be_unchanged(desired, stack)
        and work.stacks.template(stack).text == desired.template.text
    )


def _reads_as(work: Work, desired: Desired, stack: Stack) -> bool:
    """Whether its template, parameters and tags are the desired ones, whatever they resolve to.

    CloudFormation's own rollback keeps the old values of SSM parameters and dynamic references.
    A change set would read them afresh, and so bring back the very change that was undone.
    """
    given = {name: value for name, value in desired.parameters.items() if value is not None}
    return (
        given.items() <= stack.parameters.items()
        and desired.tags_over(stack) == stack.own_tags
        and _deployed_text(work, stack) == desired.template.text
    )


def _deployed_text(work: Work, stack: Stack) -> str:
    return work.run.journal.restore_spelling(work.record.place, work.stacks.template(stack).text)


def _check_that_the_plan_saw(work: Work, stack: Stack) -> None:
    plan = work.run.plan
    planned = plan.steps[work.name].action if plan and work.name in plan.steps else None
    if planned in ("create", "recreate") and stack.id != work.record.stack_id:
        raise Failure(
            f"The stack {work.step.stack} exists, though the plan was to create it. It was left "
            "as it is. Deploy again to see what an update would change."
        )


def _delete_failed_create(work: Work) -> None:
    plan = work.run.plan
    planned = plan is not None and plan.steps[work.name].action == "recreate"
    if not (planned or work.record.created):
        raise Failure(
            f"The stack {work.step.stack} is ROLLBACK_COMPLETE, which the plan did not show. "
            "Deploy again to have it deleted and created afresh."
        )
    work.note("Deleting the empty stack that a failed first create left.")
    delete_stack(work)


def _change(work: Work, desired: Desired, stack: Stack | None) -> Stack:
    if not work.committed:
        work.run.check_not_halted()
    change_set = propose(work, desired, stack)
    if change_set is None:
        if stack is None:
            raise StackMoved("A new stack had no changes.")
        return stack
    try:
        _vet(work, desired, change_set)
        operation = _write_ahead(work, desired, stack, change_set)
    except BaseException:
        abandon(work, change_set, stack)
        raise
    _execute(work, operation, keep_failures=stack is not None and stack.status == "CREATE_FAILED")
    changed = follow(work, operation, signal_waits(desired.template, desired.values(stack)))
    assert changed is not None
    if work.record.left_at == changed.revision:
        work.stacks.remember_template(changed, desired.template)
    work.run.journal.remember_spelling(work.record.place, desired.template.text)
    return changed


def _vet(work: Work, desired: Desired, change_set: ChangeSet) -> None:
    """The plan may not have known every value, so the real change set is judged afresh."""
    unexplained = desired.vet(change_set.changes)
    if lacking := lacking_consent(change_set.changes, work.name, work.consent):
        reasons = " ".join(ask_consent(change, work.name) for change in lacking)
        raise Failure(f"The stack {work.step.stack} was left as it is. {reasons}")
    if work.run.plan and not work.run.restoring:
        shown = {one.resource for one in work.run.plan.steps[work.name].changes if one.destructive}
        for change in unexplained:
            if change.destructive and change.resource not in shown:
                work.warn(f"Not in the plan: {change.action} {change.resource} ({change.type}).")
    if not work.committed:
        work.run.check_not_halted()


def _write_ahead(
    work: Work, desired: Desired, stack: Stack | None, change_set: ChangeSet
) -> Operation:
    record = work.record
    current = stack if next_move(stack) == "update" else None
    if not work.run.restoring:
        _note_the_way_back(work, current, change_set.stack_id)
    record.operation = Operation(
        kind="UPDATE" if current else "CREATE",
        token=new_token(work),
        stack_id=change_set.stack_id,
        revision=stack.revision if stack else "",
        started=time.time(),
        change_set_id=change_set.id,
        aim=desired.aim,
        template=work.run.journal.keep_template(desired.template.text),
        replaces=[one.resource for one in change_set.changes if one.destructive],
        restoring=work.run.restoring,
    )
    work.save()
    work.committed = True
    return record.operation


def _note_the_way_back(work: Work, current: Stack | None, stack_id: str) -> None:
    record = work.record
    # An interrupted run may be resumed weeks later. What others did meanwhile is not its to undo.
    as_we_left_it = work.committed or (current and current.revision == record.left_at)
    if current is None:
        record.created, record.before = True, None
    elif not (record.changed and record.stack_id == stack_id and as_we_left_it):
        record.created, record.before = False, take_snapshot(work, current)
    record.stack_id = stack_id


def take_snapshot(work: Work, stack: Stack) -> Snapshot:
    journal, secrets = work.run.journal, work.run.secrets
    template = work.stacks.template(stack)
    visible = visible_parameters(template, stack)
    return Snapshot(
        template=journal.keep_template(_deployed_text(work, stack)),
        parameters={
            name: value if name in visible and not secrets.found_in(value) else None
            for name, value in stack.parameters.items()
        },
        tags=stack.own_tags,
        capabilities=stack.capabilities,
        service_role=stack.service_role,
        outputs=secrets.scrub_values(stack.outputs) | revealing_outputs(template, stack),
        ids=work.wanted_ids(),
    )


def previous_state(work: Work, before: Snapshot) -> Desired:
    text = work.run.journal.template(before.template)
    return Desired(
        parse_template(text, f"the earlier template of {work.step.stack}"),
        before.parameters,
        before.tags,
        tuple(sorted({*before.capabilities, *work.step.capabilities})),
        before.service_role,
        exact_tags=True,
    )


def _execute(work: Work, operation: Operation, *, keep_failures: bool) -> None:
    try:
        work.aws.call(
            "cloudformation",
            "execute_change_set",
            ChangeSetName=operation.change_set_id,
            ClientRequestToken=operation.token,
            # Always explicit: the API reference and AWS's own tools disagree on the default.
            DisableRollback=keep_failures,
        )
    except AwsError as error:
        # The refusal may answer a retry of a call that took effect.
        if has_started(work, operation):
            return
        work.record.operation = None
        work.save()
        if error.code.startswith(("InvalidChangeSetStatus", "ChangeSetNotFound")):
            raise StackMoved(str(error)) from None
        raise
