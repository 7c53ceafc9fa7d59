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
from phasegate.blueprints.bootstrap.waits import LONGEST_SIGNAL
from phasegate.blueprints.problems import InputError
from phasegate.tasks.bootstrap.awaiting import describe, is_ready, points_of
from phasegate.tasks.bootstrap.deciding import Decision
from phasegate.tasks.bootstrap.instances import reasons
from phasegate.tasks.bootstrap.memory import memory_of, note
from phasegate.tasks.bootstrap.releases import MIXED, Release, Wanted
from phasegate.tasks.bootstrap.stamps import NO_GENERATION, Stamp, awaited_inside
from phasegate.tasks.bootstrap.store import Store
from phasegate.tasks.bootstrap.values import wanted
from phasegate.tasks.errors import Failure, Halted, Stopped
from phasegate.tasks.waiting import LONGEST_POLL, SHORTEST_POLL, Pending, wait_for
from phasegate.tasks.work import Work

T = TypeVar("T")

_GAVE_UP = (Failure, Halted, InputError)


class Gatekeeper:
    def __init__(self, work: Work, decision: Decision, store: Store) -> None:
        self._work, self._store, self._memory = work, store, memory_of(work)
        self._template, self._touched = decision.desired.template, decision.touched
        self._stamps = {
            name: one for name, one in decision.stamps.items() if one.generation != NO_GENERATION
        }
        self._ended = threading.Event()
        self._trouble: BaseException | None = None

    def during(self, change: Callable[[], T]) -> T:
        """Returns once the change is made and every gate is open."""
        self._prepare()
        work, keeping = self._work, []
        for stamp in self._stamps.values():
            if stamp.opens or points_of(work, stamp.name):
                label = f"{'release' if stamp.opens else 'check the values of'} {stamp.name}"
                keeping.append(work.alongside(label, partial(self._keep, stamp)))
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
            self._refresh(stamp, self._values(stamp, settled=True))
        return result

    def _first_error(self, keeping: list[Future[None]]) -> BaseException | None:
        errors = [error for future in keeping if (error := future.exception())]
        causes = [error for error in errors if not isinstance(error, Halted)]
        if isinstance(self._trouble, Failure):
            launched = (one for one in self._stamps.values() if one.launches or one.opens)
            said = [text for one in launched for text in reasons(self._work, one)]
            return Failure(" ".join([*map(str, causes), str(self._trouble), *said]))
        return next(iter([*causes, *filter(None, [self._trouble]), *errors]), None)

    def _prepare(self) -> None:
        work, memory = self._work, self._memory
        opening = [stamp for stamp in self._stamps.values() if stamp.opens]
        memory.waiting = {
            name for name, one in self._stamps.items() if one.opens or points_of(work, name)
        }
        memory.shut = {stamp.name for stamp in opening}
        memory.completed.difference_update(
            name for name, one in self._stamps.items() if one.launches
        )
        memory.stamps, memory.touched, memory.changed = self._stamps, self._touched, False
        for stamp in opening:
            inside = sorted(awaited_inside(self._template, stamp.name))
            note(work, stamp.name, **asdict(stamp), inside=inside)
        if opening:
            work.save()
        for stamp in self._stamps.values():
            release = self._store.get(stamp.name, stamp.generation)
            if not stamp.opens:
                # Whatever launches during the change finds this gate open.
                self._refresh(stamp, self._values(stamp, settled=False), held=not stamp.launches)
            elif release.state != "open":
                # Without the right to write it, better to fail before anything waits.
                self._store.put(stamp.name, stamp.generation, Release("closed"))

    def _keep(self, stamp: Stamp) -> None:
        name = stamp.name
        try:
            self._wait(stamp)
            if stamp.opens and self._store.get(name, stamp.generation).state != "open":
                self._open(stamp)
            self._refresh(stamp, self._values(stamp, settled=False))
        except _GAVE_UP as error:
            if stamp.opens and self._store.get(name, stamp.generation).state != "open":
                cause = "another part of" if isinstance(error, Halted) else "this step of"
                failed = Release("failed", reason=f"{cause} the deployment failed")
                self._store.put(name, stamp.generation, failed)
            raise
        else:
            self._memory.waiting.discard(name)
        finally:
            self._memory.shut.discard(name)

    def _wait(self, stamp: Stamp) -> None:
        work, points = self._work, points_of(self._work, stamp.name)
        is_inside = stamp.opens and bool(awaited_inside(self._template, stamp.name))

        def look() -> bool | Pending:
            nonlocal points
            has_ended = self._ended.is_set()
            if self._trouble is not None:
                if isinstance(self._trouble, _GAVE_UP):
                    raise Halted("its stack failed")
                raise Stopped(str(self._trouble))
            points = [point for point in points if not is_ready(work, point)]
            if points or (is_inside and not has_ended):
                work.run.check_not_halted()
            if points:
                by_step = any(not point.resource for point in points)
                return Pending(describe(points), within=SHORTEST_POLL if by_step else LONGEST_POLL)
            if (
                is_inside
                and not has_ended
                and self._store.inside(stamp.name)[0] != stamp.generation
            ):
                return Pending(", ".join(sorted(awaited_inside(self._template, stamp.name))))
            return True

        bootstrap = work.step.bootstrap.get(stamp.name)
        given = bootstrap.wait_timeout if bootstrap and stamp.opens else None
        usual = max(LONGEST_SIGNAL, work.step.timeout.total_seconds())
        wait_for(
            f"the gate of {stamp.name}",
            look,
            timeout=given.total_seconds() if given else usual,
            stop=work.run.stop,
            # Each thing is said once, since the stack's own progress has the same line.
            report=cache(lambda seen: work.progress(f"{stamp.name} configures after {seen}")),
        )

    def _open(self, stamp: Stamp) -> None:
        work, values = self._work, self._values(stamp, settled=True)
        entries = {key: entry for key, entry in values.items() if entry}
        self._store.put(stamp.name, stamp.generation, Release("open", entries))
        if points := points_of(work, stamp.name):
            note(work, stamp.name, opened=time.time())
            verb = "is" if len(points) == 1 else "are"
            work.note(f"Released {stamp.name}: {describe(points)} {verb} ready.")

    def _values(self, stamp: Stamp, *, settled: bool) -> Wanted:
        inside = None
        if settled:
            has_marker = awaited_inside(self._template, stamp.name)
            inside = self._store.inside(stamp.name)[1] if has_marker else {}
        model = self._store.get(stamp.name, stamp.model) if stamp.model else None
        return wanted(self._work, stamp.name, inside, model)

    def _refresh(self, stamp: Stamp, values: Wanted, *, held: bool = True) -> None:
        """The old version may heal itself at any time, and needs addresses that exist."""
        for generation in dict.fromkeys((stamp.generation, stamp.previous)):
            release = self._store.get(stamp.name, generation)
            if release.state == "open":
                release = release.refreshed(values, is_group=stamp.is_group)
                is_unused = not (held or stamp.is_group) and generation == stamp.generation
                self._store.put(
                    stamp.name, generation, release.held_as("") if is_unused else release
                )

    def _leave_launchable(self) -> None:
        """After a failure, whatever the stack now launches must find an open gate."""
        work, store = self._work, self._store
        work.forget_look()
        if not ((stack := work.look()) and stack.deployed):
            return
        for name, stamp in self._stamps.items():
            resting = stack.parameters.get(generation_parameter(name))
            is_shut = store.get(name, stamp.generation).state != "open"
            if stamp.is_group and resting == stamp.generation and is_shut and not stack.busy:
                previous = store.get(name, stamp.previous)
                if previous.state == "open":
                    store.put(name, stamp.generation, previous.held_as(MIXED))
                    outcome = "with the earlier version's values"
                else:
                    outcome = "and fail, since it was never released"
                work.warn(
                    f"Until you deploy again or roll back, an instance that {name} launches will "
                    f"run the new version {outcome}."
                )
            self._refresh(stamp, self._values(stamp, settled=True))
