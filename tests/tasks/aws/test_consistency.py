"""Reading again until a read cannot be stale."""

from functools import partial

import pytest

from phasegate.runtime import clock
from phasegate.runtime.virtual import VirtualRuntime
from phasegate.tasks.aws.consistency import Expectation, read_until
from phasegate.tasks.control.errors import TimedOut
from phasegate.tasks.control.waits import Pending, Stop, wait_for


@pytest.fixture(autouse=True)
def virtual_time():
    with VirtualRuntime():
        yield


def is_old(value):
    return "it reads as before" if value == "old" else ""


def read(replies, *expectations, timeout=60.0, **more):
    """Returns what was believed, and how many replies were left unread."""
    left = list(replies)
    wait = partial(wait_for, stop=Stop())
    value = read_until(wait, "it", lambda: left.pop(0), expectations, timeout=timeout, **more)
    return value, len(left)


def test_a_read_that_is_as_expected_is_the_only_one():
    assert read(["new", "old"], Expectation(is_old, 60)) == ("new", 1)


def test_a_stale_read_is_made_again_with_the_cache_emptied():
    emptied = []
    replies = ["old", Pending("busy"), "old", "new"]
    assert read(replies, Expectation(is_old, 60), forget=lambda: emptied.append(1)) == ("new", 0)
    assert len(emptied) == 2


def test_a_read_is_believed_once_the_change_is_older_than_the_lag():
    long_ago = clock.monotonic() - 120
    assert read(["old", "new"], Expectation(is_old, 60, long_ago)) == ("old", 1)


def test_a_disagreement_that_outlasts_the_lag_is_believed():
    value, unread = read(["old"] * 100, Expectation(is_old, 0.01))
    assert (value, unread < 99) == ("old", True)


def test_one_expectation_that_has_run_out_does_not_excuse_another():
    assert read(["old", "new"], Expectation(is_old, 0), Expectation(is_old, 60)) == ("new", 0)


def test_with_no_lag_a_stale_read_is_never_believed():
    with pytest.raises(TimedOut, match="it reads as before"):
        read(["old"] * 100, Expectation(is_old), timeout=0.01)
