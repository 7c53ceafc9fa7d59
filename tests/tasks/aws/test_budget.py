"""The rate budget, in virtual time."""

import pytest

from phasegate.runtime import clock
from phasegate.runtime.threads import in_background
from phasegate.runtime.virtual import VirtualRuntime
from phasegate.tasks.aws.budget import Budget
from phasegate.tasks.control.errors import Stopped
from phasegate.tasks.control.waits import Stop


@pytest.fixture(autouse=True)
def virtual_time():
    with VirtualRuntime():
        yield


def throttle(budget, after):
    clock.sleep(after)
    budget.throttled(sent_at=clock.monotonic())


@pytest.mark.parametrize(
    ("calls", "waited", "rate"),
    [(1, 0, 20), (20, 0, 20), (21, 1 / 20, 21), (22, 2 / 21, 22.05)],
)
def test_a_burst_is_free_and_each_call_that_waits_raises_the_rate(calls, waited, rate):
    budget = Budget()
    clock.sleep(3600)  # Idle time saves up no more than one burst.
    started = clock.monotonic()
    sent_at = [budget.take(Stop()) for _ in range(calls)]
    assert (sent_at[-1] - started, budget.rate) == pytest.approx((waited, rate), abs=1e-6)


def test_the_rate_has_a_ceiling():
    budget = Budget()
    for _ in range(200):
        budget.take(Stop())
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
def test_throttles_lower_the_rate(gaps, rate):
    budget = Budget()
    for gap in gaps:
        throttle(budget, after=gap)
    assert (budget.rate, budget.limit_found) == (pytest.approx(rate), True)


def test_calls_that_were_in_flight_together_count_as_one_throttle():
    budget = Budget()
    in_flight = [budget.take(Stop()) for _ in range(4)]
    for sent_at in in_flight:
        clock.sleep(0.1)
        budget.throttled(sent_at)
    assert budget.rate == pytest.approx(12)


@pytest.mark.parametrize(("calm", "growth"), [(1, 0.00005), (100, 0.005), (5000, 0.05)])
def test_the_rate_recovers_faster_the_longer_ago_the_throttle_was(calm, growth):
    budget = Budget()
    throttle(budget, after=1)
    clock.sleep(calm)
    for _ in range(5):
        budget.take(Stop())
    assert budget.rate / 12 - 1 == pytest.approx(growth, rel=0.1)


@pytest.mark.parametrize(("idle", "congested"), [(0, True), (1.5 / 12, True), (2.5 / 12, False)])
def test_after_a_throttle_it_is_congested_until_a_token_is_spare(idle, congested):
    budget = Budget()
    throttle(budget, after=1)
    clock.sleep(idle)
    assert budget.congested is congested


def test_before_any_throttle_it_is_congested_only_while_a_call_waits():
    budget = Budget()
    for _ in range(20):
        budget.take(Stop())
    assert not budget.congested
    waiting = in_background("one more call", lambda: budget.take(Stop()))
    clock.sleep(0.5 / budget.rate)
    assert budget.congested
    waiting.result()
    assert not budget.congested


def test_a_stopped_run_gets_no_turn():
    budget, stop = Budget(), Stop()
    stop.request("enough")
    with pytest.raises(Stopped, match="enough"):
        budget.take(stop)
    assert not budget.congested
