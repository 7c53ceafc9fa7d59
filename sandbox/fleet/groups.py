"""An Auto Scaling group, which keeps its desired capacity and runs its instances' lifecycle."""

import asyncio
from collections import Counter
from collections.abc import Callable

from phasegate.runtime import chance, clock
from phasegate.runtime.clock import utc_now
from phasegate.sandbox.cloud import Region
from phasegate.sandbox.fleet.balancers import Pool, pools_in
from phasegate.sandbox.fleet.hooks import LAUNCHING, TERMINATING, Hooks
from phasegate.sandbox.fleet.instances import Instance
from phasegate.sandbox.fleet.launches import launch_for
from phasegate.sandbox.fleet.scheduled_actions import ScheduledAction
from phasegate.sandbox.fleet.scripts import play
from phasegate.sandbox.records import Call
from phasegate.sandbox.wire import AwsError, Json

PROCESSES = (
    "Launch", "Terminate", "AddToLoadBalancer", "AlarmNotification", "AZRebalance", "HealthCheck",
    "InstanceRefresh", "ReplaceUnhealthy", "ScheduledActions",
)  # fmt: skip
_RETAINED = "Terminating:Retained"


class Group:
    def __init__(self, region: Region, name: str, stack: str, resource: str) -> None:
        self.region, self.name, self.stack, self.resource = region, name, stack, resource
        self.created = utc_now()
        self.properties: Json = {}
        self.minimum = self.maximum = self.desired = 0
        self.surplus = 0
        """How many instances a refresh has added. They are no part of the desired capacity."""
        self.tags: dict[str, tuple[str, bool]] = {}
        """Each tag's value and its PropagateAtLaunch."""
        self.pools: list[Pool] = []
        self.instances: dict[str, Instance] = {}
        """The instances by id, oldest first, including those that are terminating."""
        self.suspended: set[str] = set()
        self.hooks = Hooks()
        self.scheduled_actions: dict[str, ScheduledAction] = {}
        """Those that have yet to run, or that recur, by name."""
        self.warm_pool: Json | None = None
        self.activities: list[Json] = []
        self.refreshes: list[Json] = []
        self._serving: set[str] = set()
        self._lifecycle_tasks: dict[Instance, asyncio.Task[None]] = {}
        self._past_grace: set[Instance] = set()
        self._awaiting_hooks: set[Instance] = set()
        self._retry: asyncio.TimerHandle | None = None
        self._changed = asyncio.Event()

    @property
    def zones(self) -> list[str]:
        return self.properties.get("AvailabilityZones") or [self.region.name + z for z in "ab"]

    @property
    def members(self) -> list[Instance]:
        """The instances that are not being terminated or detached."""
        return [one for one in self.instances.values() if not one.is_leaving]

    @property
    def _wanted(self) -> int:
        return self.desired + self.surplus

    @property
    def checks_balancers(self) -> bool:
        return "ELB" in self.properties.get("HealthCheckType", "EC2")

    def configure(self, properties: Json) -> None:
        """Take on a template's properties. Running instances stay as they were launched."""
        launch_for(self.region, properties)
        names = [*properties.get("LoadBalancerNames", []), *properties.get("TargetGroupARNs", [])]
        names += [source["Identifier"] for source in properties.get("TrafficSources", [])]
        if missing := [name for name in names if name not in pools_in(self.region)]:
            raise AwsError(f"Provided load balancers or target groups may not be valid: {missing}")
        desired = properties.get("DesiredCapacity")
        sizes = int(properties["MinSize"]), int(properties["MaxSize"])
        self.resize(*sizes, None if desired is None else int(desired))
        for hook in self.properties.get("LifecycleHookSpecificationList", []):
            self.hooks.by_name.pop(hook["LifecycleHookName"], None)
        for hook in properties.get("LifecycleHookSpecificationList", []):
            self.hooks.by_name[hook["LifecycleHookName"]] = hook
        self.properties = properties
        self._attach([pools_in(self.region)[name] for name in dict.fromkeys(names)])

    def resize(self, minimum: int, maximum: int, desired: int | None) -> None:
        """If no desired capacity is given, the present one is moved to within the new limits."""
        if desired is None:
            desired = min(max(self.desired, minimum), maximum)
        if not minimum <= desired <= maximum:
            raise AwsError(
                f"Desired capacity:{desired} must be between the specified "
                f"min size:{minimum} and max size:{maximum}"
            )
        self.minimum, self.maximum, self.desired = minimum, maximum, desired

    def schedule(self, action: ScheduledAction) -> None:
        self.unschedule(action.name)
        self.scheduled_actions[action.name] = action
        action.start(self._run_scheduled)

    def unschedule(self, name: str) -> None:
        if action := self.scheduled_actions.pop(name, None):
            action.cancel()

    def _run_scheduled(self, action: ScheduledAction) -> None:
        """An action that falls due while ScheduledActions is suspended is not made up for later."""
        if action.due is None:
            del self.scheduled_actions[action.name]
        region, sizes = self.region, action.sizes
        # It is logged as an outsider's call, so that it is the cause of what follows from it.
        params: Json = {"AutoScalingGroupName": self.name, **sizes}
        place = region.account, region.name
        call = Call(clock.now(), "observer", *place, "autoscaling", "RunScheduledAction", params)
        outcome = "skipped"
        if "ScheduledActions" not in self.suspended:
            try:
                with region.cloud.logged(call):
                    limits = sizes.get("MinSize", self.minimum), sizes.get("MaxSize", self.maximum)
                    self.resize(*limits, sizes.get("DesiredCapacity"))
                    self.reconcile()
                outcome = "ran"
            except AwsError as error:
                self._add_activity(f"Executing scheduled action {action.name}", str(error))
                outcome = "failed"
        region.record(
            "schedule",
            outcome,
            stack=self.stack,
            resource=self.resource,
            physical_id=self.name,
            detail=action.name,
            sizes=sizes,
        )

    def _attach(self, pools: list[Pool]) -> None:
        dropped, self.pools = [pool for pool in self.pools if pool not in pools], pools
        for instance in self.in_service():
            for pool in pools:
                pool.register(instance)
            for pool in dropped:
                pool.deregister(instance)

    def in_service(self) -> list[Instance]:
        return [one for one in self.instances.values() if one.lifecycle == "InService"]

    def is_in_grace_period(self, instance: Instance) -> bool:
        """The period starts once the instance is in service."""
        grace = float(self.properties.get("HealthCheckGracePeriod", 0))
        since = instance.in_service_since
        return grace > 0 and (since is None or clock.now() < since + grace)

    def reconcile(self) -> None:
        """Replace the unhealthy, then launch or terminate until the size is the desired one."""
        for instance in self.members:
            self._check_health(instance)
            if instance.marked_unhealthy and not self.suspended & {"ReplaceUnhealthy", "Terminate"}:
                self.terminate(instance)
        if "Terminate" not in self.suspended:
            while len(self.members) > self._wanted and (victim := self._scale_in_choice()):
                self.terminate(victim, replace=False)
        if "Launch" not in self.suspended and not self._retry:
            for _ in range(self._wanted - len(self.members) - len(self._awaiting_hooks)):
                self._launch()

    def _scale_in_choice(self) -> Instance | None:
        """The oldest in the fullest Availability Zone. Another zone may hold older ones."""
        per_zone = Counter(one.zone for one in self.members)
        candidates = [one for one in self.members if not one.protected]
        return max(candidates, key=lambda one: per_zone[one.zone], default=None)

    def _launch(self) -> None:
        launch = launch_for(self.region, self.properties)
        behaviour = self.region.cloud.scenario.behaviour(self.resource, launch.image)
        if behaviour.fail == "launch":
            reason = (
                f"The image id '[{launch.image}]' does not exist. Launching EC2 instance failed."
            )
            self._add_activity(f"Launching a new EC2 instance.  Status Reason: {reason}", reason)
            pause = max(0.1, behaviour.boot.total_seconds() / 4)
            if self._retry is None:
                self._retry = asyncio.get_running_loop().call_later(pause, self._try_again)
            return
        tags = {key: value for key, (value, propagate) in self.tags.items() if propagate}
        tags["aws:autoscaling:groupName"] = self.name
        if launch.template:
            tags["aws:ec2launchtemplate:id"] = launch.template.id
            tags["aws:ec2launchtemplate:version"] = str(launch.version)
        per_zone = Counter(one.zone for one in self.members)
        zone = min(self.zones, key=per_zone.__getitem__)
        instance = Instance(
            self.region, launch, self.stack, self.resource, tags, zone, play, self.recount
        )
        mixed = self.properties.get("MixedInstancesPolicy", {}).get("LaunchTemplate", {})
        types = [one["InstanceType"] for one in mixed.get("Overrides", []) if "InstanceType" in one]
        if types:
            instance.type = types[instance.number % len(types)]
        instance.protected = self.properties.get("NewInstancesProtectedFromScaleIn") == "true"
        self.instances[instance.id] = instance
        self._add_activity(f"Launching a new EC2 instance: {instance.id}")
        self._lifecycle_tasks[instance] = self.region.cloud.spawn(
            self._bring_into_service(instance)
        )

    def _try_again(self) -> None:
        self._retry = None
        self.reconcile()

    def _add_activity(self, description: str, failure: str | None = None) -> Json:
        self.activities.append(
            {
                "ActivityId": chance.uuid(),
                "AutoScalingGroupName": self.name,
                "Description": description,
                "Cause": "The group's capacity was changing.",
                "StartTime": utc_now(),
                "StatusCode": "Failed" if failure else "Successful",
                "StatusMessage": failure,
            }
        )
        return self.activities[-1]

    async def _bring_into_service(self, instance: Instance) -> None:
        behaviour = instance.behaviour
        pending = behaviour.boot / 4 if behaviour.pending is None else behaviour.pending
        await asyncio.sleep(pending.total_seconds())
        if not await self.hooks.let_through(instance, LAUNCHING, "Pending:Wait"):
            self.terminate(instance)
            self.reconcile()
            return
        # InService means registered with the balancers, not passing their checks.
        if "AddToLoadBalancer" not in self.suspended:
            for pool in self.pools:
                pool.register(instance)
        instance.lifecycle, instance.in_service_since = "InService", clock.now()
        instance.record("in_service")
        self.recount(instance)
        # A real balancer takes minutes to reach its first verdict, and this one does not. So where
        # the template names no grace period, the instance is given until its script ends.
        if "HealthCheckGracePeriod" in self.properties:
            grace = float(self.properties["HealthCheckGracePeriod"])
            await asyncio.sleep(max([grace, *(pool.seconds_to_give_up for pool in self.pools)]))
        else:
            await instance.until_started()
        self._past_grace.add(instance)
        self.recount(instance)

    def terminate(self, instance: Instance, *, replace: bool = True) -> Json:
        """Start terminating an instance. `reconcile` launches any replacement."""
        if instance.lifecycle == _RETAINED:
            self._remove(instance)
        elif not instance.is_leaving:
            self._lifecycle_tasks[instance].cancel()
            instance.lifecycle = "Terminating"
            instance.record("terminating")
            for pool in instance.pools:
                pool.drain(instance)
            self.recount(instance)
            if replace and self.hooks.of(TERMINATING):
                # Its replacement is not launched until its lifecycle action has ended.
                self._awaiting_hooks.add(instance)
            self._lifecycle_tasks[instance] = self.region.cloud.spawn(
                self._take_out_of_service(instance)
            )
        return self._add_activity(f"Terminating EC2 instance: {instance.id}")

    async def _take_out_of_service(self, instance: Instance) -> None:
        await self._drain(instance)
        passed = await self.hooks.let_through(instance, TERMINATING, "Terminating:Wait")
        triggers = self.properties.get("InstanceLifecyclePolicy", {}).get("RetentionTriggers", {})
        if not passed and triggers.get("TerminateHookAbandon") == "retain":
            instance.lifecycle = _RETAINED
            instance.record("retained")
            self._changed.set()
        else:
            self._remove(instance)
        if instance in self._awaiting_hooks:
            self._awaiting_hooks.remove(instance)
            self.reconcile()

    def detach(self, instance: Instance) -> Json:
        """Start taking an instance out of the group and its balancers. It goes on running."""
        self._lifecycle_tasks[instance].cancel()
        instance.lifecycle = "Detaching"
        instance.record("detaching")
        for pool in instance.pools:
            pool.drain(instance)
        self.recount(instance)
        self._lifecycle_tasks[instance] = self.region.cloud.spawn(self._let_go(instance))
        return self._add_activity(f"Detaching EC2 instance: {instance.id}")

    async def _let_go(self, instance: Instance) -> None:
        await self._drain(instance)
        self._remove(instance)

    async def _drain(self, instance: Instance) -> None:
        if instance.pools:
            await asyncio.sleep(instance.behaviour.drain.total_seconds())
        for pool in list(instance.pools):
            pool.deregister(instance)

    def _remove(self, instance: Instance) -> None:
        del self.instances[instance.id], self._lifecycle_tasks[instance]
        self._past_grace.discard(instance)
        if instance.lifecycle == "Detaching":
            instance.lifecycle = "Detached"
            del instance.tags["aws:autoscaling:groupName"]
        else:
            instance.lifecycle = "Terminated"
            instance.terminate()
        self._changed.set()

    def close(self) -> None:
        deleted_groups_in(self.region)[self.name] = self
        self.minimum = self.desired = self.surplus = 0
        for name in list(self.scheduled_actions):
            self.unschedule(name)
        for instance, task in list(self._lifecycle_tasks.items()):
            task.cancel()
            self._remove(instance)

    def _check_health(self, instance: Instance) -> bool:
        """Whether this check newly marks it unhealthy. A later check never removes the mark."""
        if "HealthCheck" in self.suspended or instance.marked_unhealthy:
            return False
        failing = (
            self.checks_balancers
            and instance in self._past_grace
            and any(pool.state(instance) == "unhealthy" for pool in instance.pools)
        )
        if failing or instance.state != "running":
            instance.marked_unhealthy = True
            instance.record("marked_unhealthy")
        return instance.marked_unhealthy

    def recount(self, instance: Instance) -> None:
        """Put the serving capacity on the timeline, if this instance has changed it."""
        self._changed.set()
        if not instance.is_leaving and self._check_health(instance):
            asyncio.get_running_loop().call_soon(self.reconcile)
        serving = instance.lifecycle == "InService" and instance.serves
        if serving != (instance.id in self._serving):
            if serving:
                self._serving.add(instance.id)
            else:
                self._serving.remove(instance.id)
            self.region.record(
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
        launch = launch_for(self.region, self.properties)
        behaviour = self.region.cloud.scenario.behaviour(self.resource, launch.image)
        if behaviour.fail == "launch" and len(self.members) < self._wanted:
            raise AwsError(
                f"Group did not stabilize. The image id '[{launch.image}]' does not exist."
            )
        await self.until(lambda: len(self.in_service()) >= self._wanted)


def groups_in(region: Region) -> dict[str, Group]:
    """The Auto Scaling groups, by name."""
    return region.tables["groups"]


def deleted_groups_in(region: Region) -> dict[str, Group]:
    """Their scaling activities can still be asked for."""
    return region.tables["deleted groups"]
