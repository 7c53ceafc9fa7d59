"""What an API call meets, however it arrived: its caller's identity, any fault, then its handler.

The modules that are imported but not used register their handlers.
"""

import logging
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Generic, TypeVar

from phasegate.runtime import clock
from phasegate.sandbox import alarm_history, existing, snapshots  # noqa: F401
from phasegate.sandbox.cloud import MODELLED, Cloud
from phasegate.sandbox.cloudformation import api, change_sets, drift, queries, signals  # noqa: F401
from phasegate.sandbox.faults import error_for, expired, is_read
from phasegate.sandbox.fleet import autoscaling_api, balancer_api, ec2_api, offerings  # noqa: F401
from phasegate.sandbox.records import Call
from phasegate.sandbox.wire import AwsError, Json, model

# An access key that starts with this is the observer's. The rest of it is the account.
OBSERVER = "OBSERVER"
Reply = TypeVar("Reply")


@dataclass(frozen=True)
class Identity:
    account: str
    arn: str
    expires: float = float("inf")


class Dispatcher(Generic[Reply]):
    def __init__(self, cloud: Cloud) -> None:
        self._cloud = cloud
        self._sessions: dict[str, Identity] = {}
        self._replies: dict[str, tuple[float, Reply]] = {}

    def open(self, key: str, region: str, service: str, action: str, params: Json) -> Call:
        """The call that is made with this access key."""
        account = self._identify(key).account
        call = Call(clock.now(), "client", account, region, service, action, params)
        if key.startswith(OBSERVER):
            call.caller = "observer"
        return call

    def dispatch(
        self, call: Call, key: str, protocol: str, perform: Callable[[], Reply]
    ) -> Reply | None:
        """The reply, or None if the connection is to be dropped. A fault may raise AwsError."""
        with self._cloud.logged(call):
            if call.time > self._identify(key).expires:
                raise expired(protocol)
            return self._with_faults(call, protocol, perform)

    def answer(self, call: Call, key: str) -> Json | None:
        """The sandbox's own answer, or None where moto is to give it."""
        if call.service in MODELLED:
            _check_required(call)
        if call.service == "sts" and (result := self._sts(call, self._identify(key))):
            return result
        region = self._cloud.region(call.account, call.region)
        return region.answer(call.service, call.action, call.params)

    def _identify(self, key: str) -> Identity:
        account = key.removeprefix(OBSERVER) if key.startswith(OBSERVER) else self._cloud.account
        return self._sessions.get(key) or Identity(account, f"arn:aws:iam::{account}:user/sandbox")

    def _with_faults(self, call: Call, protocol: str, perform: Callable[[], Reply]) -> Reply | None:
        faults = self._cloud.faults
        faults.throttle(call)
        may_be_stale = (
            call.caller == "client"
            and is_read(call.action)
            and any(fault.kind == "stale" for fault in faults.scenario.faults)
        )
        # A stale read models eventual consistency: it repeats the last reply to the same request.
        request_key, earlier = "", None
        if may_be_stale:
            request_key = str((call.account, call.region, call.action, call.params))
            earlier = self._replies.get(request_key)
        earlier_reply_age = call.time - earlier[0] if earlier else None
        if fault := faults.for_call(call, earlier_reply_age):
            call.fault = fault.kind
            if fault.kind == "drop":
                call.outcome = "dropped"
                return None
            if fault.kind == "stale" and earlier:
                call.outcome = "stale"
                return earlier[1]
            if fault.kind != "lost_reply":
                raise error_for(fault, call, protocol)
        reply = perform()
        if may_be_stale:
            self._replies[request_key] = call.time, reply
        if fault and fault.kind == "lost_reply":
            return None
        return reply

    def _sts(self, call: Call, identity: Identity) -> Json | None:
        if call.action == "GetCallerIdentity":
            return {"Account": identity.account, "Arn": identity.arn, "UserId": "SANDBOX"}
        if call.action != "AssumeRole":
            return None
        role = re.fullmatch(r"arn:[\w-]+:iam::(\d{12}):role/(?:.*/)?(.+)", call.params["RoleArn"])
        if not role:
            raise AwsError(f"{call.params['RoleArn']} is invalid")
        seconds = call.params.get("DurationSeconds", 3600)
        if (limit := self._cloud.scenario.session_time) is not None:
            seconds = limit.total_seconds()
        key, name = f"ASIA{self._cloud.new_id(16).upper()}", call.params["RoleSessionName"]
        arn = f"arn:aws:sts::{role[1]}:assumed-role/{role[2]}/{name}"
        self._sessions[key] = Identity(role[1], arn, call.time + seconds)
        return {
            "AssumedRoleUser": {"Arn": arn, "AssumedRoleId": f"AROASANDBOX:{name}"},
            "Credentials": {
                "AccessKeyId": key,
                "SecretAccessKey": "sandbox",
                "SessionToken": "sandbox",
                "Expiration": datetime.fromtimestamp(call.time + seconds, UTC),
            },
        }


def as_refusal(call: Call, error: Exception) -> AwsError:
    """What the caller is told of an error. One that is no AwsError is the sandbox's own fault."""
    if isinstance(error, AwsError):
        return error
    logging.getLogger(__name__).error("The sandbox failed on %s", call.action, exc_info=error)
    return AwsError(f"The sandbox failed: {error!r}", "InternalFailure", 500)


def _check_required(call: Call) -> None:
    described = model(call.service)
    if call.action in described.operation_names:
        shape = described.operation_model(call.action).input_shape
        for name in shape.required_members if shape else ():
            if name not in call.params:
                raise AwsError(f"Value null at '{name}' failed to satisfy constraint: not null")
