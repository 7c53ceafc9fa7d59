"""What a step has seen of its groups, and the samples of serving capacity that follow from it."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from phasegate.runtime import clock
from phasegate.runtime.threads import new_lock
from phasegate.tasks.rollouts.facts import Group, Health
from phasegate.tasks.state.records import Sample, StepRecord

SERVING = "serving "
# Between two sightings that are further apart than this, the capacity is not known.
LONGEST_GAP = 20.0


@dataclass(frozen=True)
class Sighting:
    time: float
    group: Group
    health: Health

    @property
    def is_current(self) -> bool:
        return clock.now() - self.time <= LONGEST_GAP


class Sightings:
    """Any of the step's threads may add to it."""

    def __init__(self, record: StepRecord) -> None:
        self._record = record
        # By logical id, and then by name: during a replacing update there are two groups.
        self._latest: dict[str, dict[str, Sighting]] = {}
        self._samples: dict[str, Sample] = {}
        # Every instance that each group has been seen to have, by the group's name.
        self._instances: defaultdict[str, set[str]] = defaultdict(set)
        self._removed: set[str] = set()
        self._noting = new_lock()
        # It starts the thread that reads the groups while nothing else does.
        self.on_first_watch: Callable[[], object] = lambda: None

    def watch(self, logical_id: str) -> None:
        """From now on, each read of that group's health is kept."""
        with self._noting:
            self._latest = {logical_id: {}} | self._latest
            start, self.on_first_watch = self.on_first_watch, lambda: None
        start()

    @property
    def latest(self) -> dict[str, list[Sighting]]:
        """For each group that is watched. Of two with one logical id, the newer comes last."""
        return {name: list(seen.values()) for name, seen in self._latest.items()}

    def note(self, logical_id: str, group: Group, health: Health) -> None:
        with self._noting:
            if logical_id in self._latest:
                seen = {group.name: Sighting(clock.now(), group, health)}
                self._latest[logical_id] = self._latest[logical_id] | seen
                self._instances[group.name] |= group.member_ids
                self._sample(logical_id)

    def note_removal(self, instances: Iterable[str]) -> None:
        """phasegate itself is taking these out of their group."""
        with self._noting:
            self._removed.update(instances)

    def lost(self, group: Group) -> set[str]:
        """The instances that it has been seen to have, and that something else has removed."""
        with self._noting:
            return self._instances[group.name] - group.member_ids - self._removed

    def note_gone(self, logical_id: str, name: str) -> None:
        with self._noting:
            left = {key: one for key, one in self._latest[logical_id].items() if key != name}
            self._latest[logical_id] = left

    def _sample(self, logical_id: str) -> None:
        seen, now = self._latest[logical_id].values(), clock.now()
        if not all(one.is_current for one in seen):
            return
        # The balancers alone are believed. If either read is a little stale, an instance that has
        # just left the group and one that has just become healthy would both go uncounted.
        serving = sum(
            len(one.health.given_traffic & self._instances[one.group.name]) for one in seen
        )
        last = self._samples.get(logical_id)
        if last and now - (last.until or last.time) <= LONGEST_GAP:
            last.until = now
            if last.value == serving:
                return
        sample = Sample(series=SERVING + logical_id, time=now, value=serving, until=now)
        self._samples[logical_id] = sample
        self._record.samples.append(sample)
