"""What a plan says about policies: each queue before and after, the phases, and the refusals."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from phasegate.tasks.plan.model import Plan, StepPlan
from phasegate.tasks.queue_policies.documents import matches
from phasegate.tasks.queue_policies.drift import find_drift, live_statements, with_repairs
from phasegate.tasks.queue_policies.notes import originals
from phasegate.tasks.queue_policies.ownership import (
    INLINE_POLICY,
    Policy,
    Target,
    has_policies,
    hiding_places,
)
from phasegate.tasks.queue_policies.ownership_index import Survey
from phasegate.tasks.queue_policies.stack_policies import Side
from phasegate.tasks.queue_policies.strategy import (
    Migration,
    Situation,
    plan_migration,
    plan_removal,
)
from phasegate.tasks.run.run import Run
from phasegate.tasks.run.step_run import Work
from phasegate.tasks.runtime.errors import Failure
from phasegate.tasks.stacks.diff import Change, ask_consent, estimate_changes, lacking_consent

Owners = Mapping[Target, list[tuple[Work, Policy]]]

_RETYPED = re.compile(r"Update of resource type is not permitted.*\[(.*)\]")


def review(run: Run, plan: Plan) -> None:
    survey = Survey(run, plan)
    concerned = []
    for work in (run.works[name] for name in plan.steps if name in plan.desired):
        try:
            if _has_policies(survey, work, plan.steps[work.name]):
                concerned.append(work)
        except Failure as error:
            plan.steps[work.name].refusals.append(str(error))
    before, after = _owners(concerned, survey.deployed), _owners(concerned, survey.wanted)
    for work in concerned:
        try:
            _review_step(survey, work, plan.steps[work.name], before, after)
        except Failure as error:
            plan.steps[work.name].refusals.append(str(error))
    for target, rivals in after.items():
        if len(rivals) > 1:
            step = plan.steps[rivals[-1][0].name]
            (step.refusals if target.kind == "queue" else step.warnings).append(
                conflict(target, rivals)
            )
        elif target.kind != "queue":
            plan.steps[rivals[0][0].name].warnings += _other_moves(target, before, rivals[0])
    _say_what_is_hidden(survey, plan, any(target.kind == "queue" for target in [*before, *after]))


def review_rollback(run: Run, plan: Plan) -> None:
    """Trouble is only a warning here, since a refusal would hold back every other stack too."""
    survey = Survey(run, plan)
    steps = [step for step in plan.steps.values() if step.action in ("restore", "delete")]
    concerned = []
    for step in steps:
        with _as_warning(step):
            if _has_policies(survey, run.works[step.step], step):
                concerned.append(run.works[step.step])
    for work in concerned:
        with _as_warning(step := plan.steps[work.name]):
            before = _owners(concerned, survey.deployed)
            after = _owners(run.works.values(), survey.wanted)
            now, deleting = with_repairs(survey.situation(work), ()), step.action == "delete"
            migration = plan_removal(now) if deleting else plan_migration(now, "handover")
            if migration.staged or not deleting:
                for queue in sorted(migration.guarded | migration.dropped):
                    step.phases += _before_and_after(survey, work, queue, migration, before, after)
                step.phases += _phases(now, migration)
            if not deleting:
                step.changes = _with_retention(step.changes, migration)
                step.warnings += filter(None, [migration.refusal])


@contextmanager
def _as_warning(step: StepPlan) -> Iterator[None]:
    try:
        yield
    except Failure as error:
        step.warnings.append(f"What becomes of its queues' policies cannot be shown. {error}")


def _has_policies(survey: Survey, work: Work, step: StepPlan) -> bool:
    """It reads all that they depend on, so a Failure of that is this step's."""
    wanted, changing = survey.wanted(work), ("update", "may update", "restore", "delete")
    if not (step.action in changing or (wanted and has_policies(wanted.written))):
        return False
    sides = [side for side in (survey.deployed(work), wanted) if side]
    found = [bool(side.policies) or has_policies(side.written) for side in sides]
    return any(found)


def _owners(works: Iterable[Work], side_of: Callable[[Work], Side | None]) -> Owners:
    owners = defaultdict(list)
    for work in works:
        for policy in side.policies.values() if (side := side_of(work)) else ():
            for target in policy.targets:
                owners[target].append((work, policy))
    return owners


