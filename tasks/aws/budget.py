"""A client-side rate limit that learns from throttling. AWS publishes none for CloudFormation."""

from phasegate.runtime import clock
from phasegate.runtime.threads import new_lock
from phasegate.tasks.control.waits import Stop

_FIRST_RATE = 20.0
_LOWEST_RATE = 0.5
_HIGHEST_RATE = 500.0
# How many calls may go at once: until a throttle shows that there is a limit, and after it.
_FIRST_BURST = 20.0
_BURST = 4.0
# Each call that has to wait raises the rate by a share of at most _FASTEST_GROWTH. After a
# throttle that share starts at zero, and gains _GROWTH_PER_SECOND.
_FASTEST_GROWTH = 0.05
_GROWTH_PER_SECOND = 0.00005


class Budget:
    """A token bucket whose rate climbs while calls queue for it, and drops on a throttle."""

    def __init__(self) -> None:
        self.rate = _FIRST_RATE
        self.limit_found = False
        self._tokens = _FIRST_BURST
        self._counted_at = clock.monotonic()
        self._slowed_at = 0.0
        self._turn = new_lock()

    @property
    def congested(self) -> bool:
        """Whether calls are queueing, so that one made only for display should be skipped."""
        if self._turn.locked():
            return True
        return self.limit_found and self._available() < 2

    def _available(self) -> float:
        most = _BURST if self.limit_found else _FIRST_BURST
        return min(most, self._tokens + (clock.monotonic() - self._counted_at) * self.rate)

    def take(self, stop: Stop) -> float:
        """Wait until a call may be sent. Returns that time, which `throttled` takes."""
        with self._turn:
            stop.check()
            if self._available() < 1:
                while (lacking := 1 - self._available()) > 0:
                    stop.sleep(lacking / self.rate)
                self.rate = min(_HIGHEST_RATE, self.rate * (1 + self._growth()))
            self._tokens, self._counted_at = self._available() - 1, clock.monotonic()
            return self._counted_at

    def _growth(self) -> float:
        """The share by which to raise the rate. It is larger the older the last throttle is.

        At 5 calls a second, the fifth that a throttle takes off is regained in about 45 seconds.
        """
        if not self.limit_found:
            return _FASTEST_GROWTH
        since_throttle = clock.monotonic() - self._slowed_at
        return min(_FASTEST_GROWTH, since_throttle * _GROWTH_PER_SECOND)

    def throttled(self, sent_at: float) -> None:
        # A call that was sent before the rate was last lowered says nothing about the new rate.
        if sent_at <= self._slowed_at:
            return
        now = clock.monotonic()
        far_too_fast = not self.limit_found or now - self._slowed_at < 8 / self.rate
        self.rate = max(_LOWEST_RATE, self.rate * (0.6 if far_too_fast else 0.8))
        self.limit_found = True
        self._tokens = 0.0
        self._counted_at = self._slowed_at = now
