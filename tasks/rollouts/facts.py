"""A group and its instances, as small typed facts."""

from collections.abc import Mapping, Sequence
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


class LaunchHook(NamedTuple):
    name: str
    # Its HeartbeatTimeout in seconds.
    timeout: int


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
    def is_restarting(self) -> bool:
        """On a new root volume. A balancer calls it healthy until enough checks have failed."""
        return self.lifecycle == "ReplacingRootVolume"

    @property
    def leaving(self) -> bool:
        return self.lifecycle.startswith("Terminating") and not self.retained

    @property
    def retained(self) -> bool:
        """Whether its termination hook was abandoned, so that it stays until a person ends it."""
        return self.lifecycle == "Terminating:Retained"

    @property
    def held_at_launch(self) -> bool:
        """Whether a lifecycle hook holds it back from service."""
        return self.lifecycle == "Pending:Wait"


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
    # Such as `EC2`, `ELB` or `ELB,EBS`.
    health_check_type: str
    weighted: bool
    has_warm_pool: bool
    # The value of its HOLD_TAG.
    mark: str = ""
    # The ARNs of its VPC Lattice target groups.
    lattice_groups: tuple[str, ...] = ()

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
            classic_balancers=_attached(group, "elb", group.get("LoadBalancerNames", [])),
            target_groups=_attached(group, "elbv2", group.get("TargetGroupARNs", [])),
            lattice_groups=_attached(group, "vpc-lattice", []),
            suspended=frozenset(one["ProcessName"] for one in group.get("SuspendedProcesses", [])),
            health_check_type=group.get("HealthCheckType", "EC2"),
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
    def checks_application(self) -> bool:
        """Whether it replaces instances for more than EC2's own status checks."""
        return self.health_check_type != "EC2"

    @property
    def has_balancer(self) -> bool:
        """Whether it is behind a load balancer, or a VPC Lattice service."""
        return bool(self.classic_balancers or self.target_groups or self.lattice_groups)


@dataclass(frozen=True)
class Health:
    serving: set[str]
    # Why each of the group's other members is not serving.
    reasons: dict[str, str]
    # Why each target group that has no say in this was left out, by its name.
    left_out: dict[str, str]
    # What is up and gets traffic from all balancers, member or not. With no balancer, `serving`.
    given_traffic: set[str]


def _attached(group: Mapping[str, Any], kind: str, listed: Sequence[str]) -> tuple[str, ...]:
    """A balancer may be in the list of its own kind, among the traffic sources, or in both."""
    sources = [one["Identifier"] for one in group.get("TrafficSources", []) if _kind(one) == kind]
    return tuple(dict.fromkeys([*listed, *sources]))


def _kind(source: Mapping[str, str]) -> str:
    """An ARN needs no Type beside it."""
    by_arn = "vpc-lattice" if ":vpc-lattice:" in source["Identifier"] else "elbv2"
    return source.get("Type") or by_arn
