"""CloudFormation's timeouts: their forms and their limits."""

import re
from collections.abc import Iterator
from typing import Any

from phasegate.blueprints.cfn.intrinsics import UNKNOWN
from phasegate.blueprints.hazards.findings import Finding
from phasegate.blueprints.hazards.machines import ROLLING
from phasegate.blueprints.hazards.stack import WAIT_CONDITION, Stack

SIGNAL_TIMEOUT = ("CreationPolicy", "ResourceSignal", "Timeout")
PAUSE_TIME = (*ROLLING, "PauseTime")
_HANDLE_TIMEOUT = ("Properties", "Timeout")
# Narrower than ISO 8601: no days and no fractions.
_DURATION = re.compile(r"PT(?=\d)(?:(\d{1,12})H)?(?:(\d{1,12})M)?(?:(\d{1,12})S)?")


def duration_seconds(value: Any) -> int | None:
    if match := _DURATION.fullmatch(str(value)):
        hours, minutes, seconds = (int(part or 0) for part in match.groups())
        return hours * 3600 + minutes * 60 + seconds
    return None


def timeout_limit(stack: Stack) -> Iterator[Finding]:
    for name, kind in stack.types.items():
        limits = {SIGNAL_TIMEOUT: 12, PAUSE_TIME: 1}
        for keys, hours in (
            limits | {_HANDLE_TIMEOUT: 12} if kind == WAIT_CONDITION else limits
        ).items():
            value = stack.value(name, *keys)
            if value is None or value is UNKNOWN:
                continue
            if keys == _HANDLE_TIMEOUT:
                seconds, form, longest = stack.number(name, *keys), "a number of seconds", "43200"
            else:
                seconds, form, longest = duration_seconds(value), "like PT1H5M30S", f"PT{hours}H"
            if seconds is None:
                fault = f"is not {form}"
            elif seconds > hours * 3600:
                fault = f"is past the limit of {longest}"
            else:
                continue
            message = f"{keys[-1]} '{value}' {fault}, so CloudFormation fails the operation."
            fix = f"Make it {form}, at most {longest}"
            yield stack.report(
                "timeout-limit", "error", name, stack.line(name, *keys), message, fix
            )
