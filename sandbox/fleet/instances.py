"""An instance's life, and what it is launched from. Its script is in scripts.py."""

from __future__ import annotations

import asyncio
import base64
from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING

from phasegate.sandbox.cloud import Region
from phasegate.sandbox.cloudformation.model import now
from phasegate.sandbox.fleet import scripts
from phasegate.sandbox.wire import AwsError, Json

if TYPE_CHECKING:
    from phasegate.sandbox.fleet.balancers import Pool
    from phasegate.sandbox.fleet.groups import Group


@dataclass(frozen=True)
class Launch:
    """A launch configuration, one version of a launch template, or an instance's properties."""

    data: Json
    configuration: str | None = None
    template: LaunchTemplate | None = None
    version: int = 0
    created: datetime = field(default_factory=now)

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


def find_template(region: Region, reference: Json) -> LaunchTemplate:
    key = "Id" if "LaunchTemplateId" in reference else "Name"
    wanted = reference.get(f"LaunchTemplate{key}")
    for template in region.launch_templates.values():
        if wanted in (template.id, template.name):
            return template
    code = "Id.NotFound" if key == "Id" else "Name.NotFoundException"
    message = f"The specified launch template, {wanted}, does not exist."
    raise AwsError(message, f"InvalidLaunchTemplate{code}")


class Instance:
    def __init__(
        self,
        region: Region,
        launch: Launch,
        stack: str,
        resource: str,
        tags: dict[str, str],
        zone: str,
        group: Group | None = None,
    ) -> None:
        self.region, self.launch, self.stack, self.resource = region, launch, stack, resource
        self.tags, self.zone, self.group = tags, zone, group
        self.id = f"i-{region.cloud.new_id()}"
        self.number = len(region.instances) + 4
        self.launched = now()
        self.behaviour = region.cloud.scenario.behaviour(resource, launch.image)
        self.type = launch.instance_type
        self.state = "running"
        self.lifecycle = "Pending"
        """As its group reports it."""
        self.marked_unhealthy = self.protected = False
        self.application_up = False
        self.pools: list[Pool] = []
        self._health_changed = asyncio.Event()
        region.instances[self.id] = self
        self.note("launch", launch.image)
        self._script = region.cloud.spawn(scripts.play(self))

    @property
    def private_ip(self) -> str:
        return f"10.0.{self.number // 256 % 256}.{self.number % 256}"

    @property
    def healthy(self) -> bool:
        """Its application is up, and every balancer that it is registered with agrees."""
        return self.application_up and all(pool.state(self) == "healthy" for pool in self.pools)

    def note(self, what: str, detail: str = "") -> None:
        self.region.note(
            "instance",
            what,
            stack=self.stack,
            resource=self.resource,
            physical_id=self.id,
            detail=detail,
        )

    def start_application(self) -> None:
        self.application_up = self.behaviour.fail != "health"
        for pool in self.pools:
            pool.check_soon(self)
        self.health_changed()

    def health_changed(self) -> None:
        self._health_changed.set()
        if self.group:
            self.group.recount(self)

    async def until_started(self) -> None:
        """Return once its script has ended, and the balancers have had time to look again."""
        await asyncio.wait([self._script])
        await asyncio.sleep(self.behaviour.healthy_after.total_seconds() * 2)

    async def until_healthy(self) -> None:
        """Return once balancers call it healthy: never, if it is registered with none."""
        while not (self.pools and self.healthy):
            self._health_changed.clear()
            await self._health_changed.wait()

    def terminate(self) -> None:
        if self.state == "terminated":
            return
        self._script.cancel()
        self.state, self.application_up = "terminated", False
        self.note("terminated")
        for pool in list(self.pools):
            pool.deregister(self)
        self.health_changed()
