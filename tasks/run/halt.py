"""How a step that has failed or stopped keeps the others from starting anything new."""

from phasegate.blueprints.problems import InputError
from phasegate.tasks.control.errors import Failure, Halted, HaltedByStop
from phasegate.tasks.control.waits import Stop
from phasegate.tasks.run.mode import Goal


class SharedHalt:
    """Why the steps of one pass are halted. Each flag is only ever set, by any thread."""

    def __init__(self) -> None:
        self.by_failure = self.by_stop = False

    def is_set(self) -> bool:
        return self.by_failure or self.by_stop


class Halt:
    """One step's side of a halt. Unlike a stop, a halt lets a change that has begun finish."""

    def __init__(self, goal: Goal, stop: Stop, shared: SharedHalt) -> None:
        self._goal, self._stop, self._shared = goal, stop, shared
        self.committed = False

    def request(self) -> None:
        """The step has failed, or is certain to."""
        if self._goal.halts_on_failure:
            self._shared.by_failure = True

    def request_after(self, error: BaseException) -> None:
        """The step has ended early. Unless it failed, the others are left fit to be resumed."""
        if isinstance(error, Failure | InputError):
            self.request()
        elif self._goal.halts_on_failure:
            self._shared.by_stop = True

    @property
    def requested(self) -> bool:
        return self._shared.is_set()

    def commit(self) -> None:
        """The step has begun to change AWS. It finishes that, even if another step fails."""
        self.committed = True

    def error(self) -> Halted:
        """What a step that is halted raises."""
        if self._shared.by_failure:
            return Halted("another step failed")
        return HaltedByStop("another step stopped")

    def check(self) -> None:
        """Raises Stopped if the run has been stopped, and Halted if a step has ended early."""
        self._stop.check()
        if self.requested:
            raise self.error()

    def check_unless_committed(self) -> None:
        if not self.committed:
            self.check()
