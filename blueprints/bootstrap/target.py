"""Where in a template an instance or a group gets its UserData and its role."""

from dataclasses import dataclass

from phasegate.blueprints.cfn.data import Json, dig, is_intrinsic
from phasegate.blueprints.cfn.template import Template, referenced_names
from phasegate.blueprints.cfn.types import INSTANCE, LAUNCH_CONFIGURATION, LAUNCH_TEMPLATE


class BootstrapError(Exception):
    """Bootstrap cannot be generated for this resource."""

    def __init__(self, reason: str, remedy: str) -> None:
        super().__init__(reason, remedy)
        self.reason, self.remedy = reason, remedy


@dataclass(frozen=True)
class BootstrapTarget:
    """The instance or group that a `bootstrap` entry names."""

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
    """The mapping under `key`, ready to be edited. It is added if it is absent."""
    if parent.get(key) is None:
        parent[key] = {}
    if not isinstance(found := parent[key], dict) or is_intrinsic(found):
        raise BootstrapError(f"its {key} is not a plain mapping", "Write it out key by key.")
    return found


def condition_of(resource: Json) -> Json:
    """The entry to merge into another resource, so that it has the same Condition as this one."""
    return {"Condition": resource["Condition"]} if "Condition" in resource else {}


def named_resource(resources: Json, node: object, kind: str) -> str | None:
    """The resource of this type that a Ref or an Fn::GetAtt names."""
    if isinstance(node, dict) and node.keys() <= {"Ref", "Fn::GetAtt"}:
        for name in referenced_names(node):
            if dig(resources, name, "Type") == kind:
                return name
    return None


def launch_template_of(resources: Json, reference: object) -> str | None:
    """The launch template in this stack that a LaunchTemplateSpecification refers to."""
    return named_resource(resources, dig(reference, "LaunchTemplateId"), LAUNCH_TEMPLATE)


def find_target(template: Template, name: str) -> BootstrapTarget:
    resources = template.resources
    if resources[name]["Type"] == INSTANCE:
        return BootstrapTarget(name, False, name)
    properties = dig(resources[name], "Properties")
    mixed = dig(properties, "MixedInstancesPolicy", "LaunchTemplate")
    reference = dig(properties, "LaunchTemplate") or dig(mixed, "LaunchTemplateSpecification")
    carrier = launch_template_of(resources, reference) or named_resource(
        resources, dig(properties, "LaunchConfigurationName"), LAUNCH_CONFIGURATION
    )
    if carrier is None:
        raise BootstrapError(
            "it does not launch from a launch template or launch configuration of its own stack",
            "Declare one in this template, and name it with !Ref as the LaunchTemplateId or "
            "the LaunchConfigurationName.",
        )
    if reference and "LatestVersionNumber" not in str(reference.get("Version")):
        raise BootstrapError(
            f"it stays on one version of {carrier}, so new scripts would never launch",
            f"Set Version to !GetAtt {carrier}.LatestVersionNumber.",
        )
    if "LaunchTemplateSpecification" in str(dig(mixed, "Overrides")):
        raise BootstrapError(
            "an override launches from another launch template", "Give that one its own group."
        )
    return BootstrapTarget(name, True, carrier)
