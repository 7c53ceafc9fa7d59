"""Keeping the latches of a stack's resources during one change of the stack."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import cache

from phasegate.blueprints.bootstrap.names import generation_parameter
from phasegate.blueprints.problems import InputError
from phasegate.runtime import clock
from phasegate.runtime.threads import new_event
from phasegate.tasks.bootstrap.generations import NO_GENERATION, Stamp, awaited_inside
from phasegate.tasks.bootstrap.latch import MIXED
from phasegate.tasks.bootstrap.latch_store import LatchStore
from phasegate.tasks.bootstrap.latches import Latches
from phasegate.tasks.bootstrap.readiness import awaited_points, describe, is_ready
from phasegate.tasks.bootstrap.situation import Choice
from phasegate.tasks.control.errors import AwsError, Failure, Halted, Stopped
from phasegate.tasks.control.waits import LONGEST_POLL, SHORTEST_POLL, Pending, wait_for
from phasegate.tasks.run.mode import Direction
from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.run.stops import is_final, with_warning
from phasegate.tasks.state.notes import BOOT_NOTES, LatchNote

_REMINDER_SECONDS = 45.0


class LatchKeeper:
    """The step's thread changes the stack, while a thread for each resource waits and opens."""

    def __init__(self, step: StepRun, choice: Choice, store: LatchStore) -> None:
        self.step = step
        self._template, self._touched = choice.desired.template, choice.touched
        self.latches = Latches(step, self._template, store)
        self._stamps = {
            name: one for name, one in choice.stamps.items() if one.generation != NO_GENERATION
        }
        self._change_ended = new_event()
        self._change_error: BaseException | None = None

    def close_latches(self, *, is_last: bool) -> list[Stamp]:
        """Returns the resources that have something to wait for, or a latch to open.

        `is_last` is false for a change that is only seen to its end, before the one that is wanted.
        """
        step, stamps = self.step, self._stamps.values()
        waiting = [one for one in stamps if one.opens or awaited_points(step, one.name)]
        latched = [one for one in stamps if one.opens]
        changing = {one.name for one in stamps if one.launches}.union(self._touched or ())
        step.boot.publish(
            lambda now: replace(
                now,
                stamps=self._stamps,
                touched=self._touched,
                completed=now.completed - changing,
                waiting=frozenset(one.name for one in waiting),
                latched=frozenset(one.name for one in latched),
                changing_again=frozenset(() if is_last else self._template.resources),
                finished=False,
            )
        )
        for stamp in latched:
            inside = sorted(awaited_inside(self._template, stamp.name))
            note_latch(step, stamp.name, **asdict(stamp), inside=inside)
        if latched:
            step.journal.save()
            with step.journal.editing_stack() as stored:
                stored.has_latches = True
        for stamp in stamps:
            self.latches.refresh(stamp, settled=False)
            if stamp.opens:
                # A missing latch counts as closed too. Writing it proves that we will be allowed
                # to open it, before any instance waits there.
                self.latches.close(stamp)
            elif stamp.launches and not stamp.is_group:
                self.latches.forget_held(stamp)
        return waiting

    def wait_for_upstream(self, stamp: Stamp) -> None:
        step, name = self.step, stamp.name
        points = awaited_points(step, name)
        inside = sorted(awaited_inside(self._template, name)) if stamp.opens else []

        def look() -> bool | Pending:
            has_ended = self._change_ended.is_set()
            if is_final(self._change_error):
                raise Halted("its stack failed")
            if self._change_error:
                raise Stopped(str(self._change_error))
            step.log.own_stop.check()
            # This is read first, so that what became ready before the halt still counts.
            is_halted = step.halt.requested
            points[:] = [point for point in points if not is_ready(step, point, name)]
            self.latches.refresh(stamp, settled=False)
            if points:
                # Looking at a whole step costs no call to AWS, so that is done often.
                is_free = not any(point.resource for point in points)
                seen = Pending(describe(points), SHORTEST_POLL if is_free else LONGEST_POLL)
            elif inside and not has_ended and not self._has_inside_values(stamp):
                seen = Pending(", ".join(inside))
            else:
                return True
            if is_halted:
                raise step.halt.error()
            return seen

        # Each thing is said seldom, or it would keep replacing the stack's own progress.
        tell = cache(lambda seen, period: step.log.progress(f"{name} configures after {seen}"))
        wait_for(
            f"the gate of {name}",
            look,
            timeout=self._patience(stamp),
            stop=step.options.stop,
            report=lambda seen: tell(seen, clock.monotonic() // _REMINDER_SECONDS),
        )

    def _has_inside_values(self, stamp: Stamp) -> bool:
        written_for, _ = self.latches.store.inside(stamp.name)
        return written_for == stamp.generation

    def _patience(self, stamp: Stamp) -> float:
        step = self.step
        bootstrap = step.spec.bootstrap.get(stamp.name)
        # On the way back, the entry is an earlier blueprint's, and upstream is not waited for.
        if bootstrap is None or step.direction is Direction.BACK:
            return step.spec.timeout.total_seconds()
        if stamp.opens and bootstrap.wait_timeout:
            return (bootstrap.wait_timeout + bootstrap.timeout).total_seconds()
        return step.blueprint.waits.patience(step.name, stamp.name)

    def open(self, stamp: Stamp) -> None:
        if self.latches.is_open(stamp):
            return
        self.latches.open(stamp)
        if points := awaited_points(self.step, stamp.name):
            note_latch(self.step, stamp.name, opened=clock.now())
            verb = "is" if len(points) == 1 else "are"
            self.step.log.info(f"Released {stamp.name}: {describe(points)} {verb} ready.")

    def end_change(self, error: BaseException | None) -> None:
        """Tell the waiting threads how the stack's change has ended."""
        if error is None:
            self.step.boot.publish(lambda now: replace(now, finished=True))
        self._change_error = error
        self._change_ended.set()

    def conclude(self, release_errors: Sequence[BaseException]) -> None:
        """Once all threads have ended: raise the error that explains the others, if any."""
        if error := self._first_error(release_errors):
            if not is_final(error):
                raise with_warning(self.step, error, self._left_waiting())
            try:
                self._leave_launchable()
            except (Failure, InputError, AwsError) as trouble:
                self.step.log.warn(
                    "Until you deploy again or roll back, an instance that a group launches may "
                    f"find its gate closed. {trouble}"
                )
            raise error
        for stamp in self._stamps.values():
            self.latches.refresh(stamp, settled=True)

    def _first_error(self, release_errors: Sequence[BaseException]) -> BaseException | None:
        causes = [error for error in release_errors if not isinstance(error, Halted)]
        if isinstance(self._change_error, Failure):
            return Failure(" ".join(map(str, [*causes, self._change_error])))
        if final := [error for error in causes if is_final(error)]:
            return final[0]
        # When the change has stopped, the releases only repeat its reason.
        if causes and not isinstance(self._change_error, Stopped):
            return causes[0]
        return self._change_error or next(iter(release_errors), None)

    def _left_waiting(self) -> str:
        """What a stop leaves at closed latches. It reads nothing from AWS."""
        opening = [one for one in self._stamps.values() if one.opens]
        closed = ", ".join(one.name for one in opening if not self.latches.is_open(one))
        if not (closed and self.step.record.operation):
            return ""
        waiting = f"New instances wait at the closed gate of {closed} until the run is resumed."
        if not self.step.record.in_flight:
            return waiting
        return f"{waiting} CloudFormation waits for them, and rolls back if they time out."

    def _leave_launchable(self) -> None:
        """After a failure, whatever the stack's groups now launch must find an open latch."""
        step, store = self.step, self.latches.store
        step.stack.forget()
        stack = step.stack.look()
        if not (stack and stack.deployed):
            return
        for name, stamp in self._stamps.items():
            is_current = stack.parameters.get(generation_parameter(name)) == stamp.generation
            if stamp.is_group and is_current and not (stack.busy or self.latches.is_open(stamp)):
                previous = store.get(name, stamp.previous)
                outcome = "and fail, since it was never released"
                if previous.state == "open":
                    store.put(name, stamp.generation, previous.held_as(MIXED))
                    outcome = "with the earlier version's values"
                step.log.warn(
                    f"Until you deploy again or roll back, an instance that {name} launches will "
                    f"run the new version {outcome}."
                )
            self.latches.refresh(stamp, settled=True)


def note_latch(step: StepRun, resource: str, /, **fields: object) -> None:
    """Add to what the step's record says of a resource. It is stored at the next save."""
    with step.journal.editing(BOOT_NOTES) as notes:
        notes[resource] = notes.get(resource, LatchNote()).model_copy(update=fields)
