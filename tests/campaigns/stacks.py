"""Three chained stacks and a fourth beside them, created and then updated."""

from collections import Counter

from campaigns.rerunning import deploy
from support.stacks import FAILING_GATE, chain, value, values


def play(site, faulty, rolls_back):
    site.scenario(**faulty, resource_time=0.3)
    site.blueprint(chain("one") | {"d": value("one")})
    at_once = deploy(site, False)
    site.blueprint(chain("two", ready=[FAILING_GATE] * rolls_back) | {"d": value("two")})
    at_once &= deploy(site, rolls_back)

    assert values(site, "abcd") == ["one" if rolls_back else "two"] * 4
    counts = Counter(moment.stack for moment in site.operations())
    assert [counts[f"app-{step}"] for step in "abc"] == [3 if rolls_back else 2] * 3, counts
    for earlier, later in ("ab", "bc"):
        ends = [
            moment.time
            for moment in site.box.timeline
            if (moment.kind, moment.stack) == ("stack", f"app-{earlier}")
            if moment.what in ("CREATE_COMPLETE", "UPDATE_COMPLETE")
        ]
        starts = [moment.time for moment in site.operations(later)]
        assert ends[0] < starts[0] and ends[1] < starts[1], f"{later} started early"
    return at_once
