"""Builds the IAM policy that each role of a blueprint needs for the engine's own calls."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from phasegate.blueprints.arns import Arn
from phasegate.blueprints.cfn.cross_stack import stack_outputs
from phasegate.blueprints.cfn.physical_names import IDENTIFIED_BY
from phasegate.blueprints.cfn.place import Place
from phasegate.blueprints.cfn.template import Template
from phasegate.blueprints.cfn.view import TemplateView
from phasegate.blueprints.gates.entry import GateEntry
from phasegate.blueprints.iam import Statement, actions_of, allow, allow_secret, policy_document
from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.blueprints.language.lookups import Lookup
from phasegate.blueprints.language.model import Step
from phasegate.blueprints.language.step_view import step_values, step_view
from phasegate.blueprints.language.values import Late, Secret
from phasegate.blueprints.packaging.package import KEY_PREFIX, default_bucket
from phasegate.blueprints.rehearsal.copy import ANY_COPY, make_copy
from phasegate.blueprints.s3_addresses import s3_object
from phasegate.tasks.actions.ledger import blueprint_folder
from phasegate.tasks.bootstrap.secrets import secrets_to_review
from phasegate.tasks.iam import bootstrap, drift, evidence, queue_policies, rollouts
from phasegate.tasks.run.notifier import secrets_region
from phasegate.tasks.stacks.uploads import INLINE_LIMIT

_READ_STACK = actions_of(
    "cloudformation", "DescribeStackEvents", "DescribeStacks", "GetTemplate", "ListStackResources"
)
_READ_CHANGE_SET = actions_of("cloudformation", "DescribeChangeSet", "DescribeEvents")
_CHANGE_STACK = actions_of(
    "cloudformation",
    "CreateChangeSet",
    "DeleteChangeSet",
    "DeleteStack",
    "ExecuteChangeSet",
    "ListChangeSets",
)
_UNDO_UPDATE = actions_of(
    "cloudformation", "CancelUpdateStack", "ContinueUpdateRollback", "RollbackStack"
)
_OWN_BUCKET = actions_of(
    "s3", "CreateBucket", "DeleteBucket", "ListBucket", "PutBucketPublicAccessBlock",
    "PutEncryptionConfiguration",
)  # fmt: skip
_USE_OBJECTS = actions_of("s3", "DeleteObject", "GetObject", "PutObject")
_LIST_SNAPSHOTS = {
    "rds": "rds:DescribeDBSnapshots",
    "rds_cluster": "rds:DescribeDBClusterSnapshots",
    "ebs": "ec2:DescribeSnapshots",
    "backup": "backup:ListRecoveryPointsByResource",
}
_TO_CLOUDFORMATION = {"StringEquals": {"iam:PassedToService": "cloudformation.amazonaws.com"}}
# From this many stacks on, the engine reads them in one listing.
_LISTED_FROM = 4
_LONGEST_POLICY = 6144
_PARTITIONS = {"cn-": "aws-cn", "us-gov-": "aws-us-gov", "eusc-": "aws-eusc"}


@dataclass(frozen=True)
class Permissions:
    """Both mappings are by role ARN, and the key None stands for the caller."""

    policies: dict[str | None, dict[str, Any]]
    # What each policy leaves out, for the user to add.
    notes: dict[str | None, list[str]]


def permissions(
    deployed: Blueprint | None, rehearsed: Blueprint | None, *, account: str, region: str
) -> Permissions:
    """What it takes to deploy one blueprint and rehearse the other. Account and region may be *."""
    copy = make_copy(rehearsed, ANY_COPY) if rehearsed else None
    needed: dict[str | None, list[Statement]] = defaultdict(list)
    notes: dict[str | None, list[str]] = defaultdict(list)
    needed[None].append(allow(["sts:GetCallerIdentity"], "*"))
    for blueprint in filter(None, (deployed, copy)):
        callers = _place(Step(region=secrets_region(blueprint)), account, region)
        urls = (entry.url for entry in blueprint.notify if entry.url.source != "env")
        needed[None] += [_secret(url, callers) for url in urls]
        if blueprint is deployed:
            for step, statements in _wave(blueprint, account, region):
                needed[step.role_arn] += statements
        for name, step in blueprint.steps.items():
            place = _place(step, account, region)
            needed[step.role_arn] += _step(blueprint, name, place, is_copy=blueprint is copy)
            notes[step.role_arn] += _step_notes(blueprint, name)
            if step.stack and blueprint is not copy:
                notes[step.role_arn].append(drift.NOTE)
            needed[None] += _state(blueprint.state, place)
            roles = [step.role_arn]
            for _, lookup in step.unread():
                reader = step.as_reader_of(lookup)
                needed[reader.role_arn] += _lookup(lookup, _place(reader, account, region))
                roles.append(reader.role_arn)
            for role in filter(None, roles):
                needed[None].append(allow(["sts:AssumeRole"], role))
                notes[None].append(f"{role} needs a policy of its own. Print it with --role.")
    documents = {role: policy_document(_merged(statements)) for role, statements in needed.items()}
    for identity, document in documents.items():
        if (size := len(json.dumps(document, separators=(",", ":")))) > _LONGEST_POLICY:
            notes[identity].append(
                f"It has {size:,} characters, and a managed policy holds {_LONGEST_POLICY:,}. "
                "Split its statements over several, or replace stack names with a common prefix."
            )
    return Permissions(documents, {role: list(dict.fromkeys(notes[role])) for role in documents})


def _place(step: Step, account: str, region: str) -> Place:
    region = step.region or region
    if step.role_arn:
        role = Arn.parse(step.role_arn)
        return Place(role.partition, role.account, region)
    by_region = (name for start, name in _PARTITIONS.items() if region.startswith(start))
    return Place(next(by_region, "aws"), account, region)


def _stack_arn(place: Place, name: str) -> str:
    return name if name.startswith("arn:") else place.arn("cloudformation", f"stack/{name}/*")


def _wave(
    blueprint: Blueprint, account: str, region: str
) -> Iterator[tuple[Step, list[Statement]]]:
    """Each gate's needs, with the step in whose place it looks."""
    for entry in blueprint.wave.gates if blueprint.wave else ():
        holder = blueprint.host_of(entry.gate)
        step = blueprint.steps[holder] if holder else blueprint.wave_place
        place = _place(step, account, region)
        statements = list(_gate(entry, step, blueprint.templates.get(holder), place))
        if entry.bake and entry.bake.alarms:
            statements.append(allow(["cloudwatch:DescribeAlarmHistory"], "*"))
        yield step, statements


