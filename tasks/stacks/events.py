"""What a stack's events say: how far it is, how it ended, and why. Pure."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from phasegate.blueprints.cfn.signals import RESOURCE_SIGNAL
from phasegate.blueprints.cfn.template import Template
from phasegate.blueprints.cfn.types import WAIT_CONDITION
from phasegate.blueprints.cfn.view import TemplateView
from phasegate.blueprints.durations import parse_duration, spoken
from phasegate.tasks.aws.consistency import Lag
from phasegate.tasks.stacks.facts import Stack, StackEvent
from phasegate.tasks.state.records import Operation

_SUCCESS = re.compile(r"Received SUCCESS signal with UniqueId (\S+)")


@dataclass(frozen=True)
class SignalWait:
    count: int | None
    seconds: float | None
    # Signals to a handle leave no events, so they cannot be counted as they come.
    by_handle: bool


def signal_waits(template: Template, values: Mapping[str, Any]) -> dict[str, SignalWait]:
    """The resources whose creation waits for signals."""
    view, waits = TemplateView(template, values), {}
    for name, resource in template.resources.items():
        by_handle = "CreationPolicy" not in resource
        if by_handle and resource["Type"] != WAIT_CONDITION:
            continue
        keys = ("Properties",) if by_handle else RESOURCE_SIGNAL
        settings = view.value_at(name, *keys)
        if settings is None and not by_handle:
            continue
        try:
            timeout = parse_duration(settings.get("Timeout", "PT5M")).total_seconds()
            waits[name] = SignalWait(int(settings.get("Count", 1)), timeout, by_handle)
        except (ValueError, TypeError, AttributeError):  # Part of it is not known here.
            waits[name] = SignalWait(None, None, by_handle)
    return waits


def events_of(token: str, events: Sequence[StackEvent]) -> list[StackEvent]:
    """An operation's events. Only the first is found by its token, since a cancel has another."""
    own: list[StackEvent] = []
    for event in events:
        if own or event.token == token:
            own.append(event)
            if event.ends_operation:
                break
    return own


def outcome_of(
    operation: Operation, stack: Stack | None, events: Sequence[StackEvent], doubted: float
) -> str | None:
    """The status in which the operation ended, or None while that is not certain.

    Just after an operation starts, the stack can still read as it was before. `doubted` is for
    how many seconds it has read as being at rest.
    """
    is_believed = doubted > Lag.STACK_BEHIND_EVENTS
    if stack is None or stack.status == "DELETE_COMPLETE":
        gone = operation.kind == "DELETE" or is_believed or stack is not None
        return "DELETE_COMPLETE" if gone else None
    if stack.busy or stack.status == "REVIEW_IN_PROGRESS":
        return None
    moved = stack.revision != operation.revision
    if moved and operation.change_set_id and stack.change_set_id == operation.change_set_id:
        return stack.status
    if events and events[-1].ends_operation:
        logged = events[-1].status
        # After a success the outputs are needed, so the stack must have caught up too.
        names_another = stack.change_set_id and operation.change_set_id
        caught_up = moved and stack.status == logged and not names_another
        if logged != f"{operation.kind}_COMPLETE" or caught_up or is_believed:
            return logged
    return stack.status if moved and is_believed else None


def first_failure(events: Sequence[StackEvent]) -> StackEvent | None:
    """The resource that failed first. Resources that were cancelled because of it do not count."""
    for event in events:
        side_effect = re.search(r"^Resource \w+ cancelled|^cancelled$", event.reason, re.IGNORECASE)
        if event.status.endswith("_FAILED") and not event.of_stack_itself and not side_effect:
            return event
    return None


def describe_progress(
    events: Sequence[StackEvent], waits: Mapping[str, SignalWait], now: float
) -> str:
    histories: dict[str, list[StackEvent]] = {}
    for event in events:
        if not event.of_stack_itself:
            histories.setdefault(event.logical_id, []).append(event)
    busy = [name for name, seen in histories.items() if seen[-1].status.endswith("_IN_PROGRESS")]
    telling = [
        f"{name}: {words}"
        for name in busy
        if (words := _describe_resource(histories[name], waits.get(name), now))
    ]
    if telling or not busy:
        return "; ".join(telling)
    named = ", ".join(busy[:3])
    return f"{named} and {len(busy) - 3} more" if len(busy) > 3 else named


def _describe_resource(history: Sequence[StackEvent], wait: SignalWait | None, now: float) -> str:
    replacing = any("new physical resource" in event.reason for event in history)
    creating = history[-1].status == "CREATE_IN_PROGRESS" or replacing
    if not wait or not creating or history[-1].status.startswith("DELETE"):
        return history[-1].reason if "signal" in history[-1].reason else ""
    received = {match[1] for event in history if (match := _SUCCESS.search(event.reason))}
    if wait.count is None or wait.seconds is None:
        return f"{len(received)} signals so far"
    noun = "signal" if wait.count == 1 else "signals"
    count = f"awaiting {wait.count}" if wait.by_handle else f"{len(received)} of {wait.count}"
    return f"{count} {noun}, {spoken(history[0].time + wait.seconds - now)} left"
