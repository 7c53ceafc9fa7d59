"""What the engine needs to be allowed in order to roll a step's groups."""

from typing import Any

from phasegate.blueprints.cfn.types import GROUP
from phasegate.blueprints.cfn.update_policy import policy_kind
from phasegate.blueprints.language.blueprint import Blueprint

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
    view = blueprint.view(step)
    refreshed = [name for name in blueprint.generated(step) if policy_kind(view, name) == "refresh"]
    with_env = [name for name, bootstrap in settings.bootstrap.items() if bootstrap.env]
    rolled = sorted(
        {*settings.rollout, *refreshed, *(set(with_env) & set(template.of_type(GROUP)))}
    )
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
    if refreshed or any(policy_kind(view, name) for name in settings.rollout):
        stack = f"arn:{partition}:cloudformation:{region}:{account}:stack/{settings.stack}/*"
        found.append(_allow(["cloudformation:SignalResource"], [stack]))
    return found


def _allow(actions: list[str], resources: list[str]) -> dict[str, Any]:
    return {"Effect": "Allow", "Action": list(actions), "Resource": resources}
