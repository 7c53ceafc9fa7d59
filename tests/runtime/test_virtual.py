"""Virtual time: waiting is free, the seed decides races, and a kill runs no more code."""

import asyncio
import gc
import subprocess
import sys

import pytest

from phasegate.runtime import chance, clock
from phasegate.runtime.scheduler import Deadlock
from phasegate.runtime.threads import (
    in_background,
    new_event,
    new_lock,
    new_reentrant_lock,
    sign_of_life,
    start_thread,
)
from phasegate.runtime.virtual import VirtualRuntime
from support.paths import ROOT

YEAR = 365 * 24 * 3600


@pytest.fixture
def runtime():
    with VirtualRuntime() as runtime:
        yield runtime


def test_threads_and_the_event_loop_share_one_clock(runtime):
    began, woke = clock.now(), {}

    async def on_the_loop():
        await asyncio.sleep(60)
        woke["task"] = clock.now() - began

    def in_a_thread():
        clock.sleep(YEAR)
        woke["thread"] = clock.now() - began

    task = runtime.loop.create_task(on_the_loop())
    in_background("sleeper", in_a_thread).result()
    assert task.done() and woke == pytest.approx({"task": 60, "thread": YEAR}, abs=0.01)


def race(seed):
    finished = []
    with VirtualRuntime(seed):
        threads = [start_thread("racer", lambda n=n: finished.append(n)) for n in range(8)]
        for thread in threads:
            thread.join()
        return finished, chance.token_hex(4), chance.uuid(), clock.now()


def test_the_seed_decides_races_and_chance():
    assert race(1) == race(1)
    assert all(one != other for one, other in zip(race(1), race(2), strict=True))


@pytest.mark.parametrize("killer", ["itself", "another"])
def test_a_kill_unwinds_nothing_and_ends_every_thread(runtime, killer):
    done = []

    def tick():
        while True:
            clock.sleep(1)
            done.append("tick")

    def work():
        start_thread("ticker", tick)
        try:
            clock.sleep(2.5)
            if killer == "itself":
                runtime.kill(process)
            clock.sleep(10)
            done.append("went on")
        finally:
            done.append("unwound")

    process = runtime.start_process(work, "here")
    clock.sleep(2.75)
    runtime.kill(process)
    gc.collect()
    clock.sleep(100)
    assert done == ["tick", "tick"]


@pytest.mark.parametrize(("machine", "is_noticed"), [("here", True), ("elsewhere", False)])
def test_a_death_is_seen_only_on_its_own_machine(runtime, machine, is_noticed):
    seen = []

    def look():
        runtime.start_process(lambda: seen.append(sign_of_life("a").has_died()), machine)
        clock.sleep(1)

    holder = runtime.start_process(lambda: (sign_of_life("a").show(), clock.sleep(YEAR)), "here")
    clock.sleep(1)
    look()
    runtime.kill(holder)
    look()
    assert seen == [False, is_noticed]


def test_a_lock_excludes_while_its_holder_sleeps(runtime):
    lock, inside = new_lock(), []

    def hold(name):
        with lock:
            inside.append(name)
            clock.sleep(10)
            inside.append(name)

    holders = [in_background(name, lambda name=name: hold(name)) for name in "abc"]
    clock.sleep(1)
    assert lock.locked() and not lock.acquire(blocking=False) and not lock.acquire(timeout=5)
    for holder in holders:
        holder.result()
    assert inside[::2] == inside[1::2] and sorted(set(inside)) == ["a", "b", "c"]


def test_only_a_reentrant_lock_can_be_taken_twice(runtime):
    with (reentrant := new_reentrant_lock()), (plain := new_lock()):
        assert reentrant.acquire(timeout=1) and not plain.acquire(timeout=1)
        assert not in_background("other", lambda: reentrant.acquire(timeout=1)).result()


def test_an_event_wakes_its_waiters_even_if_it_is_cleared_at_once(runtime):
    event = new_event()
    assert not event.wait(5)
    waiter = in_background("waiter", lambda: event.wait(YEAR))
    clock.sleep(1)
    event.set()
    event.clear()
    assert waiter.result(timeout=1)


def test_a_deadlock_is_an_error_and_not_a_hang(runtime):
    with pytest.raises(Deadlock):
        new_event().wait()


def test_an_error_that_nobody_catches_is_raised_at_the_end():
    with pytest.raises(ZeroDivisionError), VirtualRuntime():
        start_thread("careless", lambda: 1 / 0).join()


@pytest.mark.parametrize(
    "line",
    [
        "import time; time.sleep(1)",
        "from time import monotonic",
        "from datetime import datetime; datetime.now()",
        "import threading",
        "from concurrent.futures import Future",
        "import random",
        "import secrets",
        "import uuid; uuid.uuid4()",
    ],
)
def test_lint_bans_the_raw_ones_outside_the_runtime(line):
    def is_banned(path):
        ruff = [sys.executable, "-m", "ruff", "check", "--no-cache", "--stdin-filename", path]
        ran = subprocess.run(ruff, input=line, cwd=ROOT, capture_output=True, text=True)
        return "TID251" in ran.stdout

    paths = ["tasks/aws/new.py", "sandbox/new.py", "runtime/new.py"]
    assert list(map(is_banned, paths)) == [True, True, False]
