"""The signals that a resource or a wait condition handle has received."""

import asyncio
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Signal:
    success: bool
    reason: str = ""
    data: str = ""


@dataclass
class Inbox:
    """Signals by UniqueId, and a way to wait for the next."""

    signals: dict[str, Signal] = field(default_factory=dict)
    arrived: asyncio.Event = field(default_factory=asyncio.Event)

    def add(self, unique_id: str, signal: Signal) -> None:
        self.signals[unique_id] = signal
        self.arrived.set()
        self.arrived = asyncio.Event()


@dataclass
class Handle(Inbox):
    """A WaitConditionHandle. It keeps its signals for as long as it exists.

    So a wait condition counts those that were sent before it started, or for an earlier one.
    """

    unparsable: bool = False
