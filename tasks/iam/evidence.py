"""The IAM permissions for finding out why an instance failed, and for `keep_failed`."""

from collections.abc import Iterator

from phasegate.blueprints.cfn.place import Place
from phasegate.blueprints.cfn.types import GROUP, INSTANCE
from phasegate.blueprints.iam import Statement, allow
from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.tasks.evidence.kept_instances import KEPT_TAG

_OF_GROUPS = (
    "autoscaling:DescribeAutoScalingGroups",
    "autoscaling:DescribeScalingActivities",
    "elasticloadbalancing:DescribeInstanceHealth",
    "elasticloadbalancing:DescribeTargetHealth",
)


def statements(blueprint: Blueprint, name: str, place: Place) -> Iterator[Statement]:
    step, instances = blueprint.steps[name], place.arn("ec2", "instance/*")
    family = blueprint.package(name).family if name in blueprint.templates else ()
    templates = [one.template for one in family]
    has_health_gate = any(one.target_health or one.instance_health for one in step.gates)
    # A template in S3 has not been read, and may have anything.
    may_have_groups = step.rollout or has_health_gate or name in blueprint.unread_templates
    has_groups = may_have_groups or any(one.of_type(GROUP) for one in templates)
    if has_groups or any(one.of_type(INSTANCE) for one in templates):
        yield allow(["ec2:DescribeInstances", *(_OF_GROUPS if has_groups else ())], "*")
        yield allow(["ec2:GetConsoleOutput"], instances)
    if any(one.keep_failed for one in step.rollout.values()):
        of_stack = {
            "StringLike": {"aws:ResourceTag/aws:cloudformation:stack-name": step.stack},
            "ForAllValues:StringEquals": {"aws:TagKeys": [KEPT_TAG]},
        }
        yield allow(["ec2:CreateTags"], instances, condition=of_stack)
        is_kept = {"StringLike": {f"aws:ResourceTag/{KEPT_TAG}": f"{step.stack}/*"}}
        yield allow(["ec2:TerminateInstances"], instances, condition=is_kept)
