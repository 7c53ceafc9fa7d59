"""Runs that share a stack take turns, in the order in which they were asked for.

The lock alone keeps them apart, but hands over in any order: version 3 could be deployed before
version 2, which would then stay.
"""

from collections.abc import Callable
from datetime import datetime, timedelta
from uuid import UUID

from prefect import get_run_logger
from prefect.client.schemas.filters import (
    DeploymentFilter,
    DeploymentFilterName,
    FlowFilter,
    FlowFilterName,
    FlowRunFilter,
)
from prefect.client.schemas.objects import FlowRun, StateType

from phasegate.blueprints.durations import spoken
from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.blueprints.language.graph import Location, location
from phasegate.blueprints.problems import InputError
from phasegate.deployments.offers import Offer, deployed_offer
from phasegate.flows.hosting import names
from phasegate.flows.hosting.client import PAGE, Api, ApiError, in_state, this_flow_run
from phasegate.runtime import clock
from phasegate.tasks.control.errors import TimedOut
from phasegate.tasks.control.events import Event, News
from phasegate.tasks.control.waits import Stop

LONGEST_WAIT = 24 * 3600.0
_POLL_SECONDS = 3.0
_ACTIVE = [
    StateType.SCHEDULED,
    StateType.PENDING,
    StateType.RUNNING,
    StateType.PAUSED,
    StateType.CANCELLING,
]


def runs_ahead(mine: FlowRun, others: list[FlowRun]) -> list[FlowRun]:
    """The runs that were due before `mine`, and still show life. All times are the server's."""

    def place(run: FlowRun) -> tuple[datetime, UUID]:
        due = run.expected_start_time or run.created
        assert due
        return due, run.id

    def silence(run: FlowRun) -> float:
        assert run.updated and mine.updated
        last_heard = max(run.updated, place(run)[0])
        quiet: timedelta = mine.updated - last_heard
        return quiet.total_seconds()

    earlier = [run for run in others if place(run) < place(mine)]
    return sorted((run for run in earlier if silence(run) < names.SILENCE_SECONDS), key=place)


def wait_for_turn(api: Api, offer: Offer, command: str, blueprint: Blueprint, stop: Stop) -> None:
    # Rehearsals lock nothing of production's, but two at once would spoil each other's time.
    rivals = ("rehearse",) if command == "rehearse" else ("deploy", "rollback")
    shared: dict[UUID, bool] = {}
    # Environments may share a stack, so the deployments of all of them are looked at.
    related = {names.in_environment(offer.blueprint_name, one) for one in offer.environments}
    in_related = DeploymentFilter(name=DeploymentFilterName(any_=sorted({offer.name, *related})))

    def offer_behind(run: FlowRun) -> Offer:
        if len(related) <= 1:
            return offer
        deployment = api.ask(lambda client: client.read_deployment(str(run.deployment_id)))
        return deployed_offer(offer.path, deployment.labels)

    def shares_stacks(run: FlowRun, its_command: str) -> bool:
        if run.id not in shared:
            try:
                inputs = run.parameters.get("inputs") or {}
                theirs = offer_behind(run).blueprint_for(its_command, inputs)
                shared[run.id] = not _stacks(theirs).isdisjoint(_stacks(blueprint))
            except (InputError, AttributeError):  # it will be refused
                shared[run.id] = False
        return shared[run.id]

    def active(its_command: str) -> list[FlowRun]:
        runs = api.each(
            lambda client, offset: client.read_flow_runs(
                flow_filter=FlowFilter(name=FlowFilterName(any_=[names.flow_name(its_command)])),
                deployment_filter=in_related,
                flow_run_filter=FlowRunFilter(state=in_state(_ACTIVE)),
                limit=PAGE,
                offset=offset,
            )
        )
        return list(runs)

    def obstacle() -> str | None:
        try:
            mine = api.ask(lambda client: client.read_flow_run(this_flow_run()))
            for its_command in rivals:
                for run in runs_ahead(mine, active(its_command)):
                    if shares_stacks(run, its_command):
                        return f"the earlier run {run.name}"
        except ApiError as error:
            return f"Prefect's API: {error}"
        return None

    _wait_until_clear(obstacle, api.paced(_POLL_SECONDS), stop)


def _wait_until_clear(obstacle: Callable[[], str | None], pause: float, stop: Stop) -> None:
    """Not `wait_for`, which begins with four polls a second, of three requests each."""
    give_up_at = clock.monotonic() + LONGEST_WAIT
    news = News()
    stop.check()
    while awaited := obstacle():
        if clock.monotonic() >= give_up_at:
            waited = spoken(LONGEST_WAIT)
            raise TimedOut(f"Timed out after {waited} waiting for its turn. Last seen: {awaited}.")
        if news.has(Event(clock.now(), "progress", "", awaited)):
            get_run_logger().info("Waiting for %s.", awaited)
        stop.sleep(pause)


def _stacks(blueprint: Blueprint) -> set[tuple[str, Location]]:
    """The caller is not known here, so a step with no role or region matches only its like."""
    steps = blueprint.steps.values()
    places = {(one.stack, location(one, Location())) for one in steps if one.stack}
    return places or {(f"({blueprint.name} {blueprint.environment})", Location())}
