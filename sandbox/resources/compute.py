"""Instances, groups and what they are launched from, as a stack's resources."""

from phasegate.blueprints.cfn.data import dig, is_true
from phasegate.blueprints.cfn.update_policy import IGNORES_UNMODIFIED_SIZES, MOVED_BY
from phasegate.sandbox.cloudformation.model import Failure, Resource
from phasegate.sandbox.fleet import refreshes
from phasegate.sandbox.fleet.autoscaling_api import group_arn, put_warm_pool
from phasegate.sandbox.fleet.ec2_api import addresses
from phasegate.sandbox.fleet.groups import Group, groups_in
from phasegate.sandbox.fleet.instances import Instance, instances_in
from phasegate.sandbox.fleet.launches import (
    Launch,
    LaunchTemplate,
    launch_configurations_in,
    launch_for,
    launch_templates_in,
    template_reference,
    user_data_of,
)
from phasegate.sandbox.fleet.scripts import play
from phasegate.sandbox.fleet.update_policies import RollingUpdate, await_group_signals
from phasegate.sandbox.resources.provider import Job, Provider, provides
from phasegate.sandbox.resources.waits import await_signals, creation_policy
from phasegate.sandbox.wire import Json


def _stack_tags(job: Job) -> dict[str, str]:
    return job.stack.definition.tags | {
        "aws:cloudformation:stack-name": job.stack.name,
        "aws:cloudformation:stack-id": job.stack.id,
        "aws:cloudformation:logical-id": job.resource.logical_id,
    }


def _own_tags(job: Job) -> dict[str, str]:
    return {tag["Key"]: tag.get("Value", "") for tag in job.properties.get("Tags", [])}


@provides("AWS::EC2::LaunchTemplate")
class LaunchTemplates(Provider):
    async def create(self, job: Job) -> None:
        name, templates = job.name("LaunchTemplateName"), launch_templates_in(job.region)
        template = LaunchTemplate(f"lt-{job.region.cloud.new_id()}", name)
        template.add_version(job.properties["LaunchTemplateData"])
        templates[template.id] = template
        job.created(
            template.id,
            LaunchTemplateId=template.id,
            LatestVersionNumber="1",
            DefaultVersionNumber="1",
        )

    async def update(self, job: Job, old: Resource) -> None:
        template = launch_templates_in(job.region)[old.physical_id]
        launch = template.add_version(job.properties["LaunchTemplateData"])
        job.resource.attributes["LatestVersionNumber"] = str(launch.version)

    async def delete(self, job: Job) -> None:
        launch_templates_in(job.region).pop(job.resource.physical_id, None)


@provides("AWS::AutoScaling::LaunchConfiguration")
class LaunchConfigurations(Provider):
    async def create(self, job: Job) -> None:
        name = job.name("LaunchConfigurationName")
        user_data_of(job.properties)
        launch_configurations_in(job.region)[name] = Launch(job.properties, configuration=name)
        job.created(name)

    async def delete(self, job: Job) -> None:
        launch_configurations_in(job.region).pop(job.resource.physical_id, None)


@provides("AWS::EC2::Instance")
class Instances(Provider):
    async def create(self, job: Job) -> None:
        data, region = job.properties, job.region
        if "LaunchTemplate" in data:
            data = launch_for(region, data).data | data
        user_data_of(data)
        zone = data.get("AvailabilityZone", f"{region.name}a")
        tags = _stack_tags(job) | _own_tags(job)
        owner = job.stack.name, job.resource.logical_id
        instance = Instance(region, Launch(data), *owner, tags, zone, play)
        job.created(instance.id, InstanceId=instance.id, AvailabilityZone=zone, VpcId="vpc-sandbox")
        job.resource.attributes.update(addresses(instance))
        await await_signals(job, senders={instance.id})

    async def update(self, job: Job, old: Resource) -> None:
        # Changed UserData is not run, because UserData runs only at an instance's first boot.
        instances_in(job.region)[old.physical_id].tags.update(_own_tags(job))

    async def delete(self, job: Job) -> None:
        instances_in(job.region)[job.resource.physical_id].terminate()


