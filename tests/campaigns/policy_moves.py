"""By seed, a queue's policy is split, merged or swapped, or moves between two stacks."""

import random

from campaigns.rerunning import deploy
from support import queues
from support.stacks import FAILING_GATE

MERGED = queues.template(First=queues.policy("New", "A", "B"))


def within_a_stack(before, after):
    return {"q": {"template": before}}, {"q": {"template": after}}


def between_stacks(order):
    return queues.two_stacks("giver", order), queues.two_stacks("taker", order)


# The steps before and after, then the policy of each queue before and after.
MOVES = [
    (*within_a_stack(queues.SHARED, queues.SPLIT), ["Old", "Old"], ["Old", "New"]),
    (*within_a_stack(queues.APART, MERGED), ["Old", "Other"], ["New", "New"]),
    (*within_a_stack(queues.APART, queues.SWAPPED), ["Old", "Other"], ["Other", "Old"]),
    *((*between_stacks(order), ["Old"], ["New"]) for order in queues.ORDERS),
]


def play(site, faulty, rolls_back):
    before, after, old, new = random.Random(faulty["seed"]).choice(MOVES)
    site.scenario(**faulty)
    site.blueprint(before)
    at_once = deploy(site, False)
    first = {step: (site.folder / f"{step}.yaml").read_text() for step in before}
    site.blueprint(after | {"last": {"after": list(after), "ready": [FAILING_GATE] * rolls_back}})
    at_once &= deploy(site, rolls_back)

    assert queues.emptied(site) == set()
    assert queues.live(site, "ab"[: len(old)]) == (old if rolls_back else new)
    for step, text in first.items():
        last = (site.folder / f"{step}.yaml").read_text()
        assert queues.deployed_text(site, step) == (text if rolls_back else last), step
    return at_once
