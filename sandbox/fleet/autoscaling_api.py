"""Auto Scaling's calls."""

from phasegate.sandbox.cloud import Region, action
from phasegate.sandbox.fleet.groups import PROCESSES, Group, deleted_groups_in, groups_in
from phasegate.sandbox.fleet.instances import Instance
from phasegate.sandbox.fleet.launches import (
    LaunchTemplate,
    launch_configurations_in,
    launch_for,
    launch_templates_in,
    template_reference,
)
from phasegate.sandbox.wire import AwsError, Json, page

_SOURCES = {"LaunchTemplate", "LaunchConfigurationName", "MixedInstancesPolicy"}
_SIZES = {"MinSize", "MaxSize", "DesiredCapacity", "AutoScalingGroupName"}


def find_group(region: Region, params: Json) -> Group:
    name = params["AutoScalingGroupName"]
    if name not in groups_in(region):
        raise AwsError(f"AutoScalingGroup name not found - AutoScalingGroup '{name}' not found")
    return groups_in(region)[name]


def _specification(template: LaunchTemplate, version: object) -> Json:
    return {
        "LaunchTemplateId": template.id,
        "LaunchTemplateName": template.name,
        "Version": str(version),
    }


def _instance(instance: Instance) -> Json:
    launch = instance.launch
    # Once its launch configuration is deleted, an instance no longer names it.
    exists = launch.configuration in launch_configurations_in(instance.region)
    template = _specification(launch.template, launch.version) if launch.template else None
    return {
        "InstanceId": instance.id,
        "InstanceType": instance.type,
        "AvailabilityZone": instance.zone,
        "LifecycleState": instance.lifecycle,
        "HealthStatus": "Unhealthy" if instance.marked_unhealthy else "Healthy",
        "LaunchConfigurationName": launch.configuration if exists else None,
        "LaunchTemplate": template,
        "ProtectedFromScaleIn": instance.protected,
    }


def _launch_source(group: Group) -> Json:
    reference = template_reference(group.properties)
    if reference is None:
        return {"LaunchConfigurationName": group.properties["LaunchConfigurationName"]}
    named = reference.get("LaunchTemplateId") or reference.get("LaunchTemplateName")
    templates = launch_templates_in(group.region).values()
    template = next((one for one in templates if named in (one.id, one.name)), None)
    source = _specification(template, reference.get("Version")) if template else reference
    if mixed := group.properties.get("MixedInstancesPolicy"):
        overrides = [
            {key: override.get(key) for key in ("InstanceType", "WeightedCapacity")}
            for override in mixed["LaunchTemplate"].get("Overrides", [])
        ]
        inner = {"LaunchTemplateSpecification": source, "Overrides": overrides}
        return {"MixedInstancesPolicy": {"LaunchTemplate": inner}}
    return {"LaunchTemplate": source}


def _group(group: Group) -> Json:
    given = group.properties
    owner = {"ResourceId": group.name, "ResourceType": "auto-scaling-group"}
    return _launch_source(group) | {
        "AutoScalingGroupName": group.name,
        "AutoScalingGroupARN": group_arn(group),
        "MinSize": group.minimum,
        "MaxSize": group.maximum,
        "DesiredCapacity": group.desired,
        "DesiredCapacityType": given.get("DesiredCapacityType"),
        "DefaultCooldown": given.get("Cooldown", 300),
        "AvailabilityZones": group.zones,
        "VPCZoneIdentifier": ",".join(given.get("VPCZoneIdentifier", [])),
        "LoadBalancerNames": given.get("LoadBalancerNames", []),
        "TargetGroupARNs": given.get("TargetGroupARNs", []),
        "TrafficSources": [{"Identifier": pool.id, "Type": pool.kind} for pool in group.pools],
        "HealthCheckType": given.get("HealthCheckType", "EC2"),
        "HealthCheckGracePeriod": given.get("HealthCheckGracePeriod", 0),
        "DefaultInstanceWarmup": given.get("DefaultInstanceWarmup"),
        "Instances": [_instance(instance) for instance in group.instances.values()],
        "CreatedTime": group.created,
        "SuspendedProcesses": [{"ProcessName": name} for name in sorted(group.suspended)],
        "WarmPoolConfiguration": group.warm_pool,
        "Tags": [
            owner | {"Key": key, "Value": value, "PropagateAtLaunch": propagate}
            for key, (value, propagate) in group.tags.items()
        ],
    }


