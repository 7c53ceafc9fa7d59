"""What a template declares about an Auto Scaling group: its sizes and its UpdatePolicy."""

from dataclasses import dataclass
from typing import Any, Literal

from phasegate.blueprints.cfn.data import Json, as_count, dig, is_true
from phasegate.blueprints.cfn.intrinsics import UNKNOWN
from phasegate.blueprints.cfn.types import WARM_POOL
from phasegate.blueprints.cfn.view import TemplateView

PolicyKind = Literal["rolling", "replacing", "refresh"]
POLICY_NAMES: dict[PolicyKind, str] = {
    "rolling": "AutoScalingRollingUpdate",
    "replacing": "AutoScalingReplacingUpdate",
    "refresh": "AutoScalingInstanceRefresh",
}

# Paths within a resource.
ROLLING_UPDATE = ("UpdatePolicy", POLICY_NAMES["rolling"])
PAUSE_TIME = (*ROLLING_UPDATE, "PauseTime")
INSTANCE_REFRESH = ("UpdatePolicy", POLICY_NAMES["refresh"])
WILL_REPLACE = ("UpdatePolicy", POLICY_NAMES["replacing"], "WillReplace")


@dataclass(frozen=True)
class DeclaredGroup:
    """A number is None where the template leaves it out, or where it is not known yet."""

    # How CloudFormation replaces the instances. None if it leaves them running.
    policy: PolicyKind | None = None
    minimum: int | None = None
    maximum: int | None = None
    desired: int | None = None
    batch: int | None = 1
    kept_in_service: int | None = 0
    successful_percent: int = 100
    waits_for_signals: bool = False
    weighted: bool = False
    has_warm_pool: bool = False

    @property
    def impossible(self) -> str:
        """Why CloudFormation would fail every rolling update of the group, if it would."""
        kept, maximum = self.kept_in_service, self.maximum
        if self.policy == "rolling" and kept is not None and maximum and kept >= maximum:
            return f"its MinInstancesInService ({kept}) is not below its MaxSize ({maximum})"
        return ""


def read_group(view: TemplateView, name: str) -> DeclaredGroup:
    def value(*keys: str) -> Any:
        return view.value(dig(view.template.resources, name, *keys))

    kind = policy_kind(view, name)
    rolling = _mapping(dig(value("UpdatePolicy"), POLICY_NAMES["rolling"]))
    if kind == "replacing":
        # A replacing update creates a new group, so the CreationPolicy says what it waits for.
        creation = _mapping(value("CreationPolicy"))
        settings = creation.get("AutoScalingCreationPolicy")
        percent = as_count(dig(settings, "MinSuccessfulInstancesPercent"))
        waits = "ResourceSignal" in creation
    else:
        percent = as_count(rolling.get("MinSuccessfulInstancesPercent"))
        waits = _may_be_true(rolling.get("WaitOnResourceSignals")) and percent != 0
    has_weights = "WeightedCapacity" in str(value("Properties", "MixedInstancesPolicy"))
    has_other_unit = value("Properties", "DesiredCapacityType") in ("vcpu", "memory-mib")
    return DeclaredGroup(
        policy=kind,
        minimum=as_count(value("Properties", "MinSize")),
        maximum=as_count(value("Properties", "MaxSize")),
        desired=as_count(value("Properties", "DesiredCapacity")),
        batch=as_count(rolling.get("MaxBatchSize", 1)),
        kept_in_service=as_count(rolling.get("MinInstancesInService", 0)),
        successful_percent=percent or 100,
        waits_for_signals=waits,
        weighted=has_weights or has_other_unit,
        has_warm_pool=_has_warm_pool(view, name),
    )


def policy_kind(view: TemplateView, name: str) -> PolicyKind | None:
    """The UpdatePolicy by which CloudFormation replaces the group's instances, if there is one.

    A policy that depends on an unknown value is taken to apply, so that phasegate never rolls a
    group that CloudFormation may be rolling too.
    """
    written = dig(view.template.resources, name, "UpdatePolicy")
    policies = view.value(written)
    if policies is UNKNOWN:
        return next((kind for kind, key in POLICY_NAMES.items() if key in str(written)), None)
    policies = _mapping(policies)
    # CloudFormation prefers a replacing update to a rolling one.
    if _may_be_true(dig(policies, POLICY_NAMES["replacing"], "WillReplace")):
        return "replacing"
    if POLICY_NAMES["rolling"] in policies:
        return "rolling"
    return "refresh" if POLICY_NAMES["refresh"] in policies else None


def has_certain_rolling_update(view: TemplateView, name: str) -> bool:
    """Whether `policy_kind` is "rolling" with nothing unknown that could override it."""
    is_declared = isinstance(view.find(name, *ROLLING_UPDATE).node, dict)
    return is_declared and not _may_be_true(view.value_at(name, *WILL_REPLACE))


def _has_warm_pool(view: TemplateView, name: str) -> bool:
    resources = view.template.resources
    return any(
        view.exists(pool)
        for pool in view.template.of_type(WARM_POOL)
        if dig(resources, pool, "Properties", "AutoScalingGroupName") == {"Ref": name}
    )


def _mapping(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def _may_be_true(value: Any) -> bool:
    return value is UNKNOWN or is_true(value)
