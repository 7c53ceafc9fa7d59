"""The IAM permissions that the engine needs for a step's generated bootstrap."""

from phasegate.blueprints.bootstrap.names import latch_path
from phasegate.blueprints.cfn.place import Place
from phasegate.blueprints.iam import Statement, allow
from phasegate.blueprints.language.blueprint import Blueprint

_LATCH_ACTIONS = (
    "ssm:DeleteParameters",
    "ssm:GetParameter",
    "ssm:GetParametersByPath",
    "ssm:PutParameter",
)
# AWS offers no way to limit these to a resource.
_READS = ("autoscaling:DescribeAutoScalingGroups", "ec2:DescribeInstances")


def statements(
    blueprint: Blueprint, step: str, *, partition: str, account: str, region: str
) -> list[Statement]:
    if not blueprint.generated(step):
        return []
    path = latch_path(blueprint.steps[step].stack)
    latches = Place(partition, account, region).arn("ssm", f"parameter{path}")
    return [allow(_LATCH_ACTIONS, latches, f"{latches}/*"), allow(_READS, "*")]
