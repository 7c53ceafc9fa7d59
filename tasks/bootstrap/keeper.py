"""Keeping the gates of a stack's resources while the stack changes."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import asdict
from functools import cache, partial
from typing import TypeVar

from phasegate.blueprints.bootstrap.names import generation_parameter
from phasegate.blueprints.problems import InputError
from phasegate.tasks.bootstrap.decision import Decision
from phasegate.tasks.bootstrap.generations import NO_GENERATION, Stamp, awaited_inside
from phasegate.tasks.bootstrap.instance_reports import reasons
from phasegate.tasks.bootstrap.latch import MIXED
from phasegate.tasks.bootstrap.latch_store import Store
from phasegate.tasks.bootstrap.latches import Publisher
from phasegate.tasks.bootstrap.notes import memory_of, note
from phasegate.tasks.bootstrap.readiness import describe, is_ready, points_of
from phasegate.tasks.run.step_run import Work
from phasegate.tasks.runtime.errors import Failure, Halted, Stopped
from phasegate.tasks.runtime.waits import LONGEST_POLL, SHORTEST_POLL, Pending, wait_for

T = TypeVar("T")

_GAVE_UP = (Failure, Halted, InputError)


class Gatekeeper:
    def __init__(self, work: Work, decision: Decision, store: Store) -> None:
        self._work, self._store, self._memory = work, store, memory_of(work)
        self._template, self._touched = decision.desired.template, decision.touched
        self._publisher = Publisher(work, self._template, store)
        self._stamps = {
            name: one for name, one in decision.stamps.items() if one.generation != NO_GENERATION
        }
        self._ended = threading.Event()
        self._trouble: BaseException | None = None

    def during(self, change: Callable[[], T], *, is_last: bool = True) -> T:
        """Returns once the change is made and every gate is open.

        `is_last` is false for a change that is only seen to its end, before the one that is wanted.
        """
        keeping = []
        for stamp in self._prepare(is_last):
            label = f"{'release' if stamp.opens else 'check the values of'} {stamp.name}"
            keeping.append(self._work.alongside(label, partial(self._keep, stamp)))
        try:
            result = change()
            self._memory.changed = True
        except BaseException as trouble:
            self._trouble = trouble
        self._ended.set()
        if error := self._first_error(keeping):
            if isinstance(error, _GAVE_UP):
                with suppress(Failure, InputError):
                    self._leave_launchable()
            raise error
        for stamp in self._stamps.values():
            self._publisher.refresh(stamp, settled=True)
        return result

    def _prepare(self, is_last: bool) -> list[Stamp]:
        """Gives those that have something to wait for or to open."""
        work, memory, stamps = self._work, self._memory, self._stamps.values()
        waiting = [one for one in stamps if one.opens or points_of(work, one.name)]
        memory.waiting = {one.name for one in waiting}
        memory.shut = {one.name for one in stamps if one.opens}
        memory.completed -= {one.name for one in stamps if one.launches} | (self._touched or set())
        memory.stamps, memory.touched, memory.changed = self._stamps, self._touched, False
        memory.again = set() if is_last else set(self._template.resources)
        for name in memory.shut:
            inside = sorted(awaited_inside(self._template, name))
            note(work, name, **asdict(self._stamps[name]), inside=inside)
        if memory.shut:
            work.save()
        for stamp in stamps:
            self._publisher.refresh(stamp, settled=False)
            if stamp.opens:
                # Without the right to write it, better to fail before anything waits.
                self._publisher.shut(stamp)
            elif stamp.launches and not stamp.is_group:
                self._publisher.forget_held(stamp)
        return waiting

    def _first_error(self, keeping: list[Future[None]]) -> BaseException | None:
        errors = [error for future in keeping if (error := future.exception())]
        causes = [error for error in errors if not isinstance(error, Halted)]
        if isinstance(self._trouble, Failure):
            launched = (one for one in self._stamps.values() if one.launches or one.opens)
            said = [text for one in launched for text in reasons(self._work, one)]
            return Failure(" ".join([*map(str, causes), str(self._trouble), *said]))
        return next(iter([*causes, *filter(None, [self._trouble]), *errors]), None)

    def _keep(self, stamp: Stamp) -> None:
        try:
            self._wait(stamp)
            if stamp.opens and not self._publisher.is_open(stamp):
                self._open(stamp)
            if not stamp.opens and self._publisher.is_due(stamp, settled=False):
                self._memory.again.add(stamp.name)
            self._memory.waiting.discard(stamp.name)
        except _GAVE_UP as error:
            if stamp.opens:
                cause = "another part" if isinstance(error, Halted) else "this step"
                self._publisher.shut(stamp, f"{cause} of the deployment failed")
            raise
        finally:
            self._memory.shut.discard(stamp.name)

    def _wait(self, stamp: Stamp) -> None:
        work, name, points = self._work, stamp.name, points_of(self._work, stamp.name)
        inside = sorted(awaited_inside(self._template, name)) if stamp.opens else []

        def look() -> bool | Pending:
            has_ended = self._ended.is_set()
            if isinstance(self._trouble, _GAVE_UP):
                raise Halted("its stack failed")
            if self._trouble:
                raise Stopped(str(self._trouble))
            is_halted = work.run.halted.is_set()
            points[:] = [point for point in points if not is_ready(work, point)]
            self._publisher.refresh(stamp, settled=False)
            if points:
                # Looking at a whole step costs no call.
                is_free = not any(point.resource for point in points)
                seen = Pending(describe(points), SHORTEST_POLL if is_free else LONGEST_POLL)
            elif inside and not has_ended and self._store.inside(name)[0] != stamp.generation:
                seen = Pending(", ".join(inside))
            else:
                return True
            if is_halted:
                raise Halted("another step failed")
            return seen

        bootstrap = work.step.bootstrap.get(name)
        given = bootstrap.wait_timeout if bootstrap and stamp.opens else None
        usual = work.step.timeout.total_seconds()
        if bootstrap:
            usual = work.run.blueprint.waits.patience(work.name, name)
        wait_for(
            f"the gate of {name}",
            look,
            timeout=(given + bootstrap.timeout).total_seconds() if given and bootstrap else usual,
            stop=work.run.stop,
            # Each thing is said once, since the stack's own progress has the same line.
            report=cache(lambda seen: work.progress(f"{name} configures after {seen}")),
        )

    def _open(self, stamp: Stamp) -> None:
        work = self._work
        self._publisher.open(stamp)
        if points := points_of(work, stamp.name):
            note(work, stamp.name, opened=time.time())
            verb = "is" if len(points) == 1 else "are"
            work.note(f"Released {stamp.name}: {describe(points)} {verb} ready.")

    def _leave_launchable(self) -> None:
        """After a failure, whatever the stack now launches must find an open gate."""
        work, store = self._work, self._store
        work.forget_look()
        if not ((stack := work.look()) and stack.deployed):
            return
        for name, stamp in self._stamps.items():
            is_current = stack.parameters.get(generation_parameter(name)) == stamp.generation
            if stamp.is_group and is_current and not (stack.busy or self._publisher.is_open(stamp)):
                previous = store.get(name, stamp.previous)
                outcome = "and fail, since it was never released"
                if previous.state == "open":
                    store.put(name, stamp.generation, previous.held_as(MIXED))
                    outcome = "with the earlier version's values"
                work.warn(
                    f"Until you deploy again or roll back, an instance that {name} launches will "
                    f"run the new version {outcome}."
                )
            self._publisher.refresh(stamp, settled=True)
