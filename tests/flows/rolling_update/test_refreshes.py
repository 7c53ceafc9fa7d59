"""AWS does not say whether a stack waits for its instance refresh. Here it does not."""

import pytest

from phasegate.sandbox.fleet import refreshes
from phasegate.sandbox.resources import compute
from phasegate.tasks.control.waits import Stop
from support import fleets
from support.fleets import BAD, NEW, OLD, PLAIN
from support.site import eventually


async def start_and_go_on(job, group, policy, obsolete):
    refresh = refreshes.begin(group)
    job.region.cloud.spawn(refreshes.carry_out(group, refresh, policy["Preferences"], obsolete))


@pytest.fixture(autouse=True)
def refreshes_outlast_their_stack_operation(monkeypatch):
    monkeypatch.setattr(compute, "_refresh", start_and_go_on)


def template(warmup=0):
    preferences = {"MinHealthyPercentage": 100, "MaxHealthyPercentage": 150}
    refresh = {"Strategy": "Rolling", "Preferences": preferences | {"InstanceWarmup": warmup}}
    policy = {"AutoScalingInstanceRefresh": refresh}
    return fleets.template(2, script=PLAIN, policy=policy, HealthCheckType="ELB")


def statuses(site):
    listed = fleets.change(site, "describe_instance_refreshes")["InstanceRefreshes"]
    return [one["Status"] for one in listed]


def test_a_good_refresh_is_followed_to_its_end(site):
    since = fleets.start(site, template(), {})
    site.deployed({"image": NEW})
    assert (statuses(site), fleets.running(site)) == (["Successful"], [NEW] * 2)
    assert fleets.lowest(site, since) == 2


def test_a_bad_refresh_is_undone(site):
    site.scenario(**fleets.scenario(bad={"fail": "health"}))
    fleets.start(site, template(), {})
    assert "failed their health checks" in site.deploy({"image": BAD}).message
    assert (fleets.running(site), fleets.next_image(site)) == ([OLD] * 2, OLD)


def test_a_refresh_that_fails_before_the_stack_ends_is_no_success(site):
    site.scenario(**fleets.scenario(bad={"fail": "health"}))
    slow = template()
    fleets.start(site, slow)
    slow["Resources"]["Last"] = {"Type": "AWS::SNS::Topic", "DependsOn": "Group"}
    fleets.write(site, slow)
    with site.box.hold("Last", during="create"):
        deploy = site.start_deploy({"image": BAD})
        eventually(lambda: statuses(site) == ["Failed"])
    assert "failed their health checks" in deploy.result().message
    assert fleets.next_image(site) == OLD


def test_a_refresh_that_a_stop_left_is_picked_up(site):
    fleets.start(site, template())
    fleets.write(site, template(warmup=600))
    deploy = site.start_deploy({"image": NEW}, stop=(stop := Stop()))
    eventually(lambda: fleets.journal_has_the_update(site))
    stop.request("Cancelled.")
    assert deploy.result().state == "stopped"
    site.events.clear()
    deploy = site.start_deploy({"image": NEW}, stop=(stop := Stop()))
    eventually(lambda: deploy.done() or "instance refresh InProgress" in site.said())
    stop.request("Cancelled.")
    assert deploy.result().state == "stopped"


def test_a_stale_read_does_not_hide_a_refresh(site):
    fleets.start(site, template())
    site.scenario(faults=[{"kind": "stale", "action": "DescribeInstanceRefreshes", "age": 600}])
    deploy = site.start_deploy({"image": NEW})
    eventually(lambda: deploy.done() or "no new instance refresh yet" in site.said())
    site.scenario()
    assert deploy.result().state == "succeeded"
    assert (statuses(site), fleets.running(site)) == (["Successful"], [NEW] * 2)


def test_gates_are_passed_at_the_end_of_a_refresh(site):
    fleets.start(site, template(), {"between": [{"command": {"run": ["false"], "timeout": 0.1}}]})
    assert site.deploy({"image": NEW}).state == "failed"
    assert (fleets.running(site), fleets.next_image(site)) == ([OLD] * 2, OLD)
