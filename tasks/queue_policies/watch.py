"""Watching queues for a moment without a policy, while their stack changes."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress

from phasegate.runtime import clock
from phasegate.runtime.threads import new_event, new_lock, start_thread
from phasegate.tasks.control.errors import Failure, Stopped
from phasegate.tasks.queue_policies.ownership import Target
from phasegate.tasks.queue_policies.sqs import read_policy, write_policy
from phasegate.tasks.run.step_run import StepRun

_WATCH_SECONDS = 1.0
_MEASURE_SECONDS = 0.1


class Watch:
    """Reads the queues while the stack changes. A gap that nobody chose is closed at once."""

    def __init__(
        self,
        step: StepRun,
        saved: Mapping[Target, str | None],
        exposed: Collection[Target],
        bare_since: Mapping[Target, float],
    ) -> None:
        self._step, self._exposed = step, exposed
        self._saved = {queue: text for queue, text in saved.items() if text != ""}
        self._looking = new_lock()
        self._looked_at = clock.monotonic()
        self._last_seen = dict.fromkeys(self._saved, clock.now()) | dict(bare_since)
        # The queues that had no policy at the last read.
        self.bare = set(bare_since)
        # For each queue, the seconds between the reads that found a policy either side of a gap.
        self.gaps: dict[Target, float] = {}
        # The longest time between two reads, in which a gap could have gone unseen.
        self.longest_unseen = 0.0
        # The queues that were found with no policy, although their strategy allows no gap.
        self.surprises: list[Target] = []

    @property
    def bare_since(self) -> dict[Target, float]:
        return {queue: self._last_seen[queue] for queue in sorted(self.bare)}

    @contextmanager
    def running(self) -> Iterator[None]:
        over = new_event()

        def keep_looking() -> None:
            pause = _MEASURE_SECONDS if self._exposed else _WATCH_SECONDS
            while not over.wait(self._looked_at + pause - clock.monotonic()):
                if clock.monotonic() >= self._looked_at + pause:
                    self.look()

        thread = start_thread(f"{self._step.name}: queue policies", keep_looking)
        try:
            yield
        finally:
            over.set()
            thread.join()

    def forget(self, queues: Collection[Target]) -> None:
        with self._looking:
            self._saved = {one: text for one, text in self._saved.items() if one not in queues}

    def look(self) -> None:
        with self._looking:
            for queue in self._saved:
                # A read that fails proves nothing. The read-back at the end has to succeed.
                with suppress(Failure, Stopped):
                    self._look_at(queue)
            self._looked_at = clock.monotonic()

    def _look_at(self, queue: Target) -> None:
        live, now = read_policy(self._step, queue, attempts=2), clock.now()
        if live == "":
            self.bare.add(queue)
            if queue not in self._exposed:
                if queue not in self.surprises:
                    self.surprises.append(queue)
                if saved := self._saved[queue]:
                    write_policy(self._step, queue, saved)
            return
        elapsed, self._last_seen[queue] = now - self._last_seen[queue], now
        if queue in self.bare:
            self.bare.remove(queue)
            self.gaps[queue] = self.gaps.get(queue, 0.0) + elapsed
        else:
            self.longest_unseen = max(self.longest_unseen, elapsed)
