"""Kills, lost replies and stale reads in the middle of a roll."""

import pytest

from phasegate.tasks.aws.client import Aws
from support import fleets
from support.fleets import BAD, NEW, OLD
from support.killing import kill_everywhere, run_and_kill
from support.stacks import FAILING_GATE

ROLLOUT = {"signal": True, "batches": [1]}
TERMINATE = "TerminateInstanceInAutoScalingGroup"
LOST_TERMINATE = {"kind": "lost_reply", "action": TERMINATE}
SECOND_TERMINATE_LOST = LOST_TERMINATE | {"after": 1, "count": 1}
STALE_GROUP = {"kind": "stale", "action": "DescribeAutoScalingGroups", "rate": 0.3, "age": 1}


def end_state(site, record, since):
    assert fleets.lowest(site, since) == 2
    return record.state, fleets.running(site), fleets.settings(site), fleets.next_image(site)


def ends_as(state, image, maximum=2):
    def check(site, record, since):
        assert end_state(site, record, since) == (state, [image] * 2, (2, maximum, 2, []), image)

    return check


def test_a_roll_survives_a_kill_anywhere(tmp_path):
    def prepare(site):
        fleets.start(site, fleets.template(2), ROLLOUT)

    kill_everywhere(tmp_path, prepare, ends_as("succeeded", NEW), inputs={"image": NEW}, stride=7)


def test_the_way_back_survives_a_kill_anywhere(tmp_path):
    def prepare(site):
        template = fleets.template(2, source="configuration")
        fleets.start(site, template, ROLLOUT | {"between": [FAILING_GATE]})

    kill_everywhere(tmp_path, prepare, ends_as("failed", OLD), inputs={"image": NEW}, stride=11)


def test_cloudformations_roll_survives_a_kill_anywhere(tmp_path):
    def prepare(site):
        template = fleets.template(2, script=fleets.PLAIN, MaxSize=3, policy=fleets.rolling(2, 1))
        fleets.start(site, template, {})

    check = ends_as("succeeded", NEW, maximum=3)
    kill_everywhere(tmp_path, prepare, check, inputs={"image": NEW}, stride=5)


def test_a_roll_survives_a_real_sigkill(tmp_path):
    def prepare(site):
        fleets.start(site, fleets.template(2), ROLLOUT)

    check = ends_as("succeeded", NEW)
    kill_everywhere(tmp_path, prepare, check, inputs={"image": NEW}, stride=11, real_time=True)


def test_status_reports_what_a_kill_left_and_a_rollback_restores_it(site):
    site.scenario(**fleets.scenario(bad={"fail": "health"}))
    since = fleets.start(site, fleets.template(2), ROLLOUT)
    before = fleets.images(site)
    # A plan makes and deletes a change set, and the deploy makes and executes one. Then it
    # suspends processes and raises the sizes, and marks the group before each.
    assert run_and_kill(site, 7, "after", inputs={"image": BAD})
    assert fleets.settings(site)[:3] == (2, 3, 3)
    warning = site.status().steps[0].warnings[0]
    assert "AZRebalance, AlarmNotification, ScheduledActions suspended" in warning
    assert end_state(site, site.rollback(), since) == ("rolled_back", [OLD] * 2, (2, 2, 2, []), OLD)
    assert fleets.images(site) == before
    assert site.status().steps[0].warnings == []


def test_a_repeated_terminate_shrinks_a_group_twice(site):
    site.scenario(**fleets.scenario(default={"drain": 60}))
    fleets.start(site, fleets.template(3, MinSize=0, DesiredCapacity=3))
    for instance in [min(fleets.images(site))] * 2:
        site.box.client("autoscaling").terminate_instance_in_auto_scaling_group(
            InstanceId=instance, ShouldDecrementDesiredCapacity=True
        )
    assert fleets.serving(site) == 1


