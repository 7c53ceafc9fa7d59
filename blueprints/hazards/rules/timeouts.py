"""CloudFormation's timeouts: their forms and their limits."""

import re
from collections.abc import Iterator
from typing import Any

from phasegate.blueprints.cfn.intrinsics import UNKNOWN
from phasegate.blueprints.cfn.signals import WAIT_CONDITION_TIMEOUT, timeout_limits
from phasegate.blueprints.hazards.checked_stack import CheckedStack
from phasegate.blueprints.hazards.findings import Finding

# CloudFormation takes only a part of ISO 8601: no days and no fractions.
_DURATION = re.compile(r"PT(?=\d)(?:(\d{1,12})H)?(?:(\d{1,12})M)?(?:(\d{1,12})S)?")


def duration_seconds(value: Any) -> int | None:
    if match := _DURATION.fullmatch(str(value)):
        hours, minutes, seconds = (int(part or 0) for part in match.groups())
        return hours * 3600 + minutes * 60 + seconds
    return None


def timeout_limit(stack: CheckedStack) -> Iterator[Finding]:
    for name, kind in stack.types.items():
        for keys, hours in timeout_limits(kind).items():
            value = stack.value_at(name, *keys)
            if value is None or value is UNKNOWN:
                continue
            if keys == WAIT_CONDITION_TIMEOUT:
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
