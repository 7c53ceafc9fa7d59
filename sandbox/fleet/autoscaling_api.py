"""Auto Scaling's calls."""

from phasegate.sandbox.cloud import Region, action
from phasegate.sandbox.fleet.groups import Group, template_reference
from phasegate.sandbox.fleet.instances import Instance, LaunchTemplate
from phasegate.sandbox.wire import AwsError, Json, page


def find_group(region: Region, params: Json) -> Group:
    name = params["AutoScalingGroupName"]
    if name not in region.groups:
        raise AwsError(f"AutoScalingGroup name not found - AutoScalingGroup '{name}' not found")
    return region.groups[name]


def _specification(template: LaunchTemplate, version: object) -> Json:
    return {
        "LaunchTemplateId": template.id,
        "LaunchTemplateName": template.name,
        "Version": str(version),
    }


def _instance(instance: Instance) -> Json:
    launch = instance.launch
    # Once its launch configuration is deleted, an instance no longer names it.
    exists = launch.configuration in instance.region.launch_configurations
    return {
        "InstanceId": instance.id,
        "InstanceType": instance.type,
        "AvailabilityZone": instance.zone,
        "LifecycleState": instance.lifecycle,
        "HealthStatus": "Unhealthy" if instance.marked_unhealthy else "Healthy",
        "LaunchConfigurationName": launch.configuration if exists else None,
        "LaunchTemplate": launch.template and _specification(launch.template, launch.version),
        "ProtectedFromScaleIn": instance.protected,
    }


def _launch_source(group: Group) -> Json:
    reference = template_reference(group.properties)
    if reference is None:
        return {"LaunchConfigurationName": group.properties["LaunchConfigurationName"]}
    named = reference.get("LaunchTemplateId") or reference.get("LaunchTemplateName")
    templates = group.region.launch_templates.values()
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
        "LoadBalancerNames": [pool.id for pool in group.pools if pool.classic],
        "TargetGroupARNs": [pool.id for pool in group.pools if not pool.classic],
        "HealthCheckType": given.get("HealthCheckType", "EC2"),
        "HealthCheckGracePeriod": given.get("HealthCheckGracePeriod", 0),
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
    names = params.get("AutoScalingGroupNames") or region.groups
    matching = [region.groups[name] for name in names if name in region.groups]
    groups, token = page(matching, params, min(params.get("MaxRecords", 50), 100))
    return {"AutoScalingGroups": [_group(group) for group in groups], "NextToken": token}


@action("autoscaling", "DescribeAutoScalingInstances")
def describe_instances(region: Region, params: Json) -> Json:
    ids = params.get("InstanceIds", [])
    if len(ids) > 50:
        raise AwsError("The number of instance ids that may be passed in is limited to 50")
    matching = [
        (group, instance)
        for group in region.groups.values()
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
    newest_first = find_group(region, params).activities[::-1]
    found, token = page(newest_first, params, min(params.get("MaxRecords", 100), 100))
    return {"Activities": found, "NextToken": token}


@action("autoscaling", "DescribeLaunchConfigurations")
def describe_launch_configurations(region: Region, params: Json) -> Json:
    known = region.launch_configurations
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
