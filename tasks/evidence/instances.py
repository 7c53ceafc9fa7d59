"""Reads of instances and groups that need no roll. EC2 still lists an instance that has gone."""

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


def failed_launches(aws: Aws, group: str, since: float) -> list[str]:
    """Why launches failed, newest first. A failed launch shows only as a scaling activity."""
    reply = aws.call(
        "autoscaling",
        "describe_scaling_activities",
        AutoScalingGroupName=group,
        IncludeDeletedGroups=True,
    )
    return [
        one.get("StatusMessage", "no reason given").rstrip(".")
        for one in reply["Activities"]
        if one["StatusCode"] in ("Failed", "Cancelled")
        and one.get("Description", "").startswith("Launching")
        and one["StartTime"].timestamp() >= since
    ]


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
