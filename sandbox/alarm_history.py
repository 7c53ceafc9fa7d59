"""The changes of each alarm's state. moto holds the alarms, and keeps no history of them."""

import json

from phasegate.runtime import clock
from phasegate.sandbox.cloud import Region, action
from phasegate.sandbox.wire import Json


@action("cloudwatch", "SetAlarmState")
def set_alarm_state(region: Region, params: Json) -> Json:
    def call(name: str, given: Json) -> Json:
        return region.cloud.moto.call(region.account, region.name, "cloudwatch", name, given)

    name, new = params["AlarmName"], params["StateValue"]
    found = call(
        "DescribeAlarms", {"AlarmNames": [name], "AlarmTypes": ["MetricAlarm", "CompositeAlarm"]}
    )
    old = next(
        (
            one["StateValue"]
            for kind in ("MetricAlarms", "CompositeAlarms")
            for one in found.get(kind, [])
        ),
        new,
    )
    call("SetAlarmState", params)
    if old != new:
        change = {"oldState": {"stateValue": old}, "newState": {"stateValue": new}}
        item = {
            "AlarmName": name,
            "Timestamp": clock.utc_now(),
            "HistoryItemType": "StateUpdate",
            "HistorySummary": f"Alarm updated from {old} to {new}",
            "HistoryData": json.dumps(change),
        }
        region.tables["alarm history"].setdefault(name, []).append(item)
        region.record("alarm", new, physical_id=name)
    return {}


@action("cloudwatch", "DescribeAlarmHistory")
def describe_alarm_history(region: Region, params: Json) -> Json:
    items = region.tables["alarm history"].get(params.get("AlarmName", ""), [])
    start = params.get("StartDate", 0)
    since = start if isinstance(start, int | float) else start.timestamp()
    return {
        "AlarmHistoryItems": [one for one in items[::-1] if one["Timestamp"].timestamp() >= since]
    }
