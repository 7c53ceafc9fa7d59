"""Checking every environment before the first one changes, and keeping each to what was shown."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from phasegate.blueprints.checks.every_environment import in_each
from phasegate.blueprints.problems import InputError, Problem
from phasegate.runtime.threads import in_lanes
from phasegate.tasks.control.errors import Stopped
from phasegate.tasks.plan.deploy import planned_steps
from phasegate.tasks.plan.model import IDLE, Plan
from phasegate.tasks.plan.steps import scrub_plan
from phasegate.tasks.promotions.precedence import (
    fate_of,
    newer_deploy,
    newer_promotion,
    release_in,
    standing_deploy,
)
from phasegate.tasks.promotions.promotion import Promotion
from phasegate.tasks.promotions.wave_review import review_wave
from phasegate.tasks.run.environment import Environment
from phasegate.tasks.run.run import Run
from phasegate.tasks.stacks.diff import Change
from phasegate.tasks.stacks.facts import Stack, next_move
from phasegate.tasks.state.promotion_notes import PROMOTION_NOTES, Arrival
from phasegate.tasks.state.records import RunRecord

# So many environments are planned at once.
_LANES = 6
# So many of an environment's stacks are read at once.
_READS = 50
_TO_OVERRULE = "To put this one there all the same, run `phasegate promote --force`."


class Superseded(Stopped):
    """A newer release has got to an environment first."""


class Withdrawn(Superseded):
    """Someone has taken the release out of an environment, so it may be bad."""


@dataclass(frozen=True)
class Prospect:
    """One environment, as the promotion found it."""

    # It has read nothing yet, and leads to the environment's lock and journal.
    environment: Environment
    # Whether the release is there already, and how. None if it is still to be brought.
    arrival: Arrival | None
    # None where nothing is left to deploy.
    plan: Plan | None
    # By step. Empty for a stack that is not there.
    revisions: Mapping[str, str]
    # Whether it has passed the release, and has had another deploy since.
    is_replaced: bool = False


def survey(promotion: Promotion) -> dict[str, Prospect]:
    """Raises InputError with what stands in the way, in any environment."""
    names, others = list(promotion.release.blueprints), promotion.others()
    found = in_lanes(names, lambda name: _prospect(promotion, name, others), _LANES)
    return in_each(names, lambda name: found[name].result())


def _prospect(promotion: Promotion, name: str, others: list[RunRecord]) -> Prospect:
    blueprint = promotion.release.blueprints[name]
    options = replace(promotion.options, listeners=())
    run, unread = Run(blueprint, options), Environment(blueprint, options)
    step, aws = promotion.steps[name], run.environment.base
    step.account, step.region = aws.account, aws.region
    with run.sanitised():
        record, known = run.state.history.record, promotion.notes.arrivals.get(name)
        fate = fate_of(known, record) if known else "withdrawn"
        # To have passed stays true when a later deploy comes, unless this release is to replace it.
        has_passed = known and known.is_ready and not options.force
        if fate == "withdrawn" or (fate == "replaced" and not has_passed):
            known = None
        if known and known.deployed:
            return Prospect(unread, known, None, {}, is_replaced=fate == "replaced")
        standing = standing_deploy(record)
        run.take_up(resumable(promotion, run))
        run.look_up()
        try:
            steps = planned_steps(run)
            check_precedence(promotion, run, steps.plan, others)
        except Superseded as error:
            raise InputError(Problem("", None, str(error), _TO_OVERRULE)) from None
        finally:
            run.uploads.remove_new_buckets()
        review_wave(run, next(iter(steps.plan.steps.values())), steps.plan)
        scrub_plan(steps.plan, run.secrets)
        revisions = {
            one.name: _revision(one.stack.look()) for one in steps.values() if one.stack.name
        }
    # Only what is shown is kept, since there may be many environments.
    plan = Plan("deploy", blueprint.name, steps.plan.steps, name, remarks=steps.plan.remarks)
    if standing and _has_release(run, standing, plan):
        arrival = Arrival(key=record.key, run=standing.id, fingerprint=standing.fingerprint)
        for other in others:
            earlier = PROMOTION_NOTES.read(other).arrivals.get(name)
            if earlier and earlier.run == standing.id:
                is_same = other.fingerprint == promotion.record.fingerprint
                arrival = earlier.model_copy(update={"is_own": is_same and earlier.is_own})
                break
        arrival.deployed = standing.finished
        return Prospect(unread, arrival, None, {})
    return Prospect(unread, known, plan, revisions)


def _revision(stack: Stack | None) -> str:
    return stack.revision if stack and next_move(stack) != "create" else ""


def _has_release(run: Run, standing: RunRecord, plan: Plan) -> bool:
    """An action with no `once_per` is in every plan, and a promotion's deploy has run them all."""
    is_whole = bool(release_in(standing).release)
    has_work = any(
        step.action not in IDLE
        or any(
            one.kind == "phase" and not (is_whole and one.code == "action") for one in step.remarks
        )
        for step in plan.steps.values()
    )
    is_same = standing.state == "succeeded" and standing.fingerprint == run.fingerprint
    return is_same and not (has_work or plan.refused or run.resumed)


