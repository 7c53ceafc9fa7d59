"""A plan as text for a terminal. Nothing in it is read as markup."""

import difflib
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Literal

from rich.text import Text

from phasegate.reports.text import columns, plain
from phasegate.tasks.plan.model import Plan, StepPlan
from phasegate.tasks.stacks.diff import Change, ValueChange

# Whose values are shown: everything's, those in a stack that exists, or none.
Detail = Literal["all", "updates", "none"]

_SIGNS = {"add": "+", "modify": "~", "may modify": "?", "retain": "<"}
_DIFF_STYLES = {"+": "green", "-": "red"}
_MOST_ADDITIONS = 12
# Of a text that is added whole, such as a generated script.
_MOST_NEW_LINES = 30


def plan_lines(plan: Plan) -> Iterator[Text]:
    yield plain(title(plan), "bold")
    steps = list(plan.steps.values())
    rows = [(one.step, one.action, place(one)) for one in steps]
    for step, heading in zip(steps, columns(rows), strict=True):
        yield heading + plain(_left_unsaid(step), "dim")
        yield from (Text("    ") + line for line in step_lines(step, "updates"))
    yield from (plain(note) for note in plan.notes)
    for words, lines, style in (
        ("Wider access", wider_access(plan), "yellow"),
        ("Replacements and deletions", destructions(plan), "red"),
    ):
        if lines:
            yield plain(words, f"bold {style}")
            yield from (plain(f"  {line}", style) for line in lines)
    yield plain(totals(plan), "bold")


def title(plan: Plan) -> str:
    return f"Plan to {plan.verb} {plan.subject}"


def totals(plan: Plan) -> str:
    counts = Counter(step.action for step in plan.steps.values() if step.stack)
    listed = ", ".join(f"{count} {action}" for action, count in counts.items())
    return f"Stacks: {listed or 'none'}." if plan.changes_something else "No changes."


def place(step: StepPlan) -> str:
    account = f", account {step.account}" if step.account else ""
    return f"{step.stack} in {step.region}{account}" if step.stack else ""


def wider_access(plan: Plan) -> list[str]:
    return [
        f"{step.step}: {change.resource} ({change.type}) {' '.join(sentence.split())}"
        for step in plan.steps.values()
        for change in step.changes
        for sentence in change.widens
    ]


def destructions(plan: Plan) -> list[str]:
    """Only a deploy has them listed apart. Any other command is there to destroy or to undo."""
    steps = plan.steps.values() if plan.command in ("deploy", "promote") else ()
    return [
        f"{one.step}: {_change(change)}"
        for one in steps
        for change in one.changes
        if change.may_destroy
    ]


def _is_at_rest(step: StepPlan) -> bool:
    return step.action == "unchanged" and not step.changes_something


def _left_unsaid(step: StepPlan) -> str:
    """An unchanged stack takes one line, so its gates and hazards are only counted."""
    counts = {"gates": len(step.gates), "hazards": len(step.findings)} if _is_at_rest(step) else {}
    listed = ", ".join(f"{noun}: {count}" for noun, count in counts.items() if count)
    return f"  ({listed})" if listed else ""


def _change(change: Change) -> str:
    cause = f": {', '.join(change.properties)}" if change.properties else ""
    loss = "  LOSES DATA" if change.loses_data else ""
    worst = f"  MAY {change.at_worst.upper()} IT" if change.at_worst else ""
    action = change.action.upper() if change.destructive else change.action
    return f"{action} {change.resource} ({change.type}){cause}{loss}{worst}"


def step_lines(step: StepPlan, detail: Detail) -> Iterator[Text]:
    is_new_or_gone = step.action in ("create", "recreate", "delete")
    has_values = detail == "all" or (detail == "updates" and not is_new_or_gone)
    if has_values:
        yield from _value_lines(step.parameters, "parameter ")
        yield from _value_lines(step.tags, "tag ")
    additions = [change for change in step.changes if change.action == "add"]
    listed = additions if has_values else additions[:_MOST_ADDITIONS]
    for change in listed:
        yield from _change_lines(change, has_values=has_values)
    if len(additions) > len(listed):
        yield plain(f"+ and {len(additions) - len(listed)} more")
    for change in (one for one in step.changes if one.action != "add"):
        is_shown = has_values and (detail == "all" or change.action != "delete")
        yield from _change_lines(change, has_values=is_shown)
    if has_values:
        yield from _value_lines(step.outputs, "output ")
    yield from _remark_lines(step)


def _change_lines(change: Change, *, has_values: bool) -> Iterator[Text]:
    style = "bold red" if change.may_destroy else ""
    yield plain(f"{_SIGNS.get(change.action, '!')} {_change(change)}", style)
    yield from (Text("    ") + line for line in _value_lines(change.values if has_values else ()))


def _value_lines(values: Iterable[ValueChange], noun: str = "") -> Iterator[Text]:
    for one in values:
        label, before, after = f"{noun}{' '.join(one.path.split())}", one.before, one.after
        is_long = "\n" in f"{before}{after}"
        if before == after:
            shown = "" if is_long else f"{before}, "
            yield plain(f"{label}: {shown}which may change in a part that is not shown")
        elif is_long:
            yield plain(f"{label}:")
            yield from (
                plain(f"  {line}", _DIFF_STYLES.get(line[0], "")) for line in _diff(before, after)
            )
        else:
            yield plain(f"{label}: {_short(before)} -> {_short(after)}")


def _short(value: str | None) -> str:
    if value is None:
        return "(none)"
    return value if value and value == value.strip() else f'"{value}"'


def _diff(before: str | None, after: str | None) -> list[str]:
    old, new = ([] if one is None else one.split("\n") for one in (before, after))
    lines = list(difflib.unified_diff(old, new, n=2, lineterm=""))[3:]
    lines = ["  ..." if line.startswith("@@") else f"{line[0]} {line[1:]}" for line in lines]
    if None in (before, after) and len(lines) > _MOST_NEW_LINES:
        return [
            *lines[:_MOST_NEW_LINES],
            f"  and {len(lines) - _MOST_NEW_LINES} more lines, in --json",
        ]
    return lines


def _remark_lines(step: StepPlan) -> Iterator[Text]:
    if step.known_later:
        yield plain(f"known only later: {', '.join(step.known_later)}", "dim")
    yield from (plain(phase) for phase in step.phases)
    yield from (plain(f"gate: {gate}") for gate in step.gates if not _is_at_rest(step))
    yield from (plain(f"note: {note}") for note in step.notes)
    for finding in () if _is_at_rest(step) else step.findings:
        where = f"{finding.file}:{finding.line}"
        yield plain(f"hazard: {where}: {finding.message} [{finding.rule}]", "yellow")
    yield from (plain(f"warning: {warning}", "yellow") for warning in step.warnings)
    yield from (plain(f"on rollback: {limit}", "yellow") for limit in step.irreversible)
    yield from (plain(f"refused: {refusal}", "bold red") for refusal in step.refusals)
