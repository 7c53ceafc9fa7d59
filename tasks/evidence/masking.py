"""Keeping secrets out of the console output that is recorded."""

import json
import re
from collections.abc import Iterator
from typing import Any

from phasegate.blueprints.language.values import Secret
from phasegate.blueprints.problems import InputError
from phasegate.tasks.aws.client import Aws
from phasegate.tasks.control.errors import AwsError
from phasegate.tasks.run.secrets import MASK
from phasegate.tasks.run.step_run import StepRun

# A script can fetch a secret that phasegate has never heard of. These are the usual shapes.
_SHAPES = (
    re.compile(
        r"""(?i)((?:password|passwd|secret|token|(?:api|access|private)[_-]?key)\w{0,40}["']?"""
        r"""(?:=|: ?(?=["'])))(?:"[^"\n]*"|'[^'\n]*'|\S+)"""
    ),
    re.compile(r"(?i)(--(?:password|secret|token) |\b(?:bearer|authorization: basic) )\S+"),
    re.compile(r"(://[^\s:/@]{1,200}:)[^\s@]+(?=@)"),
    re.compile(r"(?s)(-----BEGIN [A-Z ]*PRIVATE KEY-----).*?(?=-----END|\Z)"),
)
_GIVEN_TO_SCRIPTS = ("UserData", "AWS::CloudFormation::Init")


def masked(step: StepRun, output: str) -> str:
    output = step.secrets.scrub_output(output)
    for shape in _SHAPES:
        output = shape.sub(rf"\1{MASK}", output)
    return output


def unknown_secret(step: StepRun, aws: Aws) -> str:
    """A secret that the step's instances are given and that cannot be masked, or "" if none is.

    Those that can be read are masked from now on.
    """
    given = [value for one in step.spec.bootstrap.values() for value in one.env.values()]
    given += step.spec.parameters.values()
    for secret in (one for one in given if isinstance(one, Secret)):
        try:
            step.secrets.read(secret, aws)
        except (InputError, AwsError):
            return f"the secret {secret.secret}"
    template = step.blueprint.templates.get(step.name)
    if template is None:
        return ""
    scripts = json.dumps(list(_scripts_in(template.resources)), default=str)
    if "resolve:secretsmanager" in scripts:
        return "a secret that the template resolves"
    kept = sorted(set(template.no_echo_parameters) - step.spec.parameters.keys())
    used = (name for name in kept if re.search(rf"\b{re.escape(name)}\b", scripts))
    return next((f"the NoEcho parameter {name}" for name in used), "")


def _scripts_in(part: Any) -> Iterator[Any]:
    if isinstance(part, dict):
        for key, value in part.items():
            yield from [value] if key in _GIVEN_TO_SCRIPTS else _scripts_in(value)
