"""What every type of resource implements, and what it is handed to work with."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from phasegate.sandbox.cloud import Region
from phasegate.sandbox.cloudformation.model import Failure, Resource, Stack
from phasegate.sandbox.scenario import Phase
from phasegate.sandbox.wire import Json


@dataclass
class Job:
    """One action on one resource."""

    stack: Stack
    resource: Resource
    phase: Phase
    started: float = field(default_factory=lambda: asyncio.get_running_loop().time())

    @property
    def region(self) -> Region:
        return self.stack.region

    @property
    def properties(self) -> Json:
        return self.resource.properties

    def call(self, service: str, action: str, /, **params: Any) -> Json:
        return self.region.call("cloudformation", service, action, **params)

    def name(self, key: str = "", limit: int = 128) -> str:
        """The name in the property `key`, or else one made up as CloudFormation would."""
        stem = f"{self.stack.name}-{self.resource.logical_id}"[: limit - 13]
        return str(self.properties.get(key) or f"{stem}-{self.region.cloud.new_id(12).upper()}")

    def created(self, physical_id: str, **attributes: Any) -> None:
        self.resource.physical_id = physical_id
        self.resource.attributes.update(attributes)
        self.progress("Resource creation Initiated")

    def progress(self, reason: str) -> None:
        self.stack.report(self.resource, self.resource.status, reason)


class Provider:
    """Creates, updates and deletes one type of resource. Raise Failure to fail the resource.

    A rollback calls `update` with the earlier resource in the job, and the failed one as `old`.
    """

    races = False
    """Whether a change takes effect at a seeded random moment, so that parallel changes race."""

    async def create(self, job: Job) -> None:
        raise NotImplementedError

    async def update(self, job: Job, old: Resource) -> None:
        """By default, what is modelled of the resource does not change."""

    async def delete(self, job: Job) -> None:
        """By default, there is nothing to remove."""

    def attribute(self, region: Region, resource: Resource, name: str) -> Any:
        if name not in resource.attributes:
            raise Failure(
                f"Template error: resource {resource.logical_id} does not support "
                f"attribute type {name} in Fn::GetAtt"
            )
        return resource.attributes[name]


P = TypeVar("P", bound=type[Provider])
PROVIDERS: dict[str, Provider] = {}


def provides(*types: str) -> Callable[[P], P]:
    def register(provider: P) -> P:
        PROVIDERS.update(dict.fromkeys(types, provider()))
        return provider

    return register


def already_exists(name: str) -> Failure:
    return Failure(f"{name} already exists")
