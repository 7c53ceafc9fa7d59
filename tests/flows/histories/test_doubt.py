"""Doubt is not failure: a refused read stops a run, undoes nothing, and the run can be resumed."""

import os
from dataclasses import dataclass
from typing import Any

import pytest

from phasegate.blueprints.language.loader import load
from phasegate.blueprints.language.values import Secret
from phasegate.blueprints.problems import InputError
from phasegate.flows.commands.rehearse import rehearse, sweep
from phasegate.runtime import clock
from phasegate.tasks.aws.cloud import Cloud
from phasegate.tasks.control.errors import Failure, Stopped
from phasegate.tasks.run.secrets import Secrets
from support import fleets, queues, tiers
from support.fleets import BAD, NEW, OLD
from support.site import eventually
from support.virtual_site import VirtualSite

READS = ["Describe*", "List*", "Get*"]
THOROUGH = bool(os.environ.get("PHASEGATE_TEST_THOROUGH"))
GATED = {"between": [{"bake": {"duration": "2s"}}]}
ROLLOUT = {"batches": [1], **GATED}


def deny(site, action=READS, scenario=None, **fault):
    site.scenario(**scenario or {}, faults=[{"kind": "denied", "action": action, **fault}])


def deploy_denied(site, action, inputs=None, scenario=None, **fault):
    """The plan is made with every permission, and the denial begins after it."""
    return site.deploy(
        inputs, on_failure="rollback", confirm=lambda _: deny(site, action, scenario, **fault)
    )


def assert_nothing_was_undone(site, since):
    statuses = [m.what for m in site.box.timeline if m.kind == "stack" and m.time >= since]
    assert not [one for one in statuses if "ROLLBACK" in one or "DELETE" in one]
    assert not site.calls("CancelUpdateStack")
    assert not [c for c in site.calls("PutParameter") if c.params["Value"].startswith("failed")]
    assert not [m for m in fleets.moments(site, "signal", since) if m.detail == "FAILURE"]


# Each of these deploys a first version and writes a second. It returns the inputs for that.


def own_roll(site):
    fleets.start(site, fleets.template(2), ROLLOUT)
    return {"image": NEW}


def cloudformations_roll(site):
    fleets.start(site, fleets.template(2, policy=fleets.rolling(2, 1), MaxSize=3), GATED)
    return {"image": NEW}


def write_tiers(site, image):
    tiers.write(
        site,
        db=tiers.tier(image=image),
        api=tiers.tier(image=image, env={"DB": tiers.ADDRESS("db")}),
        web=tiers.tier(tiers.fleet(size=1), image, env={"API": tiers.ADDRESS("api")}),
    )


def bootstrap_tiers(site):
    write_tiers(site, "ami-1")
    site.deployed()
    write_tiers(site, "ami-2")


def migration(site):
    queues.one_step(site, queues.SHARED)
    site.deployed()
    queues.one_step(site, queues.SPLIT)


def move_between_stacks(site):
    site.blueprint(queues.two_stacks("giver", "side by side"))
    site.deployed()
    site.blueprint(queues.two_stacks("taker", "side by side"))


def is_rolled(site, since):
    assert (fleets.running(site), fleets.lowest(site, since)) == ([NEW] * 2, 2)
    assert not fleets.launched(site, OLD, since)
    assert fleets.settings(site)[::2] == (2, 2)
    assert not fleets.settings(site)[3]


def tiers_are_connected(site, since):
    for step, key, upstream in (("api", "DB", "db"), ("web", "API", "api")):
        assert site.parameters(step)["Image"] == "ami-2"
        address = site.outputs(upstream)["Address"]
        eventually(lambda: len(tiers.running(site, step)) == 1)  # noqa: B023
        assert [one[key] for one in tiers.running(site, step).values()] == [address]


def is_split(site, since):
    assert (queues.live(site), queues.emptied(site)) == (["Old", "New"], set())
    assert queues.is_exact(site)


def is_moved(site, since):
    assert (queues.live(site, "a"), queues.emptied(site)) == (["New"], set())


@dataclass(frozen=True)
class Release:
    prepare: Any
    check: Any


RELEASES = {
    "own roll": Release(own_roll, is_rolled),
    "CloudFormation's roll": Release(cloudformations_roll, is_rolled),
    "bootstrap tiers": Release(bootstrap_tiers, tiers_are_connected),
    "migration": Release(migration, is_split),
    "move between stacks": Release(move_between_stacks, is_moved),
}


