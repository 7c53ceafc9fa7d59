"""What a plan says about policies: each queue before and after, the phases, and the refusals."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from phasegate.blueprints.cfn.types import QUEUE_INLINE_POLICY
from phasegate.tasks.control.errors import AwsError, Failure
from phasegate.tasks.plan.model import MigrationPlan, StepPlan
from phasegate.tasks.plan.removal import ask_for_consent
from phasegate.tasks.queue_policies.documents import matches
from phasegate.tasks.queue_policies.drift import find_drift, live_statements, with_repairs
from phasegate.tasks.queue_policies.ownership import (
    Policy,
    Target,
    has_policies,
    hiding_places,
    targets_of,
)
from phasegate.tasks.queue_policies.ownership_index import OwnershipIndex
from phasegate.tasks.queue_policies.rivals import called, conflict, refuse_second_owners
from phasegate.tasks.queue_policies.saved_policies import originals
from phasegate.tasks.queue_policies.stack_policies import StackPolicies, stack_has_queue_policies
from phasegate.tasks.queue_policies.strategy import (
    Migration,
    Situation,
    plan_migration,
    plan_removal,
)
from phasegate.tasks.run.mode import Direction
from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.stacks.diff import Change, estimate_changes

Owners = Mapping[Target, list[tuple[StepRun, Policy]]]


def review_policies(steps: Mapping[str, StepRun]) -> None:
    """Add to a deploy's finished plan what becomes of each policy."""
    index = OwnershipIndex(steps)
    with_templates = [
        step for step in steps.values() if step.name in step.plan.desired and step.is_chosen
    ]
    concerned = []
    for step in with_templates:
        with _as_refusal(step.planned):
            if _has_policies(index, step):
                concerned.append(step)
    before, after = _owners(concerned, index.deployed), _owners(concerned, index.desired)
    situations = {}
    for step in concerned:
        with _as_refusal(step.planned):
            situations[step] = _review_step(index, step, before, after)
    for target, owners in after.items():
        last, _ = owners[-1]
        if len(owners) > 1 and target.kind == "queue":
            last.planned.refuse("policy-owners", conflict(target, owners))
        elif len(owners) > 1:
            last.planned.warn("policy-owners", conflict(target, owners))
        elif target.kind != "queue":
            last.planned.warn("policy-move", *_other_moves(target, before, owners[0]))
    if not any(step.planned.has("refusal") for step in concerned):
        _review_resting_owners(index, situations)
    any_queue_policy = any(target.kind == "queue" for target in [*before, *after])
    for step in with_templates:
        _say_what_is_hidden(index, step, any_queue_policy)


def _review_resting_owners(index: OwnershipIndex, situations: Mapping[StepRun, Situation]) -> None:
    """A stack that is dropped, or that `--only` leaves out, keeps its policies too."""
    for step in (one for one in situations if one.planned.migration):
        try:
            refuse_second_owners(index, step, situations[step])
        except AwsError as error:
            step.planned.refuse("error", str(error))
        except Failure as error:
            step.planned.refuse("policy-owners", str(error))


def review_policy_rollback(steps: Mapping[str, StepRun]) -> None:
    """Trouble is only a warning here, since a refusal would hold back every other stack too."""
    index = OwnershipIndex(steps)
    concerned = []
    for step in steps.values():
        with _as_warning(step.planned):
            if step.planned.action in ("restore", "delete") and _has_policies(index, step):
                concerned.append(step)
    for step in concerned:
        planned = step.planned
        with _as_warning(planned):
            before = _owners(concerned, index.deployed)
            after = _owners(steps.values(), index.desired)
            now, deleting = with_repairs(index.situation(step), ()), planned.action == "delete"
            migration = plan_removal(now) if deleting else plan_migration(now, "handover")
            if migration.staged or not deleting:
                planned.migration = _as_data(migration, migration.guarded | migration.dropped)
                for queue in sorted(migration.guarded | migration.dropped):
                    planned.add_phase(
                        "policy-before-after",
                        *_before_and_after(index, step, queue, migration, before, after),
                    )
                planned.add_phase("policy-phase", *_phases(now, migration))
            planned.warn("policy-outside-owner", *index.outside_warnings(step))
            if not deleting:
                planned.changes = _with_retention(planned.changes, migration)
                planned.warn("policy-inline", *_inline_takeovers(now, migration))
                if migration.refusal:
                    planned.warn("policy-strategy", migration.refusal)


def review_policy_deletions(steps: Mapping[str, StepRun]) -> None:
    """Add to a destroy's plan which queues outlive it and are left to stacks outside the run."""
    index = OwnershipIndex(steps)
    for step in steps.values():
        with _as_warning(step.planned):
            if step.planned.action == "delete" and stack_has_queue_policies(
                step, step.stack.look()
            ):
                index.situation(step)
                step.planned.warn("policy-outside-owner", *index.outside_warnings(step))


