"""The geometry of the page's charts, in percentages. Pure."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from phasegate.reports.report import Bar, Capacity, StepReport

_INSTANCE_KINDS = ("boot", "wait", "configure")
_OWN_LANES = {"batch": "batches", "phase": "phases"}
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
        label = bar.label if bar.kind in _INSTANCE_KINDS else _OWN_LANES.get(bar.kind, "")
        groups.setdefault(label, []).append(bar)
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


def staircase(capacity: Capacity, until: float, whole: float) -> str:
    """An SVG path in a box of 100 by 100. A count holds until the next one."""
    top = max(capacity.high, 1) * 1.15
    points: Sequence[tuple[float, float]] = capacity.points
    moves = [f"H{share(at, whole)} V{100 - share(count, top):g}" for at, count in points]
    end = share(max(until, points[-1][0]), whole)
    return f"M{share(points[0][0], whole)},100 {' '.join(moves)} H{end} V100"
