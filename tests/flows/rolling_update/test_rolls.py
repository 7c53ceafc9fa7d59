"""Rolls that phasegate makes, judged by the sandbox's timeline."""

from collections import Counter

import pytest

from support import fleets
from support.fleets import BAD, NEW, OLD
from support.site import eventually
from support.stacks import FAILING_GATE

SIGNALLED = {"signal": True}


@pytest.mark.parametrize("behind", ["classic", "v2", "both"])
@pytest.mark.parametrize("size", [1, 2, 10, 100])
def test_capacity_never_drops_for_any_size_or_balancer(site, size, behind):
    site.scenario(**fleets.scenario(default={"drain": 0.1}))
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


def test_left_to_itself_a_group_replaces_a_bad_image_with_more_of_it(site):
    fleets.start(site, fleets.template(1, HealthCheckType="ELB", HealthCheckGracePeriod=1))
    site.scenario(**fleets.scenario(bad={"fail": "health"}))
    site.deployed({"image": BAD})
    fleets.change(site, "update_auto_scaling_group", MinSize=2, MaxSize=2)
    eventually(lambda: len(fleets.launched(site, BAD)) > 1)
    assert fleets.moments(site, "marked_unhealthy")[-1].physical_id in fleets.launched(site, BAD)


@pytest.mark.parametrize(
    ("fail", "source", "told"),
    [
        ("boot", "template", "signalled FAILURE"),
        ("configure", "template", "signalled FAILURE"),
        ("health", "template", "is OutOfService"),
        ("silent", "template", "has not signalled"),
        ("launch", "template", "does not exist"),
        ("boot", "configuration", "signalled FAILURE"),
        ("boot", "mixed", "signalled FAILURE"),
    ],
)
def test_a_bad_image_never_gets_past_the_first_batch(site, fail, source, told):
    site.scenario(**fleets.scenario(bad={"fail": fail}))
    checks = {"HealthCheckType": "ELB", "HealthCheckGracePeriod": 1}
    rollout = SIGNALLED | {"batches": [2], "timeout": 3 if fail in ("health", "silent") else 90}
    since = fleets.start(site, fleets.template(4, "both", source=source, **checks), rollout)
    fleets.change(site, "suspend_processes", ScalingProcesses=["AZRebalance"])
    before = fleets.images(site)
    record = site.deploy({"image": BAD})
    assert record.state == "failed"
    assert told in record.message and "back on the old version" in record.message
    assert len(fleets.launched(site, BAD)) == (0 if fail == "launch" else 2)
    assert fleets.images(site) == before
    assert fleets.lowest(site, since) == 4
    assert fleets.settings(site) == (4, 4, 4, ["AZRebalance"])
    assert (fleets.next_image(site), site.parameters("web")["Image"]) == (OLD, OLD)
    # The reverted stack has a new version number, and that is no reason to roll.
    site.deployed()
    assert fleets.images(site) == before


@pytest.mark.parametrize("on_failure", ["stop", "rollback"])
def test_finished_batches_go_back_the_same_safe_way(site, on_failure):
    rollout = SIGNALLED | {"batches": [2], "between": [FAILING_GATE]}
    since = fleets.start(site, fleets.template(4), rollout, on_failure=on_failure)
    record = site.deploy({"image": NEW})
    assert record.state == {"stop": "failed", "rollback": "rolled_back"}[on_failure]
    assert fleets.running(site) == [OLD] * 4
    assert (len(fleets.launched(site, NEW)), len(fleets.launched(site, OLD, since))) == (2, 2)
    assert fleets.lowest(site, since) == 4
    assert (fleets.settings(site), fleets.next_image(site)) == ((4, 4, 4, []), OLD)


def test_rollback_returns_to_a_version_that_never_signalled(site):
    since = fleets.start(site, fleets.template(2, script=fleets.PLAIN), {})
    fleets.write(site, fleets.template(2), SIGNALLED | {"batches": ["100%"], "timeout": 60})
    site.deployed({"image": NEW})
    assert site.rollback({"image": NEW}).state == "rolled_back"
    assert fleets.running(site) == [OLD] * 2
    assert fleets.lowest(site, since) == 2


@pytest.mark.parametrize("image", [NEW, BAD], ids=["good image", "bad image"])
def test_a_group_that_cannot_surge_loses_no_more_than_allowed(site, image):
    site.scenario(**fleets.scenario(bad={"fail": "boot"}))
    rollout = SIGNALLED | {"batches": ["100%"], "max_unavailable": 2}
    since = fleets.start(site, fleets.template(5), rollout)
    assert "with at least 3 serving" in site.plan({"image": image}).steps["web"].phases[0]
    record = site.deploy({"image": image})
    assert record.state == ("succeeded" if image == NEW else "failed")
    assert fleets.running(site) == [NEW if image == NEW else OLD] * 5
    assert len(fleets.launched(site, BAD)) == (2 if image == BAD else 0)
    assert (fleets.lowest(site, since), fleets.serving(site)) == (3, 5)
    assert site.calls("UpdateAutoScalingGroup") == []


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
