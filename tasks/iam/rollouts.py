"""What the engine needs to be allowed in order to roll a step's groups."""

from typing import Any

from phasegate.blueprints.cfn.types import GROUP
from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.blueprints.language.roll_owner import roll_owner

# AWS offers no way to limit these to a resource.
_READS = [
    "autoscaling:DescribeAutoScalingGroups",
    "autoscaling:DescribeInstanceRefreshes",
    "elasticloadbalancing:DescribeInstanceHealth",
    "elasticloadbalancing:DescribeTargetHealth",
]
_ROLLOUT_READS = [
    "autoscaling:DescribeLaunchConfigurations",
    "autoscaling:DescribeScalingActivities",
    "ec2:DescribeInstances",
    "ec2:DescribeLaunchTemplateVersions",
    "ec2:DescribeTags",
]
_CHANGES = [
    "autoscaling:ResumeProcesses",
    "autoscaling:SetInstanceHealth",
    "autoscaling:SuspendProcesses",
    "autoscaling:TerminateInstanceInAutoScalingGroup",
    "autoscaling:UpdateAutoScalingGroup",
]


def statements(
    blueprint: Blueprint, step: str, *, partition: str, account: str, region: str
) -> list[dict[str, Any]]:
    settings, template = blueprint.steps[step], blueprint.templates.get(step)
    if template is None or not (settings.rollout or template.of_type(GROUP)):
        return []
    view, generated = blueprint.view(step), blueprint.generated(step)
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
    found = [_allow(sorted(_READS + (_ROLLOUT_READS if rolled else [])), ["*"])]

    def group_arn(name: str) -> str:
        properties = template.resources.get(name, {}).get("Properties") or {}
        chosen = properties.get("AutoScalingGroupName")
        # CloudFormation starts a name of its own making with the stack's, which it may shorten.
        pattern = (
            chosen if isinstance(chosen, str) else "*" if chosen else f"{settings.stack[:50]}*"
        )
        resource = f"autoScalingGroup:*:autoScalingGroupName/{pattern}"
        return f"arn:{partition}:autoscaling:{region}:{account}:{resource}"

    if rolled:
        found.append(_allow(_CHANGES, sorted(set(map(group_arn, rolled)))))
    if any(owner.policy and owner.rollout for owner in owners.values()):
        stack = f"arn:{partition}:cloudformation:{region}:{account}:stack/{settings.stack}/*"
        found.append(_allow(["cloudformation:SignalResource"], [stack]))
    return found


def _allow(actions: list[str], resources: list[str]) -> dict[str, Any]:
    return {"Effect": "Allow", "Action": list(actions), "Resource": resources}
