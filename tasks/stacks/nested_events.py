"""The events of nested stacks, told as if their resources were the step's own stack's."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from phasegate.tasks.stacks.facts import StackEvent
from phasegate.tasks.stacks.reader import StackReader


class NestedEvents:
    """For one operation. Only the nested stacks on the way to `paths` are read."""

    def __init__(self, reader: StackReader, paths: Collection[str]) -> None:
        self._reader, self._paths = reader, paths
        # By a nested stack's path: its id, and the last of its events that was read.
        self._ids: dict[str, str] = {}
        self._last: dict[str, str] = {}
        self._untold: list[StackEvent] = []

    def read(self, own: Sequence[StackEvent], began: float) -> None:
        """`own` are the new events of the step's stack. A refused read loses none."""
        self._take(own)
        done: set[str] = set()
        while waiting := sorted(self._ids.keys() - done):
            done.add(path := waiting[0])
            after = self._last.get(path, "")
            found = self._reader.events(self._ids[path], since=began, after=after, attempts=1)
            self._last[path] = found[-1].id if found else after
            # A nested stack may roll back before its parent does. Its other statuses say nothing.
            self._take(
                [
                    replace(one, logical_id=f"{path}.{one.logical_id}")
                    for one in found
                    if one.time >= began and (not one.of_stack_itself or "ROLLBACK" in one.status)
                ]
            )

    def _take(self, events: Sequence[StackEvent]) -> None:
        self._untold += events
        for event in (one for one in events if one.physical_id and not one.of_stack_itself):
            if any(path.startswith(f"{event.logical_id}.") for path in self._paths):
                self._ids[event.logical_id] = event.physical_id

    def untold(self) -> list[StackEvent]:
        """Those of all the stacks that have not been asked for yet, oldest first."""
        events, self._untold = self._untold, []
        return sorted(events, key=lambda one: one.time)
