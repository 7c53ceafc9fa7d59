"""The IAM permissions that the engine needs to roll a step's groups."""

from phasegate.blueprints.cfn.data import dig
from phasegate.blueprints.cfn.place import Place
from phasegate.blueprints.cfn.template import Template
from phasegate.blueprints.cfn.types import GROUP, SCHEDULED_ACTION
from phasegate.blueprints.iam import Statement, allow
from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.blueprints.language.roll_owner import roll_owner

# AWS offers no way to limit these to a resource.
_READS = [
    "autoscaling:DescribeAutoScalingGroups",
    "autoscaling:DescribeInstanceRefreshes",
    "autoscaling:DescribeLaunchConfigurations",
    "autoscaling:DescribeLifecycleHooks",
    "autoscaling:DescribeScheduledActions",
    "ec2:DescribeInstances",
    "ec2:DescribeLaunchTemplateVersions",
    "elasticloadbalancing:DescribeInstanceHealth",
    "elasticloadbalancing:DescribeTargetHealth",
]
_CHANGES = [
    "autoscaling:CompleteLifecycleAction",
    "autoscaling:CreateOrUpdateTags",
    "autoscaling:DeleteTags",
    "autoscaling:ResumeProcesses",
    "autoscaling:SetInstanceHealth",
    "autoscaling:SuspendProcesses",
    "autoscaling:TerminateInstanceInAutoScalingGroup",
    "autoscaling:UpdateAutoScalingGroup",
]


def statements(
    blueprint: Blueprint, step: str, *, partition: str, account: str, region: str
) -> list[Statement]:
    settings, template = blueprint.steps[step], blueprint.templates.get(step)
    if template is None or not (settings.rollout or template.of_type(GROUP)):
        return []
    view, generated = blueprint.view(step), blueprint.generated(step)
    nested = [name for name in settings.rollout if "." in name]
    owners = {
        name: roll_owner(view, name, settings.rollout.get(name), generated.get(name))
        for name in (*settings.rollout, *generated)
    }
    rolled = {name for name, owner in owners.items() if owner.rollout}
    # The UpdatePolicy may depend on a parameter whose value in the stack is not the one seen here.
    # So a group with `env` may be left for phasegate to roll, whoever owns it now.
    rolled |= {
        name for name in template.of_type(GROUP) if name in generated and generated[name].env
    }
    place, lattice = Place(partition, account, region), []
    groups = template.of_type(GROUP)
    # A schedule is held back during CloudFormation's roll, with a batch's own calls.
    if template.of_type(SCHEDULED_ACTION):
        rolled |= {name for name in groups if "UpdatePolicy" in template.resources[name]}
    if nested or any(
        dig(template.resources, name, "Properties", "TrafficSources") for name in groups
    ):
        lattice = [allow(["vpc-lattice:ListTargets"], place.arn("vpc-lattice", "targetgroup/*"))]
    if not rolled:
        return [allow(_READS, "*"), *lattice]
    patterns = {_name_pattern(template, name, settings.stack) for name in rolled}
    arns = [
        place.arn("autoscaling", f"autoScalingGroup:*:autoScalingGroupName/{pattern}")
        for pattern in sorted(patterns)
    ]
    needed = [allow([*_READS, "ec2:DescribeTags"], "*"), allow(_CHANGES, *arns), *lattice]
    if any(one.keep_failed for one in settings.rollout.values()):
        needed.append(allow(["autoscaling:DetachInstances"], *arns))
    if any(one.rollout and (one.policy or one.rollout.take_over) for one in owners.values()):
        stack = place.arn("cloudformation", f"stack/{settings.stack}/*")
        needed.append(allow(["cloudformation:SignalResource"], stack))
    if nested:  # Whether it has an UpdatePolicy may be hidden in S3.
        stacks = place.arn("cloudformation", f"stack/{settings.stack}-*/*")
        needed.append(allow(["cloudformation:SignalResource"], stacks))
    return needed


def _name_pattern(template: Template, group: str, stack: str) -> str:
    """An IAM pattern that is sure to match the group's physical name."""
    chosen = dig(template.resources, group, "Properties", "AutoScalingGroupName")
    if isinstance(chosen, str):
        return chosen
    if chosen or "." in group:
        return "*"
    # A name that CloudFormation generates starts with the stack's name, which it may shorten.
    return f"{stack[:50]}*"
