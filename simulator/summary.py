"""What `phasegate simulate` says of its trials, as text and as JSON. Pure."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from rich.text import Text

from phasegate.blueprints.durations import spoken, timestamp
from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.reports.text import columns, plain
from phasegate.simulator.trials import OUTSIDE_HINT, UNDISTURBED, Proposal, Serving, Trial
from phasegate.simulator.unmodelled import unmodelled

_SEEDS_SHOWN = 10


def document(proposal: Proposal, trials: Sequence[Trial]) -> dict[str, Any]:
    """The first of `trials` is the undisturbed one."""
    runs = [
        {
            "seed": trial.seed,
            "trace": trial.trace,
            "seconds": trial.seconds,
            "state": trial.state,
            "message": trial.message,
            "events": trial.story,
            "serving": [asdict(one) for one in trial.serving],
            "waves": [asdict(one) for one in trial.waves],
        }
        for trial in trials
    ]
    violations = [
        {
            "seed": trial.seed,
            "invariant": one.invariant,
            "message": one.message,
            "replay": _replay(proposal, trial.seed),
        }
        for trial in trials
        for one in trial.violations
    ]
    return {"runs": runs, "violations": violations, "not_modelled": _caveats(proposal, trials[0])}


def summary_lines(proposal: Proposal, trials: Sequence[Trial]) -> Iterator[Text]:
    undisturbed, *disturbed = trials
    yield from _undisturbed(undisturbed)
    if proposal.begins:
        yield from _waves(proposal.begins, undisturbed)
    if disturbed:
        yield from _disturbed(disturbed)
    if undisturbed.serving:
        yield plain("\nLowest serving capacity", "bold")
    for index in range(len(undisturbed.serving)):
        yield _capacity([(trial.seed, trial.serving[index]) for trial in trials])
    yield from _violations(proposal, trials)
    yield plain("\nNot modelled", "bold")
    for caveat in _caveats(proposal, undisturbed):
        yield plain(f"  {caveat}")


def _capacity(by_seed: Sequence[tuple[int, Serving]]) -> Text:
    """One group's line. The first entry is the undisturbed trial's."""
    (_, calm), *disturbed = by_seed
    line, lowest = f"  {calm.group}: {calm.lowest} of {calm.before} undisturbed", calm.lowest
    if disturbed:
        seed, worst = min(disturbed, key=lambda entry: entry[1].lowest)
        line += f", and {worst.lowest} disturbed"
        if worst.lowest < lowest:
            line, lowest = f"{line} (seed {seed})", worst.lowest
    if calm.removed:
        return plain(f"{line}. The change removes it.", "yellow")
    if calm.before and not lowest:
        return plain(f"{line}. That is an outage.", "red")
    return plain(line, "yellow" if lowest < calm.before else "")


def _undisturbed(trial: Trial) -> Iterator[Text]:
    took = spoken(trial.seconds)
    if trial.state != "succeeded":
        yield plain(f"Even undisturbed, the change ends {_words(trial.state)} after {took}:", "red")
        yield plain(f"  {trial.message}")
        yield plain(f"  The cause may lie in the simulation. {OUTSIDE_HINT}")
    elif trial.changed_stacks:
        yield plain(f"The change takes {took}. It changes {', '.join(trial.changed_stacks)}.")
    else:
        yield plain(f"The deploy takes {took}, and changes no stack.", "yellow")


def _waves(begins: float, trial: Trial) -> Iterator[Text]:
    yield plain(f"If it begins at {timestamp(begins)}, and every approval is given at once:")
    rows, before = [("WAVE", "WAITS", "BEGINS", "TAKES", "ENVIRONMENTS")], 0.0
    for number, wave in enumerate(trial.waves, 1):
        waits, takes = spoken(wave.start - before), spoken(wave.end - wave.start)
        names = ", ".join(wave.environments)
        rows.append((str(number), waits, timestamp(begins + wave.start), takes, names))
        before = wave.end
    yield from columns(rows)


def _disturbed(trials: Sequence[Trial]) -> Iterator[Text]:
    if len(trials) == 1:
        yield plain(f"Seed {trials[0].seed}, trace {trials[0].trace}")
        yield from (plain(f"  {line}") for line in (*trials[0].story, trials[0].message) if line)
        return
    for is_failing, title in enumerate(("kills, stops and faults", "a failing new image")):
        states = Counter(
            _ending(one) for one in trials if bool(one.disturbance.failing) == is_failing
        )
        if states:
            ends = ", ".join(f"{count} {state}" for state, count in states.most_common())
            yield plain(f"With {title}: {ends}.")
    stuck = (one for one in trials if one.state not in ("succeeded", "failed", "rolled_back"))
    if first := next(stuck, None):
        yield plain(f"Seed {first.seed} ends {_words(first.state)}: {first.message}", "yellow")


def _violations(proposal: Proposal, trials: Sequence[Trial]) -> Iterator[Text]:
    found: dict[tuple[str, str], list[Trial]] = defaultdict(list)
    for trial in trials:
        for violation in trial.violations:
            found[violation.invariant, violation.message].append(trial)
    if not found:
        runs = "1 run" if len(trials) == 1 else f"{len(trials)} runs"
        yield plain(f"\nNo violation in {runs}.", "green")
    for (invariant, message), (first, *others) in found.items():
        yield plain(f"\nViolation of {invariant}: {message}", "bold red")
        yield plain(f"  Seed {first.seed}: {' '.join(first.story)}")
        yield plain(f"  To replay it, run this command with {_replay(proposal, first.seed)}")
        if others:
            seeds = ", ".join(str(one.seed) for one in others[:_SEEDS_SHOWN])
            more = f" and {len(others) - _SEEDS_SHOWN} more" if others[_SEEDS_SHOWN:] else ""
            yield plain(f"  Other seeds: {seeds}{more}")


def _caveats(proposal: Proposal, undisturbed: Trial) -> list[str]:
    each = (unmodelled(one, undisturbed.stand_ins) for one in proposal.blueprints)
    caveats = list(dict.fromkeys(caveat for own in each for caveat in own))
    if not proposal.earlier:
        caveats.append("Nothing is deployed beforehand, so no capacity is at stake. See --from.")
    elif left := sorted(_stacks(proposal.earlier) - _stacks(proposal.blueprints)):
        caveats.append(f"The change does not name {', '.join(left)}, which it leaves as it is.")
    for one in undisturbed.serving:
        if not one.before:
            caveats.append(
                f"{one.group} does not serve before the change, so it has nothing to lose."
            )
    if undisturbed.serving and not undisturbed.new_images:
        caveats.append("No instance is launched from a new image, so no run has one that fails.")
    return caveats


def _stacks(blueprints: Sequence[Blueprint]) -> set[str]:
    return {step.stack for one in blueprints for step in one.steps.values() if step.stack}


def _replay(proposal: Proposal, seed: int) -> str:
    flags = "--runs 0" if seed == UNDISTURBED else f"--seed {seed} --runs 1"
    if proposal.begins:
        flags += f" --at {datetime.fromtimestamp(proposal.begins, UTC):%Y-%m-%dT%H:%M:%SZ}"
    return flags


def _ending(trial: Trial) -> str:
    if trial.disturbance.failing and trial.state == "succeeded":
        # A silent image serves well, so it harms only what waits for its signal.
        is_harmless = trial.disturbance.failing == "silent"
        return "needed no signal from it" if is_harmless else "shipped it unnoticed"
    is_by_choice = trial.disturbance.gives_up and trial.story[1:] and trial.state == "rolled_back"
    return "rolled back by choice" if is_by_choice else _words(trial.state)


def _words(state: str) -> str:
    return state.replace("_", " ")
