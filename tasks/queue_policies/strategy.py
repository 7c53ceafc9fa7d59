"""How one stack gets from its policies to the next without emptying a queue. Pure.

CloudFormation clears every queue that a policy lets go of, and cannot see who has written to it
since. So a policy whose queue has an heir must leave the stack retained, and a policy that takes
over a queue must be created retained, because a rollback would delete it.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from phasegate.blueprints.cfn.types import QUEUE_POLICY
from phasegate.blueprints.digraph import is_acyclic, reachable
from phasegate.tasks.queue_policies.ownership import Policy, Target, targets_of

Strategy = Literal["handover", "detach-attach", "ordered"]
Queues = frozenset[Target]


@dataclass(frozen=True)
class Situation:
    """One stack's policies before and after an update, by logical id, and what surrounds them."""

    before: Mapping[str, Policy]
    after: Mapping[str, Policy]
    # Queues that have a policy now, whoever wrote it.
    occupied: Queues = frozenset()
    # Queues that an earlier, unfinished migration of this stack let go of.
    released: Queues = frozenset()
    # Queues that must have a policy afterwards, and will not get it from this stack.
    wanted_elsewhere: Queues = frozenset()
    # Queues that keep their policy, since a stack outside the run declares one, or may.
    wanted_outside: Queues = frozenset()
    # Queues that a later step will attach a policy to, having also chosen detach-attach.
    attached_later: Queues = frozenset()
    # Queues that the update deletes.
    doomed: Queues = frozenset()
    # Whether a nested stack, a macro or an unknown value may take a queue over unseen.
    hidden_heir: bool = False
    # Whether a subscription is deleted too. Messages in flight need the policy until it has gone.
    unsubscribes: bool = False
    # Policies that are to be written afresh although their template is the same.
    rewrite: frozenset[str] = frozenset()
    # What each resource of the new template waits for.
    dependencies: Mapping[str, set[str]] = field(default_factory=dict)

    def successor(self, old: Policy) -> Policy | None:
        new = self.after.get(old.name)
        return new if new and new.type == old.type else None

    def predecessor(self, new: Policy) -> Policy | None:
        old = self.before.get(new.name)
        return old if old and old.type == new.type else None

    def lost(self, old: Policy) -> Queues:
        new = self.successor(old)
        return old.targets - (new.targets if new else frozenset()) - self.doomed

    def gained(self, new: Policy) -> Queues:
        old = self.predecessor(new)
        return new.targets - (old.targets if old else frozenset())

    def kept_by_author(self, old: Policy) -> bool:
        return old.retained and not old.marked and old.name not in self.after

    @property
    def orphaned(self) -> Queues:
        """The queues that lose their policy for good, unless a stack outside the run wants them."""
        going = (old for old in self.before.values() if not self.kept_by_author(old))
        leaving = self.released.union(*map(self.lost, going))
        return leaving - self.claimed - self.wanted_elsewhere - self.doomed

    @property
    def claimed(self) -> Queues:
        """The queues that this stack gives a policy afterwards."""
        return targets_of(self.after.values())


@dataclass(frozen=True)
class Migration:
    """The phases that one stack needs, and what becomes of each queue."""

    strategy: Strategy = "handover"
    # Old policies that gain Retain, and those that then leave the stack.
    pin: frozenset[str] = frozenset()
    release: frozenset[str] = frozenset()
    # New policies that carry Retain while they are created.
    adopt: frozenset[str] = frozenset()
    # For detach-attach: the queues that each old policy keeps in between.
    detach: Mapping[str, Queues] = field(default_factory=dict)
    # For ordered: the old owners that each new owner waits for.
    waits: Mapping[str, frozenset[str]] = field(default_factory=dict)
    # Queues whose policies are saved first, and watched throughout.
    guarded: Queues = frozenset()
    # Queues that lose their policy for a while, because the user has chosen such a strategy.
    exposed: Queues = frozenset()
    # Queues that lose their owner and keep its document. One that finds no new owner is cleared.
    released: Queues = frozenset()
    # Queues that have no policy yet. A failed adoption would leave its retained one on them.
    fresh: Queues = frozenset()
    # Queues that another step takes over, or may.
    passed_on: Queues = frozenset()
    # Queues that are left, with the policy that they have, to a stack outside the run.
    left: Queues = frozenset()
    # Queues that end with no owner, and that phasegate must clear.
    cleared: Queues = frozenset()
    # Queues that end with no owner, and that CloudFormation clears in the ordinary way.
    dropped: Queues = frozenset()
    refusal: str = ""

    @property
    def staged(self) -> bool:
        """Whether it needs more than one plain update."""
        return bool(self.release or self.adopt or self.guarded)


