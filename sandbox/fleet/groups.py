"""What an Auto Scaling group does: keep its size, and register what it launches."""

import asyncio

from phasegate.sandbox.cloud import Region
from phasegate.sandbox.cloudformation.model import now
from phasegate.sandbox.fleet.balancers import Pool
from phasegate.sandbox.fleet.instances import Instance, Launch, find_template
from phasegate.sandbox.wire import AwsError, Json


class Group:
    def __init__(self, region: Region, name: str, stack: str, resource: str) -> None:
        self.region, self.name, self.stack, self.resource = region, name, stack, resource
        self.created = now()
        self.properties: Json = {}
        self.minimum = self.maximum = self.desired = 0
        self.tags: dict[str, tuple[str, bool]] = {}
        """Each tag's value, and whether instances get it."""
        self.pools: list[Pool] = []
        self.instances: dict[str, Instance] = {}
        """Oldest first."""
        self._serving: set[str] = set()
        self._launches = 0
        self._changed = asyncio.Event()

    @property
    def zones(self) -> list[str]:
        return self.properties.get("AvailabilityZones") or [self.region.name + z for z in "ab"]

    def configure(self, properties: Json) -> None:
        """Take on a template's properties. Running instances stay as they were launched."""
        minimum, maximum = int(properties["MinSize"]), int(properties["MaxSize"])
        desired = int(properties.get("DesiredCapacity", min(max(self.desired, minimum), maximum)))
        if not minimum <= desired <= maximum:
            raise AwsError(
                f"Desired capacity:{desired} must be between the specified "
                f"min size:{minimum} and max size:{maximum}"
            )
        launch_for(self.region, properties)
        names = [*properties.get("LoadBalancerNames", []), *properties.get("TargetGroupARNs", [])]
        if missing := [name for name in names if name not in self.region.pools]:
            raise AwsError(f"Provided load balancers or target groups may not be valid: {missing}")
        self.properties = properties
        self.minimum, self.maximum, self.desired = minimum, maximum, desired
        self._attach([self.region.pools[name] for name in names])

    def _attach(self, pools: list[Pool]) -> None:
        dropped, self.pools = [pool for pool in self.pools if pool not in pools], pools
        for instance in self.in_service():
            for pool in pools:
                pool.register(instance)
            for pool in dropped:
                pool.deregister(instance)

    def in_service(self) -> list[Instance]:
        return [one for one in self.instances.values() if one.lifecycle == "InService"]

    def reconcile(self) -> None:
        """Launch or terminate until the group has its desired size."""
        while len(self.instances) < self.desired:
            self.launch()
        for instance in list(self.instances.values())[: len(self.instances) - self.desired]:
            self.terminate(instance)

    def launch(self) -> Instance:
        launch = launch_for(self.region, self.properties)
        tags = {key: value for key, (value, propagate) in self.tags.items() if propagate}
        tags["aws:autoscaling:groupName"] = self.name
        if launch.template:
            tags["aws:ec2launchtemplate:id"] = launch.template.id
            tags["aws:ec2launchtemplate:version"] = str(launch.version)
        zone = self.zones[self._launches % len(self.zones)]
        self._launches += 1
        instance = Instance(self.region, launch, self.stack, self.resource, tags, zone, self)
        self.instances[instance.id] = instance
        behaviour = instance.behaviour
        pending = behaviour.boot / 4 if behaviour.pending is None else behaviour.pending
        asyncio.get_running_loop().call_later(pending.total_seconds(), self._admit, instance)
        return instance

    def _admit(self, instance: Instance) -> None:
        """InService means registered with the balancers, not passing their checks."""
        if instance.lifecycle == "Pending":
            for pool in self.pools:
                pool.register(instance)
            instance.lifecycle = "InService"
            instance.note("in_service")
            self.recount(instance)

    def terminate(self, instance: Instance) -> None:
        del self.instances[instance.id]
        instance.terminate()

    def recount(self, instance: Instance) -> None:
        """Put the serving capacity on the timeline, if this instance has changed it."""
        self._changed.set()
        serving = instance.lifecycle == "InService" and instance.healthy
        if serving != (instance.id in self._serving):
            self._serving ^= {instance.id}
            self.region.note(
                "capacity",
                "serving",
                stack=self.stack,
                resource=self.resource,
                physical_id=self.name,
                count=len(self._serving),
            )

    async def until_in_service(self) -> None:
        while len(self.in_service()) < self.desired:
            self._changed.clear()
            await self._changed.wait()


def template_reference(properties: Json) -> Json | None:
    mixed = (properties.get("MixedInstancesPolicy") or {}).get("LaunchTemplate") or {}
    reference: Json | None = properties.get("LaunchTemplate")
    return reference or mixed.get("LaunchTemplateSpecification")


def launch_for(region: Region, properties: Json) -> Launch:
    """What a group with these properties would launch now."""
    if reference := template_reference(properties):
        return find_template(region, reference).version(reference.get("Version", "$Default"))
    name = properties.get("LaunchConfigurationName")
    if name not in region.launch_configurations:
        raise AwsError(
            "Valid requests must contain either LaunchTemplate, LaunchConfigurationName, "
            f"InstanceId or MixedInstancesPolicy parameter. Launch configuration {name} not found."
        )
    return region.launch_configurations[name]
