"""A promotion, from the check of every environment to the verdict, and its undoing."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

from phasegate.blueprints.checks.every_environment import in_each
from phasegate.blueprints.language.release import Release
from phasegate.blueprints.problems import InputError, Problem
from phasegate.flows.commands.rollback import plan_to_show
from phasegate.flows.lifecycle import refuse_if_refused
from phasegate.flows.notifications import notifying_of_promotion
from phasegate.flows.promotion.environment_run import Launcher, launch_directly
from phasegate.flows.promotion.waves import promote_in_waves
from phasegate.flows.promotion.way_back import take_back_waves
from phasegate.runtime import clock
from phasegate.tasks.control.errors import Failure, Stopped
from phasegate.tasks.plan.model import Plan, StepPlan
from phasegate.tasks.plan.steps import scrub_plan
from phasegate.tasks.promotions.plan import add_environment, check_overrides, promotion_plan
from phasegate.tasks.promotions.promotion import Promotion, Wishes
from phasegate.tasks.promotions.survey import Prospect, survey
from phasegate.tasks.promotions.undoing import Kept, promotion_to_undo, run_to_undo
from phasegate.tasks.promotions.verdict import REPLACED, causes, verdict
from phasegate.tasks.run.host import HostedRun
from phasegate.tasks.run.options import Options
from phasegate.tasks.run.run import Run
from phasegate.tasks.run.verdict import Errors, RunOutcome
from phasegate.tasks.state.notes import FAILURE_CAUSE
from phasegate.tasks.state.promotion_notes import PROMOTION_NOTES
from phasegate.tasks.state.records import UNDO, RunRecord

_NO_WISHES = Wishes()


def promote(
    release: Release,
    options: Options,
    wishes: Wishes = _NO_WISHES,
    launcher: Launcher = launch_directly,
) -> RunRecord:
    """Raises InputError or Locked if nothing was changed. Otherwise the record says how it went."""
    check_overrides(release, wishes.overrides)
    with release.fixed():
        promotion = Promotion(release, options, wishes)
        promotion.read_templates()
        promotion.name_release()
        with promotion.locked(promotion.record.fingerprint):
            promotion.take_up(*_earlier_attempt(promotion))
            if promotion.notes.going_back:
                # It was interrupted on its way back. Going on would only fail again.
                return _go_back(promotion, "promote", launcher)
            prospects = survey(promotion)
            _confirm(promotion, plan := promotion_plan(promotion, prospects))
            if (
                (done := promotion.repeated)
                and not (plan.changes_something or options.force)
                and _covers(done, release)
            ):
                message = f"Every environment has passed {done.fingerprint}. Nothing was changed."
                return done.model_copy(update={"message": message})
            return _perform(promotion, "promote", partial(_promote, promotion, prospects, launcher))


def undo(release: Release, options: Options, launcher: Launcher = launch_directly) -> RunRecord:
    """Take the last promotion's release out of every environment that it reached."""
    promotion = Promotion(release, options, _NO_WISHES)
    chosen = promotion_to_undo(release.first.name, promotion.others(), promotion.shown_inputs)
    with promotion.locked(chosen.fingerprint):
        chosen = next(one for one in promotion.others() if one.id == chosen.id)
        waves = PROMOTION_NOTES.read(chosen).waves
        promotion.take_up(chosen, PROMOTION_NOTES.read(chosen).since)
        notes = promotion.notes
        if gone := sorted(notes.arrivals.keys() - release.blueprints.keys()):
            message = f"The release has reached {', '.join(gone)}, which no wave names any more."
            raise InputError(Problem("--undo", None, message, "Put it back under 'waves'."))
        if not notes.arrivals and chosen.state == "rolled_back":
            message = f"The release {chosen.fingerprint} is undone already. Nothing was changed."
            return chosen.model_copy(update={"message": message})
        notes.going_back, notes.is_undo = waves[::-1], True
        return _go_back(promotion, UNDO, launcher)


def _earlier_attempt(promotion: Promotion) -> tuple[RunRecord | None, float]:
    """The record to go on in, if there is one, and the release's age."""
    others, asked = promotion.others(), promotion.wishes.asked_at
    ages = [PROMOTION_NOTES.read(run).since for run in others]
    # Another machine's clock may be ahead of this one's.
    now = asked or max([promotion.record.started, *(age + 0.001 for age in ages)])
    same = next((run for run in others if run.fingerprint == promotion.record.fingerprint), None)
    if same is None:
        return None, now
    notes = PROMOTION_NOTES.read(same)
    is_over = same.state == "succeeded" or (same.state == "rolled_back" and not notes.arrivals)
    promotion.repeated = same if is_over else None
    return None if is_over else same, now if promotion.options.force else notes.since


