"""A release's own code deploys, or is killed, and today's code goes on from there.

The verdicts come from the sandbox's state and timeline, not from what either says of itself.
"""

import json
import shutil
import time
from functools import partial

import pytest

from phasegate.flows import Locked
from support import fleets
from support.released import interruptions, samples, traces
from support.released.interruptions import EXECUTE, SURGE, TERMINATE, update_with
from support.released.programs import RELEASES
from support.released.samples import BAD, NEW, OLD
from support.site import PROCESS_PATIENCE, eventually

pytestmark = pytest.mark.real_time

each_release = pytest.mark.parametrize("release", RELEASES)
WRITES = (
    "PutParameter",
    "DeleteParameter",
    "DeleteParameters",
    "SetQueueAttributes",
    "UpdateAutoScalingGroup",
    "TerminateInstanceInAutoScalingGroup",
)


def policies(site):
    """The one action of each queue's live policy, or None."""
    sqs, found = site.box.client("sqs"), []
    for name in "ab":
        url = sqs.get_queue_url(QueueName=name)["QueueUrl"]
        reply = sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["Policy"])
        text = reply.get("Attributes", {}).get("Policy")
        found.append(json.loads(text)["Statement"][0]["Action"][0] if text else None)
    return found


def cleared_policies(site):
    writes = [call.params for call in site.box.calls if call.action == "SetQueueAttributes"]
    return [one["QueueUrl"] for one in writes if one["Attributes"].get("Policy") == ""]


def deployed_text(site, step):
    return site.cloudformation.get_template(StackName=f"app-{step}")["TemplateBody"]


def assert_group_is_at_rest(site, image, settings=(2, 4, 2, [])):
    assert fleets.settings(site) == settings
    assert (fleets.running(site), fleets.next_image(site)) == ([image] * settings[2], image)


def assert_group_uses_the_live_server(site):
    found = site.box.client("ec2").describe_instances(
        InstanceIds=[site.physical_id("db", "Server")]
    )
    address = found["Reservations"][0]["Instances"][0]["PrivateIpAddress"]
    held = {moment.physical_id: moment.detail for moment in fleets.moments(site, "configuring")}
    assert [json.loads(held[one])["DB_HOST"] for one in fleets.images(site)] == [address] * 2


def assert_gates_are_open(site, **resources):
    releases = traces.stored_releases(site)
    for step, name in resources.items():
        generation = site.parameters(step)[f"PhasegateGeneration{name}"]
        assert releases[f"/phasegate/app-{step}/{name}/{generation}"].split("\n")[0] == "open"


class Fleet:
    """The release deploys the old image, and then the new one."""

    def __init__(self, steps, size=2):
        self._steps, self._size = steps, size

    def deploy_twice(self, program, site):
        samples.write(site.folder, self._steps)
        program.deploy(site)
        if self._size == 3:
            traces.scale_to_three(site)
        fleets.settled(site)
        return program.deploy(site, image=NEW)

    def assert_is_undone(self, site, since):
        assert_group_is_at_rest(site, OLD, (2, 4, self._size, []))
        assert fleets.lowest(site, since) == self._size
        if "db" in self._steps:
            assert site.parameters("db")["Image"] == OLD
            assert_group_uses_the_live_server(site)
            assert_gates_are_open(site, db="Server", web="Group")


class Queues:
    """The release deploys one policy for two queues, and then splits it."""

    def deploy_twice(self, program, site):
        samples.write(site.folder, samples.queues(samples.SHARED))
        program.deploy(site)
        samples.write(site.folder, samples.queues(samples.SPLIT))
        return program.deploy(site, image=NEW)

    def assert_is_undone(self, site, since):
        assert (policies(site), cleared_policies(site)) == (["sqs:Old"] * 2, [])
        assert deployed_text(site, "queues").splitlines() == traces.executed_templates(site)[0]


DEPLOYMENTS = {
    "bootstrap tiers": Fleet(samples.tiers()),
    "a roll by phasegate": Fleet(samples.roll()),
    "a roll by CloudFormation": Fleet(samples.cloudformation_roll()),
    "a group that has scaled": Fleet(samples.roll(DesiredCapacity=2), size=3),
    "queue policies": Queues(),
}


def changes_by_today(today, site):
    """What today's plan announces, and what its deploy then does."""
    since = time.time()
    planned = today.json(site, "plan", "-i", f"image={NEW}")["changes_something"]
    state = site.deploy({"image": NEW}).state
    calls = [call.action for call in site.calls() if call.time >= since]
    return {
        "planned": planned,
        "state": state,
        "operations": site.operations(since=since),
        "launches": fleets.moments(site, "launch", since),
        "writes": [action for action in calls if action in WRITES],
        "change sets": site.pending_change_sets(),
    }


