"""The calls that an instance's script makes."""

import asyncio
import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from phasegate.runtime import chance, clock
from phasegate.sandbox.cloudformation import signals
from phasegate.sandbox.faults import THROTTLING_CODES
from phasegate.sandbox.fleet.instances import Instance
from phasegate.sandbox.records import Call
from phasegate.sandbox.wire import AwsError, Json


async def call(instance: Instance, service: str, action: str, /, **params: Any) -> Json:
    """An API call from the instance. Like cfn-signal, it retries throttles and 503 replies."""
    jitter, pause = chance.seeded(instance.id), 0.2
    while True:
        try:
            return instance.region.call("instance", service, action, **params)
        except AwsError as error:
            if error.code not in THROTTLING_CODES and error.status != 503:
                raise
        pause = min(pause * 2, 20)
        await asyncio.sleep(jitter.uniform(0, pause))


@dataclass(frozen=True)
class Recipient:
    """A stack's resource, or a wait condition's handle."""

    stack: str = ""
    resource: str = ""
    handle: str = ""
    unique_id: str = ""
    reason: str = ""
    data: str = ""


async def signal(instance: Instance, recipient: Recipient, success: bool) -> None:
    status = "SUCCESS" if success else "FAILURE"
    unique_id = recipient.unique_id or instance.id
    try:
        if recipient.handle:
            body = {"Reason": recipient.reason, "Data": recipient.data}
            _put(instance, recipient.handle, body | {"Status": status, "UniqueId": unique_id})
        else:
            await call(
                instance,
                "cloudformation",
                "SignalResource",
                StackName=recipient.stack,
                LogicalResourceId=recipient.resource,
                UniqueId=unique_id,
                Status=status,
            )
    except AwsError as error:
        instance.record("signal_refused", str(error))
    else:
        instance.record("signal", status)


def _put(instance: Instance, url: str, body: Json) -> None:
    region = instance.region
    put = Call(clock.now(), "instance", region.account, region.name, "s3", "PutObject", body)
    with region.cloud.logged(put):
        signals.put(region.cloud, url, {}, json.dumps(body).encode())


async def tag(instance: Instance, success: bool, **more: str) -> None:
    """Report the outcome in the instance's tags, which works when no stack awaits a signal."""
    values = {"signal": "SUCCESS" if success else "FAILURE", **more}
    tags = [{"Key": f"phasegate:{key}", "Value": value} for key, value in values.items()]
    with suppress(AwsError):
        await call(instance, "ec2", "CreateTags", Resources=[instance.id], Tags=tags)
