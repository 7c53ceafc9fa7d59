"""Reading a blueprint's lookups, and its templates in S3, before anything is planned."""

from collections.abc import Callable, Collection
from typing import Any

from phasegate.blueprints.cfn.template import LARGEST_TEMPLATE, Template, parse_template
from phasegate.blueprints.checks.template import broken_constraint
from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.blueprints.language.loader import with_hosted_templates, with_lookups
from phasegate.blueprints.language.lookups import LookedUp, Lookup
from phasegate.blueprints.problems import InputError, Problem, suggest
from phasegate.blueprints.s3_addresses import S3Object, s3_object
from phasegate.blueprints.stand_in_values import made_up_value
from phasegate.blueprints.syntax.documents import Keys
from phasegate.blueprints.syntax.files import decoded
from phasegate.tasks.aws.client import Aws
from phasegate.tasks.aws.cloud import Cloud
from phasegate.tasks.control.errors import AwsError
from phasegate.tasks.rehearsals.recovery_points import latest_recovery_point
from phasegate.tasks.run.secrets import MASK
from phasegate.tasks.stacks.facts import Stack
from phasegate.tasks.stacks.reader import StackReader

_PERMISSIONS = "`phasegate iam` lists the permissions."
_MADE_UP = "The sandbox does not have it, so it is made up. A scenario's `existing` can give it."
_KEEPS_SNAPSHOT = "The stack exists, so it keeps its value. Another would replace its data."


class _Unreadable(Exception):
    """The arguments are the reason and a remedy."""


class _NotThere(_Unreadable):
    pass


def look_up(
    blueprint: Blueprint,
    cloud: Cloud,
    only: Collection[str] = (),
    *,
    make_up_missing: bool = False,
    is_rehearsal: bool = False,
) -> Blueprint:
    """The blueprint with what was read. It raises InputError with all that cannot be.

    With `only`, another step's lookup or template that fails is left unread. So is a snapshot that
    a rehearsal does not find, since that is a result and no mistake.
    """
    blueprint.require_files()
    reader = _Reader(cloud, make_up_missing=make_up_missing)
    blueprint = with_hosted_templates(blueprint, reader.templates(blueprint, only))
    found: dict[str, list[LookedUp]] = {}
    problems: list[Problem] = []
    for name, step in blueprint.steps.items():
        for keys, lookup in step.unread():
            try:
                found.setdefault(name, []).append(reader.value(blueprint, name, keys, lookup))
            except _Unreadable as error:
                reason, remedy = error.args
                is_result = is_rehearsal and lookup.latest_snapshot and isinstance(error, _NotThere)
                if name in (only or [name]) and not is_result:
                    message = f"{keys[-1]} is looked up in {lookup}, {reason}."
                    at = ("steps", name, *keys)
                    problems.append(blueprint.problem(*at, message=message, remedy=remedy))
    if problems:
        raise InputError(*problems)
    return with_lookups(blueprint, found)


def read_hosted_templates(blueprint: Blueprint, cloud: Cloud, *, sandboxed: bool) -> Blueprint:
    """Only its templates in S3, which a later `look_up` then leaves as they are."""
    found = _Reader(cloud, make_up_missing=sandboxed).templates(blueprint, ())
    return with_hosted_templates(blueprint, found)


