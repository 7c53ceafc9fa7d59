"""What the errors of a run's steps add up to."""

import os
import traceback

from phasegate.blueprints.problems import InputError
from phasegate.tasks.control.errors import OUT_OF_MEMORY, Failure, Halted, Stopped
from phasegate.tasks.control.waits import Stop
from phasegate.tasks.state.records import RunState, StepState

# By step, in the order that they came. An error of the run as a whole is under "".
Errors = dict[str, BaseException]
# The state that a run has reached, and its message.
RunOutcome = tuple[RunState, str]


def state_after(error: BaseException) -> StepState:
    if isinstance(error, Failure | InputError):
        return "failed"
    return "halted" if isinstance(error, Halted) else "stopped"


def describe(error: BaseException) -> str:
    if isinstance(error, Failure | InputError | Halted | Stopped):
        return str(error)
    if isinstance(error, MemoryError):
        return OUT_OF_MEMORY
    if os.environ.get("PHASEGATE_DEBUG"):
        return "".join(traceback.format_exception(error))
    return f"phasegate itself went wrong ({error!r}). Set PHASEGATE_DEBUG=1 to see where."


def judge(errors: Errors, stop: Stop) -> RunOutcome:
    """`succeeded`, `failed` or `stopped`, and why. Failures come first, the earliest leading."""
    if not errors:
        return "succeeded", ""

    def told(state: StepState) -> list[str]:
        # Every step repeats the stop's reason, which is said once, at the end.
        return [
            f"{name}: {describe(error)}" if name else describe(error)
            for name, error in errors.items()
            if state_after(error) == state and not (stop.reason and str(error) == stop.reason)
        ]

    failures, stops = told("failed"), told("stopped")
    if stop.requested:
        return "stopped", "\n".join([*failures, *stops, stop.reason])
    if failures:
        return "failed", "\n".join([*failures, *stops])
    return "stopped", "\n".join(stops or told("halted"))
