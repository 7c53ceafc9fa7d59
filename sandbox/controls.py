"""What a sandbox offers to whoever made it, in real time and in virtual time alike."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable

from phasegate.sandbox.cloud import Cloud
from phasegate.sandbox.cloudformation.operations import force_status
from phasegate.sandbox.faults import Faults, Hold
from phasegate.sandbox.records import Call, Moment, StandIn
from phasegate.sandbox.scenario import Phase, Scenario


class Controls(ABC):
    def __init__(self, cloud: Cloud, loop: asyncio.AbstractEventLoop) -> None:
        self._cloud, self._loop = cloud, loop
        self.url, self.account = cloud.url, cloud.account

    @property
    def scenario(self) -> Scenario:
        """Assigning one restarts the counts of faults. Running instances keep their behaviour."""
        return self._cloud.scenario

    @scenario.setter
    def scenario(self, scenario: Scenario) -> None:
        self._cloud.faults = Faults(scenario)

    @property
    def calls(self) -> list[Call]:
        return list(self._cloud.calls)

    @property
    def timeline(self) -> list[Moment]:
        return list(self._cloud.timeline)

    @property
    def stand_ins(self) -> list[StandIn]:
        return list(self._cloud.stand_ins)

    def hold(self, resource: str, stack: str = "*", during: Phase | None = None) -> Hold:
        """Keep a resource, by logical id, in progress until the hold is released."""
        hold = Hold(self._loop, resource, stack, during)
        self._cloud.holds.append(hold)
        return hold

    def force_status(self, stack: str, status: str, region: str = "us-east-1") -> None:
        """Put an existing stack in a status, where it stays until something acts on it."""
        self._on_loop(lambda: force_status(self._cloud.region(self.account, region), stack, status))

    @abstractmethod
    def _on_loop(self, work: Callable[[], None]) -> None:
        """Do `work` where the cloud's state may be touched, and wait for it."""
