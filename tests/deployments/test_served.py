"""One real `phasegate serve` with its own server, and callers that use it side by side.

Each scenario has an environment to itself. They start in the order written, so those that mostly
wait for a clock come first. Each test awaits its own.
"""

import json
import logging
import os
import re
import signal
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import httpx
import pytest

from support import fleets
from support.caller import Caller, Fleet, patiently
from support.fleets import NEW, OLD
from support.relay import Overtaking
from support.servers import phasegate_serve
from support.site import Site
from support.stacks import TABLE, VALUE, value
from support.webhook import TOKEN, webhook

AUTH = "ci:s3cret-for-tests"
ENV = {"env": {"default": "main", "pattern": "[a-z]+"}}
SCENARIOS = {}
SLOW, LOST_REGION, RECOVERY_REGION = "ami-510", "eu-central-1", "us-west-2"
WORLD = {
    "instances": fleets.scenario(bad={"fail": "configure", "console": "no such table"})["instances"]
    | {SLOW: {"boot": 8}},
    "faults": [{"kind": "denied", "region": LOST_REGION}],
    "existing": {
        "snapshots": [
            {"id": f"{of}-{age}", "of": of, "age": age, "region": RECOVERY_REGION}
            for of, age in (("fresh", "9h"), ("fresh", "1h"), ("stale", "9h"))
        ]
    },
}
# Each run is a process. With many more than there are cores, the server gets too little time to
# hear their heartbeats, and marks live runs as crashed.
AT_ONCE = 4


def scenario(play):
    SCENARIOS[play.__name__] = play
    return play


def write_blueprints(site):
    def write(name, steps, inputs, **top):
        for step, written in steps.items():
            if "template" in written:
                written["template"] = site.write(f"{name}-{step}.t.yaml", written["template"]).name
                written["stack"] = f"{name}-${{{{ inputs.env }}}}-{step}"
        document = {"version": 1, "name": name, "inputs": ENV | inputs, "steps": steps}
        return site.write(f"{name}.yaml", document | top).name

    approval = {"message": "Is the canary well?", "timeout": "${{ inputs.patience }}"}
    web = {
        "template": fleets.template(2),
        "parameters": {"Image": "${{ inputs.image }}"},
        "rollout": {"Group": {"batches": [1], "between": [{"approval": approval}]}},
    }
    image = {"image": {"pattern": "ami-[0-9a-f]+"}, "patience": {"default": "PT10M"}}
    version = {"version": {"default": "first"}}
    table = {"template": TABLE, "parameters": {"Name": "${{ inputs.version }}"}}
    pair = {name: {"ready": [{"approval": f"Open {name}?"}]} for name in ("left", "right")}

    def drill(name, rto, ready):
        rehearsal = {"rto": rto, "schedule": {"cron": "* * * * *"}}
        return write(name, {"a": value("v", ready=ready)}, {}, rehearsal=rehearsal)

    def restoring(name):
        rehearsal = {
            "region": RECOVERY_REGION,
            "rpo": "PT6H",
            "parameters": {"db": {"Value": {"latest_snapshot": {"rds": name}}}},
            "schedule": {"cron": "* * * * *"},
        }
        steps, notify = (
            {"db": value("empty", region=LOST_REGION)},
            [{"url": {"secret": "env:HOOK"}}],
        )
        return write(name, steps, {}, rehearsal=rehearsal, notify=notify)

    unasked = {"template": fleets.template(2), "parameters": web["parameters"]}
    unasked["rollout"] = {"Group": {"batches": [1], "signal": True}}
    staged = {
        "version": 1,
        "name": "staged",
        "inputs": version,
        "environments": {"first": {}, "second": {}, "third": {}},
        "steps": {"a": value("${{ inputs.version }}") | {"template": "plain-a.t.yaml"}},
        "waves": [
            {"environments": ["first"]},
            {"environments": ["second", "third"], "before": [{"approval": "Ship it?"}]},
        ],
    }
    return [
        site.write("staged.yaml", staged).name,
        write("bare", {"web": unasked}, {"image": image["image"]}),
        restoring("fresh"),
        restoring("stale"),
        write("fleet", {"web": web}, image, on_failure="rollback"),
        write("plain", {"a": value("${{ inputs.version }}")}, version),
        write("data", {"db": table}, version),
        write("pair", pair, {}),
        drill("quick", "PT10M", []),
        drill("slow", "PT1S", [{"bake": {"duration": 2}}]),
    ]


