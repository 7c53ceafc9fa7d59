"""A rehearsal builds, measures and tears down, and production never notices."""

import json

import pytest

from phasegate.blueprints.problems import InputError
from phasegate.runtime import clock
from phasegate.tasks.control.waits import Stop
from phasegate.tasks.run.host import Host
from support.site import eventually
from support.stacks import FAILING_GATE, SERVER, value, waiting

ROLE = "arn:aws:iam::222222222222:role/rehearse"
QUEUE = {"Resources": {"Queue": {"Type": "AWS::SQS::Queue"}}}


def tiers(stage, **rehearsal):
    """A protected store of data, and a server that waits for it behind a gate."""
    stage.write("start.sh", "#!/bin/sh\ntrue\n")
    server = {"configure": "start.sh", "env": {"DB": "${{ steps.db.resources.Queue.id }}"}}
    web = {"template": SERVER, "parameters": {"Image": "ami-1"}, "bootstrap": {"Server": server}}
    stage.blueprint(
        {"db": {"template": QUEUE, "protect": True}, "web": web},
        defaults={"capabilities": ["CAPABILITY_IAM"]},
        rehearsal=rehearsal,
    )


def production(stage):
    journal = {
        path: path.read_bytes() for path in stage.home.glob("*/*/*/blueprints/*/runs/[0-9]*.json")
    }
    return stage.stacks(), stage.stored(), journal


def test_a_pass_and_a_miss_leave_production_in_the_same_region_as_it_was(stage):
    tiers(stage, rto="PT5M")
    deploy = stage.deployed()
    stacks, stored, journal = production(stage)
    since = clock.now()

    passed = stage.rehearse()
    assert passed.state == "succeeded", passed.message
    note = passed.notes["rehearsal"]
    assert (note["rto"], note["rto_missed"]) == (300, False)
    made = [one for one in stage.box.timeline if one.kind == "stack" and one.time > since]
    ready = max(one.time for one in made if one.what == "CREATE_COMPLETE")
    removal = min(one.time for one in made if one.what == "DELETE_IN_PROGRESS")
    assert note["clock_started"] < made[0].time
    assert ready <= note["clock_started"] + note["time_to_ready"] + 0.01 <= removal + 0.01

    tiers(stage, rto="0.2", timeout="PT5M")
    missed = stage.rehearse()
    assert missed.state == "failed"
    assert missed.notes["rehearsal"]["rto_missed"]
    assert missed.notes["rehearsal"]["time_to_ready"] > 0.2
    assert missed.message.startswith("RTO missed")

    assert (stage.stacks(), stage.stored()) == (stacks, stored)
    assert all(path.read_bytes() == data for path, data in journal.items())
    assert stage.status().last_run.id == deploy.id
    touched = {one.stack for one in stage.operations(since=since)}
    assert len(touched) == 4 and touched.isdisjoint(stacks)
    gates = [call.params["Name"] for call in stage.calls("PutParameter") if call.time > since]
    assert gates and all("-dr-" in name for name in gates)


def test_the_region_and_role_override_every_steps_inside_one_flow(stage):
    class Counting(Host):
        def flow(self, run, command, work):
            before = len(stage.operations())
            record = work()
            flows.append((command, before, len(stage.operations())))
            return record

    flows = []
    steps = {
        "a": value("1", stack="same", region="us-west-2", ready=[{"approval": "Go on?"}]),
        "b": value("2", stack="same", role_arn="arn:aws:iam::333333333333:role/production"),
    }
    stage.blueprint(steps, rehearsal={"region": "eu-west-1", "role_arn": ROLE})
    record = stage.rehearse(host=Counting())
    assert record.state == "succeeded", record.message
    assert flows == [("rehearse", 0, 4)]
    places = {(one.account, one.region) for one in stage.operations()}
    assert places == {("222222222222", "eu-west-1")}
    assert stage.stacks("eu-west-1", "222222222222") == {}
    assert record.notes["rehearsal"]["skipped_approvals"] == ["a: Go on?"]
    assert "Skipped the approval in a: Go on?" in record.message


def test_it_neither_waits_for_production_nor_holds_it_up(stage):
    stage.blueprint({"a": value("1")})
    with stage.box.hold("Thing", stack="app-a") as hold:
        deploy = stage.start_deploy()
        hold.wait()
        assert stage.rehearse().state == "succeeded"
    assert deploy.result().state == "succeeded"
    assert list(stage.stacks()) == ["app-a"]


