"""Rolls and migrations as subflows, through the installed command and a real Prefect server."""

import json
import threading
import time
import uuid

import httpx
import pytest

from support import fleets, queues, tiers
from support.caller import Caller, patiently
from support.fleets import BAD, NEW, OLD
from support.queues import SHARED, SPLIT
from support.relay import Relay

pytestmark = pytest.mark.real_time

SECRET = "hunter2-but-longer"


class Shop:
    """A group of two and two queues, under a blueprint name that no other test has."""

    def __init__(self, site, url):
        self.site, self.url, self.api = site, url, Caller(url)
        self.name = f"shop{uuid.uuid4().hex[:6]}"
        self.processes = []

    def write(self, policies, between=(), **more):
        group = fleets.template(2)
        group["Parameters"]["Password"] = {"Type": "String", "NoEcho": True}
        web = {
            "stack": "app-web",
            "template": group,
            "parameters": {"Image": "${{ inputs.image }}", "Password": {"secret": "env:PASSWORD"}},
            "rollout": {"Group": {"batches": [1], "signal": True, "between": list(between)}},
            "ready": [{"target_health": "Targets"}],
        }
        steps = {"web": web, "q": {"stack": "app-q", "template": policies}, **more}
        self.site.blueprint(steps, name=self.name, inputs={"image": {"default": OLD}})

    def start(self, image, url=None):
        arguments = ("deploy", "--yes", "--json", "-i", f"image={image}")
        self.processes.append(self.site.spawn(*arguments, PREFECT_API_URL=url or self.url))
        return self.processes[-1]

    def finish(self, process):
        stdout, stderr = process.communicate(timeout=300)
        assert "Traceback" not in stderr, stderr
        return json.loads(stdout)

    def deploy(self, image, url=None):
        return self.finish(self.start(image, url))

    def flow_run(self, record=None):
        """That of the record, or the only one."""
        name = f"{self.name}-{record['id'] if record else ''}"
        query = {"flow_runs": {"name": {"like_": name}}, "sort": "START_TIME_DESC"}
        return patiently(lambda: self.api.post("/flow_runs/filter", query))[0]

    def subflows(self, run):
        found = self.api.subflows(run["id"])
        return {self.api.get(f"/flows/{one['flow_id']}")["name"]: one for one in found}

    def tasks(self, run, expected):
        """The ended task runs by name, once the expected ones are among them. They arrive late."""

        def look():
            found = self.api.task_runs(run["id"])
            ended = {one["name"]: one for one in found if one["end_time"]}
            return ended.keys() >= set(expected) and ended

        return patiently(look, seconds=120)


@pytest.fixture
def shop(site, prefect_server, monkeypatch):
    """Deployed, with the old image and one policy on both queues."""
    monkeypatch.setenv("PASSWORD", SECRET)
    shop = Shop(site, prefect_server)
    shop.write(SHARED)
    site.deployed()
    shop.since = fleets.settled(site)
    yield shop
    for process in shop.processes:
        process.kill()


def test_a_deploy_shows_both_subflows_and_a_task_run_for_each_unit(shop):
    site, api = shop.site, shop.api
    db = tiers.tier(step={"stack": "app-db"} | tiers.IAM)
    site.write("run.sh", "true\n")
    shop.write(SPLIT, between=[{"bake": {"duration": 1}}], db=db)
    record = shop.deploy(NEW)
    assert record["state"] == "succeeded"

    top = shop.flow_run(record)
    subflows = shop.subflows(top)
    roll, migration = (
        subflows["phasegate-rolling-update"],
        subflows["phasegate-queue-policy-migration"],
    )
    assert (roll["name"], migration["name"]) == ("web: rolling update", "q: queue policy migration")
    assert {one["state_type"] for one in (top, *api.subflows(top["id"]))} == {"COMPLETED"}

    shop.tasks(top, ["db: launch", "db: release Server", "web: target health of Targets"])
    gate = "web: bake for 1.0 s after batch 1 of Group"
    rolled = shop.tasks(roll, ["web: launch", "web: Group batch 1", gate, "web: Group batch 2"])
    phases = [
        f"q: queue policies: {one}" for one in ("pin", "release", "adopt", "read back", "unpin")
    ]
    migrated = shop.tasks(migration, ["q: launch", *phases])
    assert {one["state_type"] for one in (rolled | migrated).values()} == {"COMPLETED"}
    assert rolled["web: Group batch 1"]["task_key"] != rolled["web: launch"]["task_key"]

    first = patiently(lambda: api.task_log(rolled["web: Group batch 1"]["id"]))
    assert "batch 1: 1 replaced, 1 to go" in first and "batch 2" not in first
    assert "Passed bake" in api.task_log(rolled[gate]["id"])
    assert "Rolling Group: 2 of 2" in api.log(roll["id"])
    assert api.log(top["id"]).count("batch 2: 1 replaced") == 1
    assert api.log(top["id"]).count("q: queue policies: pin: completed after") == 1

    runs = [top, roll, migration]
    stored = [
        runs,
        [api.task_runs(one["id"]) for one in runs],
        [api.log(one["id"]) for one in runs],
    ]
    assert SECRET not in json.dumps(stored)
    assert (roll["parameters"], migration["parameters"]) == ({}, {})


