"""Where in a template an instance or a group gets its UserData and its role."""

from dataclasses import dataclass
from typing import Any

from phasegate.blueprints.cfn.template import Template, referenced_names

INSTANCE = "AWS::EC2::Instance"
GROUP = "AWS::AutoScaling::AutoScalingGroup"
LAUNCH_TEMPLATE = "AWS::EC2::LaunchTemplate"
LAUNCH_CONFIGURATION = "AWS::AutoScaling::LaunchConfiguration"

Json = dict[str, Any]


class UnfitError(Exception):
    """Bootstrap cannot be generated for this resource. Holds a message and a remedy."""


@dataclass(frozen=True)
class Machine:
    """An instance or a group."""

    name: str
    is_group: bool
    # The resource that holds its UserData: itself, a launch template or a launch configuration.
    carrier: str

    def launch_data(self, resources: Json) -> Json:
        """The mapping that holds UserData and IamInstanceProfile. It is made if it is absent."""
        resource = resources[self.carrier]
        data = section(resource, "Properties")
        return section(data, "LaunchTemplateData") if resource["Type"] == LAUNCH_TEMPLATE else data


def section(parent: Json, key: str) -> Json:
    """A mapping that may be written to."""
    if parent.get(key) is None:
        parent[key] = {}
    if not isinstance(found := parent[key], dict) or is_function(found):
        raise UnfitError(f"its {key} is not a plain mapping", "Write it out key by key.")
    return found


def is_function(node: object) -> bool:
    keys = list(node) if isinstance(node, dict) else []
    return len(keys) == 1 and (keys[0] == "Ref" or keys[0].startswith("Fn::"))


def dig(node: Any, *keys: str) -> Any:
    for key in keys:
        node = node.get(key) if isinstance(node, dict) else None
    return node


def condition_of(resource: Json) -> Json:
    """What gives another resource the same Condition."""
    return {"Condition": resource["Condition"]} if "Condition" in resource else {}


def named_resource(resources: Json, node: object, kind: str) -> str | None:
    """The resource of this type that a Ref or an Fn::GetAtt names."""
    if isinstance(node, dict) and node.keys() <= {"Ref", "Fn::GetAtt"}:
        for name in referenced_names(node):
            if dig(resources, name, "Type") == kind:
                return name
    return None


def launch_template_of(resources: Json, reference: object) -> str | None:
    return named_resource(resources, dig(reference, "LaunchTemplateId"), LAUNCH_TEMPLATE)


def find_machine(template: Template, name: str) -> Machine:
    resources = template.resources
    if resources[name]["Type"] == INSTANCE:
        return Machine(name, False, name)
    properties = dig(resources[name], "Properties")
    mixed = dig(properties, "MixedInstancesPolicy", "LaunchTemplate")
    reference = dig(properties, "LaunchTemplate") or dig(mixed, "LaunchTemplateSpecification")
    carrier = launch_template_of(resources, reference) or named_resource(
        resources, dig(properties, "LaunchConfigurationName"), LAUNCH_CONFIGURATION
    )
    if carrier is None:
        raise UnfitError(
            "it does not launch from a launch template or launch configuration of its own stack",
            "Declare one in this template, and name it with !Ref as the LaunchTemplateId or "
            "the LaunchConfigurationName.",
        )
    if reference and "LatestVersionNumber" not in str(reference.get("Version")):
        raise UnfitError(
            f"it stays on one version of {carrier}, so new scripts would never launch",
            f"Set Version to !GetAtt {carrier}.LatestVersionNumber.",
        )
    if "LaunchTemplateSpecification" in str(dig(mixed, "Overrides")):
        raise UnfitError(
            "an override launches from another launch template", "Give that one its own group."
        )
    return Machine(name, True, carrier)


def rolls_itself(resource: Json) -> bool:
    """Whether CloudFormation is sure to replace a group's instances when it gets a new version."""
    policy = resource.get("UpdatePolicy")
    rolling = (dig(policy, f"AutoScaling{kind}") for kind in ("RollingUpdate", "InstanceRefresh"))
    replacing = str(dig(policy, "AutoScalingReplacingUpdate", "WillReplace")).lower()
    return any(one is not None for one in rolling) or replacing == "true"