def resumable(promotion: Promotion, run: Run) -> RunRecord | None:
    """The release's own failed deploy counts too, so that one rollback undoes all of it."""
    history = run.state.history
    last = history.current()
    if last and last.kind == "deploy" and last.state == "failed":
        return last if release_in(last).release == promotion.record.fingerprint else None
    return history.unfinished("deploy")


def check_precedence(
    promotion: Promotion, run: Run, plan: Plan | None, others: list[RunRecord]
) -> None:
    """Raises Superseded. With a plan, a stack that other environments share is looked at too."""
    name, own = run.blueprint.environment, promotion.own_note(run.fingerprint)
    records = [run.state.history.record]
    for step, place in run.environment.places.items() if plan else ():
        if plan and plan.steps[step].action not in IDLE:
            records += run.state.other_users(place)
    for record in records:
        if newer := newer_deploy(record, own):
            what = f"release {it}" if (it := release_in(newer).release) else "deploy"
            where = record.identity.label
            shared = "" if record is records[0] else f", and {name} shares a stack with it"
            raise Superseded(f"{where} has a newer {what} (run {newer.id}){shared}.")
    if newer := newer_promotion(others, records[0], name, own):
        raise Superseded(
            f"{name} has the newer release {newer.fingerprint} (promotion {newer.id})."
        )


def check_not_withdrawn(promotion: Promotion, prospects: Mapping[str, Prospect]) -> None:
    """Raises Withdrawn. A promotion may wait for days, in which the release is found to be bad."""
    gone = []
    for name, arrival in list(promotion.notes.arrivals.items()):
        prospect = prospects.get(name) if arrival.deployed else None
        record = prospect.environment.record_at(arrival.key) if prospect else None
        if record and fate_of(arrival, record) == "withdrawn" and not promotion.notes.going_back:
            gone.append(name)
    for name in gone:
        with promotion.editing() as notes:
            notes.forget(name)
        promotion.enter_environment(name, "restored", "by someone else")
    if gone:
        raise Withdrawn(f"Someone has taken the release out of {', '.join(gone)}.")


def check_against(prospect: Prospect, run: Run, plan: Plan) -> None:
    """Raises Stopped if the plan at an environment's turn goes beyond the one that was shown."""
    assert prospect.plan
    found = [*_unexplained(prospect, run), *_unshown(prospect.plan, plan)]
    if found:
        raise Stopped(f"{' '.join(found)} Nothing was changed there.")


def _unexplained(prospect: Prospect, run: Run) -> Iterator[str]:
    """What the journal does not know of may be a newer release, from another machine."""
    places, steps = run.environment.places, run.blueprint.steps
    readers = {name: run.roster.reader(steps[name]) for name in places}
    # Reads that are made together share one listing.
    stacks = in_lanes(list(places), lambda name: readers[name].describe(steps[name].stack), _READS)
    for name, place in places.items():
        step, stored = steps[name], run.state.stack(place)
        now = _revision(stacks[name].result())
        is_known = (
            stored.in_flight
            or (now and now == stored.left_at)
            or (stored.is_deleted and _is_taken_back(run))
        )
        if now != prospect.revisions.get(name, now) and not is_known:
            yield f"The stack {step.stack} has been changed since the plan, by no deploy on record."


def _is_taken_back(run: Run) -> bool:
    last = run.state.history.current()
    return last is not None and last.kind == "deploy"


def _unshown(shown: Plan, plan: Plan) -> Iterator[str]:
    for name, step in plan.steps.items():
        earlier = shown.steps.get(name)
        worst = {one.resource: _severity(one) for one in earlier.changes} if earlier else {}
        for change in step.changes:
            if _severity(change) > worst.get(change.resource, 0):
                verb = change.at_worst or change.action.removeprefix("may ")
                yield f"{name} could now {verb} {change.resource}, which the plan did not show."


def _severity(change: Change) -> int:
    return 0 if not change.may_destroy else 2 if "delete" in (change.action, change.at_worst) else 1
