"""What an instance does after launch. UserData is read for its intent, and never executed."""

from __future__ import annotations

import asyncio
import base64
import json
import random
import re
import time
from collections.abc import Callable, Coroutine, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from phasegate.sandbox.cloudformation import signals
from phasegate.sandbox.faults import THROTTLING_CODES
from phasegate.sandbox.records import Call
from phasegate.sandbox.wire import AwsError, Json

if TYPE_CHECKING:
    from phasegate.sandbox.fleet.instances import Instance

Script = Callable[["Instance"], Coroutine[Any, Any, None]]
# Other kinds of script, each by a text that its UserData holds. The rest count as hand-written.
KINDS: dict[str, Script] = {}

_SIGNAL = re.compile(r"(?:cfn-signal|signal-resource|Send-CFNResourceSignal)(.*)", re.IGNORECASE)
_INIT = re.compile(r"cfn-init(?:\.exe)?['\"]?([ \t].*)")
_HEALTH_WAIT = re.compile(
    r"describe-(instance|target)-health|wait (instance|target)-in-service"
    r"|Get-ELB(Instance|2Target)Health"
)


async def play(instance: Instance) -> None:
    text = instance.launch.user_data
    script = next((kind for mark, kind in KINDS.items() if mark in text), hand_written)
    await script(instance)


async def hand_written(instance: Instance) -> None:
    """Boot, run cfn-init, configure, wait for health if the script does, then signal."""
    behaviour, text = instance.behaviour, _plain(instance.launch.user_data)
    await asyncio.sleep(behaviour.boot.total_seconds())
    text = "\n".join([*await _init_commands(instance, text), text])
    success = behaviour.fail != "boot"
    instance.note("booted" if success else "boot_failed")
    if success:
        instance.note("configuring")
        await asyncio.sleep(behaviour.configure.total_seconds())
        success = behaviour.fail != "configure"
        instance.note("configured" if success else "configure_failed")
    if success:
        instance.start_application()
        if _HEALTH_WAIT.search(text):
            await instance.until_healthy()
    if behaviour.fail != "silent":
        for recipient in recipients(text, success):
            await signal(instance, recipient, success)


async def call(instance: Instance, service: str, action: str, /, **params: Any) -> Json:
    """An API call from the instance. Like the helper scripts, it outlasts throttling and 503s."""
    jitter, pause = random.Random(instance.id), 0.2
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
    status, unique_id = "SUCCESS" if success else "FAILURE", recipient.unique_id or instance.id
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
        instance.note("signal_refused", str(error))
    else:
        instance.note("signal", status)


def _put(instance: Instance, url: str, body: Json) -> None:
    region = instance.region
    put = Call(time.time(), "instance", region.account, region.name, "s3", "PutObject", body)
    with region.cloud.logged(put):
        signals.put(region.cloud, url, {}, json.dumps(body).encode())


def recipients(text: str, success: bool) -> list[Recipient]:
    """Whom a script signals when all goes well, or when it does not."""
    on_success: dict[tuple[str, ...], Recipient] = {}
    on_failure: dict[tuple[str, ...], Recipient] = {}
    for arguments in _SIGNAL.findall(text):
        unique_id = _option(arguments, "-i|--id|--unique-id|-UniqueId")
        found = Recipient(
            _option(arguments, "--stack|--stack-name|-StackName"),
            _option(arguments, "--resource|--logical-resource-id|-LogicalResourceId"),
            _handle(arguments),
            # What a shell would work out is nearly always the instance's id.
            "" if re.search(r"[$`%(]", unique_id) else unique_id,
            _option(arguments, "-r|--reason"),
            _option(arguments, "-d|--data"),
        )
        if found.handle or (found.stack and found.resource):
            outcome = _option(arguments, "-e|--exit-code|-s|--success|--status|-Status").lower()
            fails = re.fullmatch(r"[1-9]\d*|false|failure", outcome)
            (on_failure if fails else on_success)[found.stack, found.resource, found.handle] = found
    return list((on_success if success else on_success | on_failure).values())


def _option(arguments: str, names: str) -> str:
    found = re.search(rf"""\s(?:{names})[\s=]+(?:"([^"]*)"|'([^']*)'|([^\s;&|<]+))""", arguments)
    return "".join(filter(None, found.groups())).strip("'\"") if found else ""


def _handle(arguments: str) -> str:
    for word in re.findall(r"http[^\s'\"]+|aHR0c[\w+/=]+", arguments):
        with suppress(ValueError):  # On Windows the URL is passed as base64.
            url: str = word if word.startswith("http") else base64.b64decode(word).decode()
            if signals.HANDLE_BUCKET in url:
                return url
    return ""


def _plain(script: str) -> str:
    """Without comments and line continuations, and with constant variables filled in."""
    script = re.sub(r"(?m)^[ \t]*#.*", "", re.sub(r"[\\`^][ \t]*\r?\n", " ", script))
    constant = r"""(?m)^\s*(?:export |\$)?(\w+) ?= ?(?:'([^'\n]*)'|"([^"$\n]*)"|([\w:/.-]+))\s*$"""
    values = {name: "".join(forms) for name, *forms in re.findall(constant, script)}
    return re.sub(r"\$(\w+)|\$\{(\w+)\}", lambda m: values.get(m[1] or m[2], m[0]), script)


async def _init_commands(instance: Instance, text: str) -> list[str]:
    """The commands that the script's cfn-init would fetch and run."""
    commands = []
    for arguments in _INIT.findall(text):
        stack, resource = _option(arguments, "-s|--stack"), _option(arguments, "-r|--resource")
        if not (stack and resource):
            continue
        with suppress(AwsError):
            reply = await call(
                instance,
                "cloudformation",
                "DescribeStackResource",
                StackName=stack,
                LogicalResourceId=resource,
            )
            metadata = json.loads(reply["StackResourceDetail"]["Metadata"])
            init = metadata.get("AWS::CloudFormation::Init") or {}
            sets = (_option(arguments, "-c|--configsets") or "default").split(",")
            for config in _configs(init.get("configSets") or {"default": ["config"]}, sets):
                for _, step in sorted(((init.get(config) or {}).get("commands") or {}).items()):
                    command = step.get("command", "")
                    commands.append(
                        _plain(command if isinstance(command, str) else " ".join(command))
                    )
    return commands


def _configs(sets: Json, names: list[str]) -> Iterator[str]:
    for name in names:
        members = sets.get(name, [])
        for member in [members] if isinstance(members, str) else members:
            if isinstance(member, str):
                yield member
            else:
                others = {key: value for key, value in sets.items() if key != name}
                yield from _configs(others, [member.get("ConfigSet", "")])