class Service:
    def __init__(self, site, process, log):
        self.site, self.process, self.log = site, process, log
        self.url = re.search(r"Prefect API: (\S+)", log.read_text())[1]
        self.api = Caller(self.url, tuple(AUTH.split(":")))
        self.played = {}

    def deploy_directly(self, name, **inputs):
        site = Site(self.site.folder, self.site.box)
        site.path = site.folder / f"{name}.yaml"
        site.deployed(inputs)

    def fleet(self, env, name="fleet"):
        self.deploy_directly(name, env=env, image=OLD)
        return Fleet(self.site.box, f"{name}-{env}-web")

    def command(self, *arguments, **environment):
        """With no PREFECT_API_URL, so it has to find the server that `serve` started."""
        return self.site.command(*arguments, **{"PREFECT_API_AUTH_STRING": AUTH} | environment)

    def stacks(self, prefix):
        found = self.site.cloudformation.describe_stacks()["Stacks"]
        return {one["StackName"]: one for one in found if one["StackName"].startswith(prefix)}

    def kill_the_run_on(self, stack):
        tables = self.site.home.rglob("locks.json")
        holders = [one for table in tables for one in json.loads(table.read_text())["holders"]]
        (pid,) = (one["pid"] for one in holders if one["stacks"][0].endswith(f"/{stack}"))
        os.kill(pid, signal.SIGKILL)

    def history(self, stack):
        """The operations that the sandbox began on a stack."""
        return [moment for moment in self.site.operations() if moment.stack == stack]


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("service"), **WORLD) as site, webhook() as (hook, notified):
        environment = {"PREFECT_API_AUTH_STRING": AUTH, "HOOK": hook}
        arguments, pool = [*write_blueprints(site), "--port", "0"], ThreadPoolExecutor(AT_ONCE)
        try:
            with phasegate_serve(site, *arguments, **environment) as (process, log):
                service = Service(site, process, log)
                service.notified = notified
                service.played = {
                    name: pool.submit(play, service) for name, play in SCENARIOS.items()
                }
                yield service
        finally:
            pool.shutdown(wait=False, cancel_futures=True)


@scenario
def a_kill_in_mid_roll_leaves_no_subflow_running(service):
    """Prefect's runner marks only the run that it started. A heartbeat covers the subflow."""
    api, fleet = service.api, service.fleet("killed")
    run = api.start("fleet", {"env": "killed", "image": NEW})
    api.paused(run)
    (roll,) = api.subflows(run)
    service.kill_the_run_on("fleet-killed-web")
    assert api.ended(run)["state_type"] == "CRASHED"
    assert api.ended(roll["id"])["state_type"] == "CRASHED"
    assert fleet.fewest_serving() == 2


@scenario
def a_post_starts_a_promotion_and_an_approval_between_waves_is_answered(service):
    def versions():
        stacks = service.stacks("staged-").items()
        return {name: one["Parameters"][0]["ParameterValue"] for name, one in stacks
                if one["StackStatus"].endswith("_COMPLETE")}  # fmt: skip

    api = service.api
    run = api.start("staged", {"version": "2"}, flow="promote")
    (approval,) = api.paused(run)
    assert versions() == {"staged-first-a": "2"}
    assert "It has passed in first" in patiently(lambda: api.dialog(run))
    table = service.command("status", "staged.yaml").stdout
    assert re.search(r"2 +second .* awaiting approval: Ship it\?", table), table
    api.resume(run, approval=approval, decision="approve")
    assert api.ended(run)["state_type"] == "COMPLETED"
    assert list(versions().values()) == ["2"] * 3
    subflows = {one["name"].split("-")[1]: one["state_type"] for one in api.subflows(run)}
    assert subflows == dict.fromkeys(("first", "second", "third"), "COMPLETED")
    assert "| 2 | third | ready |" in api.artifacts(run)["staged-promote-summary"]

    event = {
        "event": "phasegate.promote.requested",
        "id": str(uuid.uuid4()),
        "occurred": datetime.now(UTC).isoformat(),
        "resource": {"prefect.resource.id": "phasegate.blueprint.staged"},
        "payload": {"inputs": {"version": "3"}},
    }
    api.send("POST", "/events", [event]).raise_for_status()
    (run,) = (one["id"] for one in patiently(lambda: api.runs("staged", "promote", version="3")))
    api.resume(run, approval=api.paused(run)[0], decision="reject")
    assert api.ended(run)["state_type"] == "FAILED"
    assert sorted(versions().values()) == ["2", "2", "3"]


