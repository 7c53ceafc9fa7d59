"""A rate budget that finds a service's limit, since AWS publishes none for CloudFormation."""

import threading
import time

from phasegate.tasks.runtime.waits import Stop

_FIRST_RATE = 20.0
_LOWEST_RATE = 0.5
_HIGHEST_RATE = 500.0
_BURST = 4.0


class Budget:
    """A token bucket whose rate climbs while calls queue for it, and drops on a throttle."""

    def __init__(self) -> None:
        self.rate = _FIRST_RATE
        self.limit_found = False
        self._tokens = _BURST
        self._counted_at = time.monotonic()
        self._slowed_at = 0.0
        self._turn = threading.Lock()

    @property
    def congested(self) -> bool:
        """Whether calls are queueing, so that one made only for display should be skipped."""
        return self._turn.locked() or (self.limit_found and self._available() < 2)

    def _available(self) -> float:
        return min(_BURST, self._tokens + (time.monotonic() - self._counted_at) * self.rate)

    def take(self, stop: Stop) -> float:
        """Wait for a turn. Returns its time, for `throttled`."""
        with self._turn:
            stop.check()
            if self._available() < 1:
                while (lacking := 1 - self._available()) > 0:
                    stop.sleep(lacking / self.rate)
                self.rate = min(_HIGHEST_RATE, self.rate * (1 + self._growth()))
            self._tokens, self._counted_at = self._available() - 1, time.monotonic()
            return self._counted_at

    def _growth(self) -> float:
        """Bolder the longer there was no throttle. At 5 a second, a fifth is won back in 45 s."""
        calm = time.monotonic() - self._slowed_at
        return min(0.05, calm * 0.00005) if self.limit_found else 0.05

    def throttled(self, sent_at: float) -> None:
        # Calls that were already on their way say nothing about the rate just chosen.
        if sent_at <= self._slowed_at:
            return
        now = time.monotonic()
        far_too_fast = not self.limit_found or now - self._slowed_at < 8 / self.rate
        self.rate = max(_LOWEST_RATE, self.rate * (0.6 if far_too_fast else 0.8))
        self.limit_found = True
        self._tokens, self._counted_at, self._slowed_at = 0.0, now, now
