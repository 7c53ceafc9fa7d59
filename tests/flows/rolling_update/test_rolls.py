"""Rolls that phasegate makes, judged by the sandbox's timeline."""

from collections import Counter
from itertools import product

import pytest

from support import fleets
from support.fleets import BAD, NEW, OLD
from support.site import eventually
from support.stacks import FAILING_GATE

pytestmark = pytest.mark.real_time

SIGNALLED = {"signal": True}


def test_capacity_never_drops_for_any_size_or_balancer(tmp_path):
    def trial(site, case):
        size, behind = case
        since = fleets.start(site, fleets.template(size, behind), {"batches": [1, "50%"]})
        record = site.deployed({"image": NEW})
        assert fleets.lowest(site, since) == size
        assert fleets.running(site) == [NEW] * size
        assert len(fleets.launched(site, NEW)) == size
        assert fleets.settings(site) == (size, size, size, [])
        zones = Counter(one["AvailabilityZone"] for one in fleets.group(site)["Instances"])
        assert max(zones.values()) <= size // 2 + 1
        (step,) = record.steps
        batches = [span for span in step.spans if span.kind == "batch"]
        assert len(batches) == min(size, 3)
        assert min(one.value for one in step.samples if one.series == "serving Group") == size
        # Calls follow batches and pages, not instances.
        assert len(site.calls("TerminateInstanceInAutoScalingGroup")) == len(batches)

    cases = product([100, 10, 2, 1], ["classic", "v2", "both"])
    fleets.side_by_side(tmp_path, cases, trial, **fleets.scenario(default={"drain": 0.1}))


def test_left_to_itself_a_group_replaces_a_bad_image_with_more_of_it(site):
    fleets.start(site, fleets.template(1, HealthCheckType="ELB", HealthCheckGracePeriod=1))
    site.scenario(**fleets.scenario(bad={"fail": "health"}))
    site.deployed({"image": BAD})
    fleets.change(site, "update_auto_scaling_group", MinSize=2, MaxSize=2)
    eventually(lambda: len(fleets.launched(site, BAD)) > 1)
    assert fleets.moments(site, "marked_unhealthy")[-1].physical_id in fleets.launched(site, BAD)


def test_a_bad_image_never_gets_past_the_first_batch(tmp_path):
    told = {
        "boot": "signalled FAILURE",
        "configure": "signalled FAILURE",
        "health": "is OutOfService",
        "silent": "has not signalled",
        "launch": "does not exist",
    }

    def trial(site, case):
        fail, source = case
        site.scenario(**fleets.scenario(bad={"fail": fail}))
        checks = {"HealthCheckType": "ELB", "HealthCheckGracePeriod": 1}
        rollout = SIGNALLED | {"batches": [2], "timeout": 3 if fail in ("health", "silent") else 90}
        since = fleets.start(site, fleets.template(4, "both", source=source, **checks), rollout)
        fleets.change(site, "suspend_processes", ScalingProcesses=["AZRebalance"])
        before = fleets.images(site)
        record = site.deploy({"image": BAD})
        assert record.state == "failed"
        assert told[fail] in record.message and "back on the old version" in record.message
        assert len(fleets.launched(site, BAD)) == (0 if fail == "launch" else 2)
        assert fleets.images(site) == before
        assert fleets.lowest(site, since) == 4
        assert fleets.settings(site) == (4, 4, 4, ["AZRebalance"])
        assert (fleets.next_image(site), site.parameters("web")["Image"]) == (OLD, OLD)
        # The reverted stack has a new version number, and that is no reason to roll.
        site.deployed()
        assert fleets.images(site) == before

    cases = [(fail, "template") for fail in told] + [("boot", "configuration"), ("boot", "mixed")]
    fleets.side_by_side(tmp_path, cases, trial)


def test_finished_batches_go_back_the_same_safe_way(tmp_path):
    def trial(site, on_failure):
        rollout = SIGNALLED | {"batches": [2], "between": [FAILING_GATE]}
        since = fleets.start(site, fleets.template(4), rollout, on_failure=on_failure)
        record = site.deploy({"image": NEW})
        assert record.state == {"stop": "failed", "rollback": "rolled_back"}[on_failure]
        assert fleets.running(site) == [OLD] * 4
        assert (len(fleets.launched(site, NEW)), len(fleets.launched(site, OLD, since))) == (2, 2)
        assert fleets.lowest(site, since) == 4
        assert (fleets.settings(site), fleets.next_image(site)) == ((4, 4, 4, []), OLD)

    fleets.side_by_side(tmp_path, ["stop", "rollback"], trial)


def test_rollback_returns_to_a_version_that_never_signalled(site):
    since = fleets.start(site, fleets.template(2, script=fleets.PLAIN), {})
    fleets.write(site, fleets.template(2), SIGNALLED | {"batches": ["100%"], "timeout": 60})
    site.deployed({"image": NEW})
    assert site.rollback({"image": NEW}).state == "rolled_back"
    assert fleets.running(site) == [OLD] * 2
    assert fleets.lowest(site, since) == 2


def test_a_group_that_cannot_surge_loses_no_more_than_allowed(tmp_path):
    def trial(site, image):
        rollout = SIGNALLED | {"batches": ["100%"], "max_unavailable": 2}
        since = fleets.start(site, fleets.template(5), rollout)
        assert "with at least 3 serving" in site.plan({"image": image}).steps["web"].phases[0]
        record = site.deploy({"image": image})
        assert record.state == ("succeeded" if image == NEW else "failed")
        assert fleets.running(site) == [NEW if image == NEW else OLD] * 5
        assert len(fleets.launched(site, BAD)) == (2 if image == BAD else 0)
        assert (fleets.lowest(site, since), fleets.serving(site)) == (3, 5)
        assert site.calls("UpdateAutoScalingGroup") == []

    fleets.side_by_side(tmp_path, [NEW, BAD], trial, **fleets.scenario(bad={"fail": "boot"}))


def test_a_tolerated_failure_costs_no_old_instance(site):
    rollout = SIGNALLED | {"batches": ["100%"], "min_successful_percent": 75}
    since = fleets.start(site, fleets.template(4), rollout)
    site.scenario(**fleets.scenario(new={"fail": "silent"}))
    deploy = site.start_deploy({"image": NEW})
    eventually(lambda: len(fleets.launched(site, NEW)) == 4)
    site.scenario()
    first, *others = fleets.launched(site, NEW)
    for ids, signal in (([first], "FAILURE"), (others, "SUCCESS")):
        tags = [{"Key": "phasegate:signal", "Value": signal}]
        site.box.client("ec2").create_tags(Resources=ids, Tags=tags)
    assert deploy.result().state == "succeeded"
    assert fleets.running(site) == [NEW] * 4 and first not in fleets.images(site)
    assert fleets.lowest(site, since) == 4
    assert f"removed 1 not ready: {first} signalled FAILURE" in site.said()
