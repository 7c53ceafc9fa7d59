"""Waiting for signals: CreationPolicy, and wait conditions in both forms."""

import asyncio
import json
from collections.abc import Callable, Container
from contextlib import suppress
from urllib.parse import parse_qs, quote

from phasegate.blueprints.durations import parse_duration
from phasegate.sandbox.cloudformation.model import Failure, Resource
from phasegate.sandbox.inbox import Handle, Inbox
from phasegate.sandbox.resources.provider import Job, Provider, provides


async def collect(
    inbox: Inbox,
    deadline: float,
    enough: Callable[[list[str], list[str]], bool],
    senders: Container[str] | None = None,
) -> tuple[list[str], list[str]]:
    """Wait until the signals are `enough`, or until `deadline` on the event loop's clock.

    Returns the UniqueIds that sent SUCCESS, and those that sent FAILURE.
    """

    def tally() -> tuple[list[str], list[str]]:
        counted = [one for one in inbox.signals if senders is None or one in senders]
        good = [one for one in counted if inbox.signals[one].success]
        bad = [one for one in counted if not inbox.signals[one].success]
        return good, bad

    with suppress(TimeoutError):
        async with asyncio.timeout_at(deadline):
            while not enough(*tally()):
                await inbox.arrived.wait()
    return tally()


def creation_policy(job: Job) -> tuple[int, float] | None:
    """How many signals the resource waits for, and until when."""
    policy = job.resource.policies.get("CreationPolicy") or {}
    if "ResourceSignal" not in policy:
        return None
    wanted = policy["ResourceSignal"] or {}
    timeout = str(wanted.get("Timeout", "PT5M"))
    seconds = parse_duration(timeout).total_seconds() if timeout.startswith("PT") else None
    if seconds is None or seconds > 12 * 3600:
        raise Failure(f"Timeout {timeout} must be of the form PT#H#M#S, and at most 12 hours.")
    return int(wanted.get("Count", 1)), job.started + seconds


async def await_signals(job: Job, senders: Container[str] | None = None) -> None:
    """Honour the CreationPolicy of an instance or a wait condition."""
    if policy := creation_policy(job):
        count, deadline = policy
        good, bad = await collect(
            job.resource.inbox, deadline, lambda good, bad: bool(bad) or len(good) >= count, senders
        )
        if bad:
            raise Failure(f"Received FAILURE signal with UniqueId {bad[0]}")
        if len(good) < count:
            raise Failure(
                f"Failed to receive {count - len(good)} resource signal(s) "
                "within the specified duration"
            )


class _ImmutableProvider(Provider):
    async def update(self, job: Job, old: Resource) -> None:
        if job.phase != "rollback":
            raise Failure(f"Update to resource type {old.type} is not supported")


@provides("AWS::CloudFormation::WaitConditionHandle")
class WaitConditionHandle(_ImmutableProvider):
    async def create(self, job: Job) -> None:
        cloud = job.region.cloud
        signature = cloud.new_id(40)
        cloud.handles[signature] = Handle()
        cloud.secrets.add(signature)
        key = f"{quote(job.stack.id)}/{job.resource.logical_id}"
        url = f"{cloud.url}/cloudformation-waitcondition-{job.region.name}/{key}"
        url += f"?AWSAccessKeyId=sandbox&Signature={signature}"
        job.created(url, Id=url)


@provides("AWS::CloudFormation::WaitCondition")
class WaitCondition(_ImmutableProvider):
    async def create(self, job: Job) -> None:
        job.created(f"{job.stack.id}/{job.resource.logical_id}")
        if "Handle" in job.properties:
            inbox: Inbox = await self._await_handle(job)
        else:
            job.resource.policies.setdefault("CreationPolicy", {"ResourceSignal": {}})
            await await_signals(job)
            inbox = job.resource.inbox
        data = {unique_id: signal.data for unique_id, signal in inbox.signals.items()}
        job.resource.attributes["Data"] = json.dumps(data, separators=(",", ":"))

    async def _await_handle(self, job: Job) -> Handle:
        query = parse_qs(job.properties["Handle"].partition("?")[2])
        handle = job.region.cloud.handles.get(query.get("Signature", [""])[0])
        if handle is None:
            raise Failure("The Handle property is not the URL of a WaitConditionHandle.")
        count, timeout = int(job.properties.get("Count", 1)), float(job.properties["Timeout"])
        if timeout > 43200:
            raise Failure("Timeout must be at most 43200 seconds.")
        good, bad = await collect(
            handle, job.started + timeout, lambda good, bad: bool(bad) or len(good) >= count
        )
        if handle.unparsable:
            raise Failure("Unparsable WaitCondition data")
        if bad:
            reason = handle.signals[bad[0]].reason
            raise Failure(
                f"WaitCondition received failed message: '{reason}' for uniqueId: {bad[0]}"
            )
        if len(good) < count:
            raise Failure(
                f"WaitCondition timed out. Received {len(good)} conditions when expecting {count}"
            )
        return handle