@contextmanager
def _as_refusal(planned: StepPlan) -> Iterator[None]:
    try:
        yield
    except (Failure, AwsError) as error:
        planned.refuse("error", str(error))


@contextmanager
def _as_warning(planned: StepPlan) -> Iterator[None]:
    try:
        yield
    except (Failure, AwsError) as error:
        planned.warn(
            "policy-unread", f"What becomes of its queues' policies cannot be shown. {error}"
        )


def _has_policies(index: OwnershipIndex, step: StepRun) -> bool:
    """It reads all that both sides depend on, so that a failed read is blamed on the right step."""
    wanted, changing = index.desired(step), ("update", "may update", "restore", "delete")
    if not (step.planned.action in changing or (wanted and has_policies(wanted.written))):
        return False
    sides = [side for side in (index.deployed(step), wanted) if side]
    found = [bool(side.policies) or has_policies(side.written) for side in sides]
    return any(found)


def _owners(steps: Iterable[StepRun], side_of: Callable[[StepRun], StackPolicies | None]) -> Owners:
    owners = defaultdict(list)
    for step in steps:
        side = side_of(step)
        for policy in side.policies.values() if side else ():
            for target in sorted(policy.targets):
                owners[target].append((step, policy))
    return owners


def _other_moves(target: Target, before: Owners, heir: tuple[StepRun, Policy]) -> Iterator[str]:
    for step, policy in before.get(target, []):
        if (step, policy.name) != (heir[0], heir[1].name):
            outcome = (
                "CloudFormation refuses to create a bucket policy where one exists. Keep the "
                "logical id, or retain the policy and import it"
                if target.kind == "bucket"
                else "The old resource can reset the policy after the new one has written it. "
                "Keep the logical id, or deploy `DeletionPolicy: Retain` on the old one first"
            )
            yield (
                f"The policy of {target} moves from {called(step, policy)} to {called(*heir)}, "
                f"and phasegate migrates only the policies of queues. {outcome}."
            )


def _say_what_is_hidden(index: OwnershipIndex, step: StepRun, any_queue_policy: bool) -> None:
    template, side = step.plan.desired[step.name].template, index.desired(step)
    if side and step.planned.action != "unchanged" and (any_queue_policy or "SQS" in template.text):
        package = step.blueprint.package(step.name)
        local = [
            f"the nested stack {name}"
            for name, child in package.nested.items()
            if not any(one.has_hosted_stacks or one.template.has_macros for one in child.family)
        ]
        places = [one for one in hiding_places(side.template) if one not in local]
        if "AWS::Serverless-2016-10-31" in template.transforms:
            places = list(dict.fromkeys([*places, "a Transform"]))
        if places:
            step.planned.warn(
                "policy-hidden",
                f"Queue policies may be hidden by {' and '.join(places)}. A move or a second "
                "owner there cannot be seen.",
            )


def _review_step(index: OwnershipIndex, step: StepRun, before: Owners, after: Owners) -> Situation:
    planned = step.planned
    old, now = index.deployed(step), index.situation(step)
    repairs = []
    for drift in find_drift(index, old) if old else ():
        new = now.successor(drift.policy)
        if new and drift.queue in new.targets and not matches(new.document, drift.live):
            planned.warn("policy-drift", str(drift))
            if not new.generated:
                repairs.append(drift.queue)
    # Of two owners, the one that leaves may have written last, with a document that seems to match.
    repairs += [
        queue
        for new in now.after.values()
        for queue in sorted(new.targets - now.gained(new))
        if len(before.get(queue, [])) > 1 and queue not in repairs and not new.generated
    ]
    planned.repairs = [queue.address for queue in repairs]
    migration = plan_migration(with_repairs(now, repairs), step.spec.queue_policies)
    if planned.action == "unchanged" and not (repairs or now.released):
        migration = Migration()

    shown = migration.guarded | migration.dropped | set(repairs)
    planned.migration = _as_data(migration, shown)
    for queue in sorted(shown):
        planned.add_phase(
            "policy-before-after", *_before_and_after(index, step, queue, migration, before, after)
        )
    planned.add_phase("policy-phase", *_phases(now, migration))
    planned.add_phase(
        "policy-repair", *[f"repair: give {queue} the policy in its template" for queue in repairs]
    )
    planned.warn("policy-risk", *_warnings(index, step, now, migration, before))
    planned.refuse("policy-strategy", *_refusals(index, step, migration, before))
    if old and (wanted := index.desired(step)):
        _correct_changes(step, planned, old, wanted, migration)
    return now


def _as_data(migration: Migration, queues: Collection[Target]) -> MigrationPlan | None:
    if not (queues or migration.staged or migration.detach or migration.waits):
        return None
    return MigrationPlan(
        migration.strategy,
        sorted(queue.name for queue in queues),
        sorted(migration.release),
        sorted(migration.adopt),
        sorted(migration.detach),
        sorted(queue.name for queue in migration.exposed),
    )


