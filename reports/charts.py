"""The geometry of the page's charts, in percentages. Pure."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from phasegate.reports.report import Bar, Capacity, StepReport

_INSTANCE_KINDS = ("boot", "wait", "configure")
_TICK_SECONDS = (0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600)
_MOST_TICKS = 8
# A saved time is rounded, so bars that touch can seem to overlap.
_SLACK = 0.01


@dataclass(frozen=True)
class Lane:
    label: str
    bars: list[Bar]


def lanes(step: StepReport) -> list[Lane]:
    """The step's own lane first, then one for each resource, for batches and for phases."""
    groups: dict[str, list[Bar]] = {"": []}
    for bar in step.bars:
        groups.setdefault(_lane_of(bar), []).append(bar)
    found = []
    for label, bars in groups.items():
        rows: list[list[Bar]] = [[]]
        for bar in bars:
            free = (row for row in rows if not row or _end(row[-1]) <= bar.start + _SLACK)
            if (row := next(free, None)) is None:
                rows.append(row := [])
            row.append(bar)
        found += [Lane("" if index else label, row) for index, row in enumerate(rows)]
    return found


def _lane_of(bar: Bar) -> str:
    if bar.kind == "batch":
        return f"{bar.label.partition(' ')[0]} batches"
    if bar.kind in _INSTANCE_KINDS:
        return bar.label
    return "phases" if bar.kind == "phase" else ""


def _end(bar: Bar) -> float:
    return bar.start + bar.seconds


def share(part: float, whole: float) -> float:
    return round(100 * min(1.0, part / whole), 3) if whole > 0 else 0.0


def ticks(seconds: float) -> list[tuple[float, str]]:
    """Round times along the axis, each with its label."""
    fitting = (one for one in _TICK_SECONDS if seconds / one <= _MOST_TICKS)
    gap = next(fitting, 3600 * math.ceil(seconds / 3600 / _MOST_TICKS))
    unit, name = (3600, "h") if gap >= 3600 else (60, "min") if gap >= 60 else (1, "s")
    moments = [index * gap for index in range(int(seconds * 0.97 / gap) + 1)]
    return [(moment, f"{moment / unit:g} {name}") for moment in moments]


def short_label(bar: Bar) -> str:
    """What fits in a narrow bar. Its lane has the name of its group or its resource."""
    if bar.kind == "batch":
        return bar.label.partition(" ")[2].replace("rollback batch", "rollback")
    return bar.kind if bar.kind in (*_INSTANCE_KINDS, "teardown") else bar.label


@dataclass(frozen=True)
class Level:
    """A count of instances, from when to when it was seen to hold."""

    count: float
    start: float
    end: float


def levels(capacity: Capacity) -> Iterator[list[Level]]:
    """For each stretch in which the group was watched."""
    for start, end in capacity.observed:
        points = [point for point in capacity.points if start <= point[0] <= end]
        ends = [*(at for at, _ in points[1:]), end]
        yield [Level(count, at, until) for (at, count), until in zip(points, ends, strict=True)]


def staircase(capacity: Capacity, whole: float) -> str:
    """An SVG path in a box of 100 by 100. It has a gap wherever the group was not watched."""
    top, moves = max(capacity.high, 1) * 1.15, []
    for stretch in levels(capacity):
        moves.append(f"M{share(stretch[0].start, whole)},100")
        moves += [f"V{100 - share(one.count, top):g} H{share(one.end, whole)}" for one in stretch]
        moves.append("V100")
    return " ".join(moves)
