"""Seeded runs with a fifth of all calls faulted: `make soak`. The sandbox's state is the judge.

A campaign is a file in campaigns/ with `play(site, faulty, rolls_back)`, which asserts, and returns
whether no run had to be repeated. Every third seed deploys something bad, and must roll back.
Arguments choose some: `python tests/soak.py stacks=20`.
"""

import itertools
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import import_module

import conftest  # noqa: F401 - keeps this script on loopback, like the tests

from support.site import Site

SEEDS = {"stacks": 200, "patterns": 100, "tiers": 30, "native_roll": 60, "policy_moves": 60}
# A stale reply needs an earlier one to repeat, so it strikes fewer calls than its rate says.
RATES = {"stale": 0.1, "error": 0.06, "drop": 0.05, "lost_reply": 0.05, "expired": 0.03}


def trial(campaign, seed):
    faults = [{"kind": kind, "rate": rate} for kind, rate in RATES.items()]
    play, rolls_back = import_module(f"campaigns.{campaign}").play, seed % 3 == 0
    with tempfile.TemporaryDirectory() as folder, Site(folder) as site:
        try:
            outcome = "rolled back, as asked" if rolls_back else "deployed"
            if not play(site, {"seed": seed, "faults": faults}, rolls_back):
                outcome = "stopped cleanly, then finished"
        except Exception as error:
            said = "\n".join(str(event) for event in site.events if event.kind != "progress")
            print(f"{campaign}, seed {seed}: {error!r}\n{said[-1500:]}", file=sys.stderr)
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
    print(f"{campaign}: {calls} calls, {1 - unharmed / calls:.1%} faulted: {dict(faults)}")
    print(f"  {seeds} seeds: {dict(outcomes)}; wrong: {outcomes['WRONG']}", flush=True)
    return outcomes["WRONG"]


if __name__ == "__main__":
    chosen = dict(argument.split("=") for argument in sys.argv[1:]) or SEEDS
    wrong = [run(campaign, int(seeds)) for campaign, seeds in chosen.items()]
    sys.exit(1 if any(wrong) else 0)
