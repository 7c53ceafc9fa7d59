"""A rehearsal: sweep, build a copy, time it against the RTO, and tear it down."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

from phasegate.blueprints.durations import spoken
from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.blueprints.problems import InputError
from phasegate.blueprints.rehearsal.copy import make_copy, new_copy_id, skipped_approvals
from phasegate.blueprints.rehearsal.model import Rehearsal
from phasegate.flows.commands.deploy import deploy_steps
from phasegate.flows.commands.teardown import sweep_one, tear_down
from phasegate.flows.lifecycle import confirmed_plan, perform
from phasegate.flows.locks import locked
from phasegate.runtime import clock
from phasegate.runtime.threads import new_event, start_thread
from phasegate.tasks.control.errors import Stopped
from phasegate.tasks.control.waits import Stop
from phasegate.tasks.plan.model import Plan
from phasegate.tasks.rehearsals.leftovers import Leftover, find_leftovers
from phasegate.tasks.rehearsals.plan import plan_rehearsal, plan_sweep
from phasegate.tasks.rehearsals.rpo import misses, recovery_points, restored
from phasegate.tasks.rehearsals.teardown import Teardown
from phasegate.tasks.run.mode import Goal
from phasegate.tasks.run.options import Options
from phasegate.tasks.run.run import Run
from phasegate.tasks.run.steps import Steps
from phasegate.tasks.run.verdict import RunOutcome, describe
from phasegate.tasks.state.journal import digest
from phasegate.tasks.state.notes import (
    REHEARSAL_NOTES,
    SWEEP_NOTES,
    RehearsalNotes,
    StackAddress,
    SweepNotes,
)
from phasegate.tasks.state.records import RunRecord, RunState

# The state that a rehearsal has reached, and the lines of its message.
Ending = tuple[RunState, list[str]]
_CUT_SHORT = "Another step failed."


def rehearse(blueprint: Blueprint, options: Options) -> RunRecord:
    """Raises InputError if nothing was changed. Otherwise the record says how it went."""
    copy = new_copy_id()
    with _as_copy(blueprint, options, copy) as run:
        run.look_up()
        # The copy has no skipped steps, so it does not know all that may be a secret.
        withheld = blueprint.withheld_inputs - blueprint.naming_inputs
        run.record.inputs = run.secrets.shown_inputs(blueprint.inputs, withheld)
        REHEARSAL_NOTES.write(run.record, notes := _first_notes(run, blueprint, copy))
        if not all(one.snapshot for one in notes.recovery_points):
            run.begin_recording()
            return _perform(run, None, partial(_fail_for_lack_of_data, run))
        found = find_leftovers(run)
        plan = confirmed_plan(run, partial(plan_rehearsal, run, blueprint, copy, found))
        return _perform(run, plan, partial(_rehearse, run, plan, blueprint, copy, found.copies))


def _first_notes(run: Run, original: Blueprint, copy: str) -> RehearsalNotes:
    rehearsal, points = original.rehearsal or Rehearsal(), list(recovery_points(run))
    rpo = rehearsal.rpo.total_seconds() if rehearsal.rpo else None
    return RehearsalNotes(
        rto=rehearsal.rto.total_seconds() if rehearsal.rto else None,
        rpo=rpo,
        recovery_points=points,
        rpo_missed=bool(misses(points, rpo)),
        templates=digest("".join(one.text for one in run.blueprint.templates.values()))[:12],
        copy=copy,
        stacks={
            name: StackAddress(stack=step.stack, region=step.region, role_arn=step.role_arn)
            for name, step in run.roster.records.items()
            if step.stack
        },
        skipped_approvals=[
            run.secrets.scrub(f"{step}: {text}") for step, text in skipped_approvals(original)
        ],
    )


def _fail_for_lack_of_data(run: Run) -> Ending:
    run.enter("running")
    with REHEARSAL_NOTES.editing(run.record) as notes:
        notes.torn_down = True
    return "failed", [*misses(notes.recovery_points, notes.rpo), "No copy was built."]


def sweep(blueprint: Blueprint, options: Options) -> RunRecord:
    """Delete what earlier rehearsals left, apart from those that are still running."""
    with _as_copy(blueprint, options, new_copy_id()) as run:
        # A sweep builds nothing. It is never recorded, since it is no part of the history.
        run.record.steps, run.record.stacks = [], []
        leftovers = find_leftovers(run).copies
        run.options.confirm(plan_sweep(run, leftovers))

        def act() -> Ending:
            run.enter("running")
            swept, spared = _sweep(run, blueprint, leftovers)
            notes = SweepNotes(
                deleted=swept.deleted, retained=swept.retained, left=swept.left, spared=spared
            )
            SWEEP_NOTES.write(run.record, notes)
            lines = [
                f"Deleted {', '.join(swept.deleted)}." if swept.deleted else "Nothing deleted."
            ]
            lines += [f"Spared the copy {one}, which is still running." for one in spared]
            return swept.state, [*lines, *swept.lines()]

        return _perform(run, None, act)


@contextmanager
def _as_copy(blueprint: Blueprint, options: Options, copy: str) -> Iterator[Run]:
    """The copy's run. It has its own stop, so that giving up on it leaves the caller's alone."""
    if not any(step.stack for step in blueprint.steps.values()):
        message, remedy = "No step has a template.", "A rehearsal needs a stack to build."
        raise InputError(blueprint.problem("steps", message=message, remedy=remedy))
    own = Stop()

    def pass_on_stop() -> None:
        own.paused = options.stop.paused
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
    """Call `check` ten times a second, in a thread, until the block ends."""
    over = new_event()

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


def _perform(run: Run, plan: Plan | None, act: Callable[[], Ending]) -> RunRecord:
    """Unlike a deploy, a rehearsal that was stopped is never resumed: its time would be wrong."""

    def once() -> RunOutcome:
        try:
            state, lines = act()
        except (Stopped, InputError) as error:
            state, lines = "stopped", [str(error), "`phasegate rehearse --sweep` deletes the rest."]
        return state, "\n".join(filter(None, lines))

    return perform(run, "rehearse", plan, once)


def _rehearse(
    run: Run, plan: Plan, original: Blueprint, copy: str, leftovers: list[Leftover]
) -> Ending:
    run.enter("running")
    swept, _ = _sweep(run, original, leftovers)
    with REHEARSAL_NOTES.editing(run.record) as notes:
        notes.swept = swept.deleted
    # The copy is built even from a snapshot that is too old, to show whether that would restore.
    missed = misses(notes.recovery_points, notes.rpo)
    for line in missed:
        run.events.emit("warning", "", line)

    try:
        state, lines = _build(run, plan, original.rehearsal or Rehearsal())
    except Exception as error:  # Whatever has happened, the copy must be torn down.
        state, lines = "failed", [describe(error)]

    if missed:
        state, lines = "failed" if state == "succeeded" else state, [*missed, *lines]
    else:
        lines += restored(notes.recovery_points, notes.rpo)

    run.events.emit("note", "", "Tearing the copy down.")
    teardown = tear_down(run, copy)
    with REHEARSAL_NOTES.editing(run.record) as notes:
        notes.retained = run.secrets.scrub_values(teardown.retained)
        notes.left = run.secrets.scrub_values(teardown.left)
        notes.torn_down = not teardown.left
    with suppress(Stopped):
        for step in run.roster.records.values():
            run.save_step(step)

    if not teardown.left:
        lines.append("The copy was torn down.")
    elif state == "succeeded":
        state = teardown.state
    lines += [f"Skipped the approval in {one}" for one in notes.skipped_approvals]
    both = Teardown(retained=swept.retained + teardown.retained, left=swept.left + teardown.left)
    return state, [*lines, *both.lines()]


def _sweep(run: Run, original: Blueprint, leftovers: list[Leftover]) -> tuple[Teardown, list[str]]:
    """Returns what became of the leftovers, and the ids of the copies that were spared."""
    total, spared = Teardown(), []
    for leftover in leftovers:
        run.stop.check()
        teardown = None if leftover.running else sweep_one(run, original, leftover)
        if teardown is None:
            spared.append(leftover.copy)
            continue
        if teardown.deleted:
            run.events.emit("note", "", f"Swept {', '.join(teardown.deleted)}.")
        total.unread += teardown.unread
        total.deleted += teardown.deleted
        total.retained += run.secrets.scrub_values(teardown.retained)
        total.left += run.secrets.scrub_values(teardown.left)
    return total, spared


def _build(run: Run, plan: Plan, rehearsal: Rehearsal) -> Ending:
    """Deploy the copy against the clock."""
    patience, gave_up = rehearsal.patience, f"Gave up after {spoken(rehearsal.patience or 0)}."
    with REHEARSAL_NOTES.editing(run.record) as notes:
        rto, notes.clock_started = notes.rto, clock.now()
    began = clock.monotonic()
    run.save()

    def watch_the_clock() -> None:
        elapsed = clock.monotonic() - began
        if rto and elapsed > rto and not notes.rto_missed:
            notes.rto_missed = True
            REHEARSAL_NOTES.write(run.record, notes)
            run.events.emit("warning", "", f"The RTO of {spoken(rto)} has run out.")
        if patience and elapsed > patience:
            run.stop.request(gave_up)
        # A deploy lets other creates finish. Here they would only cost time and money.
        if any(step.state == "failed" for step in run.roster.records.values()):
            run.stop.request(_CUT_SHORT)

    with _meanwhile(watch_the_clock):
        state, message = deploy_steps(Steps.for_acting(run, Goal.DEPLOY, plan))
    took = clock.monotonic() - began
    notes.rto_missed = bool(rto and took > rto)
    notes.time_to_ready = round(took, 3) if state == "succeeded" else None
    REHEARSAL_NOTES.write(run.record, notes)
    if state == "succeeded":
        return _against_rto(took, rto)

    # A copy is never deployed again, and the step that was cut short has said enough.
    message = message.replace(" The next deploy will offer to create it afresh.", "")
    lines = [message.removesuffix(f"\n{_CUT_SHORT}")]
    if rto and notes.rto_missed:
        lines.insert(0, f"RTO missed: the copy was not ready within {spoken(rto)}.")
    stopped_itself = run.stop.reason in (gave_up, _CUT_SHORT)
    return "failed" if stopped_itself else state, lines


def _against_rto(took: float, rto: float | None) -> Ending:
    if not rto:
        return "succeeded", [f"The copy was ready in {spoken(took)}."]
    if took <= rto:
        return "succeeded", [
            f"The copy was ready in {spoken(took)}, within the RTO of {spoken(rto)}."
        ]
    over = f"{spoken(took - rto)} over the RTO of {spoken(rto)}"
    return "failed", [f"RTO missed: the copy was ready in {spoken(took)}, {over}."]
