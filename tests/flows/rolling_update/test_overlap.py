"""What a roll does at the same time: drains beside later batches, and one group beside another."""

import copy
from functools import partial

import pytest

from phasegate.runtime import clock
from phasegate.tasks.control.waits import Stop
from support import fleets
from support.fleets import BAD, NEW, OLD
from support.site import eventually

SLOW = {"boot": 60, "drain": 300}
HOOK = {"LifecycleHookName": "h", "LifecycleTransition": "autoscaling:EC2_INSTANCE_TERMINATING"}


def most_running(site):
    running = most = 0
    for moment in site.box.timeline:
        running += {"launch": 1, "terminated": -1}.get(moment.what, 0)
        most = max(most, running)
    return most


@pytest.mark.parametrize(
    ("rollout", "properties", "most"),
    [
        ({}, {}, 8),
        ({"between": [{"bake": 10}]}, {}, 8),
        ({"wait_for_drain": True}, {}, 5),
        ({}, {"LifecycleHookSpecificationList": [HOOK]}, 5),
        ({"max_unavailable": 1}, {}, 5),
    ],
)
def test_drains_overlap_unless_they_must_not_and_the_plan_says_how_many_run(
    site, rollout, properties, most
):
    site.scenario(**fleets.scenario(default=SLOW))
    since = fleets.start(site, fleets.template(4, **properties), {"batches": [1], **rollout})
    (roll,) = site.plan({"image": NEW}).steps["web"].rolls
    site.deployed({"image": NEW})
    assert roll.most_running == most == most_running(site)
    assert fleets.lowest(site, since) == 4 - rollout.get("max_unavailable", 0)
    assert len(fleets.moments(site, "terminated")) == 4, "the last drain is awaited"


def test_a_group_whose_hooks_cannot_be_read_waits_for_each_drain(site):
    denied = [{"kind": "denied", "action": ["DescribeLifecycleHooks"]}]
    site.scenario(**fleets.scenario(default=SLOW), faults=denied)
    fleets.start(site, fleets.template(3), {"batches": [1]})
    site.deployed({"image": NEW})
    assert most_running(site) == 4


def test_the_plan_counts_what_runs_now_and_relies_on_no_hook_that_is_going(site):
    site.scenario(**fleets.scenario(default=SLOW))
    hooked = fleets.template(6, LifecycleHookSpecificationList=[HOOK])
    fleets.start(site, hooked, {"batches": [1]})
    fleets.write(site, fleets.template(3), {"batches": [1]})
    (roll,) = site.plan({"image": NEW}).steps["web"].rolls
    site.deployed({"image": NEW})
    assert roll.most_running == most_running(site) == 9


@pytest.mark.parametrize("batch", [1, 3])
def test_a_resumed_roll_waits_for_the_drain_that_a_kill_interrupted(site, batch):
    site.scenario(**fleets.scenario(default=SLOW))
    fleets.start(site, fleets.template(3), {"batches": [1], "wait_for_drain": True})

    def is_draining():
        going = {one.physical_id for one in fleets.moments(site, "terminating")}
        return len(going) == batch and not fleets.settings(site)[3]

    site.kill_when(is_draining, inputs={"image": NEW})
    site.deployed({"image": NEW})
    assert (most_running(site), len(fleets.moments(site, "terminated"))) == (4, 3)


def two_groups(site, rollout, *, tied=False, second_image=None, size=2, behind=None):
    """The blueprint lists Other first. With `tied`, that one depends on Group."""
    template = fleets.template(size, behind)
    resources = template["Resources"]
    resources["Other"], resources["Start"] = map(
        copy.deepcopy, (resources["Group"], resources["Launch"])
    )
    resources["Other"]["Properties"]["LaunchTemplate"] = {
        "LaunchTemplateId": {"Ref": "Start"},
        "Version": {"Fn::GetAtt": ["Start", "LatestVersionNumber"]},
    }
    if second_image:
        resources["Start"]["Properties"]["LaunchTemplateData"]["ImageId"] = second_image
    if tied:
        resources["Other"]["DependsOn"] = "Group"
    entry = {"batches": [1], "signal": True, **rollout}
    fleets.write(site, template, step={"rollout": {"Other": entry, "Group": entry}})