def first_scheduled_run(api, name):
    run = patiently(lambda: [one for one in api.runs(name, "rehearse") if one["start_time"]])[0]
    api.send("POST", f"/deployments/{run['deployment_id']}/pause_deployment").raise_for_status()
    for one in api.runs(name, "rehearse"):
        if one["start_time"]:
            api.ended(one["id"])
    assert run["auto_scheduled"]
    return api.run(run["id"])


def scheduled_rehearsal(service, name):
    service.deploy_directly(name)
    run = first_scheduled_run(service.api, name)
    built = {moment.stack for moment in service.site.operations() if name in moment.stack}
    assert len(built) > 1
    assert built & set(service.stacks("")) == {f"{name}-main-a"}
    assert len(service.history(f"{name}-main-a")) == 1
    return run


@scenario
def with_its_region_lost_a_scheduled_rehearsal_restores_and_a_stale_one_notifies(service):
    api = service.api
    fresh, stale = (first_scheduled_run(api, name) for name in ("fresh", "stale"))
    assert (fresh["state_type"], stale["state_type"]) == ("COMPLETED", "FAILED")
    calls = service.site.box.calls
    assert not [call for call in calls if call.region == LOST_REGION]
    made = (
        call for call in calls if (call.region, call.action) == (RECOVERY_REGION, "PutParameter")
    )
    assert {call.params["Value"] for call in made} == {"fresh-1h", "stale-9h"}
    assert "failed" in api.events(stale["id"], "rpo-missed")
    assert {one["title"] for one in service.notified} == {"Rehearsal of stale (env=main) failed"}
    link = f"Link: {service.url.removesuffix('/api')}/runs/flow-run/{stale['id']}"
    assert any(
        "RPO missed" in one["message"] and link in one["message"] for one in service.notified
    )
    assert TOKEN not in api.log(stale["id"]) + json.dumps(stale)


@scenario
def a_schedule_fires_a_rehearsal_that_passes(service):
    assert scheduled_rehearsal(service, "quick")["state_type"] == "COMPLETED"


@scenario
def a_slower_scheduled_rehearsal_fails_on_its_rto(service):
    run = scheduled_rehearsal(service, "slow")
    assert run["state_type"] == "FAILED"
    assert "RTO" in run["state"]["message"]
    assert "failed" in service.api.events(run["id"], "rto-missed")


@scenario
def a_post_rolls_a_fleet_once_it_is_approved_and_an_event_rolls_it_back(service):
    api, fleet = service.api, service.fleet("post")
    inputs = {"env": "post", "image": NEW}
    run = api.start("fleet", inputs, idempotency_key="fleet:build-7")
    assert api.start("fleet", inputs, idempotency_key="fleet:build-7") == run

    (approval,) = api.paused(run)
    assert {OLD, NEW} == set(fleet.images())
    dialog = api.dialog(run).replace("&gt;", ">")
    for fact in (f"{OLD} -> {NEW}", "2 of 2 serving", "is healthy", "Rejecting", "no answer by"):
        assert fact in dialog
    assert api.resume(run) == "REJECT"
    assert api.resume(run, approval="web-000000", decision="approve") == "REJECT"
    assert api.resume(run, approval=approval, decision="approve", by="on-call") == "ACCEPT"
    assert api.ended(run)["state_type"] == "COMPLETED"
    assert fleet.images() == [NEW, NEW]
    assert len(api.runs("fleet", env="post")) == 1

    events = api.events(run, "succeeded")
    assert list(events) == ["started", "awaiting-approval", "succeeded"]
    assert events["awaiting-approval"]["approval"] == approval
    assert events["started"]["inputs"]["image"] == NEW
    artifacts = api.artifacts(run)
    assert "fleet-post-web" in artifacts["fleet-deploy-plan"]
    assert "approved by on-call" in artifacts["fleet-deploy-summary"] + api.log(run)
    assert artifacts["fleet-deploy-progress"] == 100

    # Prefect would hand back the first run, as if the other image were being deployed.
    other = ("-i", "env=post", "-i", f"image={OLD}")
    reused = service.command("trigger", "fleet", *other, "--key", "build-7")
    assert reused.returncode == 2
    assert "another value of image" in reused.stderr

    request = {
        "id": str(uuid.uuid4()),
        "occurred": datetime.now(UTC).isoformat(),
        "event": "phasegate.rollback.requested",
        "resource": {"prefect.resource.id": "phasegate.blueprint.fleet"},
        "payload": {"inputs": inputs},
    }
    api.send("POST", "/events", [request]).raise_for_status()
    (back,) = patiently(lambda: api.runs("fleet", "rollback", env="post"))
    assert api.ended(back["id"])["state_type"] == "COMPLETED"
    assert fleet.images() == [OLD, OLD]
    assert fleet.fewest_serving() == 2
    assert "does not use the input image" in api.log(back["id"])


