"""The IAM policies that the engine's own calls need. Nothing here calls AWS."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from phasegate.blueprints.cfn.template import Template
from phasegate.blueprints.gates.entry import GateEntry
from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.blueprints.language.model import Step
from phasegate.blueprints.language.step_view import step_view
from phasegate.blueprints.language.values import Late, Secret
from phasegate.blueprints.rehearsal.copy import ANY_COPY, account_in, make_copy
from phasegate.tasks.iam import bootstrap, rollouts
from phasegate.tasks.iam import queue_policies as policies
from phasegate.tasks.stacks.uploads import INLINE_LIMIT, default_bucket

Statement = dict[str, Any]

_READ_STACK = ("DescribeStackEvents", "DescribeStacks", "GetTemplate", "ListStackResources")
_READ_CHANGE_SET = ("DescribeChangeSet", "DescribeEvents")
_CHANGE_STACK = (
    "CreateChangeSet",
    "DeleteChangeSet",
    "DeleteStack",
    "ExecuteChangeSet",
    "ListChangeSets",
)
# A copy is never updated.
_UNDO_UPDATE = ("CancelUpdateStack", "ContinueUpdateRollback", "RollbackStack")
# From this many stacks on, the engine reads them in one listing.
_LISTED_FROM = 4
_LONGEST_POLICY = 6144
_PARTITIONS = {"cn-": "aws-cn", "us-gov-": "aws-us-gov", "eusc-": "aws-eusc"}


@dataclass(frozen=True)
class Permissions:
    """By role. None is the caller."""

    policies: dict[str | None, dict[str, Any]]
    # What the policy leaves out.
    notes: dict[str | None, list[str]]


@dataclass(frozen=True)
class _Where:
    partition: str
    account: str
    region: str

    def arn(self, service: str, resource: str) -> str:
        return f"arn:{self.partition}:{service}:{self.region}:{self.account}:{resource}"

    def stack(self, name: str) -> str:
        return name if name.startswith("arn:") else self.arn("cloudformation", f"stack/{name}/*")


def permissions(
    deployed: Blueprint | None, rehearsed: Blueprint | None, *, account: str, region: str
) -> Permissions:
    """For deploying one blueprint and rehearsing the other. Account and region may be `*`."""
    copy = make_copy(rehearsed, ANY_COPY) if rehearsed else None
    needed: dict[str | None, list[Statement]] = defaultdict(list)
    notes: dict[str | None, list[str]] = defaultdict(list)
    needed[None].append(_allow("sts", ["GetCallerIdentity"], "*"))
    for blueprint in filter(None, (deployed, copy)):
        for name, step in blueprint.steps.items():
            where = _where(step, account, region)
            needed[step.role_arn] += _step(blueprint, name, where, is_copy=blueprint is copy)
            notes[step.role_arn] += _step_notes(blueprint, name)
            needed[None] += _state(blueprint.state, where)
            if role := step.role_arn:
                needed[None].append(_allow("sts", ["AssumeRole"], role))
                notes[None].append(f"{role} needs a policy of its own. Print it with --role.")
    documents = {
        role: {"Version": "2012-10-17", "Statement": _merged(statements)}
        for role, statements in needed.items()
    }
    for role, document in documents.items():
        if (size := len(json.dumps(document, separators=(",", ":")))) > _LONGEST_POLICY:
            notes[role].append(
                f"It has {size:,} characters, and a managed policy holds {_LONGEST_POLICY:,}. "
                "Split its statements over several, or replace stack names with a common prefix."
            )
    return Permissions(documents, {role: list(dict.fromkeys(notes[role])) for role in documents})


def _where(step: Step, account: str, region: str) -> _Where:
    region = step.region or region
    by_region = (name for start, name in _PARTITIONS.items() if region.startswith(start))
    partition = step.role_arn.split(":")[1] if step.role_arn else next(by_region, "aws")
    return _Where(partition, account_in(step.role_arn) or account, region)


def _allow(service: str, actions: Iterable[str], *resources: str) -> Statement:
    named = [f"{service}:{action}" for action in actions]
    return {"Effect": "Allow", "Action": named, "Resource": list(resources)}


def _step(blueprint: Blueprint, name: str, where: _Where, *, is_copy: bool) -> Iterator[Statement]:
    step = blueprint.steps[name]
    between = [] if is_copy else [one for group in step.rollout.values() for one in group.between]
    for entry in (*step.ready, *between):
        yield from _gate(entry, step, blueprint.templates.get(name), where)
    if not step.stack:
        return
    template = blueprint.template_to_send(name)
    yield from _stack(step, template, where, is_copy=is_copy)
    # A sweep finds leftovers by their tags, which only the full listing has.
    many = sum(bool(other.stack) for other in blueprint.steps.values()) >= _LISTED_FROM
    yield _allow("cloudformation", ["ListStacks", *["DescribeStacks"] * (is_copy or many)], "*")
    if is_copy and "Export" in template.text:
        yield _allow("cloudformation", ["ListExports"], "*")
    if is_copy and blueprint.generated(name):
        yield _allow("ssm", ["DescribeParameters"], "*")
    yield from _upload(step, template, where)
    yield from (_secret(secret, where) for secret in _secrets(step) if secret.source != "env")
    for pattern in (bootstrap, rollouts, policies):
        yield from pattern.statements(blueprint, name, **vars(where))


def _stack(step: Step, template: Template, where: _Where, *, is_copy: bool) -> Iterator[Statement]:
    stack = where.stack(step.stack)
    actions = [*_READ_STACK, *_READ_CHANGE_SET, *_CHANGE_STACK, *(() if is_copy else _UNDO_UPDATE)]
    yield _allow("cloudformation", actions, stack)
    # A change set that is named by its ARN may be authorised as itself, not as its stack.
    change_sets = where.arn("cloudformation", "changeSet/phasegate-*")
    yield _allow("cloudformation", _READ_CHANGE_SET, change_sets)
    if template.has_nested_stacks or template.has_macros:
        nested = where.stack(f"{step.stack}-*")
        yield _allow("cloudformation", [*_READ_STACK, *_READ_CHANGE_SET], nested)
    for transform in template.transforms:
        if transform.startswith("AWS::"):
            own = _Where(where.partition, "aws", where.region)
            arn = own.arn("cloudformation", f"transform/{transform.removeprefix('AWS::')}")
            yield _allow("cloudformation", ["CreateChangeSet"], arn)
    if role := step.service_role:
        any_role = f"arn:{where.partition}:iam::{where.account}:role/*"
        yield _allow("iam", ["PassRole"], any_role if isinstance(role, Late) else role) | {
            "Condition": {"StringEquals": {"iam:PassedToService": "cloudformation.amazonaws.com"}}
        }


def _upload(step: Step, template: Template, where: _Where) -> Iterator[Statement]:
    if step.template_bucket or len(template.text.encode()) > INLINE_LIMIT:
        name = step.template_bucket or default_bucket(where.account, where.region)
        bucket = f"arn:{where.partition}:s3:::{name}"
        # CloudFormation reads the template as the caller.
        objects = f"{bucket}/phasegate/templates/*"
        yield _allow("s3", ["DeleteObject", "GetObject", "PutObject"], objects)
        if not step.template_bucket:
            yield _allow("s3", ["CreateBucket", "DeleteBucket", "ListBucket"], bucket)


def _state(url: str | None, where: _Where) -> Iterator[Statement]:
    if url:
        name, _, prefix = url.removeprefix("s3://").partition("/")
        bucket = f"arn:{where.partition}:s3:::{name}"
        objects = "/".join(filter(None, [bucket, prefix.strip("/"), "*"]))
        yield _allow("s3", ["DeleteObject", "GetObject", "PutObject"], objects)
        # On the whole bucket: without that, S3 answers a read of an absent key with a refusal.
        yield _allow("s3", ["ListBucket"], bucket)


def _secrets(step: Step) -> list[Secret]:
    return [value for value in step.parameters.values() if isinstance(value, Secret)]


def _secret(secret: Secret, where: _Where) -> Statement:
    name = secret.name
    if secret.source == "ssm":
        if name.startswith("arn:"):
            return _allow("ssm", ["GetParameter"], ":".join(name.split(":")[:6]))
        path = name.partition(":")[0].lstrip("/")  # without its version or label
        return _allow("ssm", ["GetParameter"], where.arn("ssm", f"parameter/{path}"))
    name = name.partition("#")[0]
    # A secret's ARN ends in six random characters, which a reference may leave out.
    if name.startswith("arn:"):
        return _allow("secretsmanager", ["GetSecretValue"], name, f"{name}-??????")
    arn = where.arn("secretsmanager", f"secret:{name}-??????")
    return _allow("secretsmanager", ["GetSecretValue"], arn)


def _gate(
    entry: GateEntry, step: Step, template: Template | None, where: _Where
) -> Iterator[Statement]:
    # Load balancers' Describe calls take no resource, and composite alarms are listed only for *.
    actions, resource = list(entry.gate.actions), "*"
    if entry.bake and not entry.bake.alarms:
        return
    if entry.resource:
        resource = where.stack(entry.resource.stack or step.stack)
    if entry.queue:
        name = entry.queue.name
        own = template is not None and name in template.resources
        if own or "://" in name:
            actions.remove("sqs:GetQueueUrl")
        resource = _queue_arn(name, step, template if own else None, where)
    if actions:
        yield {"Effect": "Allow", "Action": actions, "Resource": [resource]}


def _queue_arn(name: str, step: Step, template: Template | None, where: _Where) -> str:
    if isinstance(name, Late):
        return where.arn("sqs", "*")
    if "://" in name:
        account, name = name.rstrip("/").split("/")[-2:]
        return _Where(where.partition, account, where.region).arn("sqs", name)
    if template is None:
        return where.arn("sqs", name)
    properties = template.resources[name].get("Properties") or {}
    if not isinstance(properties, dict):
        return where.arn("sqs", "*")
    chosen = step_view(step, template).value(properties.get("QueueName"))
    # CloudFormation shortens both parts of a name that it makes up, so only its start is sure.
    chosen = f"{step.stack[:20]}*" if chosen is None else chosen
    return where.arn("sqs", chosen if isinstance(chosen, str) else "*")


def _step_notes(blueprint: Blueprint, name: str) -> Iterator[str]:
    step = blueprint.steps[name]
    if not step.stack:
        return
    template = blueprint.template_to_send(name)
    kinds = sorted({str(resource.get("Type")) for resource in template.resources.values()})
    needs = [kind for kind in kinds if "::WaitCondition" not in kind]
    needs += ["whatever its macros add"] if template.has_macros else []
    if template.ssm_parameters or template.has_dynamic_references:
        needs.append("the parameters and secrets that the template resolves")
    if needs:
        who = (
            "its service_role" if step.service_role else "this identity, as it has no service_role"
        )
        yield f"Step {name}: CloudFormation acts as {who}. Also allow: {', '.join(needs)}."
    if isinstance(step.service_role, Late):
        yield f"Step {name}: its service_role is known only later, so narrow iam:PassRole by hand."
    if any(secret.source != "env" for secret in _secrets(step)):
        yield "A secret under a KMS key of your own also needs kms:Decrypt on that key."


def _merged(statements: Iterable[Statement]) -> list[Statement]:
    """One statement for each set of actions of a service that share resources and a condition."""
    reach: dict[tuple[str, str], set[str]] = defaultdict(set)
    for statement in statements:
        condition = json.dumps(statement.get("Condition", {}), sort_keys=True)
        for action in statement["Action"]:
            reach[action, condition].update(statement["Resource"])
    grouped: dict[tuple[str, tuple[str, ...], str], list[str]] = defaultdict(list)
    for (action, condition), resources in sorted(reach.items()):
        narrowest = ("*",) if "*" in resources else tuple(sorted(resources))
        grouped[action.partition(":")[0], narrowest, condition].append(action)
    return [
        {"Effect": "Allow", "Action": actions, "Resource": list(resources)}
        | ({"Condition": json.loads(condition)} if condition != "{}" else {})
        for (_, resources, condition), actions in grouped.items()
    ]
