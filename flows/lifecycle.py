"""What every command that changes AWS goes through: lock, plan, confirm, act, record."""

import os
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.blueprints.problems import InputError, Problem
from phasegate.flows.step import PATTERNS
from phasegate.tasks.plan.model import Plan, StepPlan
from phasegate.tasks.run.options import Options
from phasegate.tasks.run.run import Run
from phasegate.tasks.run.step_run import Work
from phasegate.tasks.runtime.errors import Failure, Halted, Locked, Stopped, TimedOut, Unreachable
from phasegate.tasks.runtime.scheduler import Graph, run_graph
from phasegate.tasks.runtime.waits import Pending, wait_for
from phasegate.tasks.state.lock import Lease
from phasegate.tasks.state.records import Remark, RunKind, RunRecord, RunState, StepState

Act = Callable[[], tuple[RunState, str]]
Errors = dict[str, BaseException]


@contextmanager
def locked(blueprint: Blueprint, options: Options, kind: RunKind, command: str) -> Iterator[Run]:
    run = Run(blueprint, options, kind)
    try:
        lease = run.lease = _take_lock(run, command)
    except Stopped as error:
        if run.stop.requested:
            raise
        raise InputError(Problem("", None, str(error), "Nothing was changed.")) from None
    run.cloud.guard = lease.check
    try:
        with sanitised(run):
            yield run
    finally:
        lease.release()


@contextmanager
def sanitised(run: Run) -> Iterator[None]:
    """Errors on their way to the caller lose their secrets, and refused reads become bad input."""
    scrub = run.secrets.scrub
    try:
        yield
    except InputError as error:
        problems = (Problem(p.file, p.line, scrub(p.message), p.remedy) for p in error.problems)
        raise InputError(*problems) from None
    except Failure as error:
        raise InputError(Problem("", None, scrub(str(error)), "Nothing was changed.")) from None
    except Stopped as error:
        raise Stopped(scrub(str(error))) from None


def _take_lock(run: Run, command: str) -> Lease:
    def attempt() -> Lease:
        lease = Lease(run.locks, command, run.stop, run.options.lease_seconds)
        lease.take(run.record.stacks)
        return lease

    def look() -> Lease | Pending:
        try:
            return attempt()
        except Locked as error:
            return Pending(str(error).partition(" (process")[0], within=2.0)

    if patience := run.options.wait_for_lock:
        with suppress(TimedOut):
            report = partial(run.events.emit, "progress", "")
            return wait_for("the lock", look, timeout=patience, stop=run.stop, report=report)
    return attempt()


def resume(run: Run, earlier: RunRecord) -> None:
    run.take_over(earlier)
    if run.lease:
        run.lease.take(earlier.stacks)


def step_order(run: Run) -> Graph:
    """Each step's upstream steps."""
    # A step that the blueprint has dropped may name another that is no longer here.
    return {name: run.works.keys() & work.record.upstream for name, work in run.works.items()}


def plan_steps(
    run: Run, command: str, order: Graph, plan_step: Callable[[Work, StepPlan, Plan], None]
) -> Plan:
    """Plan all steps in parallel. What AWS refuses becomes a refusal of that step."""
    steps = {
        name: StepPlan(name, work.step.stack, work.aws.region) for name, work in run.works.items()
    }
    plan = Plan(command, run.blueprint.name, steps)

    def attempt(name: str) -> None:
        try:
            plan_step(run.works[name], steps[name], plan)
        except (Failure, InputError) as error:
            steps[name].refusals.append(str(error))

    everything = {name: order.get(name, ()) for name in steps}
    for error in run_graph(everything, attempt, run.stop, lambda: True).values():
        raise error
    return plan


def scrub_plan(run: Run, plan: Plan) -> None:
    for step in plan.steps.values():
        for lines in (step.phases, step.gates, step.notes, step.warnings, step.refusals):
            lines[:] = map(run.secrets.scrub, lines)