def may_gain(old: Policy | None, new: Policy) -> bool:
    """Whether a policy may write to new queues that cannot be worked out here."""
    return new.unsure and not (old and old.unsure and old.spelling == new.spelling)


def plan_migration(situation: Situation, strategy: Strategy) -> Migration:
    handover = _handover(situation)
    # The other strategies let CloudFormation clear a queue, and an outside heir never writes again.
    if not handover.staged or handover.left:
        return handover
    if strategy == "detach-attach":
        return _detach_attach(situation, handover)
    if strategy == "ordered":
        return _ordered(situation, handover)
    return handover


def plan_removal(situation: Situation) -> Migration:
    """The migration before a stack is deleted. No queue is cleared until the end of the run."""
    migration = _handover(replace(situation, hidden_heir=False))
    return replace(migration, passed_on=migration.passed_on | migration.cleared)


def _handover(now: Situation) -> Migration:
    wanted = now.claimed | now.wanted_elsewhere
    held = now.occupied | now.released | targets_of(now.before.values())
    unsure = {name for name, new in now.after.items() if may_gain(now.predecessor(new), new)}

    def takes_over(new: Policy) -> bool:
        old = now.predecessor(new)
        respelled = new.unsure and (old is None or old.spelling != new.spelling)
        return respelled or bool(now.gained(new) & held)

    def must_leave(old: Policy) -> bool:
        new, lost = now.successor(old), now.lost(old)
        maybe_heir = now.hidden_heir or bool(unsure - {old.name})
        if old.name in now.rewrite or (new is None and old.name in now.after):
            return True  # CloudFormation refuses to change a resource's type.
        if old.unsure and (new is None or new.spelling != old.spelling) and (wanted or maybe_heir):
            return True
        # A rollback would take the added queue off the policy's list again, which clears it.
        if new and takes_over(new):
            return True
        # A generated policy cannot be pinned. Its queue is given back its policy instead.
        if lost & now.wanted_outside and not old.generated:
            return True
        return bool(lost & wanted or (lost and (maybe_heir or now.unsubscribes)))

    leaving = [old for old in now.before.values() if must_leave(old)]
    staying = [old for old in now.before.values() if old not in leaving]
    release = frozenset(old.name for old in leaving)
    adopt = frozenset(name for name, new in now.after.items() if name in release or takes_over(new))
    released = targets_of(old for old in leaving if not now.kept_by_author(old)) | now.released
    released -= now.wanted_outside
    unclaimed = released - now.claimed - now.doomed
    may_have_unseen_heir = now.hidden_heir or bool(unsure)
    passed_on = unclaimed if may_have_unseen_heir else unclaimed & now.wanted_elsewhere
    adopted = frozenset(q for q in targets_of(now.after[name] for name in adopt) if q.exists)
    # If an earlier migration left its pin on a policy that now goes, CloudFormation clears nothing.
    left_pinned = [old for old in staying if old.marked and old.name not in now.after]
    cleared = (unclaimed - passed_on) | (targets_of(left_pinned) - now.doomed - now.wanted_outside)
    dropped = frozenset(
        queue
        for old in staying
        if not (now.kept_by_author(old) or old.name in unsure)
        for queue in now.lost(old) - cleared - now.wanted_outside
    )
    generated = sorted(
        policy.name
        for policy in [*leaving, *(now.after[name] for name in adopt)]
        if policy.generated
    )
    return Migration(
        pin=frozenset(old.name for old in leaving if not old.retained),
        release=release,
        adopt=adopt,
        guarded=(targets_of(leaving) | released | adopted | cleared | now.wanted_outside)
        - now.doomed,
        released=(released | (adopted - held)) - now.doomed,
        fresh=adopted - held,
        passed_on=passed_on,
        left=now.wanted_outside,
        cleared=cleared,
        dropped=dropped,
        refusal=_refuse_generated(generated) if generated else "",
    )