def _step(blueprint: Blueprint, name: str, place: Place, *, is_copy: bool) -> Iterator[Statement]:
    step = blueprint.steps[name]
    between = [] if is_copy else [one for group in step.rollout.values() for one in group.between]
    for entry in (*step.ready, *between):
        yield from _gate(entry, step, blueprint.templates.get(name), place)
    yield from _actions(blueprint, step, place, is_copy=is_copy)
    yield from evidence.statements(blueprint, name, place)
    if not step.stack:
        return
    yield from _stack(step, blueprint.templates.get(name), place, is_copy=is_copy)
    yield allow(["cloudformation:ListStacks"], "*")
    stack_count = sum(1 for other in blueprint.steps.values() if other.stack)
    # A rehearsal finds leftover copies by their tags, which only a listing by DescribeStacks has.
    if is_copy or stack_count >= _LISTED_FROM:
        yield allow(["cloudformation:DescribeStacks"], "*")
    if not is_copy:  # The deployed template may have an export that this one has dropped.
        yield allow(["cloudformation:ListImports"], "*")
    if is_copy and blueprint.generated(name):
        yield allow(["ssm:DescribeParameters"], "*")
    for secret in _stored_secrets(step):
        yield _secret(secret, place)
    if hosted := s3_object(step.hosted_template or ""):
        action = "s3:GetObjectVersion" if hosted.version else "s3:GetObject"
        yield allow([action], place.arn("s3", f"{hosted.bucket}/{hosted.key}"))
        yield allow(["cloudformation:ListExports"], "*")
        yield from _upload(step, place, has_artifacts=False)
    else:
        yield from _template(blueprint, name, place)


def _template(blueprint: Blueprint, name: str, place: Place) -> Iterator[Statement]:
    step, package = blueprint.steps[name], blueprint.package(name)
    template = package.template
    for one in package.family:
        yield from _transforms(one.template, place)
    if "Export" in template.text or "ImportValue" in template.text:
        yield allow(["cloudformation:ListExports"], "*")
    if template.of_type(*IDENTIFIED_BY):
        yield allow(["cloudformation:GetResource"], "*")
    yield from _outputs_read(step, template, place)
    # A path that leads nowhere yet is a build's output, most likely.
    has_artifacts = bool(package.parts or package.problems)
    if step.template_bucket or has_artifacts or len(template.text.encode()) > INLINE_LIMIT:
        yield from _upload(step, place, has_artifacts=has_artifacts)
    partition, account, region = place.partition or "*", place.account or "*", place.region or "*"
    for pattern in (bootstrap, rollouts, queue_policies):
        yield from pattern.statements(
            blueprint, name, partition=partition, account=account, region=region
        )