def _covers(earlier: RunRecord, release: Release) -> bool:
    """Whether a new record would add nothing to it. Such records would crowd out the others."""
    arrivals = PROMOTION_NOTES.read(earlier).arrivals
    return earlier.state == "succeeded" and release.blueprints.keys() <= arrivals.keys()


def _confirm(promotion: Promotion, plan: Plan) -> None:
    promotion.plan = plan
    promotion.options.confirm(plan)
    refuse_if_refused(plan)
    promotion.stop.check()


def _perform(promotion: Promotion, command: str, act: Callable[[], RunOutcome]) -> RunRecord:
    """Act inside the host's flow run, and record how it ended."""
    record = promotion.record

    def act_and_record() -> RunRecord:
        record.attempts += promotion.resumed and command != UNDO
        record.finished = None
        with notifying_of_promotion(promotion, command):
            try:
                state, message = act()
            except Stopped as error:
                state, message = verdict(promotion, {"": error})
            record.finished = clock.now()
            try:
                promotion.enter(state, message)
            except Stopped as error:
                promotion.tell("", f"Its end could not be recorded. {error}", is_warning=True)
        return record

    hosted = HostedRun(
        record=record,
        steps=record.steps,
        plan=promotion.plan,
        inputs=record.inputs,
        scrub=promotion.secrets.scrub,
        events=promotion.events,
        stop=promotion.stop,
        sandboxed=promotion.options.sandboxed,
    )
    return promotion.options.host.flow(hosted, command, act_and_record)


def _promote(
    promotion: Promotion, prospects: Mapping[str, Prospect], launcher: Launcher
) -> RunOutcome:
    notes = promotion.notes
    notes.is_undo = False
    FAILURE_CAUSE.write(promotion.record, "")
    for name, prospect in prospects.items():
        if prospect.arrival:
            notes.arrivals[name] = prospect.arrival
        elif name in notes.arrivals:  # Someone has taken it back, so its wave begins afresh there.
            notes.forget(name)
    promotion.enter("running", f"Resuming {promotion.record.id}." if promotion.resumed else "")
    for name, prospect in prospects.items():
        is_ready = prospect.arrival and prospect.arrival.is_ready
        told = REPLACED if prospect.is_replaced else "had the release"
        promotion.enter_environment(name, *(("ready", told) if is_ready else ("pending", "")))
    errors = promote_in_waves(promotion, prospects, launcher)
    if not notes.going_back:
        return verdict(promotion, errors)
    failures: Errors = {name: one for name, one in errors.items() if isinstance(one, Failure)}
    if failures:
        cause = "\n".join(causes(promotion, failures))
        FAILURE_CAUSE.write(promotion.record, promotion.secrets.scrub(cause))
    return _take_back(promotion, launcher)


def _go_back(promotion: Promotion, command: str, launcher: Launcher) -> RunRecord:
    _confirm(promotion, _plan_way_back(promotion))
    return _perform(promotion, command, partial(_take_back, promotion, launcher))


def _plan_way_back(promotion: Promotion) -> Plan:
    plan, notes = Plan("rollback", promotion.record.blueprint, {}), promotion.notes
    names = [name for wave in notes.going_back for name in wave if name in notes.arrivals]

    def add(name: str) -> None:
        run = Run(promotion.release.blueprints[name], replace(promotion.options, listeners=()))
        with run.sanitised():
            try:
                run.take_up(run_to_undo(promotion, run, notes.arrivals[name]))
                if run.record.state == "rolled_back":
                    raise Kept("it is back already")
            except Kept as reason:
                plan.steps[name] = planned = StepPlan(name, "", "", "keep")
                planned.warn("has-release", f"It is left as it is: {str(reason).rstrip('.')}.")
            else:
                scrub_plan(own := plan_to_show(run), run.secrets)
                add_environment(plan, name, own)

    in_each(names, add)
    plan.note("release", f"The release {promotion.record.fingerprint} is taken back.")
    return plan


def _take_back(promotion: Promotion, launcher: Launcher) -> RunOutcome:
    promotion.enter(
        "rolling_back", "" if promotion.notes.is_undo else FAILURE_CAUSE.read(promotion.record)
    )
    errors = take_back_waves(promotion, launcher)
    return verdict(promotion, errors, went_back=True)
