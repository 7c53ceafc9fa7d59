"""Instance refresh: Auto Scaling's own way of replacing a group's instances."""

import asyncio
import math

from phasegate.runtime import chance
from phasegate.runtime.clock import utc_now
from phasegate.sandbox.cloud import Region, action
from phasegate.sandbox.fleet.autoscaling_api import find_group
from phasegate.sandbox.fleet.groups import Group
from phasegate.sandbox.fleet.instances import Instance
from phasegate.sandbox.fleet.launches import launch_for
from phasegate.sandbox.wire import AwsError, Json, page


def begin(group: Group) -> Json:
    if any(one["Status"] == "InProgress" for one in group.refreshes):
        message = "An Instance Refresh is already in progress and blocks the execution of this one."
        raise AwsError(message, "InstanceRefreshInProgress")
    refresh = {
        "InstanceRefreshId": chance.uuid(),
        "AutoScalingGroupName": group.name,
        "Status": "InProgress",
        "StartTime": utc_now(),
        "PercentageComplete": 0,
    }
    group.refreshes.append(refresh)
    return refresh


async def carry_out(group: Group, refresh: Json, preferences: Json, old: list[Instance]) -> None:
    """Replace `old` in batches. Load balancer health counts only if HealthCheckType has ELB."""
    size, total = group.desired, len(old)
    lowest = math.ceil(size * int(preferences.get("MinHealthyPercentage", 90)) / 100)
    highest = math.ceil(size * int(preferences.get("MaxHealthyPercentage", 100)) / 100)
    step = max(1, highest - lowest)
    known = set(group.instances)
    try:
        while old and refresh["Status"] == "InProgress":
            old = [one for one in old if not one.is_leaving]
            batch, old = old[:step], old[step:]
            known = set(group.instances)
            # `first` are terminated before their replacements launch, and the rest afterwards.
            first = batch[: max(0, size - lowest)] if highest > size else batch
            for instance in first:
                group.terminate(instance)
            group.surplus = len(batch) - len(first)
            group.reconcile()
            await _warm_up(group, known, _warm_up_seconds(group, preferences))
            for instance in batch[len(first) :]:
                group.terminate(instance, replace=False)
            group.surplus = 0
            group.reconcile()
            refresh["PercentageComplete"] = 100 * (total - len(old)) // total
        if refresh["Status"] == "InProgress":
            refresh["Status"] = "Successful"
    except AwsError as error:
        refresh.update(Status="Failed", StatusReason=str(error))
    finally:
        extra, group.surplus = group.surplus, 0
        for instance in [one for one in reversed(group.members) if one.id not in known][:extra]:
            group.terminate(instance, replace=False)
        if refresh["Status"] == "InProgress":
            refresh["Status"] = "Cancelled"
        refresh["EndTime"] = utc_now()


async def replace_root_volumes(group: Group, refresh: Json, old: list[Instance]) -> None:
    """Each instance in turn keeps its id, and is out of service while it starts the new image."""
    current = launch_for(group.region, group.properties)
    try:
        for instance in old:
            instance.launch, instance.lifecycle = current, "ReplacingRootVolume"
            group.recount(instance)
            try:
                await asyncio.sleep(instance.behaviour.boot.total_seconds())
            finally:
                if not instance.is_leaving:
                    instance.lifecycle = "InService"
                    group.recount(instance)
        refresh.update(Status="Successful", PercentageComplete=100)
    finally:
        if refresh["Status"] == "InProgress":
            refresh["Status"] = "Cancelled"
        refresh["EndTime"] = utc_now()


def _warm_up_seconds(group: Group, preferences: Json) -> float:
    given = group.properties | preferences
    keys = ("InstanceWarmup", "DefaultInstanceWarmup", "HealthCheckGracePeriod")
    return next((float(given[key]) for key in keys if key in given), 0.0)


async def _warm_up(group: Group, known: set[str], seconds: float) -> None:
    await group.until_in_service()
    new = [one for one in group.members if one.id not in known]
    if group.checks_balancers:
        await group.until(lambda: all(one.serves or one.marked_unhealthy for one in new))
    if any(one.marked_unhealthy for one in new):
        raise AwsError("The new instances failed their health checks.")
    await asyncio.sleep(seconds)


def to_replace(group: Group, preferences: Json) -> list[Instance]:
    current = launch_for(group.region, group.properties)
    skips = str(preferences.get("SkipMatching")).lower() == "true"
    return [one for one in group.members if not (skips and one.launch is current)]


@action("autoscaling", "StartInstanceRefresh")
def start_refresh(region: Region, params: Json) -> Json:
    group, preferences = find_group(region, params), params.get("Preferences", {})
    refresh = begin(group)
    region.cloud.spawn(carry_out(group, refresh, preferences, to_replace(group, preferences)))
    return {"InstanceRefreshId": refresh["InstanceRefreshId"]}


@action("autoscaling", "CancelInstanceRefresh")
def cancel_refresh(region: Region, params: Json) -> Json:
    for refresh in find_group(region, params).refreshes:
        if refresh["Status"] == "InProgress":
            refresh["Status"] = "Cancelled"
            return {"InstanceRefreshId": refresh["InstanceRefreshId"]}
    raise AwsError("No in progress Instance Refresh found.", "ActiveInstanceRefreshNotFound")


@action("autoscaling", "DescribeInstanceRefreshes")
def describe_refreshes(region: Region, params: Json) -> Json:
    newest_first = find_group(region, params).refreshes[::-1]
    found, token = page(newest_first, params, params.get("MaxRecords", 50))
    return {"InstanceRefreshes": found, "NextToken": token}
