"""Auto Scaling's calls that change a group."""

from phasegate.sandbox.cloud import Region, action
from phasegate.sandbox.fleet.autoscaling_api import find_group
from phasegate.sandbox.fleet.groups import PROCESSES, Group, launch_for
from phasegate.sandbox.fleet.instances import Instance
from phasegate.sandbox.wire import AwsError, Json

_SOURCES = {"LaunchTemplate", "LaunchConfigurationName", "MixedInstancesPolicy"}
_SIZES = {"MinSize", "MaxSize", "DesiredCapacity", "AutoScalingGroupName"}


def _managed(region: Region, instance_id: str) -> tuple[Group, Instance]:
    instance = region.instances.get(instance_id)
    if not (instance and instance.group and instance_id in instance.group.instances):
        raise AwsError(
            f"Instance Id not found - No managed instance found for instance ID: {instance_id}"
        )
    return instance.group, instance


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
    """AWS does not say whether a repeat decrements twice, so here it does."""
    found = [_managed(region, one) for one in params.get("InstanceIds") or [params["InstanceId"]]]
    group, shrinks = found[0][0], params["ShouldDecrementDesiredCapacity"]
    if len(found) > 100:
        raise AwsError("At most 100 instances can be terminated in one call.")
    if shrinks and group.desired - len(found) < group.minimum:
        raise AwsError(
            f"Currently, desiredSize equals minSize ({group.minimum}). Terminating instance "
            "without replacement will violate group's min size constraint."
        )
    group.desired -= len(found) * shrinks
    activities = [group.terminate(instance, replace=not shrinks) for _, instance in found]
    group.reconcile()
    return {"Activities": activities} if "InstanceIds" in params else {"Activity": activities[0]}


def _processes(params: Json) -> set[str]:
    """Naming none means all."""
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


@action("autoscaling", "SetInstanceHealth")
def set_instance_health(region: Region, params: Json) -> Json:
    group, instance = _managed(region, params["InstanceId"])
    instance.marked_unhealthy = params["HealthStatus"] == "Unhealthy"
    group.reconcile()
    return {}


@action("autoscaling", "SetInstanceProtection")
def set_instance_protection(region: Region, params: Json) -> Json:
    for _, instance in [_managed(region, one) for one in params["InstanceIds"]]:
        instance.protected = params["ProtectedFromScaleIn"]
    find_group(region, params).reconcile()
    return {}


@action("autoscaling", "CompleteLifecycleAction")
def complete_lifecycle_action(region: Region, params: Json) -> Json:
    instance_id = params.get("InstanceId", "")
    answer = find_group(region, params).actions.get((params["LifecycleHookName"], instance_id))
    if answer is None or answer.done():
        raise AwsError(f"No active Lifecycle Action found with instance ID {instance_id}")
    answer.set_result(params["LifecycleActionResult"])
    return {}


@action("autoscaling", "PutWarmPool")
def put_warm_pool(region: Region, params: Json) -> Json:
    """The group reports the pool, but no instances are kept in it."""
    find_group(region, params).warm_pool = {"MinSize": params.get("MinSize", 0)}
    return {}
