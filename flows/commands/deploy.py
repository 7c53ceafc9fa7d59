"""A deploy, from the lock to the verdict."""

import json
from functools import partial

from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.flows.commands.plan import plan_deploy
from phasegate.flows.commands.rollback import confirm_and_roll_back, roll_back
from phasegate.flows.lifecycle import approve, judge, locked, perform, resume, run_steps
from phasegate.flows.step import deploy_step
from phasegate.tasks.run.options import Options
from phasegate.tasks.run.run import Run
from phasegate.tasks.stacks.settle import settle
from phasegate.tasks.state.journal import digest
from phasegate.tasks.state.records import RunRecord, RunState


def deploy(blueprint: Blueprint, options: Options) -> RunRecord:
    """Raises InputError or Locked if nothing was changed. Otherwise the record tells."""
    with locked(blueprint, options, "deploy", "deploy") as run:
        earlier = run.latest()
        if earlier and earlier.unfinished and earlier.kind == "deploy":
            resume(run, earlier)
        if run.record.state != "rolling_back":
            approve(run, partial(plan_deploy, run))
            return perform(run, "deploy", partial(deploy_steps, run))
        # Deploying the same thing over a half-finished rollback would only fail again.
        record = confirm_and_roll_back(run)
        if record.state != "rolled_back" or record.fingerprint == fingerprint(run):
            return record
    return deploy(blueprint, options)


def fingerprint(run: Run) -> str:
    """Changes with the blueprint, its templates or its inputs."""
    blueprint = run.blueprint
    templates = [template.text for template in blueprint.templates.values()]
    described = json.dumps([repr(blueprint.steps), blueprint.inputs, templates], default=str)
    return digest(run.secrets.scrub(described))


def deploy_steps(run: Run) -> tuple[RunState, str]:
    _begin(run)
    order = {name: run.blueprint.needs(name) for name in run.works}
    state, message = judge(run, run_steps(run, order, deploy_step))
    if state == "failed":
        run.record.notes["cause"] = run.secrets.scrub(message)
    if state == "failed" and (run.options.on_failure or run.blueprint.on_failure) == "rollback":
        return roll_back(run.for_rollback(), message)
    if state == "failed" and any(step.changed for step in run.record.steps):
        message += "\nMend it and deploy again. `phasegate rollback` undoes what is still changed."
    return state, message


def _begin(run: Run) -> None:
    record, now = run.record, fingerprint(run)
    message = ""
    if run.resumed:
        message = f"Resuming {record.id}. Its gates are checked afresh."
        if record.fingerprint not in ("", now):
            message += (
                " The blueprint or its inputs have changed, so unfinished work settles first."
            )
    record.fingerprint, record.inputs = now, run.secrets.scrub_values(run.blueprint.inputs)
    for work in run.works.values():
        work.record.state = "pending"
    run.enter("running", message)
    for work in run.dropped_works():
        settle(work)