class _Reader:
    """It reads each thing once, so that all steps which name it get the same value."""

    def __init__(self, cloud: Cloud, *, make_up_missing: bool) -> None:
        self._cloud, self._make_up_missing = cloud, make_up_missing
        self._answers: dict[tuple[str, str, str, object], Any] = {}

    def _once(self, read: Callable[[Aws, Any], Any], aws: Aws, what: object) -> Any:
        key = (read.__name__, aws.account, aws.region, what)
        if key not in self._answers:
            try:
                self._answers[key] = read(aws, what)
            except AwsError as error:
                raise _Unreadable(f"and {str(error).rstrip('.')}", _PERMISSIONS) from None
        return self._answers[key]

    def templates(self, blueprint: Blueprint, only: Collection[str]) -> dict[str, Template]:
        texts: dict[str, Template] = {}
        # The timeouts in a generated script come from other steps' templates too.
        needs_all = not only or any(one.bootstrap for one in map(blueprint.steps.get, only) if one)
        for name in blueprint.unread_templates:
            step = blueprint.steps[name]
            address = str(step.template)
            if address not in texts:
                try:
                    aws = self._cloud.at(step.region, step.role_arn)
                    body = self._once(_download, aws, s3_object(address))
                except _Unreadable as error:
                    if not (needs_all or name in only):
                        continue
                    reason, remedy = error.args
                    if self._make_up_missing:
                        remedy = "Give it to the sandbox under `existing.objects` in a --scenario."
                    if only and name not in only:
                        remedy += " Even with --only, a step with `bootstrap` needs every template."
                    message, at = f"The template is {address}, {reason}.", ("steps", name)
                    problem = blueprint.problem(*at, "template", message=message, remedy=remedy)
                    raise InputError(problem) from None
                texts[address] = parse_template(decoded(body, address), address)
        addresses = {
            name: str(blueprint.steps[name].template) for name in blueprint.unread_templates
        }
        return {name: texts[one] for name, one in addresses.items() if one in texts}

    def value(self, blueprint: Blueprint, name: str, keys: Keys, lookup: Lookup) -> LookedUp:
        step = blueprint.steps[name].as_reader_of(lookup)
        aws = self._cloud.at(step.region, step.role_arn)
        try:
            if lookup.latest_snapshot:
                return self._snapshot(aws, step.stack, keys, lookup)
            return LookedUp(keys, lookup, *self._read(aws, lookup))
        except _NotThere:
            if not self._make_up_missing:
                raise
        template = blueprint.templates.get(name) if keys[0] == "parameters" else None
        declaration = template.parameters.get(str(keys[-1]), {}) if template else {}
        if broken_constraint(value := made_up_value(declaration), declaration):
            section = "outputs" if lookup.output else "parameters" if lookup.ssm else "snapshots"
            raise _Unreadable(
                "which the sandbox does not have, and a made-up value does not fit the template",
                f"Give it under `existing.{section}` in a --scenario.",
            )
        return LookedUp(keys, lookup, value, _MADE_UP)

    def _snapshot(self, aws: Aws, stack_name: str, keys: Keys, lookup: Lookup) -> LookedUp:
        """A stack keeps the snapshot that it has. A newer one would replace what was restored."""
        stack = self._once(_describe, aws, stack_name) if keys[0] == "parameters" else None
        if stack and stack.deployed and keys[-1] in stack.parameters:
            if stack.parameters[keys[-1]] == MASK:
                raise _Unreadable("which is for a NoEcho parameter", "Take NoEcho off it.")
            return LookedUp(keys, lookup, stack.parameters[keys[-1]], _KEEPS_SNAPSHOT)
        point = self._once(latest_recovery_point, aws, lookup.latest_snapshot)
        if point is None:
            reason = f"and none can be restored in {aws.region} of the account {aws.account}"
            raise _NotThere(reason, "Copy one there, or correct the name.")
        return LookedUp(keys, lookup, point.id, point.doubt, point.taken)

    def _read(self, aws: Aws, lookup: Lookup) -> tuple[str, str]:
        """The value, and any doubt about it."""
        where = f"in {aws.region} of the account {aws.account}"
        if wanted := lookup.output:
            stack: Stack | None = self._once(_describe, aws, wanted.stack)
            if stack is None:
                raise _NotThere(f"and there is no such stack {where}", "Deploy it first.")
            if wanted.name not in stack.outputs:
                reason = f"which has no such output, and is {stack.status}"
                raise _Unreadable(reason, suggest(wanted.name, stack.outputs))
            doubt = f"That stack is {stack.status}, so the value may be about to change."
            return stack.outputs[wanted.name], doubt if stack.busy else ""
        found = self._once(_parameter, aws, lookup.ssm)
        if found is None:
            raise _NotThere(f"which is not there {where}", "Store it, or correct the name.")
        if found["Type"] == "SecureString":
            remedy = f"Write {{secret: 'ssm:{lookup.ssm}'}}, which is never shown or stored."
            raise _Unreadable("which is a SecureString", remedy)
        return found["Value"], ""


def _describe(aws: Aws, stack: str) -> Stack | None:
    return StackReader(aws).describe(stack)


def _parameter(aws: Aws, name: str) -> dict[str, Any] | None:
    try:
        found: dict[str, Any] = aws.call("ssm", "get_parameter", Name=name)["Parameter"]
    except AwsError as error:
        if error.code in ("ParameterNotFound", "ParameterVersionNotFound"):
            return None
        raise
    return found


def _download(aws: Aws, where: S3Object) -> bytes:
    try:
        # One byte more than a template may have, so that a huge object is not fetched.
        reply = aws.call("s3", "get_object", Range=f"bytes=0-{LARGEST_TEMPLATE}", **where.request)
    except AwsError as error:
        if error.code in ("NoSuchKey", "NoSuchBucket", "NoSuchVersion"):
            raise _NotThere("which is not there", "Upload it, or correct the address.") from None
        if error.code == "InvalidRange":
            raise _Unreadable("which is empty", "Upload it again.") from None
        raise
    body: bytes = reply["Body"]
    if len(body) > LARGEST_TEMPLATE:
        raise _Unreadable("which is over CloudFormation's 1 MB", "Split it.")
    return body
