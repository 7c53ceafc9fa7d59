"""Prefect Cloud's key, rate limit and plan limits, against a stand-in on loopback."""

import logging
from datetime import UTC, datetime
from email.utils import format_datetime
from pathlib import Path
from types import SimpleNamespace
from uuid import UUID

import pytest
from prefect import settings
from prefect.context import FlowRunContext

from phasegate.deployments import run_queue
from phasegate.deployments.offers import read_offer
from phasegate.flows.hosting.client import Api
from phasegate.flows.hosting.flow_runs import FlowRuns
from phasegate.runtime import clock
from phasegate.runtime.threads import in_background
from phasegate.runtime.virtual import VirtualRuntime
from phasegate.tasks.control.waits import Stop
from support.fake_prefect import KEY, id_of

SHOP = ("shop.yaml", "--pool", "aws")
SMALLEST_LIMIT, MOST_RUNS = 625, 20


def test_a_wrong_key_is_not_answered_with_the_auth_string(register):
    with settings.temporary_settings({settings.PREFECT_API_KEY: "pnu_expired"}):
        refused = register(*SHOP)
    assert refused.returncode == 2
    assert "Set PREFECT_API_KEY" in refused.stderr
    assert "AUTH_STRING" not in refused.stderr and "pnu_" not in refused.stderr


def test_an_auth_string_that_displaces_a_good_key_is_named(register):
    with settings.temporary_settings({settings.PREFECT_API_AUTH_STRING: "me:pw"}):
        refused = register(*SHOP)
    assert "Unset PREFECT_API_AUTH_STRING" in refused.stderr
    assert "me:pw" not in refused.stderr and KEY not in refused.stderr
    assert register(*SHOP).returncode == 0


def limit_for(cloud, runtime, seconds, header):
    """Refuses every request for so long. Gives the times of all requests, from now."""
    began, times = runtime.now(), []

    def refusal():
        times.append(runtime.now() - began)
        if times[-1] < seconds:
            return 429, {"detail": "Too many requests"}, {"Retry-After": header(began + seconds)}
        return None

    cloud.refusal = refusal
    return times


@pytest.mark.parametrize(
    "header",
    [lambda end: "60", lambda end: format_datetime(datetime.fromtimestamp(end, UTC), usegmt=True)],
    ids=["seconds", "date"],
)
def test_nothing_is_sent_until_retry_after_has_passed(register, cloud, header):
    with VirtualRuntime() as runtime:
        times = limit_for(cloud, runtime, 60, header)
        assert register(*SHOP).returncode == 0
    assert [time for time in times if time < 60] == [0]
    assert len(cloud.deployments) == 3


@pytest.mark.parametrize("header", ["soon", "-5", "nan", ""])
def test_a_retry_after_that_makes_no_sense_leaves_the_usual_pauses(register, cloud, header):
    with VirtualRuntime() as runtime:
        times = limit_for(cloud, runtime, 2, lambda end: header)
        assert register(*SHOP).returncode == 0
    assert times[-1] < 5


@pytest.mark.parametrize(("seconds", "status"), [(200, 0), (3600, 2)])
def test_a_limit_that_is_met_again_is_awaited_for_some_minutes(register, cloud, seconds, status):
    with VirtualRuntime() as runtime:
        times = limit_for(cloud, runtime, seconds, lambda end: "60")
        assert register(*SHOP).returncode == status
    assert times[-1] < 900


def test_a_retry_after_of_an_hour_is_reported_and_not_awaited(register, cloud):
    with VirtualRuntime() as runtime:
        times = limit_for(cloud, runtime, 3600, lambda end: "3600")
        refused = register(*SHOP)
    assert (refused.returncode, times[-1]) == (2, 0)
    assert "limit on requests" in refused.stderr


def test_as_many_queued_runs_as_serve_allows_stay_within_the_smallest_limit(
    register, cloud, monkeypatch
):
    def flow_run(name, minute):
        times = {"expected_start_time": f"2030-01-01T10:0{minute}:00Z"}
        ids = {"id": id_of(name), "flow_id": id_of("flow"), "name": name}
        return ids | times | {"updated": "2030-01-01T10:02:00Z"}

    mine = SimpleNamespace(
        id=UUID(id_of("mine")), deployment_id=id_of("shop"), parent_task_run_id=None
    )
    context = SimpleNamespace(
        flow_run=mine, flow=None, flow_run_suspension_request=SimpleNamespace()
    )
    monkeypatch.setattr(FlowRunContext, "get", lambda: context)
    monkeypatch.setattr(run_queue, "get_run_logger", logging.getLogger)
    monkeypatch.setattr("phasegate.flows.hosting.flow_runs.emit_event", lambda *_: None)
    cloud.runs = [flow_run("earlier", 1), flow_run("mine", 2)]
    offer = read_offer(Path("shop.yaml"), {}, None)
    arguments = (offer, "deploy", offer.blueprint_for("deploy", {}))

    with VirtualRuntime(), FlowRuns(api := Api(), stop := Stop()):
        turn = in_background("turn", lambda: run_queue.wait_for_turn(api, *arguments, stop))
        clock.sleep(60.5)
        in_the_first_minute = len(cloud.requests)
        assert not turn.done(), turn.result()
        del cloud.runs[0]
        turn.result(timeout=15)
    assert {path.rpartition("/")[2] for _, path in cloud.requests} >= {"filter", "labels"}
    assert in_the_first_minute * MOST_RUNS < SMALLEST_LIMIT


def test_a_plan_that_has_no_room_says_what_was_made_and_a_rerun_finishes(register, cloud):
    cloud.most_deployments = 5
    cut_short = register("blog.yaml", *SHOP)
    assert cut_short.returncode == 1
    assert "three deployments for each environment" in cut_short.stderr
    assert f"were made: {', '.join(cloud.deployments)}." in cut_short.stderr
    assert len(cloud.deployments) == 5

    cloud.most_deployments = 6
    assert register("blog.yaml", *SHOP).returncode == 0
    assert len(cloud.deployments) == 6
