"""The `alarms` gate, and the reading of alarms that a bake shares with it."""

from collections.abc import Callable, Collection, Sequence
from datetime import timedelta
from typing import Any

from pydantic import Field, field_validator

from phasegate.blueprints.cfn.types import ALARM
from phasegate.blueprints.durations import Timeout
from phasegate.blueprints.gates.base import Gate, Surroundings, Verdict
from phasegate.blueprints.language.values import Text


class Alarms(Gate):
    """Waits while any of these alarms is firing."""

    shorthand = "names"
    actions = ("cloudwatch:DescribeAlarms",)
    is_condition = True

    names: list[Text] = Field(min_length=1, max_length=100)
    """CloudWatch alarms, by logical id or name."""
    timeout: Timeout = timedelta(hours=24)

    @field_validator("names", mode="before")
    @classmethod
    def _may_be_one(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    def title(self) -> str:
        return "alarms"

    def named_resources(self) -> list[tuple[str, str | None]]:
        return [(alarm, ALARM) for alarm in self.names]

    def without(self, names: Collection[str]) -> Gate | None:
        left = [one for one in self.names if one not in names]
        return self.model_copy(update={"names": left}) if left else None

    def look(self, world: Surroundings) -> Verdict:
        return judge_alarms(world, self.names, is_fatal=False)


def judge_alarms(world: Surroundings, alarms: Sequence[str], *, is_fatal: bool) -> Verdict:
    """`is_fatal` says whether one that is firing fails the gate, or only holds it."""
    names = [world.physical_id(alarm) for alarm in alarms]
    found = find_alarms(world.read, names)
    for name in names:
        # DescribeAlarms silently omits an unknown name, and a misspelt alarm never goes off.
        if name not in found:
            return Verdict("failed", f"there is no alarm named {name}")
        if found[name]["StateValue"] == "ALARM":
            reason = found[name].get("StateReason", "no reason given")
            if is_fatal:
                return Verdict("failed", f"alarm {name} went off: {reason}")
            return Verdict("waiting", f"alarm {name} is firing: {reason}")
    blind = [name for name in names if found[name]["StateValue"] != "OK"]
    return Verdict("passed", f"no data for {', '.join(blind)}" if blind else "alarms are quiet")


def find_alarms(read: Callable[..., dict[str, Any]], names: Sequence[str]) -> dict[str, Any]:
    """By name, as CloudWatch describes them, and with their `AlarmType`."""
    found: dict[str, Any] = {}
    # Log alarms are asked for apart, since an endpoint that lacks them may refuse the type.
    for types in (["MetricAlarm", "CompositeAlarm"], ["LogAlarm"]):
        if wanted := [name for name in names if name not in found]:
            request = {"AlarmNames": wanted, "AlarmTypes": types, "MaxRecords": 100}
            reply = read("cloudwatch", "describe_alarms", **request)
            for kind in types:
                listed = reply.get(f"{kind}s", [])
                found |= {one["AlarmName"]: one | {"AlarmType": kind} for one in listed}
    return found
