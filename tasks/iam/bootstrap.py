"""What phasegate itself must be allowed to do for a step's generated bootstrap."""

from typing import Any

from phasegate.blueprints.bootstrap.names import release_path
from phasegate.blueprints.language.blueprint import Blueprint


def statements(
    blueprint: Blueprint, step: str, *, partition: str, account: str, region: str
) -> list[dict[str, Any]]:
    if not blueprint.generated(step):
        return []
    path = release_path(blueprint.steps[step].stack)
    folder = f"arn:{partition}:ssm:{region}:{account}:parameter{path}"
    releases = ["DeleteParameters", "GetParameter", "GetParametersByPath", "PutParameter"]
    return [
        {
            "Effect": "Allow",
            "Action": [f"ssm:{action}" for action in releases],
            "Resource": [folder, f"{folder}/*"],
        },
        {
            "Effect": "Allow",
            "Action": ["autoscaling:DescribeAutoScalingGroups", "ec2:DescribeInstances"],
            "Resource": ["*"],
        },
    ]
