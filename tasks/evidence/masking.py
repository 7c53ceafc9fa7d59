"""Whether an instance's console could show a secret that phasegate cannot mask."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from phasegate.blueprints.cfn.template import Template
from phasegate.blueprints.cfn.types import NESTED_STACK
from phasegate.blueprints.language.values import Secret
from phasegate.blueprints.problems import InputError
from phasegate.tasks.aws.client import Aws
from phasegate.tasks.control.errors import AwsError
from phasegate.tasks.run.step_run import StepRun

_GIVEN_TO_SCRIPTS = ("UserData", "AWS::CloudFormation::Init")
_RESOLVED = "a secret that the template resolves"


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
    return _secret_in_templates(step) if step.name in step.blueprint.templates else ""


def _secret_in_templates(step: StepRun) -> str:
    own, *nested = (one.template for one in step.blueprint.package(step.name).family)
    nested += step.stack.nested_templates.values()
    given = step.spec.parameters
    unknown = {name: _RESOLVED for name, value in given.items() if _resolves_secret(value)}
    unknown |= {name: what for name, what in _secret_parameters(own).items() if name not in given}
    if found := _secret_in_scripts(own, unknown):
        return found
    # What a nested stack is passed is not followed. If any secret could be passed, each may be it.
    stacks = [one.resources[name] for one in (own, *nested) for name in one.of_type(NESTED_STACK)]
    passed = [_RESOLVED] if _resolves_secret(stacks) else []
    defaults = [
        what
        for one in nested
        for name, what in _secret_parameters(one).items()
        if one.parameters[name].get("Default")
    ]
    doubt = next(iter([*unknown.values(), *passed, *defaults]), "")
    in_each = (_secret_in_scripts(one, dict.fromkeys(one.parameters, doubt)) for one in nested)
    return next(filter(None, in_each), "")


def _resolves_secret(part: object) -> bool:
    return "resolve:secretsmanager" in str(part)


def _secret_parameters(template: Template) -> dict[str, str]:
    """Those that hold a secret if they are given no value, and what to call each."""
    found = {name: f"the NoEcho parameter {name}" for name in sorted(template.no_echo_parameters)}
    declared = template.parameters.items()
    return found | {name: _RESOLVED for name, one in declared if _resolves_secret(one)}


def _secret_in_scripts(template: Template, parameters: Mapping[str, str]) -> str:
    scripts = json.dumps(list(_scripts_in(template.resources)), default=str)
    if _resolves_secret(scripts):
        return _RESOLVED
    used = (name for name in parameters if re.search(rf"\b{re.escape(name)}\b", scripts))
    return parameters.get(next(used, ""), "")


def _scripts_in(part: Any) -> Iterator[Any]:
    if isinstance(part, dict):
        for key, value in part.items():
            yield from [value] if key in _GIVEN_TO_SCRIPTS else _scripts_in(value)