def group_arn(group: Group) -> str:
    return group.region.arn("autoscaling", f"autoScalingGroup:0:autoScalingGroupName/{group.name}")


@action("autoscaling", "DescribeAutoScalingGroups")
def describe_groups(region: Region, params: Json) -> Json:
    if "Filters" in params:
        raise AwsError("The sandbox does not model filters on this call.")
    names = params.get("AutoScalingGroupNames") or groups_in(region)
    matching = [groups_in(region)[name] for name in names if name in groups_in(region)]
    groups, token = page(matching, params, min(params.get("MaxRecords", 50), 100))
    return {"AutoScalingGroups": [_group(group) for group in groups], "NextToken": token}


@action("autoscaling", "DescribeAutoScalingInstances")
def describe_instances(region: Region, params: Json) -> Json:
    ids = params.get("InstanceIds", [])
    if len(ids) > 50:
        raise AwsError("The number of instance ids that may be passed in is limited to 50")
    matching = [
        (group, instance)
        for group in groups_in(region).values()
        for instance in group.instances.values()
        if not ids or instance.id in ids
    ]
    found, token = page(matching, params, min(params.get("MaxRecords", 50), 50))
    described = [
        _instance(instance)
        | {
            "AutoScalingGroupName": group.name,
            "HealthStatus": "UNHEALTHY" if instance.marked_unhealthy else "HEALTHY",
        }
        for group, instance in found
    ]
    return {"AutoScalingInstances": described, "NextToken": token}


@action("autoscaling", "DescribeScalingActivities")
def describe_activities(region: Region, params: Json) -> Json:
    deleted = deleted_groups_in(region) if params.get("IncludeDeletedGroups") else {}
    name = params["AutoScalingGroupName"]
    group = groups_in(region).get(name) or deleted.get(name) or find_group(region, params)
    newest_first = group.activities[::-1]
    found, token = page(newest_first, params, min(params.get("MaxRecords", 100), 100))
    return {"Activities": found, "NextToken": token}


@action("autoscaling", "DescribeLaunchConfigurations")
def describe_launch_configurations(region: Region, params: Json) -> Json:
    known = launch_configurations_in(region)
    matching = [known[n] for n in params.get("LaunchConfigurationNames") or known if n in known]
    found, token = page(matching, params, params.get("MaxRecords", 50))
    described = [
        {
            "LaunchConfigurationName": launch.configuration,
            "ImageId": launch.image,
            "InstanceType": launch.instance_type,
            "UserData": launch.data.get("UserData"),
            "KeyName": launch.data.get("KeyName"),
            "SecurityGroups": launch.data.get("SecurityGroups"),
            "IamInstanceProfile": launch.data.get("IamInstanceProfile"),
            "CreatedTime": launch.created,
        }
        for launch in found
    ]
    return {"LaunchConfigurations": described, "NextToken": token}


def _find_member(region: Region, instance_id: str) -> tuple[Group, Instance]:
    for group in groups_in(region).values():
        if instance_id in group.instances:
            return group, group.instances[instance_id]
    raise AwsError(
        f"Instance Id not found - No managed instance found for instance ID: {instance_id}"
    )


@action("autoscaling", "UpdateAutoScalingGroup")
def update_group(region: Region, params: Json) -> Json:
    group = find_group(region, params)
    dropped = _SOURCES if _SOURCES & params.keys() else set()
    properties = {key: value for key, value in group.properties.items() if key not in dropped}
    properties |= {key: value for key, value in params.items() if key not in _SIZES}
    launch_for(region, properties)
    limits = params.get("MinSize", group.minimum), params.get("MaxSize", group.maximum)
    group.resize(*limits, params.get("DesiredCapacity"))
    group.properties = properties
    group.reconcile()
    return {}


@action("autoscaling", "SetDesiredCapacity")
def set_desired_capacity(region: Region, params: Json) -> Json:
    group, size = find_group(region, params), params["DesiredCapacity"]
    if not group.minimum <= size <= group.maximum:
        above = size > group.maximum
        limit = f"above max value {group.maximum}" if above else f"below min value {group.minimum}"
        raise AwsError(f"New SetDesiredCapacity value {size} is {limit} for the AutoScalingGroup.")
    group.desired = size
    group.reconcile()
    return {}