def conflict(target: Target, rivals: Iterable[tuple[Work, Policy]]) -> str:
    claims = " and ".join(
        f"{_called(work, policy)} ({'; '.join(policy.statements)})" for work, policy in rivals
    )
    outcome = (
        "the second to be created fails"
        if target.kind == "bucket"
        else "the last to write wins, the other's statements are lost, and deleting either "
        "leaves none"
    )
    return (
        f"The {target} would have more than one owner: {claims}. It holds one policy, so "
        f"{outcome}. Merge the statements into one resource."
    )


def _called(work: Work, policy: Policy) -> str:
    return f"{work.name}.{policy.name}" + ", which a Transform generates" * policy.generated


def _other_moves(target: Target, before: Owners, heir: tuple[Work, Policy]) -> Iterator[str]:
    for work, policy in before.get(target, []):
        if (work, policy.name) != (heir[0], heir[1].name):
            outcome = (
                "CloudFormation refuses to create a bucket policy where one exists. Keep the "
                "logical id, or retain the policy and import it"
                if target.kind == "bucket"
                else "The old resource can reset the policy after the new one has written it. "
                "Keep the logical id, or deploy `DeletionPolicy: Retain` on the old one first"
            )
            yield (
                f"The policy of {target} moves from {_called(work, policy)} to {_called(*heir)}, "
                f"and phasegate migrates only the policies of queues. {outcome}."
            )


def _say_what_is_hidden(survey: Survey, plan: Plan, any_queue_policy: bool) -> None:
    for name, desired in plan.desired.items():
        template, step = desired.template, plan.steps[name]
        side = survey.wanted(survey.run.works[name])
        if side and step.action != "unchanged" and (any_queue_policy or "SQS" in template.text):
            places = list(hiding_places(side.template))
            if "AWS::Serverless-2016-10-31" in template.transforms:
                places = list(dict.fromkeys([*places, "a Transform"]))
            if places:
                step.warnings.append(
                    f"Queue policies may be hidden by {' and '.join(places)}. A move or a second "
                    "owner there cannot be seen."
                )


def _review_step(survey: Survey, work: Work, step: StepPlan, before: Owners, after: Owners) -> None:
    old, now = survey.deployed(work), survey.situation(work)
    repairs = []
    for drift in find_drift(old) if old else ():
        new = now.successor(drift.policy)
        if new and drift.queue in new.targets and not matches(new.document, drift.live):
            step.warnings.append(str(drift))
            if not new.generated:
                repairs.append(drift.queue)
    # Of two owners, the one that leaves may have written last, with a document that seems to match.
    repairs += [
        queue
        for new in now.after.values()
        for queue in sorted(new.targets - now.gained(new))
        if len(before.get(queue, [])) > 1 and queue not in repairs and not new.generated
    ]
    step.repairs = [queue.address for queue in repairs]
    migration = plan_migration(with_repairs(now, repairs), work.step.queue_policies)
    if step.action == "unchanged" and not (repairs or now.released):
        migration = Migration()

    shown = migration.guarded | migration.dropped | set(repairs)
    for queue in sorted(shown):
        step.phases += _before_and_after(survey, work, queue, migration, before, after)
    step.phases += _phases(now, migration)
    step.phases += [f"repair: give {queue} the policy in its template" for queue in repairs]
    step.warnings += _warnings(survey, work, now, migration, before)
    step.refusals += _refusals(survey, work, migration, before)
    if old and (wanted := survey.wanted(work)):
        _correct_changes(work, step, old, wanted, migration)


def _before_and_after(
    survey: Survey, work: Work, queue: Target, migration: Migration, before: Owners, after: Owners
) -> Iterator[str]:
    old, new, live = before.get(queue, []), after.get(queue, []), survey.live(work, queue)

    def named(owners: list[tuple[Work, Policy]]) -> str:
        names = (one.name if at is work else f"{at.name}.{one.name}" for at, one in owners)
        return " and ".join(names)

    restored = survey.run.restoring and originals(survey.run).get(queue)
    unknown = queue in migration.passed_on - migration.cleared and not restored
    unclaimed = "an owner that is not known yet" if unknown else "no owner"
    yield f"{queue}: {named(old) or 'no owner'} -> {named(new) or unclaimed}"
    if live is None or (len(old) == 1 and matches(old[0][1].document, live)):
        lines = [line for _, policy in old for line in policy.statements]
    else:
        lines = live_statements(live, secret=any(policy.secret for _, policy in old or new))
    yield from (f"  before: {line}" for line in lines)
    yield from (f"  after:  {line}" for _, policy in new for line in policy.statements)
    if queue in migration.cleared | migration.dropped:
        yield "  after:  no policy (it is cleared)"
    elif restored and not new:
        yield "  after:  the policy that it had before the run"
    elif not new:
        yield "  after:  the same, unless something takes it over"


