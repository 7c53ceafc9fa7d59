"""Runs each step the moment that its own dependencies are done."""

import time
from collections.abc import Callable, Collection, Mapping
from functools import partial
from graphlib import TopologicalSorter
from queue import Empty, SimpleQueue

from phasegate.tasks.runtime.errors import Stopped
from phasegate.tasks.runtime.threads import start_thread
from phasegate.tasks.runtime.waits import Stop

Graph = Mapping[str, Collection[str]]

# After a stop, a thread that is stuck in a read is left behind. It can make no further call.
_STRAGGLER_SECONDS = 8.0


def run_graph(
    needs: Graph, work: Callable[[str], object], stop: Stop, may_start: Callable[[], bool]
) -> dict[str, BaseException]:
    """Returns the errors, in the order that they came. Dependents of a failed step never start."""
    order = TopologicalSorter({name: set(before) & needs.keys() for name, before in needs.items()})
    order.prepare()
    results: SimpleQueue[tuple[str, BaseException | None]] = SimpleQueue()
    running: set[str] = set()
    errors: dict[str, BaseException] = {}
    abandon_at: float | None = None

    def attempt(name: str) -> None:
        try:
            work(name)
        except BaseException as error:
            results.put((name, error))
        else:
            results.put((name, None))

    while True:
        for name in order.get_ready():
            if stop.requested:
                errors[name] = Stopped(stop.reason)
            elif may_start():
                running.add(name)
                start_thread(name, partial(attempt, name))
        if not running:
            return errors
        if stop.requested:
            abandon_at = abandon_at or time.monotonic() + _STRAGGLER_SECONDS
            if time.monotonic() > abandon_at:
                return errors | dict.fromkeys(running, Stopped(stop.reason))
        try:
            name, error = results.get(timeout=0.5)
        except Empty:
            continue
        running.remove(name)
        if error:
            errors[name] = error
        else:
            order.done(name)
