"""Prints the table in docs/benchmarks.md. To run one group: `make bench WORK=graph`."""

import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import get_args

from benchmarks import workloads
from benchmarks.measuring import (
    CDK,
    DEPLOY,
    LAUNCH,
    PHASEGATE,
    PROMOTE,
    SCEPTRE,
    Cost,
    measure,
    prefect_server,
    trial,
)
from phasegate.sandbox import Sandbox

REPEATS = 3
Api = Mapping[str, str]
# Work, phasegate, the others, target, and whether it is met.
Row = tuple[str, str, str, str, bool | None]


def repeated(*trials: Callable[[], list[Cost]], apart: float = 7) -> list[list[list[Cost]]]:
    """Each trial's repeats. They mostly wait, so they overlap, but no two start together."""
    with ThreadPoolExecutor(len(trials) * REPEATS) as pool:
        futures = []
        for one in trials:
            for _ in range(REPEATS):
                futures.append(pool.submit(one))
                time.sleep(apart)
        results = [future.result() for future in futures]
    return [results[at : at + REPEATS] for at in range(0, len(results), REPEATS)]


def last(repeats: list[list[Cost]]) -> list[Cost]:
    return [costs[-1] for costs in repeats]


def alone(one: Callable[[], list[Cost]]) -> list[Cost]:
    """A trial's repeats with no other trial beside them, for a target that a second decides."""
    return last(repeated(one)[0])


def seconds(costs: Sequence[Cost]) -> float:
    return median(cost.seconds for cost in costs)


def calls(costs: Sequence[Cost]) -> float:
    return median(len(cost.calls) for cost in costs)


def all_ok(costs: Sequence[Cost]) -> bool:
    return all(cost.ok for cost in costs)


def timing(costs: Sequence[Cost], limit: float = 0) -> str:
    times = [cost.seconds for cost in costs]
    digits = 2 if max(times) < 2 else 1
    text = f"{median(times):.{digits}f} s"
    text += f" ({min(times):.{digits}f}-{max(times):.{digits}f})" if len(times) > 1 else ""
    text += f", {median(times) / limit:.2f} x the limit" if limit else ""
    failures = sum(not cost.ok for cost in costs)
    return text + (f", {failures} of {len(costs)} FAILED" if failures else "")


def tiers(api: Api) -> Iterator[Row]:
    parallel, serial = workloads.tiers(bootstrap=True), workloads.tiers(bootstrap=False)
    theirs, plain = map(
        last, repeated(lambda: trial(LAUNCH, {}, serial), lambda: trial(DEPLOY, api, serial))
    )
    ours = alone(lambda: trial(DEPLOY, api, parallel))
    faster = seconds(theirs) / seconds(ours)
    yield (
        f"4 chained tiers with `bootstrap` (limit {parallel.limit:.0f} s)",
        f"{timing(ours, parallel.limit)}, {faster:.2f} x faster",
        f"Sceptre: {timing(theirs)}",
        "1.12 x the limit; 2.5 x faster",
        all_ok(ours) and seconds(ours) <= 1.12 * parallel.limit and faster >= 2.5,
    )
    yield "The same with plain `after` (132 s in series)", timing(plain), "", "", None


def graph(api: Api) -> Iterator[Row]:
    work = workloads.uneven_graph()
    with tempfile.TemporaryDirectory() as folder:
        # phasegate starts a Prefect server of its own. Its database is there, as after any run.
        own = {"PREFECT_HOME": folder}
        trial(DEPLOY, own, workloads.many(1))
        sceptre = alone(lambda: trial(LAUNCH, {}, work))
        cdk = alone(lambda: trial(CDK, {}, work))
        ours = alone(lambda: trial(DEPLOY, own, work))
        # An unchanged deploy is all CPU, so these run alone, after a first that creates at once.
        at_once = [replace(work, scenario={})] * 10
        cdk_again, again = trial(CDK, {}, *at_once)[1:], trial(DEPLOY, own, *at_once)[1:]
    is_ahead = seconds(ours) <= min(1.12 * work.limit, seconds(cdk))
    yield (
        "30 stacks, uneven graph, no Prefect server running (limit 60 s)",
        f"{timing(ours, work.limit)}; {calls(ours):.0f} calls",
        f"CDK: {timing(cdk, work.limit)}; {calls(cdk):.0f} calls. Sceptre: {timing(sceptre)}",
        "1.12 x the limit; ahead of CDK, in half its calls",
        all_ok(ours) and is_ahead and calls(ours) <= calls(cdk) / 2,
    )
    ratio = seconds(again) / seconds(cdk_again)
    yield (
        "The same 30, unchanged",
        f"{timing(again)}, {ratio:.2f} x CDK's time; {calls(again):.0f} calls",
        f"CDK: {timing(cdk_again)}; {calls(cdk_again):.0f} calls",
        "1.5 x CDK's time",
        all_ok(again) and ratio <= 1.5,
    )


