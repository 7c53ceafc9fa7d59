"""Watching how many instances serve, from the start of a roll to the end of its step.

A batch reads its group's health anyway. A thread fills in the rest: the stack's update, gates,
approvals, drains and pauses. It only informs people, so nothing that it meets can end a run.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from phasegate.runtime import clock
from phasegate.runtime.threads import start_thread
from phasegate.tasks.aws.side_reads import aside
from phasegate.tasks.control.errors import AwsError, Stopped
from phasegate.tasks.control.waits import Stop
from phasegate.tasks.rollouts.facts import Group, Health
from phasegate.tasks.rollouts.fleets import record_fleet
from phasegate.tasks.rollouts.group_reader import GroupGone, GroupReader
from phasegate.tasks.rollouts.live_groups import find_group
from phasegate.tasks.run.sightings import SERVING
from phasegate.tasks.run.step_run import StepRun

# So a group goes unread for 7.5 seconds at most, which is less than a wait's longest poll.
_TICK_SECONDS, _STALE_SECONDS = 2.5, 5.0


def watch_group(step: StepRun, logical_id: str) -> None:
    """Start on a group before it changes. One that does not exist yet is watched once it does."""
    if not step.sightings.latest.get(logical_id):
        step.sightings.watch(logical_id)
        with suppress(AwsError):
            if live := find_group(step, logical_id):
                reader, group = live
                reader.health(group)


@contextmanager
def watching_capacity(step: StepRun) -> Iterator[None]:
    """Around all of a step's work."""
    over = Stop()
    step.sightings.on_first_watch = lambda: start_thread(
        f"{step.name}: capacity", _Watch(step, over).until_over
    )
    try:
        yield
    finally:
        over.request("The step has ended.")


class _Watch:
    def __init__(self, step: StepRun, over: Stop) -> None:
        self._step, self._over, self._aws = step, over, aside(step.aws, over)
        self._readers: dict[str, GroupReader] = {}
        self._recorded: dict[str, tuple[Group, Health]] = {}
        self._saved_lows: dict[str, float] = {}

    def until_over(self) -> None:
        with suppress(Stopped):
            while True:
                self._over.sleep(_TICK_SECONDS)
                for logical_id in self._step.sightings.latest:
                    with suppress(AwsError, Stopped):
                        self._look(logical_id)
                        self._record(logical_id)

    def _look(self, logical_id: str) -> None:
        for seen in self._step.sightings.latest[logical_id]:
            if clock.now() - seen.time >= _STALE_SECONDS:
                reader = self._reader(logical_id, seen.group.name)
                try:
                    reader.health(reader.look())
                except GroupGone:
                    self._step.sightings.note_gone(logical_id, reader.name)

    def _reader(self, logical_id: str, name: str) -> GroupReader:
        if name not in self._readers:
            self._readers[name] = GroupReader(self._step, logical_id, name, self._aws)
        return self._readers[name]

    def _record(self, logical_id: str) -> None:
        step = self._step
        for seen in step.sightings.latest[logical_id][-1:]:
            if self._recorded.get(logical_id) != (seen.group, seen.health):
                self._over.check()  # The run's own last look must stand.
                record_fleet(self._reader(logical_id, seen.group.name), seen.group, seen.health)
                self._recorded[logical_id] = seen.group, seen.health
        # A new low is saved, so that the report of a run which is killed later still shows it.
        counts = [one.value for one in step.record.samples if one.series == SERVING + logical_id]
        if counts and min(counts) < self._saved_lows.setdefault(logical_id, counts[0]):
            self._saved_lows[logical_id] = min(counts)
            step.journal.save()
