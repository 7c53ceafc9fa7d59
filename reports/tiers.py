"""Boot, wait and configure times for each tier."""

from dataclasses import dataclass
from functools import cache

from phasegate.blueprints.digraph import reachable
from phasegate.blueprints.durations import spoken
from phasegate.tasks.state.notes import BOOT_NOTES, LatchNote
from phasegate.tasks.state.records import RunRecord, Span

_PHASES = ("boot", "wait", "configure")


@dataclass(frozen=True)
class _Tier:
    step: str
    resource: str
    spans: list[Span]
    # When its gate opened, if it waited for anything.
    opened: float | None
    # The resources of its own step that it waited for.
    inside: list[str]

    @property
    def end(self) -> float:
        return self.spans[-1].end or 0

    @property
    def head_start(self) -> float:
        """For how many seconds it had been booting when its gate opened."""
        boot = self.spans[0]
        return max(0, min(boot.end or 0, self.opened or 0) - boot.start)


def _tiers(run: RunRecord) -> list[_Tier]:
    tiers = []
    for step in run.steps:
        timed = {(span.label, span.kind): span for span in step.spans if span.end}
        for label in dict.fromkeys(label for label, _ in timed):
            if all((label, kind) in timed for kind in _PHASES):
                noted = BOOT_NOTES.read(step).get(label, LatchNote())
                spans = [timed[label, kind] for kind in _PHASES]
                tiers.append(_Tier(step.name, label, spans, noted.opened, noted.inside))
    return sorted(tiers, key=lambda tier: tier.end)


def seconds_saved(run: RunRecord) -> float:
    """How much later the run would have ended if no tier had launched before its gate opened.

    Each tier would have been late by its own head start, plus the delay of the tiers it waits for.
    """
    tiers = _tiers(run)
    upstream = {step.name: step.upstream for step in run.steps}

    @cache
    def later_by(index: int) -> float:
        tier = tiers[index]
        steps = reachable(upstream, [tier.step]) - {tier.step}
        before = [
            (other.end, later_by(number))
            for number, other in enumerate(tiers[:index])
            if other.step in steps or (other.step == tier.step and other.resource in tier.inside)
        ]
        return tier.head_start + _pushed_back(before)

    return _pushed_back([(tier.end, later_by(index)) for index, tier in enumerate(tiers)])


def _pushed_back(ends: list[tuple[float, float]]) -> float:
    """Given pairs of an end time and a delay, how much later the last end comes with the delays."""
    if not ends:
        return 0
    return max(end + delay for end, delay in ends) - max(end for end, _ in ends)


def tier_lines(run: RunRecord) -> list[str]:
    if not (tiers := _tiers(run)):
        return []
    rows = [("Tiers", *_PHASES)] + [
        (f"  {tier.step}.{tier.resource}", *(spoken((s.end or 0) - s.start) for s in tier.spans))
        for tier in tiers
    ]
    width = max(len(row[0]) for row in rows)
    lines = [name.ljust(width) + "".join(f"{cell:>12}" for cell in cells) for name, *cells in rows]
    if (saved := seconds_saved(run)) >= 0.05:
        lines.append(f"Booting together saved about {spoken(saved)}.")
    return lines