@pytest.mark.parametrize(
    "faults",
    [
        pytest.param([LOST_TERMINATE], id="lost terminate"),
        pytest.param([{"kind": "drop", "action": TERMINATE, "count": 1}], id="dropped terminate"),
        pytest.param(
            [{"kind": "lost_reply", "service": "autoscaling", "rate": 0.3}], id="any reply lost"
        ),
        pytest.param([LOST_TERMINATE, STALE_GROUP], id="lost terminate and stale reads"),
        pytest.param([STALE_GROUP], id="stale reads"),
    ],
)
def test_a_lost_reply_never_shrinks_the_group_twice(site, faults):
    site.scenario(**fleets.scenario(default={"drain": 0.5}))
    fleets.start(site, fleets.template(0, MaxSize=4), ROLLOUT | {"batches": [1, 3]})
    fleets.change(site, "set_desired_capacity", DesiredCapacity=4)
    since = fleets.settled(site)
    site.scenario(faults=faults, **fleets.scenario(default={"drain": 0.5}))
    site.deployed({"image": NEW})
    assert any(call.fault for call in site.calls())
    assert (fleets.running(site), fleets.lowest(site, since)) == ([NEW] * 4, 4)
    assert fleets.settings(site) == (0, 4, 4, [])


@pytest.mark.parametrize("action", ["SuspendProcesses", "UpdateAutoScalingGroup", TERMINATE])
def test_a_refused_call_leaves_the_group_serving_and_able_to_scale(site, action):
    since = fleets.start(site, fleets.template(2), ROLLOUT)
    site.scenario(faults=[{"kind": "denied", "action": action}])
    record = site.deploy({"image": NEW})
    assert "was refused" in record.message
    if action == TERMINATE:
        assert (record.state, fleets.settings(site)) == ("stopped", (2, 3, 3, []))
        site.scenario()
        ends_as("succeeded", NEW)(site, site.deploy({"image": NEW}), since)
    else:
        ends_as("failed", OLD)(site, record, since)


def test_a_stale_read_after_the_update_is_not_taken_for_nothing_to_roll(site):
    fleets.start(site, fleets.template(1), ROLLOUT)
    with site.box.hold("Group", during="update") as hold:
        site.scenario(faults=[{"kind": "stale", "rate": 0}])  # the sandbox starts remembering
        run = site.start_deploy({"image": NEW})
        hold.wait()
        stale = {"kind": "stale", "action": "DescribeAutoScalingGroups", "age": 600, "count": 3}
        site.scenario(faults=[stale])
    assert run.result().state == "succeeded"
    assert [call.outcome for call in site.calls()].count("stale") == 3
    assert fleets.running(site) == [NEW]


def test_a_stale_read_is_not_taken_for_processes_that_someone_else_suspended(site):
    fleets.start(site, fleets.template(2, MaxSize=3), ROLLOUT)
    site.scenario(faults=[{"kind": "stale", "rate": 0}])

    def after_the_first_batch(event):
        if "1 replaced, 1 to go" in event.text:
            stale = {"kind": "stale", "action": "DescribeAutoScalingGroups", "age": 600}
            site.scenario(faults=[stale | {"after": 1, "count": 1}])

    site.deployed({"image": NEW}, listeners=[after_the_first_batch])
    assert [call.outcome for call in site.calls()].count("stale") == 1
    assert len(site.calls("SuspendProcesses")) == len(site.calls("ResumeProcesses")) == 2


@pytest.mark.parametrize(
    ("image", "rollout", "faults"),
    [
        pytest.param(NEW, {}, [], id="good image"),
        pytest.param(NEW, {}, [SECOND_TERMINATE_LOST], id="lost reply"),
        pytest.param(BAD, {}, [], id="bad image"),
        pytest.param(
            NEW, {"max_unavailable": 2}, [SECOND_TERMINATE_LOST], id="lost reply and no surge"
        ),
    ],
)
def test_an_older_botocore_terminates_one_instance_at_a_time(
    site, monkeypatch, image, rollout, faults
):
    send = Aws._send

    def as_older_botocore(aws, service, operation, parameters):
        if operation.startswith("terminate_instance_in") and "InstanceIds" in parameters:
            parameters = parameters | {"NotInThisModel": True}
        return send(aws, service, operation, parameters)

    monkeypatch.setattr(Aws, "_send", as_older_botocore)
    since = fleets.start(site, fleets.template(3), ROLLOUT | {"batches": [3]} | rollout)
    site.scenario(faults=faults, **fleets.scenario(bad={"fail": "boot"}))
    assert site.deploy({"image": image}).state == ("failed" if image == BAD else "succeeded")
    assert fleets.running(site) == [OLD if image == BAD else NEW] * 3
    assert fleets.settings(site) == (3, 3, 3, [])
    assert fleets.lowest(site, since) == 3 - rollout.get("max_unavailable", 0)
    named = [call.params["InstanceId"] for call in site.calls(TERMINATE)]
    assert len(named) == len(set(named)) == len(fleets.launched(site, image)) == 3