@action("autoscaling", "TerminateInstanceInAutoScalingGroup")
def terminate_instances(region: Region, params: Json) -> Json:
    """AWS does not say that this call is idempotent, so here a repeat decrements again."""
    ids = params.get("InstanceIds") or [params["InstanceId"]]
    found = [_find_member(region, one) for one in ids]
    group, shrinks = found[0][0], params["ShouldDecrementDesiredCapacity"]
    if len(found) > 100:
        raise AwsError("At most 100 instances can be terminated in one call.")
    if any(instance.lifecycle == "Pending:Wait" for _, instance in found):
        # Its launch is a scaling activity, which lasts for as long as a lifecycle hook holds it.
        message = "A scaling activity is in progress and blocks this action"
        raise AwsError(message, "ScalingActivityInProgress")
    if shrinks and group.desired - len(found) < group.minimum:
        raise AwsError(
            f"Currently, desiredSize equals minSize ({group.minimum}). Terminating instance "
            "without replacement will violate group's min size constraint."
        )
    if shrinks:
        group.desired -= len(found)
    activities = [group.terminate(instance, replace=not shrinks) for _, instance in found]
    group.reconcile()
    return {"Activities": activities} if "InstanceIds" in params else {"Activity": activities[0]}


@action("autoscaling", "DetachInstances")
def detach_instances(region: Region, params: Json) -> Json:
    group, ids = find_group(region, params), params.get("InstanceIds", [])
    for one in ids:
        if one not in group.instances:
            raise AwsError(f"The instance {one} is not part of Auto Scaling group {group.name}.")
        if group.instances[one].lifecycle != "InService":
            raise AwsError(f"The instance {one} is not in InService or Standby.")
    if params["ShouldDecrementDesiredCapacity"]:
        group.resize(group.minimum, group.maximum, group.desired - len(ids))
    activities = [group.detach(group.instances[one]) for one in ids]
    group.reconcile()
    return {"Activities": activities}


def _processes(params: Json) -> set[str]:
    """An empty or absent list of processes means all of them."""
    named = set(params.get("ScalingProcesses") or PROCESSES)
    if unknown := named - set(PROCESSES):
        raise AwsError(f"Invalid scaling process: {min(unknown)}")
    return named


@action("autoscaling", "SuspendProcesses")
def suspend_processes(region: Region, params: Json) -> Json:
    find_group(region, params).suspended |= _processes(params)
    return {}


@action("autoscaling", "ResumeProcesses")
def resume_processes(region: Region, params: Json) -> Json:
    group = find_group(region, params)
    group.suspended -= _processes(params)
    group.reconcile()
    return {}


@action("autoscaling", "CreateOrUpdateTags")
def create_or_update_tags(region: Region, params: Json) -> Json:
    for tag in params["Tags"]:
        group, value = _tagged_group(region, tag), tag.get("Value", "")
        if len(value) > 256:
            raise AwsError("Tag value exceeds the maximum length of 256 characters.")
        if sum(not key.startswith("aws:") for key in {*group.tags, tag["Key"]}) > 50:
            raise AwsError("A group can have at most 50 tags.", "LimitExceeded")
        group.tags[tag["Key"]] = value, bool(tag.get("PropagateAtLaunch"))
    return {}


@action("autoscaling", "DeleteTags")
def delete_tags(region: Region, params: Json) -> Json:
    for tag in params["Tags"]:
        _tagged_group(region, tag).tags.pop(tag["Key"], None)
    return {}


def _tagged_group(region: Region, tag: Json) -> Group:
    return find_group(region, {"AutoScalingGroupName": tag.get("ResourceId", "")})


@action("autoscaling", "SetInstanceHealth")
def set_instance_health(region: Region, params: Json) -> Json:
    group, instance = _find_member(region, params["InstanceId"])
    if params.get("ShouldRespectGracePeriod", True) and group.is_in_grace_period(instance):
        raise AwsError(
            f"The instance {instance.id} is within its health check grace period. "
            "Set ShouldRespectGracePeriod to false to override it."
        )
    instance.marked_unhealthy = params["HealthStatus"] == "Unhealthy"
    group.reconcile()
    return {}


@action("autoscaling", "SetInstanceProtection")
def set_instance_protection(region: Region, params: Json) -> Json:
    for _, instance in [_find_member(region, one) for one in params["InstanceIds"]]:
        instance.protected = params["ProtectedFromScaleIn"]
    find_group(region, params).reconcile()
    return {}


@action("autoscaling", "PutWarmPool")
def put_warm_pool(region: Region, params: Json) -> Json:
    """The group reports the pool, but no instances are kept in it."""
    find_group(region, params).warm_pool = {"MinSize": params.get("MinSize", 0)}
    return {}
