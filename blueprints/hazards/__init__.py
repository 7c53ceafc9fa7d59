"""The deployment hazards in a CloudFormation template, found without AWS."""

from collections.abc import Mapping

from phasegate.blueprints.cfn.template import Template
from phasegate.blueprints.hazards.checked_stack import CheckedStack
from phasegate.blueprints.hazards.findings import Finding
from phasegate.blueprints.hazards.rules.catalog import in_order, stack_hazards
from phasegate.blueprints.hazards.rules.policies import policy_conflicts

__all__ = ["Finding", "find_hazards"]


def find_hazards(template: Template, parameters: Mapping[str, str] | None = None) -> list[Finding]:
    """The findings, in the order of their lines. Parameters not given take their defaults."""
    stack = CheckedStack(template, parameters)
    return in_order([*stack_hazards(stack), *policy_conflicts([stack])])
