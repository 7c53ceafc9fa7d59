"""What an instance is allowed to do, and the role that gets it."""

from typing import Any

from phasegate.blueprints.bootstrap import names
from phasegate.blueprints.bootstrap.model import Bootstrap
from phasegate.blueprints.bootstrap.target import (
    BootstrapError,
    BootstrapTarget,
    condition_of,
    launch_template_of,
    named_resource,
)
from phasegate.blueprints.cfn.data import Json, dig
from phasegate.blueprints.cfn.place import Place
from phasegate.blueprints.cfn.types import IAM_POLICY, IAM_ROLE, INSTANCE_PROFILE, LAUNCH_TEMPLATE
from phasegate.blueprints.iam import Statement, allow, allow_secret, policy_document
from phasegate.blueprints.language.values import Secret

_OWN_PLACE = Place("${AWS::Partition}", "${AWS::AccountId}", "${AWS::Region}")
_HEALTH_ACTIONS = {
    "TargetGroupARNs": "elasticloadbalancing:DescribeTargetHealth",
    "LoadBalancerNames": "elasticloadbalancing:DescribeInstanceHealth",
}


def grant_access(resources: Json, target: BootstrapTarget, bootstrap: Bootstrap) -> Json:
    """The IAM resources to add. A target with no instance profile is edited to use a new one."""
    new: Json = {}
    if profile := _profile(resources, target):
        roles = _roles(resources, profile, bootstrap)
    else:
        # The launch template refers to the profile, and may exist where its group does not. So
        # the profile takes the launch template's Condition.
        condition = condition_of(resources[target.carrier])
        roles = [bootstrap.role or {"Ref": names.added(target.name, "Role")}]
        if not bootstrap.role:
            new[names.added(target.name, "Role")] = _role() | condition
        name = names.added(target.name, "Profile")
        new[name] = {"Type": INSTANCE_PROFILE, "Properties": {"Roles": roles}} | condition
        by_arn = resources[target.carrier]["Type"] == LAUNCH_TEMPLATE
        reference = {"Arn": {"Fn::GetAtt": [name, "Arn"]}} if by_arn else {"Ref": name}
        target.launch_data(resources)["IamInstanceProfile"] = reference
    statements = _statements(resources[target.name], target.name, bootstrap)
    # A policy's name must be unique within its role. A role from outside the template may be
    # shared by several stacks, even by stacks of one name in several regions.
    policy = f"phasegate-${{AWS::Region}}-${{AWS::StackName}}-{target.name}"
    new[names.added(target.name, "Policy")] = {
        "Type": IAM_POLICY,
        **condition_of(resources[target.name]),
        "Properties": {
            "PolicyName": {"Fn::Sub": policy},
            "Roles": roles,
            "PolicyDocument": policy_document(statements),
        },
    }
    return new


def _profile(resources: Json, target: BootstrapTarget) -> Any:
    """How the template refers to the target's instance profile. It is falsy if there is none."""
    data = target.launch_data(resources)
    inherited = launch_template_of(resources, data.get("LaunchTemplate"))
    path = ("Properties", "LaunchTemplateData", "IamInstanceProfile")
    profile = data.get("IamInstanceProfile") or dig(resources, inherited or "", *path)
    if not profile and not inherited and (outside := data.get("LaunchTemplate")):
        # A launch template from another stack may have a profile, which a new one would override.
        return outside
    return dig(profile, "Arn") or dig(profile, "Name") or profile


def _roles(resources: Json, profile: Any, bootstrap: Bootstrap) -> Any:
    declared = named_resource(resources, profile, INSTANCE_PROFILE) or ""
    if roles := dig(resources, declared, "Properties", "Roles"):
        return roles
    if bootstrap.role:
        return [bootstrap.role]
    raise BootstrapError(
        "its instance profile is not in this template, so its role is not known",
        "Give the role's name as 'role'.",
    )


def _role() -> Json:
    trust = {
        "Effect": "Allow",
        "Principal": {"Service": "ec2.amazonaws.com"},
        "Action": "sts:AssumeRole",
    }
    document = policy_document([trust])
    return {"Type": IAM_ROLE, "Properties": {"AssumeRolePolicyDocument": document}}


def _arn(service: str, resource: str) -> Json:
    return {"Fn::Sub": _OWN_PLACE.arn(service, resource)}


def _statements(resource: Json, name: str, bootstrap: Bootstrap) -> list[Statement]:
    latches = _arn("ssm", "parameter" + names.latch_path("${AWS::StackName}", name, "*"))
    tags = [names.SIGNAL_TAG, names.GENERATION_TAG, names.TIMES_TAG, names.REASON_TAG]
    # IAM has no dependable condition for an instance tagging only itself, so a group's instances
    # may tag each other.
    peers = {
        "StringEquals": {
            "ec2:ResourceTag/aws:cloudformation:stack-id": {"Ref": "AWS::StackId"},
            "ec2:ResourceTag/aws:cloudformation:logical-id": name,
        },
        "ForAllValues:StringEquals": {"aws:TagKeys": tags},
    }
    statements = [
        allow(["cloudformation:SignalResource"], {"Ref": "AWS::StackId"}),
        allow(["ssm:GetParameter"], latches),
        allow(["ec2:CreateTags"], _arn("ec2", "instance/*"), condition=peers),
    ]
    for secret in bootstrap.env.values():
        if isinstance(secret, Secret):
            statement = allow_secret(secret.source, secret.name, _arn)
            if statement not in statements:
                statements.append(statement)
    for key, action in _HEALTH_ACTIONS.items():
        if bootstrap.wait_for_health and dig(resource, "Properties", key):
            statements.append(allow([action], "*"))  # These cannot be limited to a resource.
    return statements
