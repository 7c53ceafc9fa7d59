"""A deploy, from the lock to the verdict."""

from collections.abc import Callable
from functools import partial

from phasegate.blueprints.digraph import reverse
from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.blueprints.problems import InputError
from phasegate.flows.commands.rollback import finish_rollback, roll_back
from phasegate.flows.lifecycle import confirmed_plan, perform_resumably, run_steps
from phasegate.flows.locks import locked
from phasegate.flows.removal import remove_step
from phasegate.flows.step import StepOutcome, deploy_step, skip_step
from phasegate.tasks.control.errors import Locked
from phasegate.tasks.plan.basis import check_files_and_place
from phasegate.tasks.plan.deploy import plan_deploy
from phasegate.tasks.plan.lookups import recorded_lookups
from phasegate.tasks.plan.model import Plan
from phasegate.tasks.run.fingerprint import is_same_release
from phasegate.tasks.run.mode import Goal
from phasegate.tasks.run.options import Options
from phasegate.tasks.run.run import Run
from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.run.steps import Steps
from phasegate.tasks.run.verdict import RunOutcome, judge
from phasegate.tasks.state.notes import FAILURE_CAUSE, SAVED_PLAN
from phasegate.tasks.state.records import RunRecord


def deploy(blueprint: Blueprint, options: Options) -> RunRecord:
    """Raises InputError or Locked if nothing was changed. Otherwise the record says how it went."""
    with locked(blueprint, options, "deploy", "deploy") as run:
        run.take_up(run.state.history.unfinished("deploy"))
        run.look_up()
        if options.saved_plan:
            check_files_and_place(run, options.saved_plan)
        if run.record.state != "rolling_back":
            return deploy_under_lock(run)
        # The last run was interrupted while it rolled back, so that is finished first. Deploying
        # the same blueprint after it would only fail again.
        record = finish_rollback(run)
        if record and (
            record.state != "rolled_back" or is_same_release(record.fingerprint, run.fingerprint)
        ):
            return record
    try:
        return deploy(blueprint, options)
    except (InputError, Locked) as error:
        if record is None:
            raise
        # A refusal would say that nothing was changed, and the rollback has changed things.
        note = f"The interrupted rollback of {record.id} is finished. The deploy did not start:"
        run.events.emit("warning", "", message := f"{note}\n{error}")
        return record.model_copy(update={"message": message})


def deploy_under_lock(run: Run, admit: Callable[[Plan], None] = lambda plan: None) -> RunRecord:
    """`admit` sees the confirmed plan, and may raise to keep the run from starting."""
    try:
        admit(plan := confirmed_plan(run, partial(plan_deploy, run)))
    except BaseException:
        # A deploy that goes ahead keeps a bucket that its plan made: S3 is slow to reuse a name.
        run.uploads.remove_new_buckets()
        raise
    return perform_resumably(run, "deploy", plan, partial(_deploy, run, plan))


def _deploy(run: Run, plan: Plan) -> RunOutcome:
    steps = Steps.for_acting(run, Goal.DEPLOY, plan)
    _begin(steps)
    state, message = deploy_steps(steps)
    # A stack that could not be pruned says nothing against the release.
    if state != "failed" or all(step.is_ready or step.is_dropped for step in steps.values()):
        return state, message

    FAILURE_CAUSE.write(run.record, run.secrets.scrub(message))
    if (run.options.on_failure or run.blueprint.on_failure) == "rollback":
        return roll_back(run, message)
    message += "\nMend it, then run `phasegate deploy` again."
    if changed := ", ".join(step.name for step in run.record.steps if step.is_still_changed):
        message += f" Or run `phasegate rollback` to undo what is still changed in {changed}."
    return state, message


def deploy_steps(steps: Steps) -> RunOutcome:
    """A step launches once the steps whose values it needs are ready. The rest launch at once.

    What is pruned goes last, when nothing that stays can be using it any more, dependents first.
    """
    blueprint, dependents = steps.run.blueprint, reverse(steps.upstream)
    order = {
        name: {*blueprint.steps, *dependents[name]} if step.is_dropped else blueprint.needs(name)
        for name, step in steps.items()
    }
    return judge(run_steps(steps, order, _deploy_or_prune), steps.run.stop)


def _deploy_or_prune(step: StepRun) -> StepOutcome:
    if step.is_dropped:
        step.record.pruned |= step.planned.action == "delete"
        return remove_step(step)
    return deploy_step(step) if step.is_chosen else skip_step(step)


def _begin(steps: Steps) -> None:
    run = steps.run
    record, fingerprint = run.record, run.fingerprint
    message = ""
    if run.resumed:
        message = f"Resuming {record.id}. Its gates are checked afresh."
        if record.fingerprint and not is_same_release(record.fingerprint, fingerprint):
            message += (
                " The blueprint or its inputs have changed, so unfinished work settles first."
            )
    record.fingerprint, record.inputs = fingerprint, run.shown_inputs
    if (saved := run.options.saved_plan) or SAVED_PLAN.are_in(record):
        SAVED_PLAN.write(record, saved.id if saved else "")
    for name, step in steps.items():
        step.record.state, step.record.upstream = "pending", sorted(steps.upstream[name])
        if step.is_chosen and not step.is_dropped:
            step.record.lookups = recorded_lookups(step)
    run.take_stacks()
    run.enter("running", message)
