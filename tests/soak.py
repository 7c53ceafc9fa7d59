"""Seeded runs with a fifth of all calls faulted: `make soak`.

Each seed deploys three chained stacks and a fourth beside them, then deploys a second version.
Every third seed fails a gate in that version and rolls back. The sandbox's state is the judge.
"""

import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import conftest  # noqa: F401 - keeps this script on loopback, like the tests

from phasegate.blueprints.problems import InputError
from phasegate.tasks.errors import Stopped
from support.site import Site
from support.stacks import FAILING_GATE, chain, value, values

# A stale reply needs an earlier one to repeat, so it strikes fewer calls than its rate says.
RATES = {"stale": 0.1, "error": 0.06, "drop": 0.05, "lost_reply": 0.05, "expired": 0.03}


def deploy(site, version, rolls_back):
    """Whether it went through at once. One that stops is run again, and must then finish."""
    steps = chain(version, ready=[FAILING_GATE] if rolls_back else [])
    site.blueprint(steps | {"d": value(version)}, on_failure="rollback")
    for attempt in range(5):
        try:
            record = site.deploy()
        except (Stopped, InputError):
            continue
        if not record.unfinished:
            assert record.state == ("rolled_back" if rolls_back else "succeeded"), record.message
            return attempt == 0
    raise AssertionError("five runs did not finish it")


def judge(site, rolls_back):
    assert values(site, "abcd") == ["one" if rolls_back else "two"] * 4
    assert site.pending_change_sets() == []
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


def trial(seed):
    faults = [{"kind": kind, "rate": rate} for kind, rate in RATES.items()]
    rolls_back = seed % 3 == 0
    scenario = {"seed": seed, "faults": faults, "resource_time": 0.3}
    with tempfile.TemporaryDirectory() as folder, Site(folder, **scenario) as site:
        try:
            at_once = all([deploy(site, "one", False), deploy(site, "two", rolls_back)])
            judge(site, rolls_back)
            outcome = "rolled back, as asked" if rolls_back else "deployed"
            outcome = outcome if at_once else "stopped cleanly, then finished"
        except Exception as error:
            print(f"seed {seed}: {error!r}\n{site.said()[-1500:]}", file=sys.stderr)
            outcome = "WRONG"
        return outcome, Counter(call.fault for call in site.calls())


def main(seeds):
    with ThreadPoolExecutor(10) as pool:
        results = list(pool.map(trial, seeds))
    outcomes = Counter(outcome for outcome, _ in results)
    faults = sum((faults for _, faults in results), Counter())
    calls, unharmed = faults.total(), faults.pop(None)
    print(f"{calls} calls, {1 - unharmed / calls:.1%} faulted: {dict(faults)}")
    print(f"{len(results)} seeds: {dict(outcomes)}; wrong: {outcomes['WRONG']}")
    return 1 if outcomes["WRONG"] else 0


if __name__ == "__main__":
    sys.exit(main(range(int(sys.argv[1]) if sys.argv[1:] else 200)))