NO_CHANGE = {
    "planned": False,
    "state": "succeeded",
    "operations": [],
    "launches": [],
    "writes": [],
    "change sets": [],
}


@each_release
def test_a_release_runs_none_of_todays_code(released, tmp_path, release):
    program, script = released(release), tmp_path / "origins.py"
    script.write_text(
        "import sys\n"
        "for name, module in list(sys.modules.items()):\n"
        "    if name.startswith(('phasegate', 'support')):\n"
        "        print(module.__file__)\n"
    )
    files = program.start(tmp_path, "python", script).output().splitlines()
    assert len(files) > 100
    assert [file for file in files if not file.startswith(str(program.tree))] == []


@each_release
@pytest.mark.parametrize("deployment", DEPLOYMENTS)
@pytest.mark.parametrize("journal", ["journal lost", "journal kept"])
def test_an_upgrade_changes_nothing(side_by_side, released, today, release, deployment, journal):
    def trial(site, release, deployment):
        DEPLOYMENTS[deployment].deploy_twice(released(release), site)
        # The loss comes first, so that today's code has nothing to go by but what is in AWS.
        aside = site.home.rename(site.folder / "aside")
        lost = changes_by_today(today, site)
        shutil.rmtree(site.home)
        aside.rename(site.home)
        return {"journal lost": lost, "journal kept": changes_by_today(today, site)}

    assert side_by_side(trial)[journal] == NO_CHANGE


@each_release
def test_an_upgrade_rolls_no_group_that_the_release_left_running(released, today, site, release):
    Fleet(samples.policy_for_another_partition()).deploy_twice(released(release), site)
    assert fleets.running(site) == [OLD] * 2
    assert changes_by_today(today, site) == NO_CHANGE


@each_release
@pytest.mark.parametrize("deployment", DEPLOYMENTS)
def test_a_rollback_undoes_the_releases_last_deploy(side_by_side, released, release, deployment):
    def trial(site, release, deployment):
        last = DEPLOYMENTS[deployment].deploy_twice(released(release), site)
        since = time.time()
        record = site.rollback()
        assert (record.id, record.state) == (last["id"], "rolled_back"), record.message
        DEPLOYMENTS[deployment].assert_is_undone(site, since)

    side_by_side(trial)


def killed_run(site):
    """The id of the newest run, from the name of its file."""
    return max(site.home.rglob("runs/[0-9]*.json")).stem


def finish(site, **inputs):
    run = killed_run(site)
    record = site.deployed(inputs)
    assert (record.id, record.attempts) == (run, 2)
    assert site.pending_change_sets() == []


def a_roll(calls, program, site):
    interruptions.in_a_roll(program, site, calls)
    assert fleets.settings(site)[1] == 3 and fleets.settings(site)[3] != []
    finish(site, image=NEW)
    assert_group_is_at_rest(site, NEW, (2, 2, 2, []))
    counts = fleets.capacities(site)
    assert min(counts[counts.index(2) :]) == 2


def cloudformations_roll(program, site):
    interruptions.in_cloudformations_roll(program, site)
    finish(site, image=NEW)
    assert_group_is_at_rest(site, NEW)
    assert_gates_are_open(site, web="Group")
    assert len(fleets.launched(site, NEW)) == 2


def a_handover(calls, program, site):
    interruptions.in_a_migration(program, site, calls)
    finish(site)
    assert (policies(site), cleared_policies(site)) == (["sqs:New"] * 2, [])
    assert deployed_text(site, "queues") == (site.folder / "queues.yaml").read_text()


def a_detachment(program, site):
    interruptions.in_a_migration(program, site, [EXECUTE], "detach-attach")
    eventually(lambda: policies(site) == [None, None])
    finish(site)
    assert policies(site) == ["sqs:New"] * 2
    assert deployed_text(site, "queues") == (site.folder / "queues.yaml").read_text()


def a_closed_gate(program, site):
    interruptions.at_a_closed_gate(program, site)
    finish(site)
    assert [moment.what for moment in site.operations()] == ["create"] * 2
    assert len(fleets.moments(site, "launch")) == 3
    assert_group_is_at_rest(site, OLD)
    assert_group_uses_the_live_server(site)
    assert_gates_are_open(site, db="Server", web="Group")


