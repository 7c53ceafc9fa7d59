"""What a changing command goes through under its lock: plan, confirm, act, record."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from phasegate.blueprints.problems import InputError, Problem
from phasegate.blueprints.suggested_commands import naming_deployments, naming_environment
from phasegate.flows.export_removal import second_phase
from phasegate.flows.notifications import notifying
from phasegate.flows.queue_policy_migration import finish_moves_between_steps
from phasegate.flows.repairs import settle_repairs
from phasegate.flows.step import StepOutcome
from phasegate.runtime import clock
from phasegate.tasks.control.errors import Failure, Stopped
from phasegate.tasks.control.scheduler import Graph, run_graph
from phasegate.tasks.evidence.failures import led_by_evidence, with_cause_of_going_back
from phasegate.tasks.plan.model import Plan
from phasegate.tasks.plan.steps import scrub_plan
from phasegate.tasks.rollouts.capacity_watch import watching_capacity
from phasegate.tasks.rollouts.fleets import record_fleets
from phasegate.tasks.rollouts.native.held_schedule import resume_schedules
from phasegate.tasks.run.host import HostedRun
from phasegate.tasks.run.pauses import hold_while_paused
from phasegate.tasks.run.run import Run
from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.run.steps import Steps
from phasegate.tasks.run.verdict import Errors, RunOutcome, describe, state_after
from phasegate.tasks.state.records import Remark, RunRecord


def confirmed_plan(run: Run, make_plan: Callable[[], Plan]) -> Plan:
    """Plan, and have the plan confirmed. A run that ends here is not recorded."""
    run.begin_recording()
    plan = make_plan()
    scrub_plan(plan, run.secrets)
    run.options.confirm(plan)
    refuse_if_refused(plan)
    run.stop.check()
    run.cloud.guard()  # The question may have been open for longer than the lock has lasted.
    run.record.remarks += [
        Remark(time=clock.now(), kind="warning", step=planned.step, text=text)
        for planned in plan.steps.values()
        for text in planned.warnings
    ]
    return plan


def refuse_if_refused(plan: Plan) -> None:
    if refusals := [
        Problem(f"step {planned.step}", None, refusal)
        for planned in plan.steps.values()
        for refusal in planned.refusals
    ]:
        raise InputError(*refusals)


def perform(run: Run, command: str, plan: Plan | None, act: Callable[[], RunOutcome]) -> RunRecord:
    """Act inside the host's flow run, and record how it ended."""
    record = run.record

    def act_and_record() -> RunRecord:
        if not run.resumed:
            record.started = clock.now()
        elif record.unfinished:
            record.attempts += 1
        record.finished = None
        with notifying(run, command):
            state, message = act()
            record.finished = clock.now()
            try:
                run.enter(state, _in_callers_terms(run, message))
            except Stopped as error:
                run.events.emit("warning", "", f"The end of the run could not be recorded. {error}")
        return record

    hosted = HostedRun(
        record=record,
        steps=list(run.roster.records.values()),
        plan=plan,
        inputs=run.shown_inputs,
        scrub=run.secrets.scrub,
        events=run.events,
        stop=run.stop,
        sandboxed=run.options.sandboxed,
        environment=run.blueprint.environment,
    )
    return run.options.host.flow(hosted, command, act_and_record)


def _in_callers_terms(run: Run, message: str) -> str:
    if run.options.deployment:
        message = naming_deployments(message, run.options.deployment)
    return naming_environment(message, run.blueprint.environment_to_name)


def perform_resumably(
    run: Run, command: str, plan: Plan, act: Callable[[], RunOutcome]
) -> RunRecord:
    """Like `perform`. After a stop, the run's message says how to resume it."""

    def act_or_stop() -> RunOutcome:
        try:
            state, message = act()
        except (Stopped, InputError) as error:
            going_back = run.record.state == "rolling_back"
            state, message = "rolling_back" if going_back else "stopped", str(error)
        if state in ("stopped", "rolling_back"):
            again = "rollback" if state == "rolling_back" else command
            undo = ", or run `phasegate rollback` to undo it" if again == "deploy" else ""
            has_plan = again == "deploy" and run.options.saved_plan
            arguments = "this plan or a new one" if has_plan else "the same arguments"
            resume = f"Run `phasegate {again}` with {arguments}"
            if run.options.deployment and again == command:
                resume = "Retry this run"
            message += f" What AWS had begun goes on meanwhile. {resume} to resume{undo}."
        return state, message

    return perform(run, command, plan, act_or_stop)


def _observed(step: StepRun, act: Callable[[StepRun], StepOutcome]) -> StepOutcome:
    """Act while the step's groups are watched. A failure begins with what its instances said."""
    began = clock.now()
    with watching_capacity(step):
        try:
            return act(step)
        except BaseException as error:
            step.halt.request_after(error)  # The other steps need not wait for the last reads.
            if isinstance(error, Failure):
                raise led_by_evidence(step, error, began) from None
            if isinstance(error, Stopped):
                raise with_cause_of_going_back(step, error, began) from None
            raise


def run_steps(steps: Steps, order: Graph, act: Callable[[StepRun], StepOutcome]) -> Errors:
    """Start each step in a thread of its own, the moment that those before it are ready."""

    def attempt(name: str) -> None:
        step = steps[name]
        try:
            hold_while_paused(step)
            step.journal.enter("running")
            step.journal.enter(*_observed(step, act))
            step.result.publish(lambda now: replace(now, ready=True))
        except BaseException as error:
            step.halt.request_after(error)
            with suppress(Stopped):
                step.journal.enter(state_after(error), describe(error))
            raise

    errors: Errors = {}
    try:
        settle_repairs(steps)
        errors = run_graph(order, attempt, steps.run.stop, lambda: not steps.halted)
        if not (errors or steps.halted):
            errors = run_graph(second_phase(steps), attempt, steps.run.stop, lambda: True)
    except Exception as error:
        errors[""] = error
    if steps.halted and not errors and not all(steps[name].is_ready for name in order):
        errors[""] = Stopped("A stack seemed to be rolling back, so later steps did not start.")
    for step in steps.values():
        resume_schedules(step)  # A step that never started may have kept a killed run's hold.
    try:
        finish_moves_between_steps(steps)
    except Exception as error:
        errors.setdefault("", error)
    if steps.run.record.kind != "rehearse":
        record_fleets(steps.values())
    return errors
