"""The `target_health` and `instance_health` gates, and what counts as serving."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import Field

from phasegate.blueprints.cfn.types import CLASSIC_LOAD_BALANCER, TARGET_GROUP
from phasegate.blueprints.gates.base import Gate, Surroundings, Verdict
from phasegate.blueprints.language.values import Text


@dataclass(frozen=True)
class Member:
    """An instance or other target, as a load balancer sees it."""

    id: str
    serving: bool
    leaving: bool
    state: str


def target_members(reply: Mapping[str, Any]) -> list[Member]:
    """The members in a reply from DescribeTargetHealth."""
    members = []
    for target in reply["TargetHealthDescriptions"]:
        health = target["TargetHealth"]
        state, reason = health["State"], health.get("Reason")
        words = f"{state} ({reason})" if reason else state
        members.append(
            Member(target["Target"]["Id"], state == "healthy", "draining" in state, words)
        )
    return members


def classic_members(reply: Mapping[str, Any]) -> list[Member]:
    """The members in a reply from DescribeInstanceHealth."""
    members = []
    for instance in reply["InstanceStates"]:
        state, description = instance["State"], instance.get("Description") or "N/A"
        # An instance that is draining is still InService. Only its Description says so.
        leaving = "deregistration" in description.lower()
        words = state if description == "N/A" else f"{state} ({description})"
        serving = state == "InService" and not leaving
        members.append(Member(instance["InstanceId"], serving, leaving, words))
    return members


def judge_health(members: Sequence[Member], minimum: int | None) -> Verdict:
    staying = [member for member in members if not member.leaving]
    if not staying:
        return Verdict("waiting", "nothing is registered")
    unwell = [member for member in staying if not member.serving]
    healthy = len(staying) - len(unwell)
    seen = f"{healthy} of {len(staying)} healthy" + (f", {minimum} needed" if minimum else "")
    seen += "".join(f"; {member.id} is {member.state}" for member in unwell[:3])
    if any("Target.NotInUse" in member.state for member in unwell):
        seen += "; checks start only once a listener uses the target group"
    return Verdict.passes_if(healthy >= (minimum or len(staying)), seen)


class TargetHealth(Gate):
    """Waits for the targets of an application or network load balancer to be healthy."""

    shorthand = "group"
    actions = ("elasticloadbalancing:DescribeTargetHealth",)

    group: Text
    """A target group's logical id or ARN."""
    minimum: int | None = Field(default=None, ge=1)
    """How many must be healthy. The default is all, and at least one."""

    def title(self) -> str:
        return f"target health of {self.group}"

    def named_resources(self) -> list[tuple[str, str | None]]:
        return [(self.group, TARGET_GROUP)]

    def look(self, world: Surroundings) -> Verdict:
        arn = world.physical_id(self.group)
        reply = world.read("elbv2", "describe_target_health", TargetGroupArn=arn)
        return judge_health(target_members(reply), self.minimum)


class InstanceHealth(Gate):
    """Waits for the instances of a classic load balancer to be in service."""

    shorthand = "load_balancer"
    actions = ("elasticloadbalancing:DescribeInstanceHealth",)

    load_balancer: Text
    """A classic load balancer's logical id or name."""
    minimum: int | None = Field(default=None, ge=1)
    """How many must be in service. The default is all, and at least one."""

    def title(self) -> str:
        return f"instance health of {self.load_balancer}"

    def named_resources(self) -> list[tuple[str, str | None]]:
        return [(self.load_balancer, CLASSIC_LOAD_BALANCER)]

    def look(self, world: Surroundings) -> Verdict:
        name = world.physical_id(self.load_balancer)
        reply = world.read("elb", "describe_instance_health", LoadBalancerName=name)
        return judge_health(classic_members(reply), self.minimum)