def test_a_failure_cuts_other_creates_short_and_tears_down(stage):
    steps = {"slow": {"template": waiting()}, "a": value("1", ready=[{"bake": 0.5}, FAILING_GATE])}
    stage.blueprint(steps, on_failure="rollback")
    record = stage.rehearse()
    assert record.state == "failed"
    assert "no alarm named no-such-alarm" in record.message
    assert record.notes["rehearsal"]["time_to_ready"] is None
    assert stage.stacks() == stage.stored() == {}


def test_a_copy_that_never_gets_ready_is_given_up(stage):
    stage.blueprint(
        {"slow": {"template": waiting(timeout="PT12H")}}, rehearsal={"rto": 0.5, "timeout": 1}
    )
    record = stage.rehearse(stop=(stop := Stop()))
    assert (record.state, record.notes["rehearsal"]["rto_missed"]) == ("failed", True)
    assert "Gave up after 1.0 s" in record.message
    assert stage.stacks() == {}
    assert not stop.requested


def test_a_stop_ends_the_build_but_not_the_teardown(stage):
    stage.blueprint({"a": value("1"), "slow": {"template": waiting(), "after": ["a"]}})
    rehearsal = stage.start_rehearsal(stop=(stop := Stop()))
    eventually(lambda: len(stage.operations()) == 2)
    stop.request("Ctrl-C")
    assert rehearsal.result().state == "stopped"
    assert stage.stacks() == stage.stored() == {}


def test_what_outlives_the_copy_is_listed_and_a_sweep_tries_again(stage):
    kept = {
        "Kept": {"Type": "AWS::SQS::Queue", "DeletionPolicy": "Retain"},
        "Database": {"Type": "AWS::RDS::DBInstance"},
    }
    stage.blueprint({"data": {"template": {"Resources": kept}}, "top": value("1", after=["data"])})
    fault = {"kind": "resource", "resource": "Thing", "during": "delete", "reason": "It is in use"}
    stage.scenario(faults=[fault])
    record = stage.rehearse()
    note = record.notes["rehearsal"]
    [stuck], [queue] = stage.stacks(), stage.box.client("sqs").list_queues()["QueueUrls"]
    assert (record.state, note["torn_down"]) == ("failed", False)
    assert stuck in note["left"][0] and "It is in use" in record.message
    assert queue in record.message and "a snapshot of Database" in record.message

    assert stage.sweep().state == "failed"
    stage.scenario()
    assert stage.sweep().state == "succeeded"
    assert stage.stacks() == {}


def test_a_declined_rehearsal_changes_and_records_nothing(stage):
    def decline(plan):
        raise InputError

    stage.blueprint({"a": value("1")})
    with pytest.raises(InputError):
        stage.rehearse(confirm=decline)
    assert stage.stacks() == {}
    assert not list(stage.home.glob("**/runs/[0-9]*.json"))


@pytest.mark.real_time
def test_the_command_fails_on_a_missed_rto(stage, prefect_server):
    stage.blueprint({"a": value("1")}, rehearsal={"rto": 0.01, "region": "eu-west-1"})
    result = stage.command("rehearse", "--yes", "--json", PREFECT_API_URL=prefect_server)
    assert result.returncode == 1, result.stderr
    assert json.loads(result.stdout)["notes"]["rehearsal"]["rto_missed"]
    assert len(stage.operations()) == 2
    assert stage.stacks("eu-west-1") == {}

    stage.deployed()
    listed = json.loads(stage.command("runs", "--json").stdout)["runs"]
    assert [(run["kind"], run["state"]) for run in listed] == [
        ("deploy", "succeeded"),
        ("rehearse", "failed"),
    ]


def test_the_demo_leaves_production_alone_and_no_copy_behind(site, prefect_server):
    ran = site.command("demo", "rehearsal", "--json", PREFECT_API_URL=prefect_server)
    told = json.loads(ran.stdout)
    note = told["notes"]["rehearsal"]
    assert note["time_to_ready"], ran.stderr
    assert ran.returncode == int(note["rto_missed"])  # that depends on the machine's speed
    assert told["stacks"]["us-east-1"]
    assert (told["stacks"]["eu-west-1"], told["production_operations"]) == ([], 0)


def test_the_password_of_a_skipped_step_is_in_no_record_of_a_rehearsal(stage):
    login = QUEUE | {"Parameters": {"Password": {"Type": "String", "NoEcho": True}}}
    db = {"template": login, "parameters": {"Password": "${{ inputs.password }}"}, "when": False}
    stage.blueprint({"db": db, "a": value("x")}, inputs={"password": {"default": "correct-horse"}})
    assert stage.rehearse().state == "succeeded"
    stored = [path.read_text() for path in stage.home.rglob("*.json")]
    assert stored and "correct-horse" not in "".join(stored)
