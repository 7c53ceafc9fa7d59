"""The arithmetic of a roll. Pure.

The rule: an old instance goes only in exchange for a new one that is ready. With 10 instances and
a batch of 4 the group grows to 14. If 3 of the 4 become ready and that is enough, the fourth is
removed and 3 old ones go, so 10 serve throughout.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Literal

from phasegate.blueprints.language.rollout import Rollout, count_of
from phasegate.tasks.rollouts.facts import Instance
from phasegate.tasks.state.notes import Surge

Outcome = Literal["passed", "waiting", "failed"]


def batch_size(rollout: Rollout, done: int, size: int, outdated: int) -> int:
    """The size of the batch that follows `done` others, in a group whose live size is `size`."""
    wanted = count_of(rollout.sizes[min(done, len(rollout.sizes) - 1)], size)
    if rollout.max_unavailable:
        wanted = min(wanted, count_of(rollout.max_unavailable, size))
    return min(wanted, outdated)


def schedule(rollout: Rollout, size: int, outdated: int, done: int = 0) -> list[int]:
    """The batches to come, if all goes well."""
    batches: list[int] = []
    while outdated:
        batches.append(batch_size(rollout, done + len(batches), size, outdated))
        outdated -= batches[-1]
    return batches


def most_running(size: int, batches: Sequence[int], *, waits_for_drains: bool) -> int:
    """Counting those that drain. At worst, the first batch's still do when the last is launched."""
    return size + (max(batches, default=0) if waits_for_drains else sum(batches))


def judge(*, batch: int, unready: int, failed: int, percent: int, overdue: bool) -> Outcome:
    """How a batch stands. `unready` counts failed, starting and unlaunched instances."""
    may_fail = batch * (100 - percent) // 100
    if failed > may_fail:
        return "failed"
    if unready > failed and not overdue:
        return "waiting"
    return "passed" if unready <= may_fail else "failed"


def choose(members: Sequence[Instance], ranks: Iterable[Collection[str]], count: int) -> list[str]:
    """Up to `count` instances to terminate: rank by rank, keeping the zones balanced."""
    per_zone = Counter(one.zone for one in members)
    chosen: dict[str, None] = {}
    for rank in ranks:
        left = [one for one in members if one.id in rank and one.id not in chosen]
        # Going by a zone's size alone could leave all of one zone's old instances for the last
        # batches, which would then empty that zone.
        left_per_zone = Counter(one.zone for one in left)
        while left and len(chosen) < count:
            victim = max(left, key=lambda one: (left_per_zone[one.zone], per_zone[one.zone]))
            left.remove(victim)
            left_per_zone[victim.zone] -= 1
            per_zone[victim.zone] -= 1
            chosen[victim.id] = None
    return list(chosen)


def after_surge(
    members: Sequence[Instance], size: int, old: set[str], serving: set[str], unready: set[str]
) -> list[str]:
    """The instances to terminate once a batch has passed, to bring the group back to `size`."""
    # If an old instance died and was replaced meanwhile, a new one can be left over.
    everyone = {one.id for one in members}
    ranks = [unready, old - serving, old, everyone - serving, everyone]
    return choose(members, ranks, len(members) - size)


def abandoned(
    members: Sequence[Instance], size: int, fresh: set[str], serving: set[str], retiring: set[str]
) -> list[str]:
    """The instances to terminate when a batch is given up. `retiring` is set if it had passed."""
    return choose(members, [fresh - serving, retiring, fresh], len(members) - size)


def with_others_limits(surge: Surge, minimum: int, maximum: int) -> Surge:
    """A limit that is not the one phasegate set was chosen by someone since, and is to stay.

    A group of 2 is raised to 3, and someone sets MinSize to 3. Its own size is 3 from then on.
    """
    own_minimum = surge.minimum if minimum == surge.size else minimum
    own_maximum = surge.maximum if maximum == max(surge.maximum, surge.raised_to) else maximum
    size = max(surge.size, own_minimum)
    return surge.model_copy(update={"minimum": own_minimum, "maximum": own_maximum, "size": size})


def with_others_sizes(surge: Surge, minimum: int, maximum: int, desired: int) -> Surge:
    """In mid-batch: what someone adds is theirs to keep, and the batch comes on top of it."""
    limited = with_others_limits(surge, minimum, maximum)
    size = max(limited.size, surge.size + desired - surge.raised_to)
    return limited.model_copy(
        update={"size": size, "raised_to": size + surge.raised_to - surge.size}
    )


def before_launch(
    members: Sequence[Instance], size: int, old: set[str], serving: set[str], batch: int, limit: int
) -> list[str]:
    """The instances to terminate first in a group that cannot surge, with at most `limit` out."""
    room = max(0, limit - max(0, size - len(serving)))
    idle = old - serving
    return choose(members, [idle, old], min(batch, len(idle) + room))


def lowest_in_service(size: int, kept: int, batch: int, maximum: int) -> int:
    """The fewest instances in service during CloudFormation's rolling update.

    It terminates before it launches, and grows the group only as far as `kept`, its
    MinInstancesInService, demands. Six instances, with 3 kept in service and batches of 6,
    grow to 9 and then dip to 3.
    """
    batch = min(batch, size, maximum - kept)
    return min(size, max(size, kept + batch) - batch)