def _refuse_generated(names: list[str]) -> str:
    return (
        f"A Transform generates {', '.join(names)}, so phasegate cannot keep the queue's "
        "policy in place while it moves. Declare the subscription and its QueuePolicy as "
        "resources of their own, under the logical ids that the Transform gave them."
    )


def _with_a_gap(now: Situation, handover: Migration, strategy: Strategy) -> Migration:
    """What the two classic strategies share: CloudFormation itself clears what is let go of."""
    wanted = now.claimed | now.wanted_elsewhere
    lost = frozenset(
        queue
        for old in now.before.values()
        if not now.kept_by_author(old)
        for queue in now.lost(old)
    )
    # CloudFormation will not clear what an earlier handover left pinned or let go of.
    pinned = targets_of(old for old in now.before.values() if old.marked) & lost
    cleared = (now.released | pinned) - wanted - now.doomed
    return Migration(
        strategy,
        guarded=(handover.guarded & wanted) | (now.released - now.doomed) | cleared,
        exposed=lost & wanted,
        released=now.released - now.doomed,
        passed_on=(lost | now.released) & now.wanted_elsewhere,
        cleared=cleared,
        dropped=lost - wanted - cleared,
    )


def _detach_attach(now: Situation, handover: Migration) -> Migration:
    migration = _with_a_gap(now, handover, "detach-attach")
    movers = [now.before[name] for name in handover.release]
    # If the clear could come after another stack's write, the queue would lose its policy for good.
    if (
        migration.exposed & now.wanted_elsewhere - now.attached_later
        or now.rewrite
        or any(old.unsure or old.generated for old in movers)
    ):
        return handover
    detach = {}
    for old in movers:
        if old.name in now.after and not now.successor(old):
            detach[old.name] = frozenset[Target]()
        elif moving := now.lost(old) & now.claimed:
            detach[old.name] = old.targets - moving
    emptied = targets_of(now.before[name] for name, kept in detach.items() if not kept)
    return replace(migration, detach=detach, exposed=migration.exposed | (emptied & now.claimed))


def _ordered(now: Situation, handover: Migration) -> Migration:
    def refuse(why: str) -> Migration:
        remedy = "Use `queue_policies: handover`."
        return replace(handover, refusal=f"`ordered` cannot work here: {why}. {remedy}")

    waits: dict[str, frozenset[str]] = {}
    for old in (now.before[name] for name in sorted(handover.release)):
        if old.unsure:
            return refuse(f"the queues of {old.name} are not known")
        for queue in sorted(now.lost(old) & now.wanted_elsewhere):
            return refuse(f"{queue} moves to another stack, and DependsOn does not reach there")
        heirs = [new for new in now.after.values() if now.gained(new) & now.lost(old)]
        if heirs and not (now.successor(old) and old.type == QUEUE_POLICY):
            return refuse(f"{old.name} is deleted in cleanup, after {heirs[0].name} has written")
        for new in heirs:
            waits[new.name] = waits.get(new.name, frozenset()) | {old.name}
    graph = {name: {*now.dependencies.get(name, ()), *waits.get(name, ())} for name in now.after}
    graph = {**now.dependencies, **graph}
    if not is_acyclic(graph):
        circle = sorted(name for name in now.after if name in reachable(graph, graph[name]))
        return refuse(f"{' and '.join(circle)} would each have to go first")
    ordered = _with_a_gap(now, handover, "ordered")
    needs_release = now.rewrite or any(
        old.name in now.after and not now.successor(old) for old in now.before.values()
    )
    if not waits or needs_release or handover.refusal:
        return handover
    return replace(ordered, waits=waits)