@scenario
def pause_in_mid_batch_holds_after_it_and_resume_goes_on(service):
    api, fleet = service.api, service.fleet("pause", "bare")
    run = api.start("bare", {"env": "pause", "image": SLOW})
    patiently(lambda: SLOW in fleet.images())
    # Prefect itself would fail the run once this timeout has passed.
    api.pause(run, seconds=5)
    patiently(lambda: "waiting for Resume" in api.log(run))
    group = fleet.group()
    assert (fleet.images(), group["SuspendedProcesses"], group["MaxSize"]) == ([OLD, SLOW], [], 2)
    assert api.run(run)["state_type"] == "PAUSED"
    assert api.artifacts(run)["bare-deploy-progress"] < 100
    assert api.resume(run) == "ACCEPT"
    ended = api.ended(run)
    assert ended["state"]["message"] == "web.Group: 2 of 2 serving, all on the new version."
    assert (ended["state_type"], fleet.images()) == ("COMPLETED", [SLOW, SLOW])
    assert (fleet.fewest_serving(), api.log(run).count("Beginning flow run")) == (2, 1)


@scenario
def a_failed_canary_is_explained_once_as_an_error(service):
    api, _ = service.api, service.fleet("canary", "bare")
    run = api.start("bare", {"env": "canary", "image": fleets.BAD})
    message = api.ended(run)["state"]["message"]
    assert re.match(r"web: i-\w+ of Group signalled FAILURE.\n(.*\n)?  \| no such table", message)
    assert "run the deployment phasegate-deploy/bare again" in message
    assert message.endswith("2 of 2 serving, all on the old version.")
    patiently(lambda: "2 of 2 serving" in api.log(run))
    assert api.log(run, logging.ERROR).count("no such table") == 1
    assert api.artifacts(run)["bare-deploy-progress"] < 100
    assert "no such table" in api.artifacts(run)["bare-deploy-summary"]


@scenario
def each_form_offers_what_its_flow_uses(service):
    def offered(flow):
        schema = service.api.deployment("fleet", flow)["parameter_openapi_schema"]
        return list(schema["properties"]["inputs"]["properties"])

    assert offered("deploy") == offered("rehearse") == ["env", "image", "patience"]
    assert offered("rollback") == ["env"]
    schema = service.api.deployment("fleet", "rollback")["parameter_openapi_schema"]
    assert "DELETES the stacks" in schema["properties"]["inputs"]["description"]


@scenario
def a_rejection_rolls_back_and_fails_the_waiting_trigger(service):
    api, fleet = service.api, service.fleet("reject")
    arguments = ("trigger", "fleet.yaml", "-i", "env=reject", "-i", f"image={NEW}")
    waiting = service.site.spawn(*arguments, "--wait", "--json", PREFECT_API_AUTH_STRING=AUTH)
    try:
        (run,) = patiently(lambda: api.runs("fleet", env="reject"))
        (approval,) = api.paused(run["id"])
        answered = service.command("approve", approval, "--reject", "--comment", "5xx is up")
        assert answered.returncode == 0, answered.stderr
        stdout, stderr = waiting.communicate(timeout=300)
    finally:
        waiting.kill()
    result = json.loads(stdout)
    assert (waiting.returncode, result["result"]) == (1, "rolled_back")
    assert re.search("rejected by .*: 5xx is up", result["message"])
    assert f"phasegate approve {approval}" in stderr
    assert (fleet.images(), fleet.fewest_serving()) == ([OLD, OLD], 2)
    assert "5xx is up" in api.events(run["id"], "rolled-back")["failed"]["message"]
    roll = min(api.subflows(run["id"]), key=lambda one: one["created"])["id"]
    back = patiently(
        lambda: [
            one for one in api.task_runs(roll) if "rollback" in one["name"] and one["end_time"]
        ]
    )
    assert {one["state_name"] for one in back} == {"Completed"}