def approve(run: Run, make_plan: Callable[[], Plan]) -> Plan:
    """Plan, and have the plan confirmed. A run that ends here leaves no trace."""
    # Saved first, so that after a kill the next run can tell whose change sets are lying about.
    if not run.resumed:
        run.save()
    try:
        plan = make_plan()
        scrub_plan(run, plan)
        run.options.confirm(plan)
        if refusals := [
            Problem(f"step {step.step}", None, refusal)
            for step in plan.steps.values()
            for refusal in step.refusals
        ]:
            raise InputError(*refusals)
        run.stop.check()
        run.cloud.guard()  # the question may have been open for a long time
    except BaseException as error:
        if not run.resumed and not isinstance(error, Unreachable):
            run.forget()
        raise
    run.plan = plan
    for step in plan.steps.values():
        run.record.remarks += [
            Remark(time=time.time(), kind="warning", step=step.step, text=text)
            for text in step.warnings
        ]
    return plan


def perform(run: Run, command: str, act: Act) -> RunRecord:
    """For a run that can be resumed: after a stop, its message says how."""

    def resumably() -> tuple[RunState, str]:
        try:
            state, message = act()
        except (Stopped, InputError) as error:
            going_back = run.record.state == "rolling_back"
            state, message = "rolling_back" if going_back else "stopped", str(error)
        if state in ("stopped", "rolling_back"):
            again = "rollback" if state == "rolling_back" else command
            undo = ", or `phasegate rollback` to undo it" if again == "deploy" else ""
            message += (
                " What AWS had begun goes on meanwhile. "
                f"Run `phasegate {again}` with the same arguments to resume{undo}."
            )
        return state, message

    return as_flow_run(run, command, resumably)


def as_flow_run(run: Run, command: str, act: Act) -> RunRecord:
    """Act, and record how it ended."""

    def conclude() -> RunRecord:
        record = run.record
        record.attempts += run.resumed and record.unfinished
        record.started, record.finished = record.started if run.resumed else time.time(), None
        for work in run.works.values():
            work.outputs = {}  # the plan's guesses must never reach a real parameter
            work.forget_look()
        state, message = act()
        record.finished = time.time()
        try:
            run.enter(state, message)
        except Stopped as error:
            run.events.emit("warning", "", f"The end of the run could not be recorded. {error}")
        return record

    try:
        return run.options.host.flow(run, command, conclude)
    finally:
        if run.record.state == "planning" and not run.resumed:  # Prefect never started it
            run.forget()


def run_steps(run: Run, order: Graph, act: Callable[[Work], tuple[StepState, str]]) -> Errors:
    """Act on each step in its turn, with the patterns' work before and after."""

    def attempt(name: str) -> None:
        work = run.works[name]
        try:
            work.enter("running")
            work.enter(*act(work))
            work.ready.set()
        except BaseException as error:
            run.halt()
            with suppress(Stopped):
                work.enter(_state_after(error), describe(error))
            raise

    errors: Errors = {}
    try:
        for pattern in PATTERNS:
            pattern.begin(run)
        errors = run_graph(order, attempt, run.stop, lambda: not run.halted.is_set())
    except Exception as error:
        errors[""] = error
    if run.halted.is_set() and not errors and not all(run.works[n].ready.is_set() for n in order):
        errors[""] = Stopped("A stack seemed to be rolling back, so later steps did not start.")
    for pattern in reversed(PATTERNS):
        try:
            pattern.end(run)
        except Exception as error:
            errors.setdefault("", error)
    return errors


def _state_after(error: BaseException) -> StepState:
    if isinstance(error, Failure | InputError):
        return "failed"
    return "halted" if isinstance(error, Halted) else "stopped"


def describe(error: BaseException) -> str:
    if isinstance(error, Failure | InputError | Halted | Stopped):
        return str(error)
    if os.environ.get("PHASEGATE_DEBUG"):
        return "".join(traceback.format_exception(error))
    return f"phasegate itself went wrong ({error!r}). Set PHASEGATE_DEBUG=1 to see where."


def judge(run: Run, errors: Errors) -> tuple[RunState, str]:
    """`succeeded`, `failed` or `stopped`, and why. Failures come first, the earliest leading."""

    def told(state: StepState) -> list[str]:
        return [
            f"{name}: {describe(error)}" if name else describe(error)
            for name, error in errors.items()
            if _state_after(error) == state and str(error) != (run.stop.reason or None)
        ]

    failures, stops = told("failed"), told("stopped")
    if run.stop.requested and errors:
        return "stopped", "\n".join([*failures, *stops, run.stop.reason])
    if failures:
        return "failed", "\n".join([*failures, *stops])
    return ("stopped", "\n".join(stops or told("halted"))) if errors else ("succeeded", "")
