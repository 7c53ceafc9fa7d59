"""The one way to run a command in a flow run: from a terminal, from Python or as a deployment."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from prefect.client.schemas.objects import State
from prefect.states import Cancelled, Completed, Failed

from phasegate.blueprints.problems import InputError
from phasegate.flows.hosting.client import Api, link_to
from phasegate.flows.hosting.flow_runs import FlowRuns
from phasegate.flows.hosting.host import PrefectHost
from phasegate.reports.fleets import ending_text
from phasegate.runtime.threads import in_background
from phasegate.tasks.control.errors import Failure, Locked, Stopped
from phasegate.tasks.control.waits import Stop
from phasegate.tasks.run.host import Host
from phasegate.tasks.state.records import RunRecord

T = TypeVar("T")
Refusal = InputError | Locked | Failure | Stopped

# Prefect kills a cancelled run's process 30 seconds after it has signalled it.
_SECONDS_TO_STOP = 20.0


@dataclass(frozen=True)
class Ending:
    """How a command ended: with its run's record, or with an error before the run began to act."""

    result: RunRecord | Refusal
    went_well: bool
    # Whether a person stopped it.
    cancelled: bool

    @property
    def message(self) -> str:
        return self.result.message if isinstance(self.result, RunRecord) else str(self.result)

    def final_state(self) -> State[None]:
        message = ending_text(self.result) if isinstance(self.result, RunRecord) else self.message
        if self.went_well:
            return Completed(message=message or None)
        if self.cancelled:
            return Cancelled(message=message)
        return Failed(message=message, data=Failure(message))


def conduct(
    command: str, stop: Stop, engine: Callable[[Host], RunRecord], *, has_ui: bool = True
) -> Ending:
    """Call it inside the command's flow run. A command's own server has no UI to link to."""
    api = Api()
    result: RunRecord | Refusal
    with FlowRuns(api, stop) as flow_runs:
        host = PrefectHost(api, flow_runs, link_to(flow_runs.top) if has_ui else "")
        try:
            result = in_its_own_thread(stop, partial(engine, host))
        except (InputError, Locked, Failure, Stopped) as error:
            result = error
    if isinstance(result, RunRecord) and result.went_well(command):
        return Ending(result, went_well=True, cancelled=False)
    cancelled = stop.cancelled or flow_runs.is_cancelled(flow_runs.top)
    return Ending(result, went_well=False, cancelled=cancelled)


def in_its_own_thread(stop: Stop, engine: Callable[[], T]) -> T:
    """A signal raises in the main thread. The engine gets it as an orderly stop instead."""
    outcome = in_background("engine", engine)
    try:
        outcome.exception()
    except BaseException:  # KeyboardInterrupt, or Prefect's TerminationSignal
        stop.cancel("The run was interrupted.")
        with suppress(TimeoutError):
            outcome.exception(timeout=_SECONDS_TO_STOP)
        raise
    return outcome.result()
