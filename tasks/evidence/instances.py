"""Finding instances through EC2, which still lists one that has left its group."""

from collections.abc import Mapping, Sequence
from typing import Any

from phasegate.tasks.aws.client import Aws
from phasegate.tasks.rollouts.facts import Group

GROUP_TAG = "aws:autoscaling:groupName"


def find_instances(aws: Aws, filters: Mapping[str, Sequence[str]]) -> list[dict[str, Any]]:
    named = [{"Name": name, "Values": list(values)} for name, values in filters.items()]
    reservations = aws.items("ec2", "describe_instances", "Reservations", Filters=named)
    return [one for reservation in reservations for one in reservation["Instances"]]


def tags_of(instance: Mapping[str, Any]) -> dict[str, str]:
    return {tag["Key"]: tag["Value"] for tag in instance.get("Tags", [])}


def group_named(aws: Aws, name: str) -> Group | None:
    """None if there is no such group, or if the name is empty."""
    if not name:
        return None
    found = aws.items(
        "autoscaling",
        "describe_auto_scaling_groups",
        "AutoScalingGroups",
        AutoScalingGroupNames=[name],
    )
    return Group.from_reply(found[0]) if found else None