def _lookup(lookup: Lookup, place: Place) -> Iterator[Statement]:
    """Where a name needs an input that was not given, any name is allowed."""
    if lookup.output:
        stack = "*" if isinstance(lookup.output.stack, Late) else lookup.output.stack
        yield allow(["cloudformation:DescribeStacks"], _stack_arn(place, stack))
    elif source := lookup.latest_snapshot:
        yield allow([call for kind, call in _LIST_SNAPSHOTS.items() if getattr(source, kind)], "*")
    elif lookup.ssm:
        name = "*" if isinstance(lookup.ssm, Late) else lookup.ssm
        # AWS's public parameters belong to no account.
        owner = replace(place, account=None) if name.startswith("/aws/service/") else place
        yield _secret(Secret(secret=f"ssm:{name}"), owner)


def _stack(
    step: Step, template: Template | None, place: Place, *, is_copy: bool
) -> Iterator[Statement]:
    """`template` is None if it is in S3."""
    stack = _stack_arn(place, step.stack)
    yield allow([*_READ_STACK, *_READ_CHANGE_SET, *_CHANGE_STACK], stack)
    if not is_copy:  # A rehearsal's copy is never updated, or checked for drift.
        yield allow(_UNDO_UPDATE, stack)
        yield from drift.statements(stack)
    # A call that names a change set by its ARN may be authorised against that ARN, not the stack's.
    change_sets = place.arn("cloudformation", "changeSet/phasegate-*")
    yield allow(_READ_CHANGE_SET, change_sets)
    if template is None or template.has_nested_stacks or template.has_macros:
        nested = _stack_arn(place, f"{step.stack}-*")
        yield allow([*_READ_STACK, *_READ_CHANGE_SET], nested)
        if not is_copy:
            yield from drift.statements(nested)
    if role := step.service_role:
        if isinstance(role, Late):
            role = place.arn("iam", "role/*")
        yield allow(["iam:PassRole"], role, condition=_TO_CLOUDFORMATION)


def _actions(
    blueprint: Blueprint, step: Step, place: Place, *, is_copy: bool
) -> Iterator[Statement]:
    if step.run and not is_copy:
        calls = actions_of("ssm", "DeleteParameters", "GetParametersByPath", "PutParameter")
        yield allow(calls, place.arn("ssm", f"parameter{blueprint_folder(blueprint)}/*"))
    for secret in (one for action in step.run for one in action.secrets if one.source != "env"):
        yield _secret(secret, place)


def _transforms(template: Template, place: Place) -> Iterator[Statement]:
    for transform in (*template.transforms, *template.inline_transforms):
        if transform.startswith("AWS::"):
            own = replace(place, account="aws")
            arn = own.arn("cloudformation", f"transform/{transform.removeprefix('AWS::')}")
            yield allow(["cloudformation:CreateChangeSet"], arn)


def _outputs_read(step: Step, template: Template, place: Place) -> Iterator[Statement]:
    """For Fn::GetStackOutput. With no service role, CloudFormation reads as this identity."""
    view = TemplateView(template, step_values(step), replace(place, stack=step.stack))
    for wanted in stack_outputs(view):
        if not wanted.role_arn:
            there = replace(place, region=wanted.region or place.region)
            yield allow(["cloudformation:DescribeStacks"], _stack_arn(there, wanted.stack))
        elif not step.service_role:
            yield allow(["sts:AssumeRole"], wanted.role_arn)


def _upload(step: Step, place: Place, *, has_artifacts: bool) -> Iterator[Statement]:
    name = step.template_bucket or default_bucket(place.account or "*", place.region or "*")
    bucket = place.arn("s3", name)
    # CloudFormation reads the uploaded template with the caller's permissions.
    yield allow(_USE_OBJECTS, f"{bucket}/phasegate/templates/*")
    if has_artifacts:
        yield allow(actions_of("s3", "GetObject", "PutObject"), f"{bucket}/{KEY_PREFIX}*")
    yield allow(["s3:GetBucketLocation"] if step.template_bucket else _OWN_BUCKET, bucket)


def _state(url: str | None, place: Place) -> Iterator[Statement]:
    if url:
        name, _, prefix = url.removeprefix("s3://").partition("/")
        bucket = place.arn("s3", name)
        objects = "/".join(filter(None, [bucket, prefix.strip("/"), "*"]))
        yield allow(_USE_OBJECTS, objects)
        # Without ListBucket on the whole bucket, S3 answers AccessDenied for a key that is absent.
        yield allow(["s3:ListBucket"], bucket)


