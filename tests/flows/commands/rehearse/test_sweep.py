"""What a killed rehearsal leaves is found and deleted, and nothing else is."""

import json
import shutil

import pytest

from phasegate.simulator.interruptions import Interruption
from phasegate.tasks.stacks.reader import StackReader
from support.killing import THOROUGH, run_and_kill
from support.stacks import SERVER, VALUE, value, waiting


def deploy_production(stage):
    """Returns what the cloud then holds."""
    stage.write("start.sh", "#!/bin/sh\ntrue\n")
    gated = {"configure": "start.sh", "env": {"A": "1"}}
    web = {"template": SERVER, "parameters": {"Image": "ami-1"}}
    steps = {"web": web | {"bootstrap": {"Server": gated}}, "a": value("1", after=["web"])}
    stage.blueprint(steps, defaults={"capabilities": ["CAPABILITY_IAM"]})
    stage.deployed()
    return stage.stacks(), stage.stored()


@pytest.mark.parametrize("journal", ["journal kept", "journal lost"])
def test_a_kill_anywhere_and_a_sweep_leave_only_production(new_stage, journal):
    def trial(point):
        with new_stage(str(point)) as stage:
            before = deploy_production(stage)
            killed = stage.interrupt(point, "rehearse")
            if journal == "journal lost":
                shutil.rmtree(stage.home)
            swept = stage.sweep()
            assert swept.state == "succeeded", (point, swept.message)
            assert (stage.stacks(), stage.stored()) == before, point
            return killed

    with new_stage("whole") as stage:
        deploy_production(stage)
        whole = stage.start("rehearse")
        assert whole.outcome.result().state == "succeeded"
    points = [
        Interruption("kill", when, among, number)
        for among in ("change", "write")
        for number in range(whole.tripwire.counts[among])
        for when in ("before", "after")
    ]
    killed = [trial(point) for point in (points if THOROUGH else points[3::5])]
    assert sum(killed) > len(killed) * 0.7


def test_the_next_rehearsal_sweeps_even_a_step_that_has_been_dropped(stage):
    stage.blueprint({"a": value("1"), "old": {"template": waiting(), "after": ["a"]}})
    assert run_and_kill(stage, 3, "after", "rehearse")
    left = stage.stacks()
    assert sorted(one["StackStatus"] for one in left.values()) == [
        "CREATE_COMPLETE",
        "CREATE_IN_PROGRESS",
    ]
    stage.blueprint({"a": value("1")})
    record = stage.rehearse()
    assert record.state == "succeeded", record.message
    assert record.notes["rehearsal"]["swept"] == sorted(left, reverse=True)
    assert stage.stacks() == {}
    first = json.loads(min(stage.home.glob("**/runs/*.json")).read_text())
    assert (first["state"], first["notes"]["rehearsal"]["torn_down"]) == ("stopped", True)


def test_a_running_rehearsal_is_spared(stage):
    stage.blueprint({"a": value("1")})
    with stage.box.hold("Thing", during="create") as hold:
        running = stage.start_rehearsal()
        hold.wait()
        swept = stage.sweep()
        assert [one["StackStatus"] for one in stage.stacks().values()] == ["CREATE_IN_PROGRESS"]
    record = running.result()
    assert record.state == "succeeded"
    assert swept.notes["sweep"]["spared"] == [record.notes["rehearsal"]["copy"]]


def test_a_stack_needs_both_the_name_and_the_tags_of_this_blueprints_copy(stage):
    def create(name, copy=None, origin="app/a"):
        tags = {"phasegate:rehearsal": copy, "phasegate:rehearsal-of": origin} if copy else {}
        stage.cloudformation.create_stack(
            StackName=name,
            TemplateBody=json.dumps(VALUE),
            Tags=[{"Key": key, "Value": text} for key, text in tags.items()],
        )

    stage.blueprint({"a": value("1"), "b": value("2")})
    create("app-a-dr-aaaaaa", "aaaaaa")
    create("app-b-dr-aaaaaa")
    create("app-a", "aaaaaa")
    create("app-a-dr-bbbbbb", "aaaaaa")
    create("app-a-dr-cccccc", "cccccc", origin="other/a")
    before = set(stage.stacks())
    assert stage.sweep().state == "succeeded"
    assert before - set(stage.stacks()) == {"app-a-dr-aaaaaa"}


def test_a_stack_that_reads_as_missing_is_still_torn_down(stage, monkeypatch):
    def describe(reader, name_or_id):
        stale = "Tearing the copy down" in stage.said() and not name_or_id.startswith("arn:")
        return None if stale else current(reader, name_or_id)

    current = StackReader.describe
    monkeypatch.setattr(StackReader, "describe", describe)
    stage.blueprint({"a": value("1")})
    assert stage.rehearse().state == "succeeded"
    assert stage.stacks() == {}
