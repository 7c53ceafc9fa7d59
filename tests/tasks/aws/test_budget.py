"""The rate budget, on a clock that moves only when told to."""

import pytest

from phasegate.tasks.aws import budget as budget_module
from phasegate.tasks.aws.budget import Budget
from phasegate.tasks.control.errors import Stopped
from phasegate.tasks.control.waits import Stop


class Clock:
    """Stands for both the `time` module and the run's stop."""

    def __init__(self):
        self.now = 1000.0

    def monotonic(self):
        return self.now

    def check(self):
        pass

    def sleep(self, seconds):
        # A real sleep overshoots. Without that, rounding could leave a token forever just short.
        self.now += seconds + 1e-9


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(budget_module, "clock", clock)
    return clock


def throttle(budget, clock, after):
    clock.now += after
    budget.throttled(sent_at=clock.now)


@pytest.mark.parametrize(
    ("calls", "waited", "rate"),
    [(1, 0, 20), (4, 0, 20), (5, 1 / 20, 21), (6, 2 / 21, 22.05)],
)
def test_a_burst_is_free_and_each_call_that_waits_raises_the_rate(clock, calls, waited, rate):
    budget = Budget()
    clock.now += 3600  # Idle time saves up no more than one burst.
    started = clock.now
    sent_at = [budget.take(clock) for _ in range(calls)]
    assert (sent_at[-1] - started, budget.rate) == pytest.approx((waited, rate), abs=1e-6)


def test_the_rate_has_a_ceiling(clock):
    budget = Budget()
    for _ in range(200):
        budget.take(clock)
    assert (budget.rate, budget.limit_found) == (500, False)


@pytest.mark.parametrize(
    ("gaps", "rate"),
    [
        pytest.param([1], 12, id="the first cuts deep"),
        pytest.param([1, 0.5], 7.2, id="so does one within eight calls of the last"),
        pytest.param([1, 1], 9.6, id="a later one cuts less"),
        pytest.param([0.1] * 20, 0.5, id="there is a floor"),
    ],
)
def test_throttles_lower_the_rate(clock, gaps, rate):
    budget = Budget()
    for gap in gaps:
        throttle(budget, clock, after=gap)
    assert (budget.rate, budget.limit_found) == (pytest.approx(rate), True)


def test_calls_that_were_in_flight_together_count_as_one_throttle(clock):
    budget = Budget()
    in_flight = [budget.take(clock) for _ in range(4)]
    for sent_at in in_flight:
        clock.now += 0.1
        budget.throttled(sent_at)
    assert budget.rate == pytest.approx(12)


@pytest.mark.parametrize(("calm", "growth"), [(1, 0.00005), (100, 0.005), (5000, 0.05)])
def test_the_rate_recovers_faster_the_longer_ago_the_throttle_was(clock, calm, growth):
    budget = Budget()
    throttle(budget, clock, after=1)
    clock.now += calm
    for _ in range(5):
        budget.take(clock)
    assert budget.rate / 12 - 1 == pytest.approx(growth, rel=0.1)


@pytest.mark.parametrize(("idle", "congested"), [(0, True), (1.5 / 12, True), (2.5 / 12, False)])
def test_after_a_throttle_it_is_congested_until_a_token_is_spare(clock, idle, congested):
    budget = Budget()
    throttle(budget, clock, after=1)
    clock.now += idle
    assert budget.congested is congested


def test_before_any_throttle_it_is_congested_only_while_a_call_waits(clock):
    budget, seen = Budget(), []

    def sleep(seconds):
        seen.append(budget.congested)
        Clock.sleep(clock, seconds)

    clock.sleep = sleep
    for _ in range(5):
        budget.take(clock)
    assert (seen, budget.congested) == ([True], False)


def test_a_stopped_run_gets_no_turn():
    budget, stop = Budget(), Stop()
    stop.request("enough")
    with pytest.raises(Stopped, match="enough"):
        budget.take(stop)
    assert not budget.congested
