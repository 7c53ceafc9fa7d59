"""Checks on the values in a step's `bootstrap` entries."""

import re
from collections.abc import Iterator
from datetime import timedelta

from phasegate.blueprints.bootstrap.model import Bootstrap
from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.blueprints.language.values import Late, Secret
from phasegate.blueprints.problems import Problem
from phasegate.blueprints.syntax.documents import Keys

# `env` travels in the latch, as base64, and an SSM parameter holds at most 8 KB.
_MOST_ENV_BYTES = 5000
_BYTES_PER_ENTRY = 30
_SECRET = re.compile(r"ssm:[\w/+=.@:-]+|secretsmanager:[\w/+=.@:-]+(#.*)?", re.ASCII)


def problems(blueprint: Blueprint, name: str) -> Iterator[Problem]:
    for resource, bootstrap in blueprint.steps[name].bootstrap.items():
        place = ("steps", name, "bootstrap", resource)
        for keys, message, remedy in (*_env_faults(bootstrap), *_other_faults(bootstrap)):
            if not blueprint.source.is_faulty(*place):
                yield blueprint.problem(*place, *keys, message=message, remedy=remedy)


def _env_faults(bootstrap: Bootstrap) -> Iterator[tuple[Keys, str, str]]:
    size = 0
    for key, value in bootstrap.env.items():
        keys = ("env", key)
        size += _BYTES_PER_ENTRY + len(key)
        if not re.fullmatch(r"[A-Za-z_]\w*", key, re.ASCII) or key.startswith("PHASEGATE_"):
            remedy = "Use letters, digits and underscores, with no digit or PHASEGATE_ first."
            yield keys, f"'{key}' cannot name an environment variable.", remedy
        if not isinstance(value, Secret):
            if not isinstance(value, Late):
                size += len(value.encode(errors="replace"))
            if "\0" in value:
                yield keys, f"{key} holds a NUL, which no variable can.", "Encode it as base64."
        elif value.source == "env":
            message = f"An instance cannot read {value.secret}, and phasegate stores no secret."
            yield keys, message, "Keep it in SSM or Secrets Manager, and refer to that."
        elif not _SECRET.fullmatch(value.secret):
            yield keys, f"'{value.name}' cannot name a secret.", "Correct the reference."
    if size > _MOST_ENV_BYTES:
        message = f"'env' comes to {size:,} bytes, and a release holds {_MOST_ENV_BYTES:,}."
        yield ("env",), message, "Pass the address of a file instead of its content."
    if bootstrap.env and bootstrap.configure is None:
        yield ("env",), "'env' goes to the 'configure' script, and there is none.", "Add one."


def _other_faults(bootstrap: Bootstrap) -> Iterator[tuple[Keys, str, str]]:
    for key, script in (("boot", bootstrap.boot), ("configure", bootstrap.configure)):
        suffix, platform = (".sh", "Windows") if bootstrap.is_windows else (".ps1", "Linux")
        if script and script.lower().endswith(suffix):
            remedy = "Windows runs PowerShell scripts, and Linux all others."
            yield (key,), f"{script} would be run on {platform}.", remedy
    for key, limit in (("timeout", bootstrap.timeout), ("wait_timeout", bootstrap.wait_timeout)):
        if limit and limit > timedelta(hours=12):
            yield (
                (key,),
                "CloudFormation waits at most 12 hours for a signal.",
                "Use PT12H or less.",
            )
    if bootstrap.configsets and not bootstrap.init:
        yield ("configsets",), "'configsets' does nothing alone.", "Add 'init: offline'."
    for index, name in enumerate(bootstrap.configsets):
        if not re.fullmatch(r"[\w.-]+", name, re.ASCII):
            remedy = "Give each its own list item."
            yield ("configsets", index), f"'{name}' cannot name a configset.", remedy
    if bootstrap.role is not None and not re.fullmatch(r"[\w+=,.@-]{1,64}", bootstrap.role):
        yield ("role",), f"'{bootstrap.role}' cannot name a role.", "Give its name, not its ARN."
