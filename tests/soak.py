"""Seeded runs with a fifth of all calls faulted: `make soak`. The sandbox's state is the judge.

Every third seed deploys something bad, and must roll back.
"""

import itertools
import shutil
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import conftest  # noqa: F401 - keeps this script on loopback, like the tests

from phasegate.blueprints.problems import InputError
from phasegate.tasks.errors import Stopped
from support import fleets
from support.site import Site
from support.stacks import FAILING_GATE, chain, value, values

# A stale reply needs an earlier one to repeat, so it strikes fewer calls than its rate says.
RATES = {"stale": 0.1, "error": 0.06, "drop": 0.05, "lost_reply": 0.05, "expired": 0.03}


def deploy(site, rolls_back, inputs=None):
    """Whether it went through at once. One that stops is run again, and must then finish."""
    for attempt in range(5):
        try:
            record = site.deploy(inputs, on_failure="rollback")
        except (Stopped, InputError):
            continue
        if not record.unfinished:
            assert record.state == ("rolled_back" if rolls_back else "succeeded"), record.message
            assert site.pending_change_sets() == []
            return attempt == 0
    raise AssertionError("five runs did not finish it")


def stacks(site, faulty, rolls_back):
    """Three chained stacks and a fourth beside them, created and then updated."""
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


def queue(policy, denied):
    document = {"Statement": [{"Effect": "Deny", "Principal": "*", "Action": denied}]}
    properties = {"Queues": [{"Ref": "Jobs"}], "PolicyDocument": document}
    owner = {"Type": "AWS::SQS::QueuePolicy", "Properties": properties}
    return {"template": {"Resources": {"Jobs": {"Type": "AWS::SQS::Queue"}, policy: owner}}}


def patterns(site, faulty, rolls_back):
    """A roll of a group with generated bootstrap, beside the renaming of a queue's policy."""
    shutil.copytree(Path(__file__).parent / "docs_files/README", site.folder, dirs_exist_ok=True)
    tiers = {
        "db": {"template": "db.yaml", "bootstrap": {"Server": {"configure": "db-start.sh"}}},
        "web": {
            "template": "web.yaml",
            "parameters": {"ImageId": "${{ inputs.image }}"},
            "bootstrap": {"Group": {"configure": "web-start.sh", "configure_after": ["db"]}},
            "rollout": {"Group": {"batches": [1, "50%"]}},
            "ready": [{"target_health": "Targets"}],
        },
    }
    top = {"inputs": {"image": {}}, "defaults": {"capabilities": ["CAPABILITY_IAM"]}}
    site.blueprint(tiers | {"queue": queue("Old", "sqs:PurgeQueue")}, **top)
    site.deployed({"image": fleets.OLD})
    since = time.time()
    site.scenario(**faulty, **fleets.scenario(bad={"fail": "configure"}))
    site.blueprint(tiers | {"queue": queue("New", "sqs:DeleteQueue")}, **top)
    at_once = deploy(site, rolls_back, {"image": fleets.BAD if rolls_back else fleets.NEW})

    assert fleets.running(site) == [fleets.OLD if rolls_back else fleets.NEW] * 4
    assert (fleets.lowest(site, since), fleets.settings(site)) == (4, (4, 8, 4, []))
    writes = [call for call in site.box.calls if call.action == "SetQueueAttributes"]
    policies = [call.params["Attributes"]["Policy"] for call in writes if call.outcome == "ok"]
    assert all(policies) and ("Purge" in policies[-1]) == rolls_back
    return at_once


def trial(campaign, seed):
    faults = [{"kind": kind, "rate": rate} for kind, rate in RATES.items()]
    rolls_back = seed % 3 == 0
    with tempfile.TemporaryDirectory() as folder, Site(folder) as site:
        try:
            outcome = "rolled back, as asked" if rolls_back else "deployed"
            if not campaign(site, {"seed": seed, "faults": faults}, rolls_back):
                outcome = "stopped cleanly, then finished"
        except Exception as error:
            said = "\n".join(str(event) for event in site.events if event.kind != "progress")
            print(f"{campaign.__name__}, seed {seed}: {error!r}\n{said[-1500:]}", file=sys.stderr)
            outcome = "WRONG"
        struck = [call.fault for call in site.calls()]
        # Calls before the first fault are set-up, or as good as.
        return outcome, Counter(itertools.dropwhile(lambda fault: not fault, struck))


def run(campaign, seeds):
    with ThreadPoolExecutor(10) as pool:
        results = list(pool.map(partial(trial, campaign), range(seeds)))
    outcomes = Counter(outcome for outcome, _ in results)
    faults = sum((faults for _, faults in results), Counter())
    calls, unharmed = faults.total(), faults.pop(None)
    print(f"{campaign.__name__}: {calls} calls, {1 - unharmed / calls:.1%} faulted: {dict(faults)}")
    print(f"  {seeds} seeds: {dict(outcomes)}; wrong: {outcomes['WRONG']}", flush=True)
    return outcomes["WRONG"]


if __name__ == "__main__":
    counts = [int(count) for count in sys.argv[1:]] or [200, 100]
    wrong = [
        run(one, seeds) for one, seeds in zip((stacks, patterns), counts, strict=True) if seeds
    ]
    sys.exit(1 if any(wrong) else 0)
