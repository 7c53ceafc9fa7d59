"""What an instance with generated bootstrap does: the script's own calls, in its own order."""

import asyncio
import base64
import json
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress

from phasegate.runtime import chance, clock
from phasegate.sandbox.fleet.instance_calls import Recipient, call, signal, tag
from phasegate.sandbox.fleet.instances import Instance, instances_in
from phasegate.sandbox.wire import AwsError

GENERATED_MARK = re.compile(r"# phasegate bootstrap (\d+)\n")
_SETTING = re.compile(r"(?m)^\$?(\w+) ?= ?(?:\[int\])?'([^'\n]*)'$")
_LONGEST_PAUSE = 0.3


class _ScriptFailure(Exception):
    """The script has failed. The message is the reason that it puts in its tag."""


async def play_generated(instance: Instance) -> None:
    await _Script(instance).play()


class _Script:
    def __init__(self, instance: Instance) -> None:
        self._instance, self._behaviour = instance, instance.behaviour
        found = _SETTING.findall(instance.launch.user_data)
        self._settings = {name.replace("_", "").lower(): value for name, value in found}
        self._time_left = float(self._settings["timeleft"])
        self._times: list[float] = []
        self._edition = int(GENERATED_MARK.findall(instance.launch.user_data)[0])
        # AWS's Windows images have Tools for PowerShell, which edition 1 does not use.
        uses_tools = self._edition > 1 and instance.launch.user_data.startswith("<powershell>")
        self._can_call = self._behaviour.aws_cli or uses_tools

    async def play(self) -> None:
        instance, settings, reason = self._instance, self._settings, ""
        try:
            await self._run("boot", self._behaviour.boot.total_seconds())
            instance.record("booted")
            if not self._can_call:
                raise _ScriptFailure("the AWS CLI is missing")
            self._times.append(clock.now())
            values = await self._await_release()
            self._times.append(clock.now())
            instance.record("configuring", json.dumps(values))
            await self._run("configure", self._behaviour.configure.total_seconds())
            instance.record("configured")
            instance.start_application()
            if "targetgroups" in settings or "balancers" in settings:
                late = "the load balancer did not call it healthy"
                # Edition 1 also waits for a target group that no listener uses.
                wait = instance.until_healthy if self._edition == 1 else instance.until_serving
                await self._within(self._time_left, wait, late)
            self._times.append(clock.now())
        except _ScriptFailure as error:
            reason = str(error)
        if self._edition > 1 and self._behaviour.fail != "silent":
            instance.console.write(f"phasegate: {'FAILURE' if reason else 'SUCCESS'} {reason}")
        await self._report(reason)
        instance.console.end_script(not reason)

    async def _report(self, reason: str) -> None:
        """With no way to call AWS, edition 1 says nothing, and later ones have only cfn-signal."""
        instance, settings = self._instance, self._settings
        if self._behaviour.fail == "silent" or (self._edition == 1 and not self._can_call):
            return
        if self._can_call:
            times = " ".join(f"{moment:.3f}" for moment in self._times)
            await tag(
                instance, not reason, generation=settings["generation"], times=times, reason=reason
            )
        await signal(instance, Recipient(settings["stack"], settings["resource"]), not reason)

    async def _run(self, part: str, seconds: float) -> None:
        await asyncio.sleep(min(seconds, self._time_left))
        self._time_left -= seconds
        if self._time_left < 0 or self._behaviour.fail == part:
            self._instance.record(f"{part}_failed")
            raise _ScriptFailure(
                f"{part} timed out" if self._time_left < 0 else f"{part} exited with 1"
            )

    async def _within(self, seconds: float, wait: Callable[[], Awaitable[None]], late: str) -> None:
        try:
            async with asyncio.timeout(seconds):
                await wait()
        except TimeoutError:
            raise _ScriptFailure(late) from None

    async def _await_release(self) -> dict[str, str]:
        """Wait until the SSM parameter says `open`, and return the variables that it holds.

        A secret is returned as its reference, and is not fetched.
        """
        instance, settings = self._instance, self._settings
        name = "/phasegate/{stack}/{resource}/{generation}".format(**settings)
        lines: list[str] = []

        # A scenario's seconds mostly stand for minutes, so by default the pauses shrink too.
        first, longest = 0.05, _LONGEST_PAUSE * max(1, len(instances_in(instance.region)) / 20)
        if self._behaviour.real_pauses:
            first, longest = 0.5, float(settings["gatepause"]) / 1000

        async def poll() -> None:
            jitter, pause = chance.seeded(instance.id), first
            while True:
                with suppress(AwsError):
                    reply = await call(instance, "ssm", "GetParameter", Name=name)
                    lines[:] = reply["Parameter"]["Value"].split("\n")
                    if lines[0].startswith(("open", "failed")):
                        return
                await asyncio.sleep(jitter.uniform(pause / 2, pause))
                pause = min(pause * 2, longest)

        try:
            await self._within(float(settings["waitlimit"]), poll, "the wait timed out")
            if lines[0] != "open":
                raise _ScriptFailure(f"not released: {lines[0].partition(':')[2]}")
        except _ScriptFailure as error:
            instance.record("not_released", str(error))
            raise
        rows = (line.split(":") for line in lines[1:])
        return {row[1]: base64.b64decode(row[2]).decode() for row in rows}
