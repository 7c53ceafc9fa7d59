"""Instances, groups and what they are launched from, as a stack's resources."""

from phasegate.sandbox.cloudformation.model import Failure, Resource
from phasegate.sandbox.fleet import refreshes
from phasegate.sandbox.fleet.autoscaling_api import find_group, group_arn, put_warm_pool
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
from phasegate.sandbox.resources.provider import Job, Provider, already_exists, provides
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
        if any(template.name == name for template in templates.values()):
            raise already_exists(name)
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
        if name in launch_configurations_in(job.region):
            raise already_exists(name)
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
        if name in groups_in(job.region):
            raise already_exists(name)
        group = Group(job.region, name, job.stack.name, job.resource.logical_id)
        self._configure(job, group)
        groups_in(job.region)[name] = group
        job.created(name, AutoScalingGroupARN=group_arn(group))
        group.reconcile()
        await self._await_signals(job, group)
        await group.until_in_service()

    async def update(self, job: Job, old: Resource) -> None:
        group = groups_in(job.region)[old.physical_id]
        self._configure(job, group)
        policies = job.resource.policies.get("UpdatePolicy") or {}
        rolling = policies.get("AutoScalingRollingUpdate")
        if rolling is None or job.phase != "rollback":
            group.reconcile()
        if obsolete := _obsolete(job, group, old):
            if rolling is not None:
                await RollingUpdate(job, group, rolling).replace(obsolete)
            elif (refresh := policies.get("AutoScalingInstanceRefresh")) is not None:
                await _refresh(job, group, refresh, obsolete)
        group.reconcile()
        await group.until_in_service()

    async def delete(self, job: Job) -> None:
        if group := groups_in(job.region).pop(job.resource.physical_id, None):
            group.close()

    def _configure(self, job: Job, group: Group) -> None:
        reference = template_reference(job.properties)
        if reference and not str(reference.get("Version")).isdecimal():
            raise Failure(
                "CloudFormation does not support using $Latest or $Default for LaunchTemplate "
                "version. Use Fn::GetAtt with LatestVersionNumber or DefaultVersionNumber."
            )
        group.configure(job.properties)
        group.tags = {key: (value, True) for key, value in _stack_tags(job).items()}
        for tag in job.properties.get("Tags", []):
            group.tags[tag["Key"]] = tag.get("Value", ""), tag.get("PropagateAtLaunch") == "true"

    async def _await_signals(self, job: Job, group: Group) -> None:
        if policy := creation_policy(job):
            count, deadline = policy
            share = job.resource.policies["CreationPolicy"].get("AutoScalingCreationPolicy") or {}
            percent = int(share.get("MinSuccessfulInstancesPercent", 100))
            await await_group_signals(job, group, count, percent, deadline, set())


def _obsolete(job: Job, group: Group, old: Resource) -> list[Instance]:
    current = launch_for(job.region, job.properties)
    if job.phase == "rollback":
        # A rollback replaces only the instances that the failed update launched.
        failed = launch_for(job.region, old.properties)
        return [one for one in group.members if one.launch is failed and failed is not current]
    moved = old.properties.get("VPCZoneIdentifier") != job.properties.get("VPCZoneIdentifier")
    return [one for one in group.members if moved or one.launch is not current]


async def _refresh(job: Job, group: Group, policy: Json, obsolete: list[Instance]) -> None:
    refresh = refreshes.begin(group)
    job.progress(f"Instance refresh {refresh['InstanceRefreshId']} started.")
    await refreshes.carry_out(group, refresh, policy.get("Preferences") or {}, obsolete)
    if refresh["Status"] != "Successful":
        raise Failure(f"Instance refresh {refresh['Status']}. {refresh.get('StatusReason', '')}")


@provides("AWS::AutoScaling::LifecycleHook")
class LifecycleHooks(Provider):
    async def create(self, job: Job) -> None:
        job.created(job.name("LifecycleHookName"))
        await self.update(job, job.resource)

    async def update(self, job: Job, old: Resource) -> None:
        find_group(job.region, job.properties).hooks[old.physical_id] = job.properties

    async def delete(self, job: Job) -> None:
        if group := groups_in(job.region).get(job.properties["AutoScalingGroupName"]):
            group.hooks.pop(job.resource.physical_id, None)


@provides("AWS::AutoScaling::WarmPool")
class WarmPools(Provider):
    async def create(self, job: Job) -> None:
        put_warm_pool(job.region, job.properties)
        job.created(job.properties["AutoScalingGroupName"])

    async def delete(self, job: Job) -> None:
        if group := groups_in(job.region).get(job.resource.physical_id):
            group.warm_pool = None