@scenario
def an_approval_that_times_out_rolls_back(service):
    fleet = service.fleet("late")
    run = service.api.start("fleet", {"env": "late", "image": NEW, "patience": "2"})
    state = service.api.ended(run)["state"]
    assert state["type"] == "FAILED"
    assert "nobody answered within 2" in state["message"]
    assert (fleet.images(), fleet.fewest_serving()) == ([OLD, OLD], 2)


@scenario
def a_cancel_ends_a_run_that_awaits_approval_and_the_fleet_serves_on(service):
    api, fleet = service.api, service.fleet("cancel")
    run = api.start("fleet", {"env": "cancel", "image": NEW})
    api.paused(run)
    api.cancel(run)
    assert api.ended(run)["state_type"] == "CANCELLED"
    # Prefect's runner writes the message of a cancelled run's state itself.
    patiently(lambda: "2 of 2 serving, 1 on the new version and 1 on the old." in api.log(run))
    assert "Retry this run to resume, or run the deployment phasegate-rollback/" in api.log(run)
    # Only a run that ended in order, and was not killed for taking too long, can say this.
    assert api.events(run, "stopped")["stopped"]["state"] == "stopped"
    assert [one["state_type"] for one in api.subflows(run)] == ["CANCELLED"]
    assert OLD in fleet.images()
    assert fleet.fewest_serving() == 2


@scenario
def a_cancel_of_a_subflow_ends_the_whole_run(service):
    api, fleet = service.api, service.fleet("inner")
    run = api.start("fleet", {"env": "inner", "image": NEW})
    api.paused(run)
    (roll,) = api.subflows(run)
    api.cancel(roll["id"])
    assert [api.ended(one)["state_type"] for one in (run, roll["id"])] == ["CANCELLED"] * 2
    assert fleet.fewest_serving() == 2


@scenario
def two_approvals_at_once_cannot_be_confused(service):
    api = service.api
    run = api.start("pair", {})
    left, right = api.paused(run, 2)
    vague = service.command("approve", run)
    assert vague.returncode == 2
    assert left in vague.stderr and right in vague.stderr

    assert api.resume(run, approval=right, decision="approve") == "ACCEPT"
    assert api.paused(run, 1) == [left]
    # A second click on the same form must not answer the question that is left.
    assert api.resume(run, approval=right, decision="approve") == "REJECT"
    assert api.resume(run, approval=left, decision="reject") == "ACCEPT"
    assert api.ended(run)["state"]["message"].startswith("left: The gate 'approval' failed")


@scenario
def runs_wait_in_order_and_one_that_is_killed_does_not_stay_running(service):
    api, site = service.api, service.site
    hold = site.box.hold("Thing", "plain-queue-a")
    first = api.start("plain", {"env": "queue", "version": "1"})
    patiently(lambda: service.history("plain-queue-a"))
    later = [api.start("plain", {"env": "queue", "version": version}) for version in "23"]
    patiently(lambda: all("Waiting for the earlier run" in api.log(run) for run in later))

    service.kill_the_run_on("plain-queue-a")
    assert api.ended(first)["state_type"] == "CRASHED"
    hold.release()
    assert [api.ended(run)["state_type"] for run in later] == ["COMPLETED", "COMPLETED"]
    assert len(service.history("plain-queue-a")) == 3
    assert service.stacks("plain-queue")["plain-queue-a"]["Outputs"][0]["OutputValue"] == "3"


@scenario
def bad_inputs_change_nothing(service):
    api = service.api
    for inputs in ({"env": "bad"}, {"env": "bad", "image": "../x"}, {"image": NEW, "nope": "1"}):
        assert api.request_run("fleet", inputs).status_code == 409
    for extra in ({"blueprint": "other.yaml"}, {"allow_data_loss": ["all"]}):
        parameters = {"inputs": {"env": "bad"}, **extra}
        assert api.request_run("plain", {}, parameters=parameters).status_code == 409

    marker = service.site.folder / "marker"
    run = api.start("plain", {"env": "bad"}, job_variables={"command": f"touch {marker}"})
    assert "job variables" in api.ended(run)["state"]["message"]
    assert api.events(run, "failed")["failed"]["state"] == "refused"
    assert not marker.exists()
    assert not service.stacks("plain-bad") | service.stacks("fleet-bad")


