"""How a step stops when one of its threads cannot go on, and says what that leaves waiting."""

from phasegate.blueprints.problems import InputError
from phasegate.tasks.control.errors import Failure, Halted, HaltedByStop, Stopped
from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.run.verdict import describe


def is_final(error: BaseException | None) -> bool:
    """Whether the work is given up for good. After any other error, a resumed run goes on."""
    return isinstance(error, Failure | Halted | InputError) and not isinstance(error, HaltedByStop)


def stop_step(step: StepRun, error: BaseException) -> None:
    """Called by a helper thread that is dying. The step's next wait raises Stopped."""
    step.log.own_stop.request(describe(error))


def with_warning(step: StepRun, error: BaseException, warning: str) -> BaseException:
    """A stop, with what it leaves waiting added to its message. Other errors are kept."""
    if not (warning and isinstance(error, Stopped | HaltedByStop)):
        return error
    if step.plan.command == "rehearse":
        return error  # A copy is torn down, and never resumed.
    # The reason for a stop of the whole run is told once, after what the steps have to say.
    if str(error) == step.options.stop.reason:
        return Stopped(warning)
    return Stopped(f"{str(error).rstrip('.')}. {warning}")