def _stored_secrets(step: Step) -> list[Secret]:
    """The secrets that the engine reads from AWS, and not from its environment."""
    secrets = [value for value in step.parameters.values() if isinstance(value, Secret)]
    return [secret for secret in secrets if secret.source != "env"]


def _secret(secret: Secret, place: Place) -> Statement:
    name = secret.name
    if secret.source == "ssm" and name.startswith("arn:"):
        # IAM matches a parameter's ARN without its version or label.
        arn = Arn.parse(name)
        name = str(arn._replace(resource=arn.resource.partition(":")[0]))
    return allow_secret(secret.source, name, place.arn)


def _gate(
    entry: GateEntry, step: Step, template: Template | None, place: Place
) -> Iterator[Statement]:
    # A load balancer's Describe calls cannot be limited to a resource, and DescribeAlarms returns
    # composite alarms only if it is allowed on *.
    actions, resource = list(entry.gate.actions), "*"
    if entry.bake and not entry.bake.alarms:
        return
    if entry.resource:
        resource = _stack_arn(place, entry.resource.stack or step.stack)
    if entry.queue:
        name = entry.queue.name
        own = template is not None and name in template.resources
        if own or "://" in name:
            actions.remove("sqs:GetQueueUrl")
        resource = _queue_arn(name, step, template if own else None, place)
    if actions:
        yield allow(actions, resource)


def _queue_arn(name: str, step: Step, template: Template | None, place: Place) -> str:
    if isinstance(name, Late):
        return place.arn("sqs", "*")
    if "://" in name:
        account, name = name.rstrip("/").split("/")[-2:]
        return replace(place, account=account).arn("sqs", name)
    if template is None:
        return place.arn("sqs", name)
    properties = template.resources[name].get("Properties") or {}
    if not isinstance(properties, dict):
        return place.arn("sqs", "*")
    chosen = step_view(step, template).value(properties.get("QueueName"))
    # A name that CloudFormation generates starts with the stack's name, which it may shorten.
    chosen = f"{step.stack[:20]}*" if chosen is None else chosen
    return place.arn("sqs", chosen if isinstance(chosen, str) else "*")


def _step_notes(blueprint: Blueprint, name: str) -> Iterator[str]:
    step = blueprint.steps[name]
    if step.run:
        yield f"Step {name}: its actions run as this identity. Also allow what they do."
    if step.hosted_template:
        yield (
            f"Step {name}: its template is in S3, and was not read. This policy lacks what its "
            "resources, macros, bootstrap, rolls and queue policies need. For those, run this on "
            "a blueprint with a local copy."
        )
    if name not in blueprint.templates:
        return
    template = blueprint.template_to_send(name)
    package = blueprint.package(name)
    kinds = sorted(
        {one["Type"] for each in package.family for one in each.template.resources.values()}
    )
    needs = [kind for kind in kinds if "::WaitCondition" not in kind]
    if template.has_macros:
        needs.append("whatever its macros add")
    if package.parts:
        needs.append(f"s3:GetObject on {KEY_PREFIX}* in its bucket")
    if template.reads_stack_outputs:
        needs.append(
            "cloudformation:DescribeStacks on each stack that Fn::GetStackOutput names "
            "(or sts:AssumeRole on its RoleArn)"
        )
    if template.ssm_parameters or template.has_dynamic_references:
        needs.append("the parameters and secrets that the template resolves")
    if needs:
        who = (
            "its service_role" if step.service_role else "this identity, as it has no service_role"
        )
        yield f"Step {name}: CloudFormation acts as {who}. Also allow: {', '.join(needs)}."
    macros = {*template.transforms, *template.inline_transforms}
    if custom := sorted(one for one in macros if not one.startswith("AWS::")):
        yield f"Step {name}: allow lambda:InvokeFunction on the function of {', '.join(custom)}."
    if "AWS::Include" in macros:
        yield f"Step {name}: allow s3:GetObject on the files that AWS::Include names."
    if step.service_role:
        yield (
            "A rollback gives a stack its earlier service role back. If a stack has another role "
            "today, allow iam:PassRole on that one too."
        )
    if isinstance(step.service_role, Late):
        yield f"Step {name}: its service_role is known only later, so narrow iam:PassRole by hand."
    if _stored_secrets(step):
        yield "A secret under a KMS key of your own also needs kms:Decrypt on that key."
    if secrets_to_review(step):
        yield (
            f"Step {name}: only its instances need to read the secrets in 'env', so this policy "
            "leaves them out. A plan tries to read them to check their form, and goes on if denied."
        )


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
        allow(actions, *resources, condition=json.loads(condition))
        for (_, resources, condition), actions in grouped.items()
    ]