@scenario
def a_trigger_is_no_consent_to_lose_data(service):
    service.deploy_directly("data")
    refused = service.command("trigger", "data", "-i", "version=second", "--wait")
    assert refused.returncode == 2
    assert "db.Table" in refused.stdout
    assert len(service.history("data-main-db")) == 1


@scenario
def a_call_without_the_auth_string_is_refused(service):
    path = f"/deployments/{service.api.deployment('plain')['id']}/create_flow_run"
    request = {"parameters": {"inputs": {"env": "stranger"}}}
    assert Caller(service.url).send("POST", path, request).status_code == 401
    refused = service.command(
        "trigger", "plain", "-i", "env=stranger", PREFECT_API_AUTH_STRING="a:b"
    )
    assert refused.returncode == 2
    assert "PREFECT_API_AUTH_STRING" in refused.stderr
    assert not service.api.runs("plain", env="stranger")
    page = httpx.get(service.url.removesuffix("api"), follow_redirects=True, timeout=120)
    assert "<html" in page.text


@scenario
def a_registered_deployment_takes_no_job_variables(service):
    steps = {"a": {"template": service.site.write("pooled.t.yaml", VALUE).name}}
    blueprint = {"version": 1, "name": "pooled", "state": "s3://bucket/x", "steps": steps}
    service.site.write("pooled.yaml", blueprint)
    registered = service.command("register", "pooled.yaml", "--pool", "workers", "--json")
    assert len(json.loads(registered.stdout)["deployments"]) == 3
    assert service.api.deployment("pooled")["work_pool_name"] == "workers"
    for variables in ({"command": "true"}, {"env": {"A": "b"}}, {"env.A": "b"}):
        assert service.api.request_run("pooled", {}, job_variables=variables).status_code == 422
    assert service.api.request_run("pooled", {}).status_code == 201


def stopped_at_an_approval(service, name, before_sigterm):
    """Prefect's last word on a command that gets SIGTERM while its changes of state are slow."""
    steps = {"go": {"ready": [{"approval": "Go?"}, {"approval": "Go on?"}]}}
    service.site.write(f"{name}.yaml", {"version": 1, "name": name, "steps": steps})
    with Overtaking(service.url) as relay:
        server = {"PREFECT_API_URL": relay.url, "PREFECT_API_AUTH_STRING": AUTH}
        process = service.site.spawn("deploy", f"{name}.yaml", "--yes", "--json", **server)
        try:
            query = {"flow_runs": {"name": {"like_": f"{name}-"}}}
            (run,) = patiently(lambda: service.api.post("/flow_runs/filter", query))
            (approval,) = service.api.paused(run["id"])
            relay.armed.set()
            before_sigterm(relay, approval)
            process.terminate()
            stdout, _ = process.communicate(timeout=300)
        finally:
            process.kill()
    assert (process.returncode, json.loads(stdout)["state"]) == (1, "stopped")
    return service.api.run(run["id"])["state_type"]


@scenario
def yes_does_not_answer_and_sigterm_ends_the_wait(service):
    assert stopped_at_an_approval(service, "direct", lambda relay, approval: None) == "CANCELLED"


@scenario
def a_slow_end_of_a_pause_does_not_revive_a_stopped_run(service):
    def approve(relay, approval):
        answered = service.command("approve", approval)
        assert answered.returncode == 0, answered.stderr
        assert relay.holding.wait(300)

    assert stopped_at_an_approval(service, "overtaken", approve) == "CANCELLED"


@pytest.mark.parametrize("name", SCENARIOS)
def test_scenario(service, name):
    service.played[name].result()


def test_stopping_the_service_stops_its_server_and_leaves_no_auth_string_or_traceback(service):
    for played in service.played.values():
        played.exception()
    service.process.send_signal(signal.SIGINT)
    assert service.process.wait(120) == 0
    with pytest.raises(httpx.ConnectError):
        httpx.get(f"{service.url}/health")
    stored = [path for path in (service.site.folder / "prefect").glob("*") if path.is_file()]
    assert not any(b"s3cret" in path.read_bytes() for path in [service.log, *stored])
    assert "Traceback" not in service.log.read_text()