def _before_and_after(
    index: OwnershipIndex,
    step: StepRun,
    queue: Target,
    migration: Migration,
    before: Owners,
    after: Owners,
) -> Iterator[str]:
    old, new, live = before.get(queue, []), after.get(queue, []), index.live(step, queue)

    def named(owners: list[tuple[StepRun, Policy]]) -> str:
        names = (one.name if at is step else f"{at.name}.{one.name}" for at, one in owners)
        return " and ".join(names)

    restored = step.direction is Direction.BACK and originals(step.peers).get(queue)
    unknown = queue in migration.passed_on - migration.cleared and not restored
    unclaimed = "an owner that is not known yet" if unknown else "no owner"
    ruling = index.rulings[step.name].get(queue)
    heir = ruling.policy if ruling else None
    if ruling and heir:
        unclaimed = f"{heir.name} in the stack {ruling.stack}"
    elif queue in migration.left:
        unclaimed = "an owner that is not known"
    yield f"{queue}: {named(old) or 'no owner'} -> {named(new) or unclaimed}"
    if live is None or (len(old) == 1 and matches(old[0][1].document, live)):
        lines = [line for _, policy in old for line in policy.statements]
    else:
        secret = any(policy.secret for _, policy in old or new) or bool(heir and heir.secret)
        lines = live_statements(live, secret=secret)
    yield from (f"  before: {line}" for line in lines)
    yield from (f"  after:  {line}" for _, policy in new for line in policy.statements)
    if queue in migration.cleared | migration.dropped:
        yield "  after:  no policy (it is cleared)"
    elif queue in migration.left:
        yield "  after:  the same"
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
    index: OwnershipIndex, step: StepRun, now: Situation, migration: Migration, before: Owners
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
    yield from index.outside_warnings(step)
    for old in (one for one in now.before.values() if one.generated):
        for queue in sorted(old.targets & migration.left):
            yield (
                f"There is a gap: a Transform generates {old.name}, so its removal clears {queue}. "
                "phasegate puts the policy back as soon as it sees that."
            )
    chosen = step.spec.queue_policies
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
    if migration.passed_on and (places := index.hiding_places()):
        yield (
            f"A queue that loses its owner keeps its policy, since {' or '.join(places)} may take "
            "it over. With `queue_policies: detach-attach` it is cleared."
        )
    yield from _inline_takeovers(now, migration)
    for queue in sorted(now.claimed & index.unreadable.keys() - migration.guarded):
        why = index.unreadable[queue]
        yield f"The policy of {queue} cannot be read, so it is not checked. {why}"


def _inline_takeovers(now: Situation, migration: Migration) -> Iterator[str]:
    """No source says whether AWS creates a QueueInlinePolicy on a queue that has a policy."""
    held = now.occupied | now.released | targets_of(now.before.values())
    for name, new in sorted(now.after.items()):
        is_pinned = name in migration.adopt
        # A queue that is exposed to a gap has been cleared by the time that the policy is created.
        taken = (new.targets if is_pinned else now.gained(new)) & held - migration.exposed
        if new.type == QUEUE_INLINE_POLICY and (taken or (is_pinned and new.unsure)):
            outcome = (
                "The step would then fail, and no resource would own the queue's old policy"
                if is_pinned
                else "The step would then fail, and its rollback could clear the queue"
            )
            yield (
                f"AWS may refuse to create the QueueInlinePolicy {name} on a queue that has a "
                f"policy. {outcome}. Use a QueuePolicy, or first see that `phasegate selftest` "
                "passes queue-adopt-inline."
            )


def _refusals(
    index: OwnershipIndex, step: StepRun, migration: Migration, before: Owners
) -> Iterator[str]:
    if migration.refusal:
        yield migration.refusal
    for queue in sorted(migration.guarded):
        donors = [other.name for other, _ in before.get(queue, []) if other is not step]
        if donors and step.spec.queue_policies == "ordered" and not migration.refusal:
            yield (
                f"`ordered` cannot work here: {queue} comes from the step {donors[0]}, and "
                "DependsOn does not reach there. Use `queue_policies: handover`."
            )
        if queue not in migration.left and (error := index.unreadable.get(queue)):
            yield f"The policy of {queue} must be saved before it moves. {error}"


def _correct_changes(
    step: StepRun, planned: StepPlan, old: StackPolicies, new: StackPolicies, migration: Migration
) -> None:
    """The plan's change set was for a single update, which is not what will happen."""
    leaving = migration.release | migration.detach.keys()
    for refusal in [one for one in planned.remarks if one.code == "retyped"]:
        if leaving >= set(refusal.subjects):
            planned.remarks.remove(refusal)
            planned.action = "update"
            planned.changes = estimate_changes(old.template, new.template, {}, ())
            planned.note("estimated", "The changes are estimated from the templates.")
            ask_for_consent(step)
    planned.changes = _with_retention(planned.changes, migration)


def _with_retention(changes: list[Change], migration: Migration) -> list[Change]:
    return [
        replace(change, action="retain")
        if change.action == "delete" and change.resource in migration.release
        else change
        for change in changes
    ]
