"""Triggers, turns and answers, against stand-ins for a server that is busy or ahead of us."""

import json

import httpx
import pytest

from phasegate.deployments.run_queue import runs_ahead
from phasegate.deployments.trigger import start_run
from phasegate.flows.hosting.approval_records import Answer, Records
from phasegate.flows.hosting.client import Api
from phasegate.tasks.runtime.errors import Failure

SCHEMA = {"properties": {"inputs": {"properties": {"image": {}}}}}
DEPLOYMENT = {"id": "d", "name": "shop", "labels": {}, "parameter_openapi_schema": SCHEMA}


def api_of(handle, patience=0):
    hooks = {"response": [httpx.Response.raise_for_status]}
    transport = httpx.MockTransport(handle)
    return Api(
        httpx.Client(base_url="http://api", transport=transport, event_hooks=hooks), patience
    )


def losing_answers(count, runs):
    """It creates the run, and then fails to say so."""
    lost = iter(range(count))

    def handle(request):
        if request.url.path == "/deployments/filter":
            return httpx.Response(200, json=[DEPLOYMENT])
        asked = json.loads(request.content)
        run = runs.setdefault(asked["idempotency_key"], asked | {"id": len(runs)})
        return httpx.Response(200 if next(lost, None) is None else 503, json=run)

    return handle


def test_a_trigger_that_is_retried_starts_one_run():
    runs = {}
    run = start_run(api_of(losing_answers(2, runs), 300), "deploy", "shop", {"image": "a"}, "k")
    assert [run] == list(runs.values())


def test_a_trigger_that_gives_up_does_not_claim_that_nothing_started():
    with pytest.raises(Failure, match=r"not known whether .* --key k"):
        start_run(api_of(losing_answers(9, {})), "deploy", "shop", {"image": "a"}, "k")


def test_a_run_waits_for_earlier_runs_unless_they_have_gone_silent():
    def run(name, due, updated):
        due, updated = (f"2030-01-01T10:{minute:02}:00Z" for minute in (due, updated))
        return {"id": name, "expected_start_time": due, "updated": updated}

    mine = run("mine", 10, 20)
    others = [
        run("later", 11, 20),
        run("dead", 1, 5),
        run("next", 9, 20),
        run("first", 2, 19),
        mine,
    ]
    assert [one["id"] for one in runs_ahead(mine, others)] == ["first", "next"]


def test_an_approval_after_the_timeout_does_not_stand():
    stored = {}

    def handle(request):
        if request.method == "GET":
            return httpx.Response(200, text=stored[request.url.path.rpartition("/")[2]])
        entry = json.loads(request.content)
        taken = entry["key"] in stored
        stored.setdefault(entry["key"], entry["value"])
        return httpx.Response(409 if taken else 201)

    records = Records(api_of(handle), "run")
    records.answer("web-1", Answer(decision="expired"))
    assert records.answer("web-1", Answer(decision="approve")).decision == "expired"