def throttled(api: Api) -> Iterator[Row]:
    work = workloads.many(200, throttle=5)

    def per_stack(costs: Sequence[Cost]) -> float:
        return calls(costs) / len(work.steps)

    def refused(costs: Sequence[Cost]) -> float:
        return median(
            sum(call.fault == "throttle" for call in cost.calls) / len(cost.calls) for cost in costs
        )

    def told(costs: Sequence[Cost]) -> str:
        return (
            f"{per_stack(costs):.2f} calls a stack, {refused(costs):.1%} throttled, {timing(costs)}"
        )

    def twice(command: Sequence[str], environment: Api) -> Callable[[], list[Cost]]:
        return lambda: trial(command, environment, work, work)

    trials = repeated(twice(DEPLOY, api), twice(LAUNCH, {}))
    (first, again), (their_first, their_again) = (zip(*one, strict=True) for one in trials)
    yield (
        "200 stacks at 5 calls a second",
        told(first),
        f"Sceptre: {told(their_first)}",
        "no failure; under 2% throttled; 10 calls a stack",
        all_ok(first) and refused(first) < 0.02 and per_stack(first) <= 10,
    )
    met = all_ok(again) and per_stack(again) <= 2
    yield (
        "The same 200, unchanged",
        told(again),
        f"Sceptre: {told(their_again)}",
        "2 calls a stack",
        met,
    )


def roll(api: Api) -> Iterator[Row]:
    def rolling(size: int) -> Callable[[], list[Cost]]:
        return lambda: trial(DEPLOY, api, *workloads.Fleet(size).versions())

    def reads(costs: Sequence[Cost]) -> float:
        return median(sum("Describe" in call.action for call in cost.calls) for cost in costs)

    large, small = map(last, repeated(rolling(500), rolling(50)))
    limit = workloads.Fleet(500).limit
    yield (
        f"Roll 500 instances in 10 batches (limit {limit:.0f} s)",
        f"{timing(large, limit)}; {reads(large):.0f} reads; {reads(small):.0f} for 50 instances",
        "",
        "1.2 x the limit; reads follow pages",
        all_ok(large) and seconds(large) <= 1.2 * limit and reads(large) <= 2 * reads(small),
    )


def drains(api: Api) -> Iterator[Row]:
    fleet = workloads.Fleet(12, batches=4, boot=10, configure=0, healthy_after=2, drain=20)
    costs = alone(lambda: trial(DEPLOY, api, *fleet.versions()))
    yield (
        f"Roll 12 instances in 4 batches, with drains (limit {fleet.limit:.0f} s)",
        timing(costs, fleet.limit),
        "",
        "1.15 x the limit",
        all_ok(costs) and seconds(costs) <= 1.15 * fleet.limit,
    )


def virtual(api: Api) -> Iterator[Row]:
    # This imports Prefect, which the groups before it should not have in their process.
    from benchmarks.virtual import virtual_trial

    def told(cost: Cost, limit: float) -> str:
        return f"{cost.seconds:,.0f} s, {cost.seconds / limit:.3f} x the limit{failed(cost)}"

    def failed(cost: Cost) -> str:
        return "" if cost.ok else ", FAILED"

    fleet = workloads.Fleet(100, boot=180, configure=0, healthy_after=60, drain=300)
    ours, *native = (virtual_trial(*fleet.versions(by))[-1] for by in get_args(workloads.RolledBy))
    yield (
        f"Virtual: roll 100 instances in 10 batches, with drains (limit {fleet.limit:,.0f} s)",
        told(ours, fleet.limit),
        "Models: rolling update {:,.0f} s{}, instance refresh {:,.0f} s{}".format(
            *(part for one in native for part in (one.seconds, failed(one)))
        ),
        "1.05 x the limit",
        ours.ok and ours.seconds <= 1.05 * fleet.limit,
    )
    work = workloads.tiers(bootstrap=True, boot=300, configure=30, size=3)
    (cost,) = virtual_trial(work)
    met = cost.ok and cost.seconds <= 1.05 * work.limit
    title = f"Virtual: 4 tiers of groups (limit {work.limit:.0f} s)"
    yield title, told(cost, work.limit), "", "1.05 x the limit", met
    work = workloads.many(2000, throttle=5)
    titles = ("Virtual: 2,000 stacks at 5 calls a second", 3), ("The same 2,000, unchanged", 1)
    for (title, most), cost in zip(titles, virtual_trial(work, work), strict=True):
        each = len(cost.calls) / work.stacks
        found = f"{each:.2f} calls a stack, {cost.seconds:,.0f} s{failed(cost)}"
        yield title, found, "", f"no failure; {most} a stack", cost.ok and each <= most


