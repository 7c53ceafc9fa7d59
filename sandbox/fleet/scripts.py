"""What an instance does after launch. UserData is read for its intent, and never executed."""

import asyncio
import base64
import gzip
import json
import re
from collections.abc import Iterator
from contextlib import suppress

from phasegate.sandbox.cloudformation import signals
from phasegate.sandbox.faults import THROTTLING_CODES
from phasegate.sandbox.fleet.generated_script import GENERATED_MARK, play_generated
from phasegate.sandbox.fleet.instance_calls import Recipient, call, signal, tag
from phasegate.sandbox.fleet.instances import Instance
from phasegate.sandbox.wire import AwsError, Json

_EMBEDDED = re.compile(
    r"(?ms)(?:<<'PHASEGATE_INIT'[^\n]*|\$lines = @')\n(.*?)\n(?:PHASEGATE_INIT|'@)$"
)
_SIGNAL = re.compile(r"(?:cfn-signal|signal-resource|Send-CFNResourceSignal)(.*)", re.IGNORECASE)
_INIT = re.compile(r"cfn-init(?:\.exe)?['\"]?([ \t].*)")
_HEALTH_WAIT = re.compile(
    r"describe-(instance|target)-health|wait (instance|target)-in-service"
    r"|Get-ELB(Instance|2Target)Health"
)


async def play(instance: Instance) -> None:
    if startup := instance.behaviour.startup.total_seconds():
        await asyncio.sleep(startup)
    instance.console.begin_script(instance.behaviour.console)
    if GENERATED_MARK.search(instance.launch.user_data):
        await play_generated(instance)
    else:
        await _play_hand_written(instance)


async def _play_hand_written(instance: Instance) -> None:
    """Boot, run cfn-init, configure, wait for health if the script does, then signal."""
    behaviour, written = instance.behaviour, instance.launch.user_data
    text = _simplified_script(_EMBEDDED.sub("", written))
    success = behaviour.fail != "boot"
    await asyncio.sleep(behaviour.boot.total_seconds())
    try:
        commands = await _init_commands(instance, text, _embedded_metadata(written))
        text = "\n".join([*commands, text])
    except AwsError as error:
        instance.record("init_failed", str(error))
        success = False
    instance.record("booted" if success else "boot_failed")
    if success:
        instance.record("configuring")
        await asyncio.sleep(behaviour.configure.total_seconds())
        success = behaviour.fail != "configure"
        instance.record("configured" if success else "configure_failed")
    if success:
        instance.start_application()
        if _HEALTH_WAIT.search(text):
            await instance.until_healthy()
    if behaviour.fail != "silent":
        if "phasegate:signal" in text:
            await tag(instance, success)
        for recipient in recipients(text, success):
            await signal(instance, recipient, success)
    instance.console.end_script(success)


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
            # An id that the shell would expand is nearly always the instance's, the default.
            "" if re.search(r"[$`%(]", unique_id) else unique_id,
            _option(arguments, "-r|--reason"),
            _option(arguments, "-d|--data"),
        )
        if found.handle or (found.stack and found.resource):
            outcome = _option(arguments, "-e|--exit-code|-s|--success|--status|-Status").lower()
            key = found.stack, found.resource, found.handle
            if re.fullmatch(r"[1-9]\d*|false|failure", outcome):
                on_failure[key] = found
            else:
                on_success[key] = found
    signalled = on_success if success else on_success | on_failure
    return list(signalled.values())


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


def _simplified_script(script: str) -> str:
    """Remove comments and line continuations, and fill in the variables that are constant."""
    script = re.sub(r"(?m)^[ \t]*#.*", "", re.sub(r"[\\`^][ \t]*\r?\n", " ", script))
    constant = r"""(?m)^\s*(?:export |\$)?(\w+) ?= ?(?:'([^'\n]*)'|"([^"$\n]*)"|([\w:/.-]+))\s*$"""
    values = {name: "".join(forms) for name, *forms in re.findall(constant, script)}
    return re.sub(r"\$(\w+)|\$\{(\w+)\}", lambda m: values.get(m[1] or m[2], m[0]), script)


def _embedded_metadata(script: str) -> Json:
    """Decode the cfn-init metadata that `init: offline` embeds in UserData."""
    if not (found := _EMBEDDED.search(script)):
        return {}
    text = ""
    for line in found[1].splitlines():
        if line.startswith("+"):
            text += line[1:]
        elif line.startswith("~"):
            text += gzip.decompress(base64.b64decode(line[1:])).decode()
        else:
            text += json.dumps(base64.b64decode(line[1:]).decode())[1:-1].replace("@", r"\u0040")
    document: Json = json.loads(text.replace("@}", "}").replace("@]", "]").replace("@", ","))
    return document


async def _fetch_metadata(instance: Instance, stack: str, resource: str) -> Json:
    """Raises AwsError if it is throttled and the scenario's cfn-init does not retry."""
    request = {"StackName": stack, "LogicalResourceId": resource}
    try:
        if instance.behaviour.init_retries:
            reply = await call(instance, "cloudformation", "DescribeStackResource", **request)
        else:
            reply = instance.region.call(
                "instance", "cloudformation", "DescribeStackResource", **request
            )
    except AwsError as error:
        if error.code in THROTTLING_CODES:
            raise
        return {}
    metadata: Json = json.loads(reply["StackResourceDetail"]["Metadata"])
    return metadata


async def _init_commands(instance: Instance, text: str, embedded: Json) -> list[str]:
    """The commands that the script's cfn-init would fetch and run."""
    commands = []
    for arguments in _INIT.findall(text):
        stack, resource = _option(arguments, "-s|--stack"), _option(arguments, "-r|--resource")
        metadata = (
            await _fetch_metadata(instance, stack, resource) if stack and resource else embedded
        )
        init = metadata.get("AWS::CloudFormation::Init") or {}
        sets = (_option(arguments, "-c|--configsets") or "default").split(",")
        for config in _configs(init.get("configSets") or {"default": ["config"]}, sets):
            for _, step in sorted(((init.get(config) or {}).get("commands") or {}).items()):
                command = step.get("command", "")
                commands.append(
                    _simplified_script(command if isinstance(command, str) else " ".join(command))
                )
    return commands


def _configs(sets: Json, names: list[str]) -> Iterator[str]:
    for name in names:
        members = sets.get(name, [])
        if isinstance(members, str):
            members = [members]
        for member in members:
            if isinstance(member, str):
                yield member
            else:
                others = {key: value for key, value in sets.items() if key != name}
                yield from _configs(others, [member.get("ConfigSet", "")])
