"""EC2's calls about instances, their tags and launch templates."""

import base64
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any

from phasegate.sandbox.cloud import Region, action
from phasegate.sandbox.fleet.console import has_latest_output
from phasegate.sandbox.fleet.instances import Instance, instances_in
from phasegate.sandbox.fleet.launches import Launch, find_template, launch_templates_in
from phasegate.sandbox.wire import AwsError, Json, model, page


def addresses(instance: Instance) -> dict[str, str]:
    return {
        "PrivateIp": instance.private_ip,
        "PrivateDnsName": f"ip-{instance.private_ip.replace('.', '-')}.sandbox.invalid",
        "PublicIp": f"203.0.113.{instance.number % 256}",
        "PublicDnsName": f"{instance.id}.sandbox.invalid",
    }


def _find(region: Region, ids: list[str]) -> list[Instance]:
    if unknown := [wanted for wanted in ids if wanted not in instances_in(region)]:
        message = f"The instance ID '{unknown[0]}' does not exist"
        raise AwsError(message, "InvalidInstanceID.NotFound")
    return [instances_in(region)[wanted] for wanted in ids]


def _check_filters(params: Json) -> None:
    """The limit is on the values of all the request's filters together."""
    if sum(len(one.get("Values", [])) for one in params.get("Filters", [])) > 200:
        message = "The maximum number of filter values specified on a single call is 200"
        raise AwsError(message, "FilterLimitExceeded")


def _matches_filters(params: Json, facts: Mapping[str, str], tags: Mapping[str, str]) -> bool:
    for one in params.get("Filters", []):
        name = one["Name"]
        if name not in facts and not name.startswith("tag:"):
            raise AwsError(
                f"The sandbox does not model the filter {name}.", "InvalidParameterValue"
            )
        value = facts.get(name, tags.get(name.removeprefix("tag:")))
        wanted = one.get("Values", [])
        patterns = (text for text in wanted if "*" in text or "?" in text)
        if value is None:
            return False
        if value not in wanted and not any(fnmatchcase(value, pattern) for pattern in patterns):
            return False
    return True


def _describe(instance: Instance) -> Json:
    running = instance.state == "running"
    address = addresses(instance) if running else {}
    return {
        "InstanceId": instance.id,
        "ImageId": instance.launch.image,
        "InstanceType": instance.type,
        "LaunchTime": instance.launched,
        "State": {"Code": 16 if running else 48, "Name": instance.state},
        "Placement": {"AvailabilityZone": instance.zone},
        "PrivateIpAddress": address.get("PrivateIp"),
        "PrivateDnsName": address.get("PrivateDnsName"),
        "PublicIpAddress": address.get("PublicIp"),
        "PublicDnsName": address.get("PublicDnsName"),
        "Tags": [{"Key": key, "Value": value} for key, value in instance.tags.items()],
    }


@action("ec2", "DescribeInstances")
def describe_instances(region: Region, params: Json) -> Json:
    _check_filters(params)
    matching = [
        one
        for one in _find(region, params.get("InstanceIds") or list(instances_in(region)))
        if _matches_filters(
            params, {"instance-id": one.id, "instance-state-name": one.state}, one.tags
        )
    ]
    found, token = page(matching, params, params.get("MaxResults", 1000))
    reservations = [
        {"ReservationId": f"r{one.id[1:]}", "Instances": [_describe(one)]} for one in found
    ]
    return {"Reservations": reservations, "NextToken": token}


@action("ec2", "GetConsoleOutput")
def get_console_output(region: Region, params: Json) -> Json:
    (instance,) = _find(region, [params["InstanceId"]])
    is_latest = bool(params.get("Latest"))
    if is_latest and not has_latest_output(instance.type):
        message = "The instance type does not support retrieving the latest console output."
        raise AwsError(message, "UnsupportedOperation")
    output = instance.console.output(is_whole=is_latest or instance.state == "terminated")
    return {"InstanceId": instance.id, "Output": base64.b64encode(output).decode() or None}


@action("ec2", "TerminateInstances")
def terminate_instances(region: Region, params: Json) -> Json:
    instances = _find(region, params.get("InstanceIds", []))
    for instance in instances:
        instance.terminate()  # Its group finds out through a health check.
    state = {"Code": 48, "Name": "terminated"}
    return {
        "TerminatingInstances": [{"InstanceId": i.id, "CurrentState": state} for i in instances]
    }