@provides("AWS::AutoScaling::AutoScalingGroup")
class Groups(Provider):
    async def create(self, job: Job) -> None:
        name = job.name("AutoScalingGroupName")
        group = Group(job.region, name, job.stack.name, job.resource.logical_id)
        self._configure(job, group, job.properties)
        groups_in(job.region)[name] = group
        job.created(name, AutoScalingGroupARN=group_arn(group))
        group.reconcile()
        await self._await_signals(job, group)
        await group.until_in_service()

    async def update(self, job: Job, old: Resource) -> None:
        group = groups_in(job.region)[old.physical_id]
        obsolete = _obsolete(job, group, old)
        self._configure(job, group, _with_sizes_to_send(job, group, old))
        policies = job.resource.policies.get("UpdatePolicy") or {}
        rolling = policies.get("AutoScalingRollingUpdate")
        if rolling is not None and job.phase != "rollback" and _asks_for_more(job, old):
            await RollingUpdate(job, group, rolling).add(group.desired - len(group.members))
        if rolling is None or job.phase != "rollback":
            group.reconcile()
        obsolete = [one for one in obsolete if not one.is_leaving]
        refresh = policies.get("AutoScalingInstanceRefresh")
        if rolling is not None and obsolete:
            await RollingUpdate(job, group, rolling).replace(obsolete)
        elif refresh is not None and _starts_refresh(job, old):
            await _refresh(job, group, refresh, refreshes.to_replace(group, _preferences(refresh)))
        group.reconcile()
        await group.until_in_service()

    async def delete(self, job: Job) -> None:
        if group := groups_in(job.region).pop(job.resource.physical_id, None):
            group.close()

    def _configure(self, job: Job, group: Group, properties: Json) -> None:
        reference = template_reference(job.properties)
        if reference and not str(reference.get("Version")).isdecimal():
            raise Failure(
                "CloudFormation does not support using $Latest or $Default for LaunchTemplate "
                "version. Use Fn::GetAtt with LatestVersionNumber or DefaultVersionNumber."
            )
        group.configure(properties)
        tags = {key: (value, True) for key, value in _stack_tags(job).items()}
        for tag in job.properties.get("Tags", []):
            tags[tag["Key"]] = tag.get("Value", ""), tag.get("PropagateAtLaunch") == "true"
        # CloudFormation removes only the tags that it has set itself.
        others = group.tags.keys() - job.resource.attributes.get("own tags", ())
        group.tags = {key: one for key, one in group.tags.items() if key in others} | tags
        job.resource.attributes["own tags"] = set(tags)

    async def _await_signals(self, job: Job, group: Group) -> None:
        if policy := creation_policy(job):
            count, deadline = policy
            share = job.resource.policies["CreationPolicy"].get("AutoScalingCreationPolicy") or {}
            percent = int(share.get("MinSuccessfulInstancesPercent", 100))
            await await_group_signals(job, group, count, percent, deadline, set())


def _with_sizes_to_send(job: Job, group: Group, old: Resource) -> Json:
    """An update sends all three sizes again, unless its policy says not to. A rollback does."""
    if job.phase == "rollback" or not is_true(
        dig(job.resource.policies, *IGNORES_UNMODIFIED_SIZES)
    ):
        return job.properties
    live = {"MinSize": group.minimum, "MaxSize": group.maximum, "DesiredCapacity": None}
    return job.properties | {key: one for key, one in live.items() if not _edits(job, old, key)}


def _edits(job: Job, old: Resource, *keys: str) -> bool:
    return any(old.properties.get(key) != job.properties.get(key) for key in keys)


def _asks_for_more(job: Job, old: Resource) -> bool:
    before, after = (int(one.get("DesiredCapacity", 0)) for one in (old.properties, job.properties))
    return after > before


def _obsolete(job: Job, group: Group, old: Resource) -> list[Instance]:
    """What a rolling update replaces."""
    current = launch_for(job.region, job.properties)
    if job.phase == "rollback":
        # A rollback replaces only the instances that the failed update launched.
        failed = launch_for(job.region, old.properties)
        return [one for one in group.members if one.launch is failed and failed is not current]
    moved = _edits(job, old, *MOVED_BY["rolling"])
    return [one for one in group.members if moved or one.launch is not current]


def _starts_refresh(job: Job, old: Resource) -> bool:
    launches = ("LaunchTemplate", "MixedInstancesPolicy", "LaunchConfigurationName")
    return _edits(job, old, *launches, *MOVED_BY["refresh"])


def _preferences(policy: Json) -> Json:
    """CloudFormation's defaults are not those of Auto Scaling's own API."""
    defaults = {"MinHealthyPercentage": 100, "MaxHealthyPercentage": 110, "SkipMatching": True}
    return defaults | (policy.get("Preferences") or {})


async def _refresh(job: Job, group: Group, policy: Json, old: list[Instance]) -> None:
    refresh = refreshes.begin(group)
    job.progress(f"Instance refresh {refresh['InstanceRefreshId']} started.")
    if policy.get("Strategy") == "ReplaceRootVolume":
        await refreshes.replace_root_volumes(group, refresh, old)
    else:
        await refreshes.carry_out(group, refresh, _preferences(policy), old)
    if refresh["Status"] != "Successful":
        raise Failure(f"Instance refresh {refresh['Status']}. {refresh.get('StatusReason', '')}")


@provides("AWS::AutoScaling::WarmPool")
class WarmPools(Provider):
    async def create(self, job: Job) -> None:
        put_warm_pool(job.region, job.properties)
        job.created(job.properties["AutoScalingGroupName"])

    async def delete(self, job: Job) -> None:
        if group := groups_in(job.region).get(job.resource.physical_id):
            group.warm_pool = None
