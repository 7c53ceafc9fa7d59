"""Queues whose live policy is not the one that their stack wrote."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from phasegate.tasks.queue_policies.documents import matches, read_document, render, statements
from phasegate.tasks.queue_policies.ownership import Policy, Target, released_queues
from phasegate.tasks.queue_policies.ownership_index import OwnershipIndex
from phasegate.tasks.queue_policies.stack_policies import DeployedPolicies, stack_has_queue_policies
from phasegate.tasks.queue_policies.strategy import Situation
from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.stacks.facts import Stack


@dataclass(frozen=True)
class Drift:
    queue: Target
    policy: Policy
    live: str

    def __str__(self) -> str:
        if not self.live:
            return (
                f"Queue {self.queue.name} has no policy, although {self.policy.name} gives it one."
            )
        return f"The policy of {self.queue} differs from {self.policy.name} in the template."


def find_drift(index: OwnershipIndex, side: DeployedPolicies) -> Iterator[Drift]:
    if side.stack.busy:
        return  # While the stack changes, its template says nothing about the queues.
    for policy in side.queue_policies.values():
        for queue in sorted(policy.targets):
            live = index.live(side.step, queue)
            if live is not None and not matches(policy.document, live):
                yield Drift(queue, policy, live)


def live_statements(live: str, *, secret: bool) -> list[str]:
    if not live:
        return ["no policy"]
    return ["(not shown, as it may hold a secret)"] if secret else statements(read_document(live))


def with_repairs(now: Situation, queues: Collection[Target]) -> Situation:
    """The situation, with the policies that must be created anew in order to repair `queues`.

    phasegate writes a policy itself where it can work the document out. Otherwise only
    CloudFormation can write it. The same goes for a policy whose migration failed, since the old
    one that was put back may read as a match.
    """
    rewrite = frozenset(
        name
        for name, new in now.after.items()
        if (old := now.before.get(name)) and (old.unfinished or not new.targets.isdisjoint(queues))
        if render(new.document) is None
    )
    return replace(now, rewrite=rewrite)


def policy_warnings(step: StepRun, stack: Stack) -> list[str]:
    """What `status` says of a stack's queue policies."""
    if not stack_has_queue_policies(step, stack):
        return []
    index = OwnershipIndex(step.peers)
    side, warnings = DeployedPolicies(index, step, stack), []
    for drift in find_drift(index, side):
        has = "; ".join(live_statements(drift.live, secret=drift.policy.secret))
        detail = f" It has: {has}." if drift.live else ""
        warnings.append(f"{drift}{detail} `phasegate deploy` offers to repair it.")
    warnings += [
        f"The queues of {policy.name} are not all known here, so not all were compared."
        for policy in side.queue_policies.values()
        if policy.unsure
    ]
    warnings += [
        f"An unfinished migration let go of {side.queue_at(url)}. Deploy again, or roll back."
        for url in released_queues(side.template)
    ]
    unreadable = index.unreadable.items()
    return warnings + [f"The policy of {queue} cannot be read. {why}" for queue, why in unreadable]
