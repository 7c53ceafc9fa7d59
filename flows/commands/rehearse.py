"""A rehearsal: sweep, build a copy, time it against the RTO, and tear it down."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from phasegate.blueprints.durations import spoken
from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.blueprints.problems import InputError
from phasegate.blueprints.rehearsal.copy import make_copy, new_copy_id, skipped_approvals
from phasegate.blueprints.rehearsal.loader import load_with_rehearsal_inputs
from phasegate.blueprints.rehearsal.model import Rehearsal
from phasegate.flows.commands.teardown import Teardown, sweep_one, tear_down
from phasegate.flows.lifecycle import approve, as_flow_run, describe, judge, locked, run_steps
from phasegate.flows.step import deploy_step
from phasegate.tasks.rehearsals.leftovers import NOTE, Leftover, survey
from phasegate.tasks.rehearsals.plan import plan_rehearsal, plan_sweep
from phasegate.tasks.run.options import Options
from phasegate.tasks.run.run import Run
from phasegate.tasks.runtime.errors import Stopped
from phasegate.tasks.runtime.waits import Stop, start_thread
from phasegate.tasks.state.records import RunRecord, RunState

Ending = tuple[RunState, list[str]]
_CUT_SHORT = "Another step failed."


def load_for_rehearsal(path: Path | str, inputs: Mapping[str, object] | None = None) -> Blueprint:
    """The blueprint, with the rehearsal's inputs under the caller's."""
    return load_with_rehearsal_inputs(path, inputs or {})


def rehearse(blueprint: Blueprint, options: Options) -> RunRecord:
    """Raises InputError if nothing was changed. Otherwise the record tells."""
    copy = new_copy_id()
    with _as_copy(blueprint, options, copy) as run:
        rto = (blueprint.rehearsal or Rehearsal()).rto
        run.record.notes[NOTE] = {
            "rto": rto.total_seconds() if rto else None,
            "time_to_ready": None,
            "rto_missed": False,
            "clock_started": None,
            "copy": copy,
            "stacks": {
                name: {"stack": step.stack, "region": work.aws.region, "role_arn": step.role_arn}
                for name, work in run.works.items()
                if (step := work.step).stack
            },
            "skipped_approvals": [
                run.secrets.scrub(f"{step}: {text}") for step, text in skipped_approvals(blueprint)
            ],
            "swept": [],
            "retained": [],
            "left": [],
            "torn_down": False,
        }
        found = survey(run)
        approve(run, partial(plan_rehearsal, run, blueprint, copy, found))
        return _perform(run, partial(_rehearse, run, blueprint, copy, found.leftovers))


def sweep(blueprint: Blueprint, options: Options) -> RunRecord:
    """Delete what earlier rehearsals left, apart from those that are still running."""
    with _as_copy(blueprint, options, new_copy_id()) as run:
        # A sweep is not a rehearsal, so it has no place in their history.
        run.lease, run.record.steps, run.record.stacks = None, [], []
        leftovers = survey(run).leftovers
        run.options.confirm(plan_sweep(run, leftovers))

        def act() -> Ending:
            run.enter("running")
            swept, spared = _sweep(run, blueprint, leftovers)
            run.record.notes["sweep"] = vars(swept) | {"spared": spared}
            lines = [
                f"Deleted {', '.join(swept.deleted)}." if swept.deleted else "Nothing deleted."
            ]
            lines += [f"Spared the copy {one}, which is still running." for one in spared]
            return "failed" if swept.left else "succeeded", [*lines, *swept.lines()]

        return _perform(run, act)


@contextmanager
def _as_copy(blueprint: Blueprint, options: Options, copy: str) -> Iterator[Run]:
    """The copy's run. It has its own stop, so that giving up on it leaves the caller's alone."""
    if not any(step.stack for step in blueprint.steps.values()):
        message, remedy = "No step has a template.", "A rehearsal needs a stack to build."
        raise InputError(blueprint.problem("steps", message=message, remedy=remedy))
    own = Stop()

    def pass_on_stop() -> None:
        if options.stop.requested:
            own.request(options.stop.reason)

    with (
        _meanwhile(pass_on_stop),
        locked(
            make_copy(blueprint, copy), replace(options, stop=own), "rehearse", "rehearse"
        ) as run,
    ):
        yield run


@contextmanager
def _meanwhile(check: Callable[[], None]) -> Iterator[None]:
    over = threading.Event()

    def watch() -> None:
        while not over.wait(0.1):
            check()

    check()
    thread = start_thread("rehearsal watch", watch)
    try:
        yield
    finally:
        over.set()
        thread.join()


def _perform(run: Run, act: Callable[[], Ending]) -> RunRecord:
    """Unlike a deploy, a rehearsal that was stopped is never resumed: its time would be wrong."""

    def once() -> tuple[RunState, str]:
        try:
            state, lines = act()
        except (Stopped, InputError) as error:
            state, lines = "stopped", [str(error), "`phasegate rehearse --sweep` deletes the rest."]
        return state, "\n".join(filter(None, lines))

    return as_flow_run(run, "rehearse", once)


def _rehearse(run: Run, original: Blueprint, copy: str, leftovers: list[Leftover]) -> Ending:
    note = run.record.notes[NOTE]
    run.record.inputs = run.secrets.scrub_values(original.inputs)
    run.enter("running")
    swept, _ = _sweep(run, original, leftovers)
    note["swept"] = swept.deleted
    try:
        state, lines = _build(run, original.rehearsal or Rehearsal())
    except Exception as error:
        state, lines = "failed", [describe(error)]
    run.events.emit("note", "", "Tearing the copy down.")
    teardown = tear_down(run, copy)
    note |= run.secrets.scrub_values({"retained": teardown.retained, "left": teardown.left})
    note["torn_down"] = not teardown.left
    with suppress(Stopped):
        for work in run.works.values():
            work.save()
    if teardown.left and state == "succeeded":
        state = "failed"
    lines += ["The copy was torn down."] if not teardown.left else []
    lines += [f"Skipped the approval in {one}" for one in note["skipped_approvals"]]
    both = Teardown(retained=swept.retained + teardown.retained, left=swept.left + teardown.left)
    return state, [*lines, *both.lines()]


def _sweep(run: Run, original: Blueprint, leftovers: list[Leftover]) -> tuple[Teardown, list[str]]:
    total, spared = Teardown(), []
    for leftover in leftovers:
        run.stop.check()
        teardown = None if leftover.running else sweep_one(run, original, leftover)
        if teardown is None:
            spared.append(leftover.copy)
            continue
        if teardown.deleted:
            run.events.emit("note", "", f"Swept {', '.join(teardown.deleted)}.")
        total.deleted += teardown.deleted
        total.retained += run.secrets.scrub_values(teardown.retained)
        total.left += run.secrets.scrub_values(teardown.left)
    return total, spared


def _build(run: Run, rehearsal: Rehearsal) -> Ending:
    note, patience = run.record.notes[NOTE], rehearsal.patience
    rto = note["rto"]
    gave_up = f"Gave up after {spoken(patience or 0)}."
    note["clock_started"], began = time.time(), time.monotonic()
    run.save()

    def watch_the_clock() -> None:
        elapsed = time.monotonic() - began
        if rto and elapsed > rto and not note["rto_missed"]:
            note["rto_missed"] = True
            run.events.emit("warning", "", f"The RTO of {spoken(rto)} has run out.")
        if patience and elapsed > patience:
            run.stop.request(gave_up)
        # A deploy lets other creates finish. Here they would only cost time and money.
        if any(work.record.state == "failed" for work in run.works.values()):
            run.stop.request(_CUT_SHORT)

    order = {name: run.blueprint.needs(name) for name in run.works}
    with _meanwhile(watch_the_clock):
        state, message = judge(run, run_steps(run, order, deploy_step))
    took = time.monotonic() - began
    missed = note["rto_missed"] = bool(rto and took > rto)
    if state != "succeeded":
        verdict = f"RTO missed: the copy was not ready within {spoken(rto)}." if missed else ""
        message = message.replace(" The next deploy will offer to create it afresh.", "")
        by_itself = run.stop.reason in (gave_up, _CUT_SHORT)
        return "failed" if by_itself else state, [verdict, message.removesuffix(f"\n{_CUT_SHORT}")]
    note["time_to_ready"] = round(took, 3)
    if missed:
        over = f"{spoken(took - rto)} over the RTO of {spoken(rto)}"
        return "failed", [f"RTO missed: the copy was ready in {spoken(took)}, {over}."]
    within = f", within the RTO of {spoken(rto)}" if rto else ""
    return "succeeded", [f"The copy was ready in {spoken(took)}{within}."]
