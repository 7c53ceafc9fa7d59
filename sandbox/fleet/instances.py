"""An EC2 instance, from launch to termination. What its UserData does is in scripts.py."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, Protocol

from phasegate.runtime.clock import utc_now
from phasegate.sandbox.cloud import Region
from phasegate.sandbox.fleet.console import Console
from phasegate.sandbox.fleet.launches import Launch


class HealthChecker(Protocol):
    """What an instance needs of a `Pool` that it is registered with."""

    def state(self, instance: Instance) -> str: ...

    def sends_traffic_to(self, instance: Instance) -> bool: ...

    def check_soon(self, instance: Instance) -> None: ...

    def drain(self, instance: Instance) -> None: ...

    def deregister(self, instance: Instance) -> None: ...


class Instance:
    def __init__(
        self,
        region: Region,
        launch: Launch,
        stack: str,
        resource: str,
        tags: dict[str, str],
        zone: str,
        script: Callable[[Instance], Coroutine[Any, Any, None]],
        on_health_change: Callable[[Instance], None] = lambda instance: None,
    ) -> None:
        self.region, self.launch, self.stack, self.resource = region, launch, stack, resource
        self.tags, self.zone, self._on_health_change = tags, zone, on_health_change
        self.id = f"i-{region.cloud.new_id()}"
        self.number = len(instances_in(region)) + 4
        self.launched = utc_now()
        self.behaviour = region.cloud.scenario.behaviour(resource, launch.image)
        self.type = launch.instance_type
        self.state = "running"
        self.lifecycle = "Pending"
        """The LifecycleState that its Auto Scaling group reports."""
        self.in_service_since: float | None = None
        self.marked_unhealthy = self.protected = False
        self.application_up = False
        self.console = Console()
        self.pools: list[HealthChecker] = []
        self._health_changed = asyncio.Event()
        instances_in(region)[self.id] = self
        self.record("launch", launch.image)
        self._script = region.cloud.spawn(script(self))

    @property
    def private_ip(self) -> str:
        return f"10.0.{self.number // 256 % 256}.{self.number % 256}"

    @property
    def is_leaving(self) -> bool:
        """Whether its group has begun, or finished, terminating or detaching it."""
        return self.lifecycle.startswith(("Terminat", "Detach"))

    @property
    def healthy(self) -> bool:
        """Whether its application is up, and healthy in every pool that it is registered with."""
        return self.application_up and all(pool.state(self) == "healthy" for pool in self.pools)

    @property
    def serves(self) -> bool:
        """Like `healthy`, but a spare target group, or one that checks nothing, has no say."""
        states = {pool.state(self) for pool in self.pools if pool.sends_traffic_to(self)}
        has_traffic = bool(states) or not self.pools
        return self.application_up and has_traffic and states <= {"healthy", "unavailable"}

    def record(self, what: str, detail: str = "") -> None:
        self.region.record(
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
        self._on_health_change(self)

    async def until_started(self) -> None:
        """Return once its script has ended, and the balancers have had time to look again."""
        await asyncio.wait([self._script])
        await asyncio.sleep(self.behaviour.healthy_after.total_seconds() * 2)

    async def until_healthy(self) -> None:
        """Return once balancers call it healthy: never, if it is registered with none."""
        await self._until_registered_and(lambda: self.healthy)

    async def until_serving(self) -> None:
        """Like `until_healthy`, but it does not wait for a spare target group."""
        await self._until_registered_and(lambda: self.serves)

    async def _until_registered_and(self, condition: Callable[[], bool]) -> None:
        while not (self.pools and condition()):
            self._health_changed.clear()
            await self._health_changed.wait()

    def terminate(self) -> None:
        if self.state == "terminated":
            return
        self._script.cancel()
        self.state, self.application_up = "terminated", False
        self.record("terminated")
        for pool in list(self.pools):
            pool.deregister(self)
        self.health_changed()


def instances_in(region: Region) -> dict[str, Instance]:
    """Every instance by its id, including terminated ones."""
    return region.tables["instances"]
