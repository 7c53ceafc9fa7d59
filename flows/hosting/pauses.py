"""Pause in Prefect's UI, turned into a pause that keeps the process and its lock.

The button suspends a run. Prefect would then raise in the middle of a batch, fail the run when a
timeout passes, and start a second process on Resume. So its state is replaced with a plain pause,
and the engine holds at its next safe point for as long as that lasts.
"""

from uuid import UUID

from prefect.client.schemas.objects import FlowRun, State, StateType
from prefect.context import FlowRunContext

from phasegate.flows.hosting.client import Api

MESSAGE = (
    "Paused. The run holds before its next batch or step. Resume goes on, and Cancel stops it."
)


def is_paused_by_a_person(flow_run: FlowRun) -> bool:
    """An approval's pause is the one that has a form."""
    state = flow_run.state
    return bool(state and state.is_paused() and not state.state_details.run_input_keyset)


def keep_running_when_suspended() -> None:
    """Prefect has no setting for this. A parent flow of the user's shares it, and is left alone."""
    context = FlowRunContext.get()
    if context and context.flow_run and not context.flow_run.parent_task_run_id:
        request = context.flow_run_suspension_request
        request.raise_if_requested = lambda: None  # type: ignore[method-assign]


def follow_pause(api: Api, top: UUID, flow_runs: list[FlowRun]) -> bool:
    """Whether a person has the run paused. As for an approval, it is the top flow run that is."""

    def force(flow_run: UUID, state: State[None]) -> None:
        api.ask(lambda client: client.set_flow_run_state(flow_run, state, force=True))

    paused = [one for one in flow_runs if is_paused_by_a_person(one)]
    if any(one.id != top or one.state_name == "Suspended" for one in paused):
        force(top, State(type=StateType.PAUSED, message=MESSAGE))
    for one in flow_runs:
        # A Resume that came before the pause was replaced has scheduled the run anew.
        if one.state_name == "Resuming" or (one in paused and one.id != top):
            force(one.id, State(type=StateType.RUNNING))
    return bool(paused)