def test_no_subflow_starts_where_nothing_rolls_or_moves(shop):
    shop.write(
        SHARED,
        new={"stack": "app-new", "template": fleets.template(1), "parameters": {"Image": OLD}},
    )
    top = shop.flow_run(shop.deploy(OLD))
    shop.tasks(top, ["web: launch", "q: launch", "new: launch"])
    assert (top["state_type"], shop.subflows(top)) == ("COMPLETED", {})


def test_a_failed_roll_fails_its_subflow_which_holds_the_way_back(shop):
    shop.site.scenario(**fleets.scenario(bad={"fail": "boot"}))
    top = shop.flow_run(shop.deploy(BAD))
    (roll,) = shop.subflows(top).values()
    assert (top["state_type"], roll["state_type"]) == ("FAILED", "FAILED")
    assert "back on the old version" in roll["state"]["message"]
    tasks = shop.tasks(roll, ["web: launch", "web: Group batch 1", "web: restore"])
    assert tasks["web: Group batch 1"]["state_type"] == "FAILED"
    assert fleets.running(shop.site) == [OLD, OLD]


def test_an_approval_in_a_subflow_is_answered_by_either_flow_run(shop):
    shop.write(SHARED, between=[{"approval": "Is the canary well?"}])
    process = shop.start(NEW)
    top = shop.flow_run()
    shop.api.paused(top["id"])
    assert fleets.running(shop.site) == [OLD, NEW]
    (roll,) = shop.subflows(top).values()
    answered = shop.site.command("approve", roll["id"], PREFECT_API_URL=shop.url)
    assert answered.returncode == 0, answered.stderr
    assert shop.finish(process)["state"] == "succeeded"
    assert fleets.running(shop.site) == [NEW, NEW]


def test_cancelling_a_subflow_stops_the_run_and_puts_the_group_back(shop):
    site = shop.site
    site.scenario(**fleets.scenario(new={"boot": 600}))
    process = shop.start(NEW)
    top = shop.flow_run()
    (roll,) = patiently(lambda: shop.subflows(top)).values()
    patiently(lambda: fleets.launched(site, NEW))
    shop.api.cancel(roll["id"])
    assert shop.finish(process)["state"] == "stopped"
    assert [shop.api.run(one["id"])["state_type"] for one in (top, roll)] == ["CANCELLED"] * 2
    assert (fleets.settings(site), fleets.running(site)) == ((2, 2, 2, []), [OLD, OLD])


def refusing(wanted, status=500):
    def meddle(method, path, body, send):
        return httpx.Response(status, json={"detail": "no"}) if wanted(path, body) else send()

    return meddle


def starts_a_subflow(path, body):
    return path == "/api/task_runs/"


def ends_a_flow_run(path, body):
    return path.endswith("/set_state") and json.loads(body)["state"]["type"] == "COMPLETED"


def assert_everything_was_done_once(shop, record):
    site = shop.site
    assert record["state"] == "succeeded"
    assert (len(fleets.launched(site, NEW)), fleets.running(site)) == (2, [NEW, NEW])
    assert (len(site.operations("web", shop.since)), len(site.operations("q", shop.since))) == (
        1,
        4,
    )
    assert (queues.live(site), queues.emptied(site)) == (["Old", "New"], set())


@pytest.mark.parametrize("refused", [starts_a_subflow, ends_a_flow_run])
def test_a_refusal_by_prefect_neither_fails_nor_repeats_a_change(shop, refused):
    seen = []

    def wanted(path, body):
        seen.append(refused(path, body))
        return seen[-1]

    shop.write(SPLIT)
    with Relay(shop.url, refusing(wanted)) as relay:
        assert_everything_was_done_once(shop, shop.deploy(NEW, relay.url))
    assert seen.count(True) >= 2


def test_a_subflow_that_prefect_starts_late_does_not_hold_up_or_repeat_the_change(shop):
    done = threading.Event()

    def meddle(method, path, body, send):
        if not starts_a_subflow(path, body):
            return send()
        done.wait(300)
        # Both requests go on at once, and SQLite may turn one away. phasegate would not ask again
        # this late, so the relay does.
        while (reply := send()).status_code == 503:
            time.sleep(0.1)
        return reply

    shop.write(SPLIT)
    with Relay(shop.url, meddle) as relay:
        process = shop.start(NEW, relay.url)
        patiently(lambda: fleets.running(shop.site) == [NEW, NEW] and queues.is_exact(shop.site))
        done.set()
        assert_everything_was_done_once(shop, shop.finish(process))
    assert [one["state_type"] for one in shop.subflows(shop.flow_run()).values()] == [
        "COMPLETED"
    ] * 2
