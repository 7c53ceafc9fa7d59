"""Rules on Auto Scaling groups."""

import re
from collections.abc import Iterator

from phasegate.blueprints.cfn.intrinsics import UNKNOWN
from phasegate.blueprints.cfn.signals import SIGNAL_TIMEOUT
from phasegate.blueprints.cfn.update_policy import PAUSE_TIME, ROLLING_UPDATE
from phasegate.blueprints.hazards.checked_stack import CheckedStack
from phasegate.blueprints.hazards.findings import Finding, Severity
from phasegate.blueprints.hazards.machines import Machine, signal_count
from phasegate.blueprints.hazards.rules.signals import is_awaited
from phasegate.blueprints.hazards.rules.timeouts import duration_seconds

_HEALTH_CHECK = re.compile(
    r"describe.?(?:instance|target).?health|(?:instance|target).in.service"
    r"|Get-ELB2?(?:Instance|Target)Health",
    re.I,
)
_LARGE_GROUP = 10
_SHORTEST_BOOT = 60


def roll_without_signals(stack: CheckedStack, group: Machine) -> Iterator[Finding]:
    name = group.name
    if not group.rolls or group.has_launch_hook:
        return
    if stack.value_at(name, *ROLLING_UPDATE, "WaitOnResourceSignals") is UNKNOWN:
        return
    if not group.rolls_on_signals:
        pause = stack.value_at(name, *PAUSE_TIME)
        cause = "does not wait between batches" if pause is None else "only pauses between batches"
    elif stack.number(name, *ROLLING_UPDATE, "MinSuccessfulInstancesPercent") == 0:
        cause = "needs 0% of its signals"
    else:
        return
    message = (
        f"The rolling update of {name} {cause}, so it replaces every instance even if no new one "
        "works."
    )
    yield stack.report(
        "roll-without-signals", "warning", name, stack.line(name, *ROLLING_UPDATE), message
    )


def roll_drops_capacity(stack: CheckedStack, group: Machine) -> Iterator[Finding]:
    name, desired = group.name, group.capacity
    if not group.rolls:
        return
    kept_at, largest_at = (*ROLLING_UPDATE, "MinInstancesInService"), ("Properties", "MaxSize")
    kept, largest = stack.number(name, *kept_at, default=0), stack.number(name, *largest_at)
    written = stack.find(name, *kept_at).node
    # Two uses of one parameter are equal even if its value is not known.
    is_same = written is not None and written == stack.find(name, *largest_at).node
    has_no_room = kept is not None and largest is not None and kept >= largest
    severity: Severity = "warning"
    if largest != 0 and (is_same or has_no_room):
        sizes = "" if kept is None else f" ({kept} against {largest})"
        severity = "error"
        message = (
            f"MinInstancesInService of {name} is not below MaxSize{sizes}, so every rolling update "
            "fails."
        )
    elif kept is None or desired == 0 or largest == 0:
        return
    elif desired is None and kept == 0:
        message = (
            f"The rolling update of {name} keeps no instances in service, so it terminates each "
            "batch before the replacements launch."
        )
    elif desired is not None and kept < desired:
        batch = stack.number(name, *ROLLING_UPDATE, "MaxBatchSize", default=1) or desired
        message = (
            f"The rolling update of {name} terminates before it launches, so as few as "
            f"{max(kept, desired - batch)} of {desired} instance(s) serve during each batch."
        )
    else:
        return
    yield stack.report("roll-drops-capacity", severity, name, stack.line(name, *kept_at), message)


def signal_before_healthy(stack: CheckedStack, group: Machine) -> Iterator[Finding]:
    attachments = ("LoadBalancerNames", "TargetGroupARNs", "TrafficSources")
    if not any(stack.value_at(group.name, "Properties", key) for key in attachments):
        return
    if not (is_awaited(group) or group.rolls_on_signals) or group.has_launch_hook:
        return
    # A signal that can only report failure says nothing of health.
    signals = [it for it in group.signals if it.call.option("-e", "--exit-code") != "1"]
    if not signals:
        return
    signal = signals[-1]
    for script in group.possible_scripts:
        if check := _HEALTH_CHECK.search(script.code):
            at = script.code.rfind("cfn-signal")
            too_late = script is signal.script and 0 <= at < check.start()
            if not too_late or re.search(r"\btrap\b|\{\s", script.code[:at]):
                return
    message = (
        f"Instances of {group.name} signal success without asking the load balancer, so old "
        "instances go before the new ones take traffic."
    )
    yield stack.report("signal-before-healthy", "warning", group.name, signal.call.line, message)


def grace_too_short(stack: CheckedStack, group: Machine) -> Iterator[Finding]:
    name = group.name
    if "ELB" not in str(stack.value_at(name, "Properties", "HealthCheckType")):
        return
    grace = stack.number(name, "Properties", "HealthCheckGracePeriod", default=0)
    # With no UserData, any grace period will do except 0, since even a bare image has to start.
    if grace is None or (grace and not group.has_bootstrap) or group.has_launch_hook:
        return
    allowed = 0
    if signal_count(stack, name) != 0:
        allowed = _signal_seconds(stack, name, SIGNAL_TIMEOUT)
    if group.rolls_on_signals:
        allowed = max(allowed, _signal_seconds(stack, name, PAUSE_TIME))
    if grace < (allowed or _SHORTEST_BOOT):
        limit = f", though bootstrap may take {allowed} s" if allowed else ""
        message = (
            f"ELB health checks count after {grace} s{limit}, so {name} can replace instances that "
            "are still starting, over and over."
        )
        key = "HealthCheckGracePeriod" if grace else "HealthCheckType"
        line = stack.line(name, "Properties", key)
        yield stack.report("grace-too-short", "warning", name, line, message)


def _signal_seconds(stack: CheckedStack, name: str, keys: tuple[str, ...]) -> int:
    """A timeout for signals, which is five minutes by default. It is 0 if it is not known."""
    return duration_seconds(stack.value_at(name, *keys) or "PT5M") or 0


def init_from_api(stack: CheckedStack, group: Machine) -> Iterator[Finding]:
    calls = [call for _, call in group.init_calls if call.option("-s", "--stack") is not None]
    if calls:
        largest = stack.number(group.name, "Properties", "MaxSize")
        severity: Severity = "note" if largest is not None and largest < _LARGE_GROUP else "warning"
        size = "" if largest is None else f" (up to {largest})"
        message = (
            f"Each instance of {group.name}{size} reads its cfn-init metadata from the "
            "CloudFormation API, whose throttling can stall or fail a scale-out."
        )
        yield stack.report("init-from-api", severity, group.name, calls[0].line, message)
