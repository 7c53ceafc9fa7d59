"""A deploy, from the lock to the verdict."""

from functools import partial

from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.flows.commands.rollback import confirm_and_roll_back, roll_back
from phasegate.flows.lifecycle import confirmed_plan, locked, perform_resumably, run_steps
from phasegate.flows.step import deploy_step
from phasegate.tasks.plan.deploy import plan_deploy
from phasegate.tasks.plan.model import Plan
from phasegate.tasks.run.mode import Goal
from phasegate.tasks.run.options import Options
from phasegate.tasks.run.run import Run
from phasegate.tasks.run.steps import Steps
from phasegate.tasks.run.verdict import RunOutcome, judge
from phasegate.tasks.stacks.settlement import settle
from phasegate.tasks.state.notes import FAILURE_CAUSE
from phasegate.tasks.state.records import RunRecord


def deploy(blueprint: Blueprint, options: Options) -> RunRecord:
    """Raises InputError or Locked if nothing was changed. Otherwise the record says how it went."""
    with locked(blueprint, options, "deploy", "deploy") as run:
        earlier = run.read_latest()
        if earlier and earlier.unfinished and earlier.kind == "deploy":
            run.resume(earlier)
        if run.record.state != "rolling_back":
            plan = confirmed_plan(run, partial(plan_deploy, run))
            return perform_resumably(run, "deploy", plan, partial(_deploy, run, plan))
        # The last run was interrupted while it rolled back, so that is finished first. Deploying
        # the same blueprint after it would only fail again.
        record = confirm_and_roll_back(run)
        if record.state != "rolled_back" or record.fingerprint == run.fingerprint():
            return record
    return deploy(blueprint, options)


def _deploy(run: Run, plan: Plan) -> RunOutcome:
    _begin(run)
    steps = Steps.for_acting(run, Goal.DEPLOY, plan)
    for step in steps.dropped:
        settle(step)
    state, message = deploy_steps(steps)
    if state != "failed":
        return state, message

    FAILURE_CAUSE.write(run.record, run.secrets.scrub(message))
    if (run.options.on_failure or run.blueprint.on_failure) == "rollback":
        return roll_back(run, message)
    if any(step.changed for step in run.record.steps):
        message += "\nMend it and deploy again. `phasegate rollback` undoes what is still changed."
    return state, message


def deploy_steps(steps: Steps) -> RunOutcome:
    """A step launches once the steps whose values it needs are ready. The rest launch at once."""
    order = {name: steps.run.blueprint.needs(name) for name in steps}
    return judge(run_steps(steps, order, deploy_step), steps.run.stop)


def _begin(run: Run) -> None:
    record, fingerprint = run.record, run.fingerprint()
    message = ""
    if run.resumed:
        message = f"Resuming {record.id}. Its gates are checked afresh."
        if record.fingerprint not in ("", fingerprint):
            message += (
                " The blueprint or its inputs have changed, so unfinished work settles first."
            )
    record.fingerprint, record.inputs = fingerprint, run.secrets.scrub_values(run.blueprint.inputs)
    for step in run.step_records.values():
        step.state = "pending"
    run.enter("running", message)
