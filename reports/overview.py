"""The table of a blueprint's environments, for a terminal."""

from collections.abc import Iterator, Sequence

from rich.text import Text

from phasegate.blueprints.durations import timestamp
from phasegate.reports.text import columns, inputs_text, plain
from phasegate.tasks.promotions.overview import Standing

_HEADINGS = ("WAVE", "ENVIRONMENT", "RELEASE", "STATE", "SINCE", "WAITING FOR")


def overview_lines(blueprint: str, standings: Sequence[Standing]) -> Iterator[Text]:
    yield plain(blueprint, "bold")
    rows = [_HEADINGS, *map(_row, standings)]
    has_waves = any(one.wave for one in standings)
    yield from columns([row if has_waves else row[1:] for row in rows])
    # An environment's own inputs differ, so a release is told by those that it has everywhere.
    for name in dict.fromkeys(_release(one) for one in standings if one.run):
        first, *others = (one.inputs for one in standings if _release(one) == name)
        common = {k: v for k, v in first.items() if all(one.get(k) == v for one in others)}
        if common:
            yield plain(f"{name}: {inputs_text(common)}")
    yield from (
        plain(f"{one.environment}: {one.error}", "yellow") for one in standings if one.error
    )
    yield plain("For one environment's stacks, pass --env NAME.", "dim")


def _release(standing: Standing) -> str:
    return standing.release or (f"deploy {standing.run}" if standing.run else "")


def _row(one: Standing) -> tuple[str, ...]:
    since = timestamp(one.since) if one.since else ""
    awaited = "; ".join(one.waiting_for)
    return str(one.wave or ""), one.environment, _release(one), one.state, since, awaited