KILLS = {
    "a roll, once the group is raised": partial(a_roll, [SURGE]),
    "a roll, once an old instance is terminated": partial(a_roll, [TERMINATE]),
    "a roll by CloudFormation": cloudformations_roll,
    "a handover, as the policy is pinned": partial(a_handover, update_with("PhasegateMigration")),
    "a handover, as the queues are released": partial(
        a_handover, update_with("PhasegateReleasedQueues")
    ),
    "a handover, as the queues are adopted": partial(
        a_handover, [*update_with("PhasegateReleasedQueues"), EXECUTE]
    ),
    "a detachment, with the queues bare": a_detachment,
    "a closed gate": a_closed_gate,
}


@each_release
@pytest.mark.parametrize("kill", KILLS)
def test_a_run_that_was_killed_is_finished(side_by_side, released, release, kill):
    side_by_side(lambda site, release, kill: KILLS[kill](released(release), site))


def undo(site):
    run = killed_run(site)
    record = site.rollback()
    assert (record.id, record.state) == (run, "rolled_back"), record.message
    assert site.pending_change_sets() == []


def undo_a_roll(program, site):
    interruptions.in_a_roll(program, site, [TERMINATE])
    since = time.time()
    undo(site)
    assert_group_is_at_rest(site, OLD, (2, 2, 2, []))
    assert fleets.lowest(site, since) == 2


def undo_cloudformations_roll(program, site):
    interruptions.in_cloudformations_roll(program, site)
    undo(site)
    assert_group_is_at_rest(site, OLD)
    assert_gates_are_open(site, web="Group")


def undo_a_handover(program, site):
    interruptions.in_a_migration(program, site, update_with("PhasegateReleasedQueues"))
    undo(site)
    Queues().assert_is_undone(site, since=0)


def undo_a_detachment(program, site):
    interruptions.in_a_migration(program, site, [EXECUTE], "detach-attach")
    eventually(lambda: policies(site) == [None, None])
    undo(site)
    assert policies(site) == ["sqs:Old"] * 2
    assert deployed_text(site, "queues").splitlines() == traces.executed_templates(site)[0]


def undo_a_first_deploy(program, site):
    interruptions.at_a_closed_gate(program, site)
    undo(site)
    assert (site.stack("db"), site.stack("web"), traces.stored_releases(site)) == (None, None, {})


def undo_the_rest(program, site):
    interruptions.as_a_run_rolls_back(program, site)
    undo(site)
    assert_group_is_at_rest(site, OLD)
    assert site.parameters("config")["Image"] == OLD


UNDOINGS = {
    "a roll": undo_a_roll,
    "a roll by CloudFormation": undo_cloudformations_roll,
    "a handover": undo_a_handover,
    "a detachment": undo_a_detachment,
    "a closed gate": undo_a_first_deploy,
    "a rollback": undo_the_rest,
}


@each_release
@pytest.mark.parametrize("kill", UNDOINGS)
def test_a_run_that_was_killed_is_rolled_back(side_by_side, released, release, kill):
    side_by_side(lambda site, release, kill: UNDOINGS[kill](released(release), site))


WAYS_BACK = {
    "a roll": (interruptions.as_a_roll_goes_back, "failed"),
    "a whole run": (interruptions.as_a_run_rolls_back, "rolled_back"),
}


@each_release
@pytest.mark.parametrize("way_back", WAYS_BACK)
def test_a_bad_image_is_not_tried_again(side_by_side, released, release, way_back):
    """Only the run's fingerprint tells today's code that the blueprint is the one that failed."""

    def trial(site, release, way_back):
        interrupt, state = WAYS_BACK[way_back]
        interrupt(released(release), site)
        run, canaries = killed_run(site), fleets.launched(site, BAD)
        record = site.deploy({"image": BAD})
        assert fleets.launched(site, BAD) == canaries != []
        assert (record.id, record.state) == (run, state), record.message
        assert_group_is_at_rest(site, OLD)
        assert_gates_are_open(site, web="Group")
        assert site.parameters("config")["Image"] == (OLD if state == "rolled_back" else BAD)

    side_by_side(trial)


@each_release
def test_a_run_of_the_release_locks_today_out(released, site, release):
    samples.write(site.folder, {"a": samples.step(samples.setting())})
    program = released(release)
    with site.box.hold("Setting") as hold:
        job = program.start_engine(site, "deploy")
        hold.wait(PROCESS_PATIENCE)
        with pytest.raises(Locked, match="operator@example"):
            site.start_deploy().result(timeout=60)
    assert job.document()["state"] == "succeeded"


@each_release
def test_a_run_of_today_locks_the_release_out(released, site, release):
    samples.write(site.folder, {"a": samples.step(samples.setting())})
    program = released(release)
    with site.box.hold("Setting") as hold:
        run = site.start_deploy()
        hold.wait()
        job = program.start_engine(site, "deploy")
        job.output(status=1)
    assert "Locked: The stack app-a is locked" in job.stderr
    assert run.result().state == "succeeded"
