"""What instances are launched from: launch templates and launch configurations."""

from __future__ import annotations

import base64
from dataclasses import dataclass, field
from datetime import datetime

from phasegate.runtime.clock import utc_now
from phasegate.sandbox.cloud import Region
from phasegate.sandbox.wire import AwsError, Json


@dataclass(frozen=True)
class Launch:
    """A launch configuration, one version of a launch template, or an instance's properties."""

    data: Json
    configuration: str | None = None
    template: LaunchTemplate | None = None
    version: int = 0
    created: datetime = field(default_factory=utc_now)

    @property
    def image(self) -> str:
        return str(self.data.get("ImageId", ""))

    @property
    def instance_type(self) -> str:
        return str(self.data.get("InstanceType", "m1.small"))

    @property
    def user_data(self) -> str:
        return user_data_of(self.data).decode(errors="replace")


def user_data_of(data: Json) -> bytes:
    try:
        script = base64.b64decode(data.get("UserData", ""))
    except ValueError:
        raise AwsError("Invalid BASE64 encoding of user data.", "InvalidParameterValue") from None
    if len(script) > 16384:
        raise AwsError("User data is limited to 16384 bytes", "InvalidParameterValue")
    return script


@dataclass(eq=False)
class LaunchTemplate:
    id: str
    name: str
    versions: list[Launch] = field(default_factory=list)
    default: int = 1

    def add_version(self, data: Json) -> Launch:
        user_data_of(data)
        self.versions.append(Launch(data, template=self, version=len(self.versions) + 1))
        return self.versions[-1]

    def version(self, wanted: str) -> Launch:
        number = str({"$Latest": len(self.versions), "$Default": self.default}.get(wanted, wanted))
        if not number.isdecimal() or not 0 < int(number) <= len(self.versions):
            raise AwsError(
                f"Launch template version {wanted} does not exist.",
                "InvalidLaunchTemplateId.VersionNotFound",
            )
        return self.versions[int(number) - 1]


def launch_templates_in(region: Region) -> dict[str, LaunchTemplate]:
    """The launch templates, by id."""
    return region.tables["launch_templates"]


def launch_configurations_in(region: Region) -> dict[str, Launch]:
    """The launch configurations, by name."""
    return region.tables["launch_configurations"]


def find_template(region: Region, reference: Json) -> LaunchTemplate:
    key = "Id" if "LaunchTemplateId" in reference else "Name"
    wanted = reference.get(f"LaunchTemplate{key}")
    for template in launch_templates_in(region).values():
        if wanted in (template.id, template.name):
            return template
    code = "Id.NotFound" if key == "Id" else "Name.NotFoundException"
    message = f"The specified launch template, {wanted}, does not exist."
    raise AwsError(message, f"InvalidLaunchTemplate{code}")


def template_reference(properties: Json) -> Json | None:
    mixed = (properties.get("MixedInstancesPolicy") or {}).get("LaunchTemplate") or {}
    reference: Json | None = properties.get("LaunchTemplate")
    return reference or mixed.get("LaunchTemplateSpecification")


def launch_for(region: Region, properties: Json) -> Launch:
    """What a group with these properties would launch now."""
    if reference := template_reference(properties):
        return find_template(region, reference).version(reference.get("Version", "$Default"))
    name = properties.get("LaunchConfigurationName")
    if name not in launch_configurations_in(region):
        raise AwsError(
            "Valid requests must contain either LaunchTemplate, LaunchConfigurationName, "
            f"InstanceId or MixedInstancesPolicy parameter. Launch configuration {name} not found."
        )
    return launch_configurations_in(region)[name]