@action("ec2", "CreateTags")
def create_tags(region: Region, params: Json) -> Json:
    tags = {tag["Key"]: tag.get("Value", "") for tag in params.get("Tags", [])}
    for key, value in tags.items():
        if key.startswith("aws:") or len(key) > 127 or len(value) > 256:
            raise AwsError(f"Tag {key} is reserved or too long.", "InvalidParameterValue")
    for instance in _find(region, params.get("Resources", [])):
        if sum(not key.startswith("aws:") for key in instance.tags | tags) > 50:
            raise AwsError("A resource can have at most 50 tags.", "TagLimitExceeded")
        instance.tags.update(tags)
    return {}


@action("ec2", "DeleteTags")
def delete_tags(region: Region, params: Json) -> Json:
    for instance in _find(region, params.get("Resources", [])):
        for tag in params.get("Tags", [{"Key": key} for key in instance.tags]):
            held = instance.tags.get(tag["Key"])
            if tag.get("Value", held) == held and not tag["Key"].startswith("aws:"):
                instance.tags.pop(tag["Key"], None)
    return {}


@action("ec2", "DescribeTags")
def describe_tags(region: Region, params: Json) -> Json:
    _check_filters(params)
    # For speed, the `key` filter goes first. It rules out most tags before any is compared with
    # a long list of instance ids.
    by_key_first = sorted(params.get("Filters", []), key=lambda one: one["Name"] != "key")
    params = params | {"Filters": by_key_first}
    matching = [
        {"ResourceId": one.id, "ResourceType": "instance", "Key": key, "Value": value}
        for one in instances_in(region).values()
        for key, value in one.tags.items()
        if _matches_filters(
            params,
            {"resource-id": one.id, "resource-type": "instance", "key": key, "value": value},
            {key: value},
        )
    ]
    tags, token = page(matching, params, params.get("MaxResults", 1000))
    return {"Tags": tags, "NextToken": token}


@action("ec2", "DescribeLaunchTemplates")
def describe_launch_templates(region: Region, params: Json) -> Json:
    named = [
        find_template(region, {key: wanted})
        for key in ("LaunchTemplateId", "LaunchTemplateName")
        for wanted in params.get(f"{key}s", [])
    ]
    described = [
        {
            "LaunchTemplateId": template.id,
            "LaunchTemplateName": template.name,
            "DefaultVersionNumber": template.default,
            "LatestVersionNumber": len(template.versions),
        }
        for template in named or launch_templates_in(region).values()
    ]
    return {"LaunchTemplates": described}


@action("ec2", "CreateLaunchTemplateVersion")
def create_launch_template_version(region: Region, params: Json) -> Json:
    template, source = find_template(region, params), params.get("SourceVersion")
    inherited = template.version(source).data if source else {}
    launch = template.add_version(inherited | params.get("LaunchTemplateData", {}))
    created = {"LaunchTemplateId": template.id, "VersionNumber": launch.version}
    return {"LaunchTemplateVersion": created}


@action("ec2", "ModifyLaunchTemplate")
def modify_launch_template(region: Region, params: Json) -> Json:
    template = find_template(region, params)
    template.default = template.version(params["DefaultVersion"]).version
    return {"LaunchTemplate": {"DefaultVersionNumber": template.default}}


@action("ec2", "DescribeLaunchTemplateVersions")
def describe_launch_template_versions(region: Region, params: Json) -> Json:
    template = find_template(region, params)
    versions = [template.version(wanted) for wanted in params.get("Versions", [])]
    found, token = page(versions or template.versions[::-1], params, params.get("MaxResults", 200))
    shape = model("ec2").shape_for("ResponseLaunchTemplateData")

    def describe(launch: Launch) -> Json:
        return {
            "LaunchTemplateId": template.id,
            "LaunchTemplateName": template.name,
            "VersionNumber": launch.version,
            "DefaultVersion": launch.version == template.default,
            "CreateTime": launch.created,
            "LaunchTemplateData": _fit_to_shape(shape, launch.data),
        }

    return {"LaunchTemplateVersions": [describe(launch) for launch in found], "NextToken": token}


def _fit_to_shape(shape: Any, value: Any) -> Any:
    """Drop the CloudFormation properties that the shape of the API's reply does not have."""
    if shape.type_name == "structure":
        members = shape.members
        return {
            key: _fit_to_shape(members[key], part) for key, part in value.items() if key in members
        }
    return (
        [_fit_to_shape(shape.member, part) for part in value]
        if shape.type_name == "list"
        else value
    )