def _phases(now: Situation, migration: Migration) -> Iterator[str]:
    def listed(names: Iterable[str]) -> str:
        return ", ".join(sorted(names))

    if migration.release:
        pin = f"pin {listed(migration.pin)} with Retain, then " if migration.pin else ""
        yield f"release: {pin}drop {listed(migration.release)}; the queues keep their policies"
    if migration.adopt:
        yield (
            f"adopt: create {listed(migration.adopt)} with Retain, along with all other changes; "
            "then unpin"
        )
    if migration.detach:
        yield f"detach: take the moving queues from {listed(migration.detach)}"
    if migration.strategy == "detach-attach" and now.claimed & migration.guarded:
        yield "attach: deploy the template, with all other changes"
    for name, earlier in sorted(migration.waits.items()):
        yield f"ordered: {name} waits for {listed(earlier)}, by a DependsOn that is then removed"


def _warnings(
    survey: Survey, work: Work, now: Situation, migration: Migration, before: Owners
) -> Iterator[str]:
    length = {
        "detach-attach": "from the detach until the attach",
        "ordered": "between two writes of the update, and again if it rolls back",
    }
    for queue in sorted(migration.exposed):
        yield (
            f"There is a gap: {queue} has no policy {length[migration.strategy]}. Senders that it "
            "allows are refused, and Deny statements lapse. `handover` leaves no gap."
        )
    chosen = work.step.queue_policies
    if migration.staged and migration.strategy != chosen and not migration.refusal:
        yield f"`{chosen}` does not fit this change, so `handover` is used."
    for name in sorted(
        {one.name for one in (*now.before.values(), *now.after.values()) if one.unsure}
    ):
        yield (
            f"Which queues {name} writes to depends on a value that is not known here. It is "
            "judged again when the step runs. A queue that is still unknown then cannot be saved, "
            "watched or cleared."
        )
    for queue in sorted(now.occupied - now.released - before.keys()):
        yield (
            f"Queue {queue.name} has a policy that no step owns, which is overwritten. If another "
            "stack owns it, that stack can still overwrite or clear it."
        )
    if migration.passed_on and (places := survey.hiding_places()):
        yield (
            f"A queue that loses its owner keeps its policy, since {' or '.join(places)} may take "
            "it over. With `queue_policies: detach-attach` it is cleared."
        )
    for name in sorted(name for name in migration.adopt if now.after[name].type == INLINE_POLICY):
        yield (
            f"AWS may refuse to create {name} on a queue that has a policy. The queue then keeps "
            "the old one."
        )
    for queue in sorted(now.claimed & survey.unreadable.keys() - migration.guarded):
        why = survey.unreadable[queue]
        yield f"The policy of {queue} cannot be read, so it is not checked. {why}"


def _refusals(survey: Survey, work: Work, migration: Migration, before: Owners) -> Iterator[str]:
    if migration.refusal:
        yield migration.refusal
    for queue in sorted(migration.guarded):
        donors = [other.name for other, _ in before.get(queue, []) if other is not work]
        if donors and work.step.queue_policies == "ordered" and not migration.refusal:
            yield (
                f"`ordered` cannot work here: {queue} comes from the step {donors[0]}, and "
                "DependsOn does not reach there. Use `queue_policies: handover`."
            )
        if error := survey.unreadable.get(queue):
            yield f"The policy of {queue} must be saved before it moves. {error}"


def _correct_changes(
    work: Work, step: StepPlan, old: Side, new: Side, migration: Migration
) -> None:
    """The plan's change set was for a single update, which is not what will happen."""
    leaving = migration.release | migration.detach.keys()
    for refusal in list(step.refusals):
        if (retyped := _RETYPED.search(refusal)) and leaving >= {*re.findall(r"\w+", retyped[1])}:
            step.refusals.remove(refusal)
            step.action = "update"
            step.changes = estimate_changes(old.template, new.template, {}, ())
            step.notes.append("The changes are estimated from the templates.")
            lacking = lacking_consent(step.changes, work.name, work.consent)
            step.refusals += [ask_consent(change, work.name) for change in lacking]
    step.changes = _with_retention(step.changes, migration)


def _with_retention(changes: list[Change], migration: Migration) -> list[Change]:
    return [
        replace(change, action="retain")
        if change.action == "delete" and change.resource in migration.release
        else change
        for change in changes
    ]
