"""What a roll does at the same time: drains beside later batches, and one group beside another."""

import copy

import pytest

from phasegate.runtime import clock
from support import fleets
from support.fleets import BAD, NEW, OLD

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


def two_groups(site, rollout, *, tied=False, second_image=None):
    template = fleets.template(2, None)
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
    fleets.write(site, template, step={"rollout": {"Group": entry, "Other": entry}})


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


@pytest.mark.parametrize("rollout", [{}, {"between": [{"bake": "PT1H"}]}])
@pytest.mark.parametrize("fails_after", [10, 90])
def test_when_one_group_fails_the_other_ends_its_batch_and_both_go_back(site, rollout, fails_after):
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
