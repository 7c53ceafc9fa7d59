"""Decides which calls and resources go wrong, and which resources a test is holding."""

import asyncio
from collections import Counter
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Self

from phasegate.runtime import chance, clock
from phasegate.runtime.threads import new_event
from phasegate.sandbox.records import Call
from phasegate.sandbox.scenario import Fault, Phase, Scenario
from phasegate.sandbox.wire import AwsError

_THROTTLED = {
    "sqs": ("RequestThrottled", 400),
    "ec2": ("RequestLimitExceeded", 503),
    "s3": ("SlowDown", 503),
    "ssm": ("ThrottlingException", 400),
    "secretsmanager": ("ThrottlingException", 400),
}
THROTTLING_CODES = {"Throttling", *(code for code, _ in _THROTTLED.values())}


def is_read(action: str) -> bool:
    return action.startswith(("Describe", "Get", "List", "Head"))


class Faults:
    """The running state of one scenario's faults and throttles."""

    def __init__(self, scenario: Scenario) -> None:
        self.scenario = scenario
        self._rates = {str(service): rate for service, rate in scenario.throttle.items()}
        self._random = chance.seeded(scenario.seed)
        self._matched: Counter[int] = Counter()
        self._struck: Counter[int] = Counter()
        self._buckets: dict[tuple[str, str, str], tuple[float, float]] = {}

    def throttle(self, call: Call) -> None:
        """A token bucket that holds one second's worth of calls."""
        rate = self._rates.get(call.service)
        if rate is None or call.caller not in ("client", "instance"):
            return
        key = call.account, call.region, call.service
        now, size = clock.monotonic(), max(rate, 1)
        tokens, then = self._buckets.get(key, (size, now))
        tokens = min(size, tokens + (now - then) * rate)
        if tokens < 1:
            call.fault = "throttle"
            raise AwsError("Rate exceeded", *_THROTTLED.get(call.service, ("Throttling", 400)))
        self._buckets[key] = tokens - 1, now

    def for_call(self, call: Call, earlier_reply_age: float | None = None) -> Fault | None:
        """A stale read can strike only if the same request got a reply recently enough."""
        age = float("inf") if earlier_reply_age is None else earlier_reply_age
        return self._first_to_strike(
            fault
            for fault in self.scenario.faults
            if fault.kind != "resource"
            and fault.caller == call.caller
            and fault.service in (None, call.service)
            and fault.region in (None, call.region)
            and any(fnmatchcase(call.action, pattern) for pattern in fault.action)
            and (fault.kind != "stale" or age <= fault.age.total_seconds())
        )

    def for_resource(self, stack: str, logical_id: str, kind: str, phase: Phase) -> Fault | None:
        return self._first_to_strike(
            fault
            for fault in self.scenario.faults
            if fault.kind == "resource"
            and phase in fault.during
            and fnmatchcase(stack, fault.stack)
            and (fnmatchcase(logical_id, fault.resource) or fnmatchcase(kind, fault.resource))
        )

    def _first_to_strike(self, matching: Iterable[Fault]) -> Fault | None:
        for fault in matching:
            key = id(fault)
            self._matched[key] += 1
            spent = fault.count is not None and self._struck[key] >= fault.count
            due = self._matched[key] > fault.after and not spent
            if due and self._random.random() < fault.rate:
                self._struck[key] += 1
                return fault
        return None


def expired(protocol: str) -> AwsError:
    code, status = ("ExpiredTokenException", 400) if protocol == "json" else ("ExpiredToken", 403)
    return AwsError("The security token included in the request is expired", code, status)


def error_for(fault: Fault, call: Call, protocol: str) -> AwsError:
    if fault.kind == "expired":
        return expired(protocol)
    if fault.kind == "conflict":
        message = (
            "A conflicting conditional operation is currently in progress against this resource."
        )
        return AwsError(f"{message} Please try again.", "OperationAborted", 409)
    if fault.kind == "denied":
        code = "AccessDeniedException" if protocol == "json" else "AccessDenied"
        if call.service == "ec2":
            code = "UnauthorizedOperation"
        message = (
            f"User: arn:aws:iam::{call.account}:user/sandbox is not authorized to perform: "
            f"{call.service}:{call.action}"
        )
        return AwsError(message, code, 403)
    code = "ServiceUnavailable" if fault.status == 503 else "InternalFailure"
    return AwsError("The service could not handle the request.", code, fault.status)


class Hold:
    """Keeps a resource in progress, before it takes effect, until it is released."""

    def __init__(
        self, loop: asyncio.AbstractEventLoop, resource: str, stack: str, during: Phase | None
    ) -> None:
        self._loop, self._resource, self._stack, self._during = loop, resource, stack, during
        self._reached = new_event()
        self._released = asyncio.Event()

    def wait(self, timeout: float = 60) -> None:
        """Return once a resource is being held."""
        if not self._reached.wait(timeout):
            raise TimeoutError(f"{self._resource} was not reached within {timeout} s.")

    def release(self) -> None:
        if not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._released.set)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    async def wait_if_held(self, stack: str, logical_id: str, phase: Phase) -> None:
        named = fnmatchcase(logical_id, self._resource) and fnmatchcase(stack, self._stack)
        if named and self._during in (None, phase):
            self._reached.set()
            await self._released.wait()
