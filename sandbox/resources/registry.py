"""Finds the provider of a type; a type that has none gets an inert stand-in.

The modules that are imported but not used register their providers with `@provides`.
"""

import hashlib
import re
from typing import Any

from phasegate.sandbox.cloud import Region
from phasegate.sandbox.cloudformation.model import Failure, Resource
from phasegate.sandbox.records import StandIn
from phasegate.sandbox.resources import (  # noqa: F401
    balancers,
    compute,
    lifecycle_hooks,
    moto_resources,
    queues,
    scheduled_actions,
    waits,
)
from phasegate.sandbox.resources.identifiers import shaped_arn, shaped_id
from phasegate.sandbox.resources.provider import PROVIDERS, Job, Provider

# The properties that take an address in S3 as a mapping, where an unpackaged template has a path.
_CODE = {"AWS::Lambda::Function": "Code", "AWS::Lambda::LayerVersion": "Content"}
_LISTS = ("Ipv6CidrBlocks", "Addresses", "NameServers", "DnsEntries", "NetworkInterfaceIds")


class StandInProvider(Provider):
    async def create(self, job: Job) -> None:
        resource, cloud = job.resource, job.region.cloud
        cloud.stand_ins[StandIn(job.stack.name, resource.logical_id, resource.type)] = None
        kind = resource.type.rpartition("::")[2]
        if isinstance(job.properties.get(key := _CODE.get(resource.type, "")), str):
            raise Failure(
                f"Properties validation failed for resource {resource.logical_id} with message: "
                f"#/{key}: expected type: JSONObject, found: String"
            )
        name = job.name(f"{kind}Identifier" if kind.startswith("DB") else f"{kind}Name")
        job.created(shaped_id(job.region, resource.type, name))

    def attribute(self, region: Region, resource: Resource, name: str) -> Any:
        """A value is made up from the physical id, so that it changes only with a replacement."""
        identity = resource.physical_id
        if name in resource.properties:
            return resource.properties[name]
        if name.endswith("Arn"):
            return shaped_arn(region, resource.type, identity)
        if name == "AllocationId":
            return f"eipalloc-{hashlib.sha256(identity.encode()).hexdigest()[:17]}"
        if name == "Name" and identity.startswith("arn:"):
            return re.split("[:/]", identity)[-1]
        if name.endswith("Port"):
            return resource.properties.get("Port", "5432")
        if name.endswith(_LISTS):
            return ["2001:db8::/56" if "Ipv6" in name else f"{identity}-{n}" for n in (1, 2)]
        if re.search(r"Address|DNS|Dns|DomainName|Endpoint", name):
            return f"{identity.lower()}.{region.name}.sandbox.invalid"
        return identity if name.endswith(("Id", "Name")) else f"{identity}-{name}"


_STAND_IN = StandInProvider()


def provider_for(kind: str) -> Provider:
    return PROVIDERS.get(kind, _STAND_IN)