def promotion(api: Api) -> Iterator[Row]:
    work = workloads.promotion()
    # It is run once: it is long, and its waves would take the CPU from a repeat beside it.
    (cost,) = trial(PROMOTE, api, work)
    yield (
        f"Promote to 50 environments of 10 stacks (limit {work.limit:.0f} s)",
        f"{timing([cost], work.limit)}; {cost.megabytes:.0f} MB",
        "",
        "1.1 x the limit; 500 MB",
        cost.ok and cost.seconds <= 1.1 * work.limit and cost.megabytes < 500,
    )


def scale(api: Api) -> Iterator[Row]:
    runs: dict[int, list[Cost]] = {1: [], 100: [], 1000: []}
    # In turns, so that a slow spell of the machine does not fall on one size alone.
    for count in [*runs] * REPEATS:
        runs[count] += trial(DEPLOY, api, workloads.many(count, layers=min(10, count)))
    one, hundred, thousand = (median(cost.cpu for cost in run) for run in runs.values())
    growth, memory = (thousand - one) / (hundred - one), max(cost.megabytes for cost in runs[1000])
    yield (
        "100 and 1,000 steps",
        f"CPU {hundred:.1f} s and {thousand:.1f} s: {thousand / hundred:.1f} x, or {growth:.1f} x "
        f"less the {one:.1f} s that one step takes; {memory:.0f} MB",
        "",
        "11 x; 400 MB",
        all_ok(runs[1000]) and growth <= 11 and memory < 400,
    )


def start(api: Api) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        workloads.tiers(bootstrap=True).write(folder)
        commands = [(SCEPTRE, "--version"), (PHASEGATE, "--help"), (PHASEGATE, "validate")]
        rounds = [[measure(command, folder, {}) for command in commands] for _ in range(9)]
        theirs, *ours = zip(*rounds, strict=True)
        for command, costs in zip(commands[1:], ours, strict=True):
            met = all_ok(costs) and seconds(costs) <= seconds(theirs)
            yield (
                f"`{command[1]}`",
                timing(costs),
                f"`sceptre --version`: {timing(theirs)}",
                "no slower",
                met,
            )

        def deploys(environments: Iterable[Api]) -> list[Cost]:
            return [trial(DEPLOY, one, workloads.many(1))[0] for one in environments]

        homes = [{"PREFECT_HOME": str(folder / f"prefect{repeat}")} for repeat in range(REPEATS)]
        served, cold, warm = deploys([api] * REPEATS), deploys(homes), deploys(homes)
    yield "One stack, running Prefect server", timing(served), "", "", None
    for label, embedded in (("first start", cold), ("later starts", warm)):
        first = median(cost.first_output for cost in embedded)
        extra = seconds(embedded) - seconds(served)
        told = f"{timing(embedded)}: {extra:.1f} s extra; first output at {first:.2f} s"
        yield f"Embedded server, {label}", told, "", "first output in 1 s", first <= 1


def histories(api: Api) -> Iterator[Row]:
    from phasegate.simulator.histories.generator import draw_history
    from phasegate.simulator.histories.player import play

    cpu, began = time.process_time(), time.monotonic()
    results = [play(draw_history(seed)) for seed in range(200)]
    cpu = (time.process_time() - cpu) / len(results)
    speed = sum(result.seconds for result in results) / (time.monotonic() - began)
    commands = sum(result.commands for result in results) / len(results)
    yield (
        "200 random histories, in virtual time",
        f"{cpu:.2f} s of CPU for {commands:.1f} commands; {speed:,.0f} x real time",
        "",
        "2 s; 500 x",
        cpu < 2 and speed >= 500,
    )


GROUPS = {
    group.__name__: group
    for group in (
        tiers,
        graph,
        throttled,
        roll,
        drains,
        promotion,
        scale,
        start,
        virtual,
        histories,
    )
}


def main(names: Sequence[str]) -> int:
    if unknown := set(names) - GROUPS.keys():
        sys.exit(f"There is no group {unknown.pop()}. Choose from: {', '.join(GROUPS)}.")
    with Sandbox() as box:
        box.client("ssm").describe_parameters()  # moto takes seconds to load it
    print("| Work | phasegate | Others | Target | Met |\n|---|---|---|---|---|")
    with prefect_server() as api:
        trial(DEPLOY, api, workloads.many(1))  # a server's first flow run is slower
        for name in names or GROUPS:
            for *cells, met in GROUPS[name](api):
                verdict = {True: "yes", False: "**no**", None: ""}[met]
                print(f"| {' | '.join(cells)} | {verdict} |", flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
