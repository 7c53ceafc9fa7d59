"""Holding the lock on an environment's stacks for the length of a command."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.blueprints.problems import InputError, Problem
from phasegate.tasks.control.errors import Locked, Stopped, TimedOut
from phasegate.tasks.control.waits import Pending, wait_for
from phasegate.tasks.run.options import Options
from phasegate.tasks.run.run import Run
from phasegate.tasks.state.lock import Lease
from phasegate.tasks.state.records import RunKind


@contextmanager
def locked(blueprint: Blueprint, options: Options, kind: RunKind, command: str) -> Iterator[Run]:
    """A new run that holds the lock on the blueprint's stacks."""
    run = Run(blueprint, options, kind)
    try:
        lease = _take_lock(run, command)
    except Stopped as error:
        if run.stop.requested:
            raise
        raise InputError(Problem("", None, str(error), "Nothing was changed.")) from None
    run.hold(lease)
    try:
        with run.sanitised():
            yield run
    finally:
        lease.unlock()


def _take_lock(run: Run, command: str) -> Lease:
    def attempt() -> Lease:
        lease = Lease(run.environment.locks, command, run.stop, run.options.lease_seconds)
        lease.take(run.record.stacks)
        return lease

    def look() -> Lease | Pending:
        try:
            return attempt()
        except Locked as error:
            return Pending(str(error).partition(" (process")[0], within=2.0)

    if patience := run.options.wait_for_lock:
        with suppress(TimedOut):
            report = partial(run.events.emit, "progress", "")
            return wait_for("the lock", look, timeout=patience, stop=run.stop, report=report)
    return attempt()
