"""The scenarios of simulated runs: how long things take, and how AWS misbehaves."""

from typing import Any, Literal

from phasegate.sandbox.scenario import Fault, Scenario

# docs/simulate.md states these. The drain is AWS's default, and the rest are typical, not measured.
_REALISTIC = Scenario.model_validate(
    {
        "resource_time": {
            "default": 10,
            "AWS::IAM::Role": 20,
            "AWS::IAM::InstanceProfile": 130,
            "AWS::EC2::NatGateway": 120,
            "AWS::ElasticLoadBalancingV2::LoadBalancer": 180,
            "AWS::CloudFront::Distribution": 300,
            "AWS::RDS::DBCluster": 300,
            "AWS::RDS::DBInstance": 480,
        },
        "change_set_time": 5,
        "call_time": 0.1,
        "instances": {
            "default": {
                "pending": 30,
                "boot": 180,
                "configure": 30,
                "healthy_after": 60,
                "drain": 300,
                "hook": 30,
                "real_pauses": True,
            }
        },
    }
)

# The ways in which a bad image fails.
Failing = Literal["health", "configure", "boot", "silent", "launch"]

# About a fifth of all calls are struck. A stale reply needs an earlier one to repeat, so it strikes
# fewer calls than its rate says.
FLAKY_API = [
    Fault(kind="stale", rate=0.1),
    Fault(kind="error", rate=0.06),
    Fault(kind="drop", rate=0.05),
    Fault(kind="lost_reply", rate=0.05),
    Fault(kind="expired", rate=0.02),
]


def realistic(given: Scenario | None = None) -> Scenario:
    """The scenario, with realistic times wherever it gives no default of its own."""
    given = given or Scenario()
    chosen: dict[str, Any] = {name: getattr(given, name) for name in given.model_fields_set}
    for name in ("resource_time", "instances"):
        if "default" not in getattr(given, name):
            chosen[name] = getattr(_REALISTIC, name) | getattr(given, name)
    return _REALISTIC.model_copy(update=chosen)
