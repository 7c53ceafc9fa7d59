"""Promote one release through environments, in waves.

The invariant: an environment gets the release only once every environment of the earlier waves has
had it, and has passed its `ready` gates. Take three waves, with `on_failure: rollback`:

    wave   environments   before           then in each           outcome
    1      staging                         deploy, bake for 1 h   stays
    2      us, eu         window, alarms   deploy, bake for 1 h   eu's alarm fires: both go back
    3      asia           approval                                never touched

Each environment is an ordinary deploy, under its own lock and in its own journal. Nothing is locked
while a wave waits at its `before` gates, so a newer release may get past this one, which then ends.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from phasegate.flows.promotion.environment_run import (
    Launcher,
)
from phasegate.flows.promotion.turn import Turn
from phasegate.runtime.threads import in_lanes
from phasegate.tasks.control.errors import Stopped
from phasegate.tasks.promotions.promotion import Promotion
from phasegate.tasks.promotions.survey import Prospect, Superseded
from phasegate.tasks.run.verdict import Errors, describe, state_after
from phasegate.tasks.state.notes import FAILURE_CAUSE

_HALTED = "another environment of its wave ended early"


def promote_in_waves(
    promotion: Promotion, prospects: Mapping[str, Prospect], launcher: Launcher
) -> Errors:
    """It ends with the first wave that has any error. Those are by environment."""
    for names in promotion.notes.waves:
        promotion.wave = names
        wave = _Wave(promotion, prospects, launcher)
        if not wave.due:
            continue
        # 1. The gates before the wave, one after another. Nothing has changed if one fails.
        errors = wave.pass_before_gates()
        # 2. Each environment deploys and passes its `ready` gates, up to `max_parallel` at once.
        errors = errors or wave.take_turns()
        if errors:
            return errors
    return {}


class _Wave:
    def __init__(
        self, promotion: Promotion, prospects: Mapping[str, Prospect], launcher: Launcher
    ) -> None:
        self._promotion, self._names = promotion, promotion.wave
        self._settings = promotion.release.wave_of(self._names[0])
        arrivals = promotion.notes.arrivals
        self.due = {
            name: Turn(promotion, name, prospects, launcher, partial(self._fail, name))
            for name in self._names
            if not (name in arrivals and arrivals[name].is_ready)
        }

    def pass_before_gates(self) -> Errors:
        """They hold back only what has not begun. A window or an approval is one for all."""
        waiting = {name: turn for name, turn in self.due.items() if not turn.has_begun}
        for index, entry in enumerate(self._settings.before):
            names = [name for name, turn in waiting.items() if turn.gates.is_due("before", index)]
            for name in names:
                self._promotion.enter_environment(name, "pending", entry.gate.title())

            def pass_gate(turn: Turn, index: int = index) -> None:
                turn.gates.pass_one("before", index)

            if errors := self._in_each(names[:1] if entry.gate.is_common else names, pass_gate):
                return errors
            for name in names:
                waiting[name].gates.note_passed("before", index)
        return {}

    def take_turns(self) -> Errors:
        # One that a kill has left half done goes first.
        names = sorted(self.due, key=lambda name: not self.due[name].has_begun)
        return self._in_each(names, Turn.take, self._settings.max_parallel)

    def _in_each(
        self, names: Sequence[str], work: Callable[[Turn], None], lanes: int | None = None
    ) -> Errors:
        errors: Errors = {}

        def attempt(name: str) -> None:
            turn = self.due[name]
            try:
                turn.stop.check()
                work(turn)
            except Exception as error:
                if isinstance(error, Stopped) and turn.stop.reason == _HALTED:
                    self._promotion.enter_environment(name, "halted", _HALTED)
                    return
                errors[name] = error
                self._halt(name)
                state = "halted" if isinstance(error, Superseded) else state_after(error)
                self._promotion.enter_environment(name, state, describe(error))

        for outcome in in_lanes(names, attempt, lanes or len(names)).values():
            outcome.result()
        return errors

    def _fail(self, name: str, cause: str) -> None:
        """The release is bad there. If the wave is to go back, that is written down at once."""
        promotion = self._promotion
        if promotion.rolls_back(self._names) and not promotion.notes.going_back:
            with promotion.editing() as notes:
                notes.going_back = [self._names]
                FAILURE_CAUSE.write(promotion.record, promotion.secrets.scrub(f"{name}: {cause}"))
        self._halt(name)

    def _halt(self, cause: str) -> None:
        """Nothing new starts. What has begun goes on to its end, unless it is to be taken back."""
        for name, turn in self.due.items():
            is_needless = self._promotion.notes.going_back or not turn.has_begun
            if name != cause and is_needless and not turn.has_failed:
                turn.stop.request(_HALTED)
