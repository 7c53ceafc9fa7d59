"""What a template says about an Auto Scaling group's size, and who replaces its instances."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from phasegate.blueprints.cfn.intrinsics import UNKNOWN, Evaluator, IntrinsicError
from phasegate.blueprints.cfn.template import Template

GROUP = "AWS::AutoScaling::AutoScalingGroup"

Kind = Literal["rolling", "replacing", "refresh"]
POLICY_NAMES: dict[Kind, str] = {
    "rolling": "AutoScalingRollingUpdate",
    "replacing": "AutoScalingReplacingUpdate",
    "refresh": "AutoScalingInstanceRefresh",
}


@dataclass(frozen=True)
class Declared:
    """A number is None where the template leaves it out, or it cannot be worked out yet."""

    # How CloudFormation replaces the instances. None if it leaves them running.
    policy: Kind | None = None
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


def groups_in(template: Template) -> list[str]:
    return [name for name, one in template.resources.items() if one.get("Type") == GROUP]


def declared(template: Template, evaluator: Evaluator, name: str) -> Declared:
    resource = template.resources.get(name, {})

    def value(node: Any) -> Any:
        with suppress(IntrinsicError):
            return evaluator.value(node)
        return UNKNOWN

    written = _mapping(resource.get("Properties"))
    policies = value(resource.get("UpdatePolicy"))
    kind = _kind(policies, resource.get("UpdatePolicy"))
    rolling = _mapping(_mapping(policies).get(POLICY_NAMES["rolling"]))
    creation = _mapping(value(resource.get("CreationPolicy")))
    percent = _number(rolling.get("MinSuccessfulInstancesPercent"))
    waits = _may_be_true(rolling.get("WaitOnResourceSignals")) and percent != 0
    if kind == "replacing":
        waits = "ResourceSignal" in creation
        share = _mapping(creation.get("AutoScalingCreationPolicy"))
        percent = _number(share.get("MinSuccessfulInstancesPercent"))
    return Declared(
        policy=kind,
        minimum=_number(value(written.get("MinSize"))),
        maximum=_number(value(written.get("MaxSize"))),
        desired=_number(value(written.get("DesiredCapacity"))),
        batch=_number(rolling.get("MaxBatchSize", 1)),
        kept_in_service=_number(rolling.get("MinInstancesInService", 0)),
        successful_percent=percent or 100,
        waits_for_signals=waits,
        weighted="WeightedCapacity" in str(value(written.get("MixedInstancesPolicy")))
        or value(written.get("DesiredCapacityType")) in ("vcpu", "memory-mib"),
        has_warm_pool=any(
            one.get("Type") == "AWS::AutoScaling::WarmPool"
            and _mapping(one.get("Properties")).get("AutoScalingGroupName") == {"Ref": name}
            and evaluator.exists(pool)
            for pool, one in template.resources.items()
        ),
    )


def _kind(policies: Any, written: Any) -> Kind | None:
    if policies is UNKNOWN:
        return next((kind for kind, key in POLICY_NAMES.items() if key in str(written)), None)
    policies = _mapping(policies)
    # A replacing update outranks a rolling one.
    if _may_be_true(_mapping(policies.get(POLICY_NAMES["replacing"])).get("WillReplace")):
        return "replacing"
    if POLICY_NAMES["rolling"] in policies:
        return "rolling"
    return "refresh" if POLICY_NAMES["refresh"] in policies else None


def _mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _number(value: Any) -> int | None:
    return int(str(value)) if str(value).isdecimal() else None


def _may_be_true(value: Any) -> bool:
    return value is UNKNOWN or str(value).lower() == "true"
