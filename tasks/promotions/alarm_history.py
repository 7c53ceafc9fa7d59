"""Whether alarms stayed quiet while nobody watched them."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime

from phasegate.blueprints.gates.alarms import find_alarms
from phasegate.runtime import clock
from phasegate.tasks.aws.client import Aws
from phasegate.tasks.control.errors import AwsError

# CloudWatch keeps an alarm's history for 30 days.
_KEPT_SECONDS = 29 * 24 * 3600.0


def disquiet(aws: Aws, alarms: Sequence[str], since: float) -> str:
    """Why the time since then cannot be called quiet. Empty if it can."""
    if alarms and clock.now() - since > _KEPT_SECONDS:
        return "CloudWatch keeps no history for so long"
    for name in alarms:
        try:
            if not (alarm := find_alarms(aws.call, [name]).get(name)):
                return f"there is no alarm named {name}"
            items = aws.items(
                "cloudwatch",
                "describe_alarm_history",
                "AlarmHistoryItems",
                AlarmName=name,
                AlarmTypes=[alarm["AlarmType"]],
                StartDate=datetime.fromtimestamp(since, UTC),
            )
        except AwsError as error:
            return f"the history of {name} cannot be read ({error})"
        for item in items:
            if item.get("HistoryItemType") == "StateUpdate" and _concerns_alarm_state(item):
                return f"{name} has been in ALARM since"
    return ""


def _concerns_alarm_state(item: dict[str, str]) -> bool:
    """Leaving that state counts too, since the alarm was then in it."""
    try:
        change = json.loads(item["HistoryData"])
        return "ALARM" in (change["oldState"]["stateValue"], change["newState"]["stateValue"])
    except (ValueError, KeyError, TypeError):
        return "ALARM" in item.get("HistorySummary", "ALARM")
