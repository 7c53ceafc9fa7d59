"""How a step that has failed keeps the others from starting anything new."""

from phasegate.runtime.interface import Event
from phasegate.tasks.control.errors import Halted
from phasegate.tasks.control.waits import Stop
from phasegate.tasks.run.mode import Goal


class Halt:
    """One step's side of a halt. Unlike a stop, a halt lets a change that has begun finish."""

    def __init__(self, goal: Goal, stop: Stop, requested: Event) -> None:
        """All steps of a pass share `requested`."""
        self._goal, self._stop, self._requested = goal, stop, requested
        self.committed = False

    def request(self) -> None:
        if self._goal.halts_on_failure:
            self._requested.set()

    @property
    def requested(self) -> bool:
        return self._requested.is_set()

    def commit(self) -> None:
        """The step has begun to change AWS. It finishes that, even if another step fails."""
        self.committed = True

    def check(self) -> None:
        """Raises Stopped if the run has been stopped, and Halted if a step has failed."""
        self._stop.check()
        if self.requested:
            raise Halted("another step failed")

    def check_unless_committed(self) -> None:
        if not self.committed:
            self.check()