@pytest.mark.parametrize(("tied", "minutes"), [(False, 2), (True, 4)])
def test_groups_roll_together_unless_one_depends_on_the_other(site, tied, minutes):
    site.scenario(**fleets.scenario(new={"boot": 60}))
    two_groups(site, {}, tied=tied)
    site.deployed()
    clock.sleep(5)
    since = clock.now()
    site.deployed({"image": NEW})
    assert int((clock.now() - since) / 60) == minutes
    assert (len(fleets.launched(site, NEW)), fleets.lowest(site, since)) == (4, 4)
    order = [one.resource for one in fleets.moments(site, "launch", since)]
    assert (order == ["Group", "Group", "Other", "Other"]) is tied


def test_groups_that_terminate_first_take_turns(site):
    site.scenario(**fleets.scenario(new={"boot": 60}))
    two_groups(site, {"max_unavailable": 1}, size=1, behind="v2")
    site.deployed()
    clock.sleep(5)
    since = clock.now()
    site.deployed({"image": NEW})
    assert fleets.lowest(site, since) == 1


def test_a_pause_holds_both_groups_after_the_batch_that_each_is_in(site):
    site.scenario(**fleets.scenario(new={"boot": 60}))
    two_groups(site, {}, size=4)
    site.deployed()
    deploy = site.start_deploy({"image": NEW}, stop=(stop := Stop()))
    eventually(lambda: len(fleets.launched(site, NEW)) == 2)
    stop.paused = True
    clock.sleep(3600)
    assert (len(fleets.launched(site, NEW)), fleets.settings(site)) == (2, (4, 4, 4, []))
    stop.paused = False
    assert deploy.result().state == "succeeded" and len(fleets.launched(site, NEW)) == 8


@pytest.mark.parametrize("killed_after", [3, 10, 20])
def test_a_gate_that_fails_beside_a_slow_batch_is_not_lost_to_a_kill(site, killed_after):
    site.put_alarm("a")
    two_groups(site, {"between": [{"bake": {"duration": 600, "alarms": ["a"]}}]})
    site.deployed()
    site.scenario(instances={"default": {"boot": 60}, "Other": {"boot": 800}})
    process = site.start("deploy", {"image": NEW})
    clock.sleep(90)
    alarm = partial(site.box.client("cloudwatch").set_alarm_state, AlarmName="a", StateReason="x")
    alarm(StateValue="ALARM")
    eventually(lambda: "went off" in site.said(), 30)
    clock.sleep(killed_after)
    process.kill()
    alarm(StateValue="OK")
    assert "went off" in site.deploy({"image": NEW}).message
    assert (fleets.running(site), len(fleets.launched(site, NEW))) == ([OLD] * 2, 2)


@pytest.mark.parametrize("rollout", [{}, {"between": [{"bake": "PT1H"}]}])
@pytest.mark.parametrize("fails_after", [10, 90])
def test_when_one_group_fails_the_other_gives_up_its_batch_and_both_go_back(
    site, rollout, fails_after
):
    site.scenario(**fleets.scenario(new={"boot": 60}, bad={"boot": fails_after, "fail": "boot"}))
    two_groups(site, rollout)
    site.deployed()
    clock.sleep(5)
    since = clock.now()
    two_groups(site, rollout, second_image=BAD)
    record = site.deploy({"image": NEW})
    assert record.state == "failed" and "Other batch 1 failed" in record.message
    assert clock.now() - since < 600 and fleets.lowest(site, since) >= 4
    assert len(fleets.launched(site, NEW)) == (2 if fails_after > 60 and not rollout else 1)
    assert (fleets.running(site), fleets.settings(site)) == ([OLD] * 2, (2, 2, 2, []))
