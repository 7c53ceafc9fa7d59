"""Finding the approvals that runs wait for, and answering one."""

from collections.abc import Sequence
from uuid import UUID

from prefect.client.schemas.filters import FlowFilter, FlowFilterName, FlowRunFilter
from prefect.client.schemas.objects import StateType

from phasegate.blueprints.durations import spoken
from phasegate.blueprints.problems import InputError, Problem
from phasegate.flows.hosting.approval_records import Answer, Asked, Records
from phasegate.flows.hosting.client import PAGE, Api, in_state
from phasegate.flows.hosting.names import in_environment
from phasegate.reports.text import inputs_text
from phasegate.runtime import clock
from phasegate.tasks.control.errors import Failure

_PICKUP_SECONDS = 60.0
_OUTCOMES = {"approve": "approved", "reject": "rejected"}


def pending(api: Api) -> list[Asked]:
    ours = FlowFilter(name=FlowFilterName(like_="phasegate-"))
    # Between two pauses a run is Running for a moment, with its other questions still open.
    asking = FlowRunFilter(state=in_state([StateType.PAUSED, StateType.RUNNING]))
    runs = api.each(
        lambda client, offset: client.read_flow_runs(
            flow_filter=ours, flow_run_filter=asking, limit=PAGE, offset=offset
        )
    )
    stores = (Records(api, run.id) for run in runs)
    return [store.with_latest_facts(asked) for store in stores for asked in store.questions()]


def describe(asked: Asked) -> str:
    inputs = inputs_text(asked.inputs)
    left = spoken(max(0.0, asked.expires - clock.now()))
    where = f"{asked.blueprint} in {asked.environment}" if asked.environment else asked.blueprint
    return f"{asked.id}  {where}, step {asked.step}: {asked.text} ({left} left) {inputs}"


def describe_in_full(asked: Asked) -> str:
    return "\n  ".join([describe(asked), *asked.facts])


def choose(waiting: Sequence[Asked], name: str) -> Asked:
    """Find an approval by its id, or by its flow run, subflow or blueprint if only one fits."""
    matches = [one for one in waiting if name == one.id] or [
        one
        for one in waiting
        if name
        in (
            one.flow_run,
            one.asked_in,
            one.blueprint,
            in_environment(one.blueprint, one.environment),
        )
    ]
    if not matches:
        message = f"No approval is waiting under '{name}'. It may have been answered, or timed out."
        raise InputError(Problem("", None, message, "`phasegate approve` lists those that wait."))
    if len(matches) > 1:
        listed = "".join(f"\n  {describe(one)}" for one in matches)
        message = f"{len(matches)} approvals are waiting under '{name}'. Name one by its id:"
        raise InputError(Problem("", None, message + listed))
    return matches[0]


def answer(api: Api, asked: Asked, given: Answer) -> None:
    """Returns once the run has taken the answer."""
    records = Records(api, UUID(asked.flow_run))
    if (standing := records.answer(asked.id, given)) != given:
        how = _OUTCOMES.get(standing.decision, standing.decision)
        by = f" by {standing.by}" if standing.by else ""
        raise Failure(f"Too late: {asked.id} was {how}{by}. Your answer has no effect.")
    give_up_at = clock.monotonic() + _PICKUP_SECONDS
    while any(one.id == asked.id for one in records.questions()):
        if clock.monotonic() > give_up_at:
            raise Failure(
                f"The answer is stored, but the flow run {asked.flow_run} has not taken it. "
                "If that run is dead, trigger it again, and it will ask afresh."
            )
        clock.sleep(api.paced(0.5))