def reads_while_acting(folder, release):
    with VirtualSite(folder) as site:
        inputs, planned = release.prepare(site), []
        site.deployed(inputs, confirm=lambda _: planned.append(len(site.calls())))
        made = [call.action for call in site.calls()[planned[0] :]]
        return [action for action in made if action.startswith(("Describe", "List", "Get"))]


def survives(folder, release, action, **fault):
    with VirtualSite(folder) as site:
        inputs, since = release.prepare(site), clock.now()
        record = deploy_denied(site, action, inputs, **fault)
        assert record.state in ("stopped", "succeeded"), (action, fault, record.message)
        assert clock.now() - since < 120, (action, fault, record.message)
        assert record.state == "succeeded" or "was refused" in record.message
        assert_nothing_was_undone(site, since)
        site.scenario()
        if record.state == "stopped":
            assert site.deployed(inputs, on_failure="rollback").id == record.id
        assert_nothing_was_undone(site, since)
        release.check(site, since)


@pytest.mark.parametrize("release", RELEASES.values(), ids=RELEASES)
def test_no_single_refused_read_undoes_a_release(tmp_path, release):
    count = len(reads_while_acting(tmp_path / "whole", release))
    stride = max(1, count // (40 if THOROUGH else 5))
    for after in range(stride // 2, count, stride):
        survives(tmp_path / str(after), release, READS, after=after, count=1)


@pytest.mark.parametrize("release", RELEASES.values(), ids=RELEASES)
def test_no_permission_to_read_that_is_lost_in_mid_run_undoes_a_release(tmp_path, release):
    reads = reads_while_acting(tmp_path / "whole", release)
    for action in sorted(set(reads)):
        count = reads.count(action)
        for after in sorted({0, count // 2, count - 1}) if THOROUGH else [count // 2]:
            survives(tmp_path / f"{action}{after}", release, action, after=after)


def test_a_batch_is_given_up_even_though_its_health_cannot_be_read(site):
    inputs = own_roll(site)
    before = fleets.images(site)
    assert deploy_denied(site, "DescribeTargetHealth", inputs, after=3).state == "stopped"
    assert fleets.launched(site, NEW)
    assert (fleets.settings(site), fleets.images(site)) == ((2, 2, 2, []), before)


@pytest.mark.parametrize("action", ["DescribeTargetHealth", "DescribeStackEvents"])
def test_a_stop_says_that_cloudformation_is_waiting_for_signals(site, action):
    record = deploy_denied(site, action, cloudformations_roll(site))
    assert (record.state, site.state_of("web")) == ("stopped", "UPDATE_IN_PROGRESS")
    assert "waits for phasegate's signals for Group" in record.message


def test_a_gate_that_may_not_look_does_not_cancel_cloudformations_roll(site):
    body = fleets.template(3, policy=fleets.rolling(3, 1), MaxSize=4)
    body["Resources"]["Jobs"] = {"Type": "AWS::SQS::Queue"}
    since = fleets.start(site, body, {"between": [{"queue": {"name": "Jobs", "max_depth": 0}}]})
    slow = fleets.scenario(new={"boot": 20})
    record = deploy_denied(site, "GetQueueAttributes", {"image": NEW}, slow)
    assert (record.state, site.state_of("web")) == ("stopped", "UPDATE_IN_PROGRESS")
    site.scenario()
    site.deployed({"image": NEW})
    assert_nothing_was_undone(site, since)


def test_a_roll_that_is_only_watched_for_the_report_needs_no_health_reads(site):
    body = fleets.template(2, script=fleets.SIGNALLING, policy=fleets.rolling(1, 1))
    fleets.start(site, body)
    assert deploy_denied(site, "DescribeTargetHealth", {"image": NEW}).state == "succeeded"


def test_a_stopped_step_leaves_those_that_wait_for_it_waiting(site):
    gated = {
        "template": queues.template("A"),
        "ready": [{"bake": {"duration": "5s"}}, {"queue": {"name": "A", "max_depth": 0}}],
    }
    tiers.write(site, a=gated, b=tiers.tier(configure_after=["a"]))
    since = clock.now()
    record = deploy_denied(site, "GetQueueAttributes")
    assert (record.state, site.state_of("b")) == ("stopped", "CREATE_IN_PROGRESS")
    assert clock.now() - since < 60
    assert "CloudFormation waits" in record.message
    assert "gate of Server" in record.message
    site.scenario()
    site.deployed()
    assert_nothing_was_undone(site, since)
    assert len(tiers.moments(site, "b", "launch")) == 1


def test_a_secret_that_may_not_be_read_refuses_a_plan_and_is_no_failure(site):
    site.box.client("ssm").put_parameter(Name="/word", Value="hunter22", Type="SecureString")
    body = queues.template("", {"Parameters": {"Word": {"Type": "String", "NoEcho": True}}})
    body["Resources"]["Thing"] = queues.THING
    second = {"template": body, "parameters": {"Word": {"secret": "ssm:/word"}}, "after": ["a"]}
    site.blueprint({"a": queues.holding(None, None), "b": second})
    deny(site, "GetParameter")
    assert "ssm:/word" in site.plan().steps["b"].refusals[0]

    site.scenario()

    options = site.options()
    aws = Cloud(options.endpoint, options.stop).at()
    deny(site, "GetParameter")
    with pytest.raises(Stopped) as raised:
        Secrets().read(Secret(secret="ssm:/word"), aws)
    assert not isinstance(raised.value, Failure)


def test_a_refused_read_in_a_plan_is_a_refusal_and_changes_nothing(site):
    inputs, since = own_roll(site), clock.now()
    for action in ("DescribeStacks", "DescribeChangeSet", "DescribeAutoScalingGroups"):
        deny(site, action)
        assert "was refused" in " ".join(site.plan(inputs).steps["web"].refusals)
        with pytest.raises(InputError, match="was refused"):
            site.deploy(inputs)
    deny(site, "DescribeStacks")
    assert "was refused" in site.status().steps[0].warnings[0]
    assert not site.operations(since=since)


def test_a_refused_read_on_the_way_back_leaves_a_rollback_to_resume(tmp_path):
    def prepare(site):
        own_roll(site)
        fleets.write(site, fleets.template(2), ROLLOUT, step={"ready": [{"approval": "Good?"}]})

    for action in ("DescribeStacks", "DescribeAutoScalingGroups", "DescribeTargetHealth"):
        with VirtualSite(tmp_path / action) as site:
            prepare(site)

            def deny_once_rolling_back(event, action=action, site=site):
                if (event.kind, event.state) == ("run", "rolling_back"):
                    deny(site, action)

            listeners = [deny_once_rolling_back]
            record = site.deploy({"image": NEW}, on_failure="rollback", listeners=listeners)
            assert record.state == "rolling_back", record.message
            assert fleets.settings(site) == (2, 2, 2, [])
            site.scenario()
            assert site.rollback({"image": NEW}).state == "rolled_back"
            assert fleets.running(site) == [OLD] * 2


@pytest.mark.parametrize("prepare", [own_roll, cloudformations_roll])
def test_no_refused_read_makes_the_way_back_from_a_bad_release_fail(tmp_path, prepare):
    bad = fleets.scenario(bad={"fail": "boot"})
    for after in range(3, 120, 3 if THOROUGH else 23):
        with VirtualSite(tmp_path / str(after)) as site:
            prepare(site)
            record = deploy_denied(site, READS, {"image": BAD}, bad, after=after, count=1)
            assert "failed too" not in record.message
            site.scenario(**bad)
            if record.state in ("stopped", "rolling_back"):
                record = site.deploy({"image": BAD}, on_failure="rollback")
            assert record.state == "rolled_back", (after, record.message)
            assert (set(fleets.running(site)), fleets.next_image(site)) == ({OLD}, OLD)
            assert not fleets.settings(site)[3]


def test_a_teardown_that_may_not_look_stops_and_a_sweep_finishes_it(site):
    site.blueprint({"a": queues.holding(None, None)})

    def deny_once_tearing_down(event):
        if event.text == "Tearing the copy down.":
            deny(site, "DescribeStacks")

    record = rehearse(load(site.path), site.options(listeners=[deny_once_tearing_down]))
    assert (record.state, "--sweep" in record.message) == ("stopped", True)
    site.scenario()
    assert sweep(load(site.path), site.options()).state == "succeeded"
    assert not site.cloudformation.describe_stacks()["Stacks"]
