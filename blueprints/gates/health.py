"""The `target_health` and `instance_health` gates, and what counts as serving."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import Field

from phasegate.blueprints.cfn.types import CLASSIC_LOAD_BALANCER, TARGET_GROUP
from phasegate.blueprints.gates.base import Gate, Surroundings, Verdict
from phasegate.blueprints.language.values import Text

# Why a target group never calls any target healthy.
NOT_IN_USE = "no listener uses it"
CHECKS_OFF = "its health checks are off"


@dataclass(frozen=True)
class Member:
    """An instance or other target, as a load balancer sees it."""

    id: str
    serving: bool
    leaving: bool
    state: str
    # NOT_IN_USE or CHECKS_OFF, if its state says nothing of the target itself.
    unchecked: str = ""


def target_members(reply: Mapping[str, Any]) -> list[Member]:
    """The members in a reply from DescribeTargetHealth."""
    members = []
    for target in reply["TargetHealthDescriptions"]:
        health = target["TargetHealth"]
        state, reason = health["State"], health.get("Reason")
        why = ": ".join(filter(None, [reason, health.get("Description")]))
        words = f"{state} ({why})" if why else state
        serving, leaving = state == "healthy", "draining" in state
        members.append(Member(target["Target"]["Id"], serving, leaving, words, _unchecked(health)))
    return members


def _unchecked(health: Mapping[str, str]) -> str:
    reason = health.get("Reason")
    # The same reason is given for a target in a zone that its load balancer does not cover.
    if reason == "Target.NotInUse" and "zone" not in health.get("Description", "").lower():
        return NOT_IN_USE
    return CHECKS_OFF if reason == "Target.HealthCheckDisabled" else ""


def lattice_members(targets: Sequence[Mapping[str, Any]]) -> list[Member]:
    """The members in the items of VPC Lattice's ListTargets."""
    members = []
    for target in targets:
        state, reason = target["status"].lower(), target.get("reasonCode")
        words = f"{state} ({reason})" if reason else state
        unchecked = {"unused": NOT_IN_USE, "unavailable": CHECKS_OFF}.get(state, "")
        members.append(
            Member(target["id"], state == "healthy", state == "draining", words, unchecked)
        )
    return members


def why_unchecked(members: Sequence[Member]) -> str:
    """NOT_IN_USE or CHECKS_OFF, if that is how the target group of these members stands."""
    if any(member.serving for member in members):
        return ""
    return next((member.unchecked for member in members if member.unchecked), "")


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
    unchecked = why_unchecked(staying)
    if unchecked == CHECKS_OFF:
        cure = "Turn them on, or use another gate"
        return Verdict("failed", f"the target group's health checks are off. {cure}")
    if unchecked == NOT_IN_USE:
        # Another step may be about to make the listener.
        seen += "; checks start only once a listener uses the target group"
    elif any("Target.NotInUse" in member.state for member in unwell):
        seen += "; its load balancer must cover the zone of each target"
    if healthy >= (minimum or len(staying)):
        return Verdict("passed", seen)
    instances = (one for one in unwell if one.id.startswith("i-") and not one.unchecked)
    return Verdict("waiting", seen, unwell={one.id: f"is {one.state}" for one in instances})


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
