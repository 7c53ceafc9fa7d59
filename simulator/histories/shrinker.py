"""Makes a history that goes wrong as short and plain as it can be while it still does."""

from collections.abc import Iterator
from dataclasses import fields, replace

from phasegate.simulator.histories.design import Design, unusual_choices
from phasegate.simulator.histories.events import Edit, History, Promote, Run
from phasegate.simulator.histories.player import Result, play

# A command can do without all but these.
_ESSENTIAL = ("kind", "environment", "release", "is_undo")
_NEEDED_BY_WAVES = ("waves", "named_environments", "extra")


def shrink(result: Result) -> Result:
    """A history that breaks the same rule, and no longer does if any one thing is taken out."""
    rule = result.violations[0].rule
    position, failures = 0, 0
    # It goes round the simplifications, until a whole round of them has failed.
    while failures < len(candidates := list(_simpler(result.history))):
        position %= len(candidates)
        tried = play(candidates[position])
        if tried.violations and tried.violations[0].rule == rule:
            result, failures = tried, 0
        else:
            position, failures = position + 1, failures + 1
    return result


def _simpler(history: History) -> Iterator[History]:
    events = history.events
    for index in range(len(events)):
        yield replace(history, events=events[:index] + events[index + 1 :])
    needed = _NEEDED_BY_WAVES if history.design.waves != "none" else ()
    for key in (one for one in unusual_choices(history.design) if one not in needed):
        yield replace(history, design=Edit(key, getattr(Design(), key)).apply(history.design))
    for index, event in enumerate(events):
        if not isinstance(event, Run | Promote):
            continue
        for option in (one for one in fields(event) if one.name not in _ESSENTIAL):
            if getattr(event, option.name) != option.default:
                plainer = replace(event, **{option.name: option.default})  # type: ignore[arg-type]
                yield replace(history, events=(*events[:index], plainer, *events[index + 1 :]))
