"""A group and its instances, as small typed facts."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

# The tag that marks a group while a batch has it suspended or raised.
HOLD_TAG = "phasegate:held"
# These processes would change the group's size, or choose instances to terminate, in mid-batch.
INTERFERING = ("AlarmNotification", "AZRebalance", "ScheduledActions")


class LaunchSource(NamedTuple):
    """What instances launch from: a launch template's version, or a launch configuration."""

    name: str
    # Empty for a launch configuration.
    version: str = ""

    @classmethod
    def of(cls, holder: Mapping[str, Any], key: str = "LaunchTemplate") -> "LaunchSource | None":
        if template := holder.get(key):
            name = template.get("LaunchTemplateId") or template["LaunchTemplateName"]
            return cls(name, template.get("Version") or "$Default")
        name = holder.get("LaunchConfigurationName")
        return cls(name) if name else None


@dataclass(frozen=True)
class Instance:
    id: str
    zone: str
    lifecycle: str = "InService"
    # None once its launch configuration has been deleted.
    source: LaunchSource | None = None
    type: str = ""
    marked_unhealthy: bool = False
    protected: bool = False

    @property
    def is_member(self) -> bool:
        """Whether it is part of the desired capacity: not leaving, detached or on standby."""
        return self.lifecycle.startswith(("Pending", "InService", "Replacing", "RootVolume"))

    @property
    def leaving(self) -> bool:
        return self.lifecycle.startswith("Terminating")


@dataclass(frozen=True)
class Group:
    name: str
    minimum: int
    maximum: int
    desired: int
    instances: tuple[Instance, ...]
    # What it launches from. The overrides of a MixedInstancesPolicy may each name their own.
    sources: tuple[LaunchSource, ...]
    # The instance types that it launches, where it lists them itself.
    types: frozenset[str]
    classic_balancers: tuple[str, ...]
    target_groups: tuple[str, ...]
    suspended: frozenset[str]
    # Whether it replaces instances for more than EC2's own status checks.
    checks_application: bool
    weighted: bool
    has_warm_pool: bool
    # The value of its HOLD_TAG.
    mark: str = ""

    @classmethod
    def from_reply(cls, group: Mapping[str, Any]) -> Self:
        mixed = group.get("MixedInstancesPolicy", {}).get("LaunchTemplate", {})
        overrides = mixed.get("Overrides") or []
        usual = LaunchSource.of(mixed, "LaunchTemplateSpecification") or LaunchSource.of(group)
        sources = dict.fromkeys(
            LaunchSource.of(one, "LaunchTemplateSpecification") or usual for one in overrides
        )
        types = {one.get("InstanceType") for one in overrides}
        return cls(
            name=group["AutoScalingGroupName"],
            minimum=group["MinSize"],
            maximum=group["MaxSize"],
            desired=group["DesiredCapacity"],
            instances=tuple(
                Instance(
                    one["InstanceId"],
                    one["AvailabilityZone"],
                    one["LifecycleState"],
                    LaunchSource.of(one),
                    one.get("InstanceType", ""),
                    one.get("HealthStatus", "").lower() == "unhealthy",
                    one.get("ProtectedFromScaleIn", False),
                )
                for one in group.get("Instances", [])
            ),
            sources=tuple(filter(None, sources or [usual])),
            types=frozenset(types if all(types) else ()),
            classic_balancers=tuple(group.get("LoadBalancerNames", [])),
            target_groups=tuple(group.get("TargetGroupARNs", [])),
            suspended=frozenset(one["ProcessName"] for one in group.get("SuspendedProcesses", [])),
            checks_application=group.get("HealthCheckType", "EC2") != "EC2",
            weighted=any(one.get("WeightedCapacity") for one in overrides)
            or group.get("DesiredCapacityType", "units") != "units",
            has_warm_pool=bool(group.get("WarmPoolConfiguration")),
            mark=next(
                (tag["Value"] for tag in group.get("Tags", []) if tag["Key"] == HOLD_TAG), ""
            ),
        )

    @cached_property
    def members(self) -> list[Instance]:
        """The instances that count towards the desired capacity."""
        return [one for one in self.instances if one.is_member]

    @cached_property
    def member_ids(self) -> set[str]:
        return {one.id for one in self.members}

    @property
    def sizes(self) -> tuple[int, int, int]:
        return self.minimum, self.maximum, self.desired

    @property
    def has_balancer(self) -> bool:
        """Whether it is behind a load balancer."""
        return bool(self.classic_balancers or self.target_groups)
