"""Queues whose live policy is not the one that their stack wrote."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from phasegate.tasks.queue_policies.documents import matches, read_document, render, statements
from phasegate.tasks.queue_policies.ownership import Policy, Target, released_queues
from phasegate.tasks.queue_policies.stack_policies import Deployed
from phasegate.tasks.queue_policies.strategy import Situation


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


def find_drift(side: Deployed) -> Iterator[Drift]:
    # While the stack changes, its template says nothing about the queues.
    for policy in side.queue_policies.values() if not side.stack.busy else ():
        for queue in sorted(policy.targets):
            live = side.survey.live(side.work, queue)
            if live is not None and not matches(policy.document, live):
                yield Drift(queue, policy, live)


def live_statements(live: str, *, secret: bool) -> list[str]:
    if not live:
        return ["no policy"]
    return ["(not shown, as it may hold a secret)"] if secret else statements(read_document(live))


def with_repairs(now: Situation, queues: Collection[Target]) -> Situation:
    """A document that only CloudFormation can fill in is repaired by creating its policy anew.

    So is one whose migration failed, since the policy that was put back may read as a match.
    """
    rewrite = frozenset(
        name
        for name, new in now.after.items()
        if (old := now.before.get(name)) and (old.unfinished or not new.targets.isdisjoint(queues))
        if render(new.document) is None
    )
    return replace(now, rewrite=rewrite)


def status_warnings(side: Deployed) -> list[str]:
    warnings = []
    for drift in find_drift(side):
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
    unreadable = side.survey.unreadable.items()
    return warnings + [f"The policy of {queue} cannot be read. {why}" for queue, why in unreadable]
