"""What an Auto Scaling group does: keep its size, and see each instance in and out."""

import asyncio
import uuid
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from phasegate.sandbox.cloud import Region
from phasegate.sandbox.cloudformation.model import now
from phasegate.sandbox.fleet.balancers import Pool, pools_in
from phasegate.sandbox.fleet.instances import Instance
from phasegate.sandbox.fleet.launches import launch_for
from phasegate.sandbox.fleet.scripts import play
from phasegate.sandbox.wire import AwsError, Json

PROCESSES = (
    "Launch", "Terminate", "AddToLoadBalancer", "AlarmNotification", "AZRebalance", "HealthCheck",
    "InstanceRefresh", "ReplaceUnhealthy", "ScheduledActions",
)  # fmt: skip
_LAUNCHING, _TERMINATING = (
    f"autoscaling:EC2_INSTANCE_{end}" for end in ("LAUNCHING", "TERMINATING")
)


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
        """Oldest first, those on their way out included."""
        self.suspended: set[str] = set()
        self.hooks: dict[str, Json] = {}
        self.actions: dict[tuple[str, str], asyncio.Future[str]] = {}
        """The lifecycle actions that await an answer, by hook and instance id."""
        self.warm_pool: Json | None = None
        self.activities: list[Json] = []
        self.refreshes: list[Json] = []
        self._serving: set[str] = set()
        self._journeys: dict[Instance, asyncio.Task[None]] = {}
        self._past_grace: set[Instance] = set()
        self._unreplaced: set[Instance] = set()
        self._retry: asyncio.TimerHandle | None = None
        self._changed = asyncio.Event()

    @property
    def zones(self) -> list[str]:
        return self.properties.get("AvailabilityZones") or [self.region.name + z for z in "ab"]

    @property
    def members(self) -> list[Instance]:
        """The instances that are not on their way out."""
        return [one for one in self.instances.values() if "Terminat" not in one.lifecycle]

    @property
    def checks_balancers(self) -> bool:
        return "ELB" in self.properties.get("HealthCheckType", "EC2")

    def configure(self, properties: Json) -> None:
        """Take on a template's properties. Running instances stay as they were launched."""
        launch_for(self.region, properties)
        names = [*properties.get("LoadBalancerNames", []), *properties.get("TargetGroupARNs", [])]
        if missing := [name for name in names if name not in pools_in(self.region)]:
            raise AwsError(f"Provided load balancers or target groups may not be valid: {missing}")
        desired = properties.get("DesiredCapacity")
        sizes = int(properties["MinSize"]), int(properties["MaxSize"])
        self.resize(*sizes, None if desired is None else int(desired))
        for hook in self.properties.get("LifecycleHookSpecificationList", []):
            self.hooks.pop(hook["LifecycleHookName"], None)
        for hook in properties.get("LifecycleHookSpecificationList", []):
            self.hooks[hook["LifecycleHookName"]] = hook
        self.properties = properties
        self._attach([pools_in(self.region)[name] for name in names])

    def resize(self, minimum: int, maximum: int, desired: int | None) -> None:
        """Without a desired capacity, the limits drag the present one along."""
        desired = min(max(self.desired, minimum), maximum) if desired is None else desired
        if not minimum <= desired <= maximum:
            raise AwsError(
                f"Desired capacity:{desired} must be between the specified "
                f"min size:{minimum} and max size:{maximum}"
            )
        self.minimum, self.maximum, self.desired = minimum, maximum, desired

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
        """Replace the unhealthy, then launch or terminate until the size is the desired one."""
        for instance in self.members:
            self._check_health(instance)
            if instance.marked_unhealthy and not self.suspended & {"ReplaceUnhealthy", "Terminate"}:
                self.terminate(instance)
        if "Terminate" not in self.suspended:
            while len(self.members) > self.desired and (victim := self._scale_in_choice()):
                self.terminate(victim, replace=False)
        if "Launch" not in self.suspended and not self._retry:
            for _ in range(self.desired - len(self.members) - len(self._unreplaced)):
                self._launch()

    def _scale_in_choice(self) -> Instance | None:
        """Zone balance comes before age, so the newest instance can be the one to go."""
        crowd = Counter(one.zone for one in self.members)
        candidates = [one for one in self.members if not one.protected]
        return max(candidates, key=lambda one: crowd[one.zone], default=None)

    def _launch(self) -> None:
        launch = launch_for(self.region, self.properties)
        behaviour = self.region.cloud.scenario.behaviour(self.resource, launch.image)
        if behaviour.fail == "launch":
            reason = (
                f"The image id '[{launch.image}]' does not exist. Launching EC2 instance failed."
            )
            self._record(f"Launching a new EC2 instance.  Status Reason: {reason}", reason)
            pause = max(0.1, behaviour.boot.total_seconds() / 4)
            self._retry = self._retry or asyncio.get_running_loop().call_later(
                pause, self._try_again
            )
            return
        tags = {key: value for key, (value, propagate) in self.tags.items() if propagate}
        tags["aws:autoscaling:groupName"] = self.name
        if launch.template:
            tags["aws:ec2launchtemplate:id"] = launch.template.id
            tags["aws:ec2launchtemplate:version"] = str(launch.version)
        crowd = Counter(one.zone for one in self.members)
        zone = min(self.zones, key=crowd.__getitem__)
        instance = Instance(
            self.region, launch, self.stack, self.resource, tags, zone, play, self.recount
        )
        mixed = self.properties.get("MixedInstancesPolicy", {}).get("LaunchTemplate", {})
        types = [one["InstanceType"] for one in mixed.get("Overrides", []) if "InstanceType" in one]
        instance.type = types[instance.number % len(types)] if types else instance.type
        instance.protected = self.properties.get("NewInstancesProtectedFromScaleIn") == "true"
        self.instances[instance.id] = instance
        self._record(f"Launching a new EC2 instance: {instance.id}")
        self._journeys[instance] = self.region.cloud.spawn(self._arrive(instance))

    def _try_again(self) -> None:
        self._retry = None
        self.reconcile()

    def _record(self, description: str, failure: str | None = None) -> Json:
        self.activities.append(
            {
                "ActivityId": str(uuid.uuid4()),
                "AutoScalingGroupName": self.name,
                "Description": description,
                "Cause": "The group's capacity was changing.",
                "StartTime": now(),
                "StatusCode": "Failed" if failure else "Successful",
                "StatusMessage": failure,
            }
        )
        return self.activities[-1]

    async def _arrive(self, instance: Instance) -> None:
        behaviour = instance.behaviour
        pending = behaviour.boot / 4 if behaviour.pending is None else behaviour.pending
        await asyncio.sleep(pending.total_seconds())
        if not await self._pass_hooks(instance, _LAUNCHING, "Pending:Wait"):
            self.terminate(instance)
            self.reconcile()
            return
        # InService means registered with the balancers, not passing their checks.
        for pool in [] if "AddToLoadBalancer" in self.suspended else self.pools:
            pool.register(instance)
        instance.lifecycle = "InService"
        instance.note("in_service")
        self.recount(instance)
        # A real balancer takes minutes to reach its first verdict, and this one does not. So where
        # the template names no grace period, the instance is given until its script ends.
        if "HealthCheckGracePeriod" in self.properties:
            await asyncio.sleep(float(self.properties["HealthCheckGracePeriod"]))
        else:
            await instance.until_started()
        self._past_grace.add(instance)
        self.recount(instance)

    async def _pass_hooks(self, instance: Instance, transition: str, state: str) -> bool:
        for name, hook in list(self.hooks.items()):
            if hook.get("LifecycleTransition") != transition:
                continue
            instance.lifecycle = state
            instance.note("held", name)
            answer = self.actions[name, instance.id] = asyncio.get_running_loop().create_future()
            takes = instance.behaviour.hook.total_seconds()
            patience = float(hook.get("HeartbeatTimeout", 3600))
            result = "CONTINUE" if takes < patience else hook.get("DefaultResult", "ABANDON")
            try:
                with suppress(TimeoutError):
                    result = await asyncio.wait_for(answer, min(takes, patience))
            finally:
                del self.actions[name, instance.id]
            if result != "CONTINUE":
                return False
        return True

    def terminate(self, instance: Instance, *, replace: bool = True) -> Json:
        """Start it on its way out. `reconcile` launches any replacement."""
        if "Terminat" not in instance.lifecycle:
            self._journeys[instance].cancel()
            instance.lifecycle = "Terminating"
            instance.note("terminating")
            for pool in instance.pools:
                pool.drain(instance)
            self.recount(instance)
            if replace and any(
                h.get("LifecycleTransition") == _TERMINATING for h in self.hooks.values()
            ):
                self._unreplaced.add(instance)  # It keeps its place until its hook lets it go.
            self._journeys[instance] = self.region.cloud.spawn(self._depart(instance))
        return self._record(f"Terminating EC2 instance: {instance.id}")

    async def _depart(self, instance: Instance) -> None:
        if instance.pools:
            await asyncio.sleep(instance.behaviour.drain.total_seconds())
        for pool in list(instance.pools):
            pool.deregister(instance)
        await self._pass_hooks(instance, _TERMINATING, "Terminating:Wait")
        self._remove(instance)
        if instance in self._unreplaced:
            self._unreplaced.remove(instance)
            self.reconcile()

    def _remove(self, instance: Instance) -> None:
        del self.instances[instance.id], self._journeys[instance]
        self._past_grace.discard(instance)
        instance.lifecycle = "Terminated"
        instance.terminate()
        self._changed.set()

    def close(self) -> None:
        self.minimum = self.desired = 0
        for instance, journey in list(self._journeys.items()):
            journey.cancel()
            self._remove(instance)

    def _check_health(self, instance: Instance) -> bool:
        """Whether this check finds it unhealthy. The mark is never taken back."""
        if "HealthCheck" in self.suspended or instance.marked_unhealthy:
            return False
        failing = (
            self.checks_balancers
            and instance in self._past_grace
            and any(pool.state(instance) == "unhealthy" for pool in instance.pools)
        )
        if failing or instance.state != "running":
            instance.marked_unhealthy = True
            instance.note("marked_unhealthy")
        return instance.marked_unhealthy

    def recount(self, instance: Instance) -> None:
        """Put the serving capacity on the timeline, if this instance has changed it."""
        self._changed.set()
        if "Terminat" not in instance.lifecycle and self._check_health(instance):
            asyncio.get_running_loop().call_soon(self.reconcile)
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

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            self._changed.clear()
            await self._changed.wait()

    async def until_in_service(self) -> None:
        """Raises if the group cannot launch."""
        launches = launch_for(self.region, self.properties)
        behaviour = self.region.cloud.scenario.behaviour(self.resource, launches.image)
        if behaviour.fail == "launch" and len(self.members) < self.desired:
            raise AwsError(
                f"Group did not stabilize. The image id '[{launches.image}]' does not exist."
            )
        await self.until(lambda: len(self.in_service()) >= self.desired)


def groups_in(region: Region) -> dict[str, Group]:
    """The Auto Scaling groups, by name."""
    return region.tables["groups"]
