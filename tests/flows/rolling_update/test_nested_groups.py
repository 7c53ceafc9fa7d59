"""Groups inside nested stacks, two deep, judged by the sandbox's timeline."""

import shutil

import pytest

from phasegate.blueprints.language.loader import load
from phasegate.blueprints.problems import InputError
from phasegate.runtime import clock
from support import fleets, plans
from support.artifacts import child
from support.fleets import BAD, NEW, OLD, lowest, rolling, scenario, template
from support.site import eventually

PATH = "Tier.Fleet.Group"
IMAGE = {"Image": {"Ref": "Image"}}
TAKES_IMAGE = {"Image": plans.TEXT}


def write(site, group_template, entry=None, **step):
    site.write("parts/fleet.yaml", group_template)
    site.write("parts/tier.yaml", plans.template(TAKES_IMAGE, Fleet=child("fleet.yaml", **IMAGE)))
    root = plans.template(TAKES_IMAGE, Tier=child("parts/tier.yaml", **IMAGE))
    fleets.write(site, root, step=step | ({} if entry is None else {"rollout": {PATH: entry}}))


def start(site, *arguments, **step):
    write(site, *arguments, **step)
    site.deployed()
    return settled(site)


def group(site):
    [found] = site.box.client("autoscaling").describe_auto_scaling_groups()["AutoScalingGroups"]
    return found


def settled(site):
    eventually(lambda: fleets.serving(site) == group(site)["DesiredCapacity"])
    return clock.now()


def running(site):
    launches = {one.physical_id: one.detail for one in fleets.moments(site, "launch")}
    listed = [one for one in group(site)["Instances"] if "Terminating" not in one["LifecycleState"]]
    return [launches[one["InstanceId"]] for one in listed]


def scale(site, size):
    site.box.client("autoscaling").update_auto_scaling_group(
        AutoScalingGroupName=group(site)["AutoScalingGroupName"], DesiredCapacity=size
    )
    return settled(site)


def test_with_no_entry_its_instances_stay_old_and_the_plan_warns(site):
    start(site, template(3))
    assert "has no rollout entry" in plans.shown(site.plan({"image": NEW}))
    site.deployed({"image": NEW})
    assert running(site) == [OLD] * 3


def test_it_is_rolled_in_batches_and_back_without_its_files(site):
    gates = {"ready": [{"target_health": "Tier.Fleet.Targets"}, {"resource": PATH}]}
    since = start(site, template(3), {"batches": [1, 2], "signal": True}, **gates)
    step, capacity = fleets.planned(site, NEW)
    assert [(one.group, one.batches) for one in step.rolls] == [(PATH, [1, 2])]
    assert (capacity.forward, capacity.cloudformation_back, capacity.back) == (3, 3, 3)

    site.deployed({"image": NEW})
    assert running(site) == [NEW] * 3
    launches = len(fleets.moments(site, "launch"))
    site.deployed({"image": NEW})
    assert len(fleets.moments(site, "launch")) == launches

    shutil.rmtree(site.folder / "parts")
    assert site.rollback().state == "rolled_back"
    assert (running(site), lowest(site, since)) == ([OLD] * 3, 3)


@pytest.mark.parametrize("how", ["configure", "health"])
def test_a_bad_canary_is_taken_back(site, how):
    site.scenario(**scenario(bad={"fail": how}))
    since = start(site, template(3), {"signal": True, "timeout": "PT1M"})

    record = site.deploy({"image": BAD})

    assert record.state == "failed" and "back on the old version" in record.message
    assert (running(site), lowest(site, since)) == ([OLD] * 3, 3)
    assert len(fleets.launched(site, BAD)) == 1


def test_a_killed_batch_is_put_back_even_with_the_journal_lost(site):
    since = start(site, template(3), {"signal": True})
    site.kill_when(lambda: fleets.launched(site, NEW), inputs={"image": NEW})
    assert group(site)["SuspendedProcesses"]
    site.lose_state()

    site.deployed({"image": NEW})

    now = group(site)
    assert (now["MaxSize"], now["DesiredCapacity"], now["SuspendedProcesses"]) == (3, 3, [])
    assert (running(site), lowest(site, since)) == ([NEW] * 3, 3)


def waiting(size=2):
    """Its instances send no signal, and CloudFormation waits for one from each."""
    return template(size, script=fleets.PLAIN, policy=rolling(size, 1), MaxSize=size + 1)


def test_cloudformations_roll_fails_unwatched_and_is_signalled_when_watched(site):
    start(site, waiting())
    assert site.deploy({"image": NEW}).state == "failed"

    since = start(site, waiting(), {})
    record = site.deployed({"image": NEW})

    assert (set(running(site)), lowest(site, since)) == ({NEW}, 2)
    assert f"{PATH} batch 2" in [one.label for one in record.steps[0].spans]


def test_cloudformations_roll_is_cancelled_for_an_unhealthy_instance(site):
    site.scenario(**scenario(bad={"fail": "health"}))
    since = start(site, waiting(), {"timeout": "PT1M"})

    record = site.deploy({"image": BAD})

    assert record.state == "failed" and "The update was cancelled" in record.message
    assert site.state_of("web") == "UPDATE_ROLLBACK_COMPLETE"
    assert (set(running(site)), lowest(site, since)) == ({OLD}, 2)


def test_a_group_that_has_scaled_is_not_shrunk_quietly(site):
    fixed = template(2, DesiredCapacity=2, MaxSize=8)
    start(site, fixed)
    scale(site, 5)
    assert "the update would take it to the 2" in plans.shown(site.plan({"image": NEW}))
    site.deployed({"image": NEW})
    assert group(site)["DesiredCapacity"] == 2

    write(site, fixed, {})
    since = scale(site, 5)
    with pytest.raises(InputError, match="runs 5 instances, and the update would take it to the 2"):
        site.deploy()

    write(site, template(2, MaxSize=8), {})
    assert "Going back would take Tier.Fleet.Group from 5" in plans.shown(site.plan())
    site.deployed()
    assert (running(site), lowest(site, since)) == ([OLD] * 5, 5)


def test_scaling_after_the_plan_is_seen_before_the_update(site):
    start(site, template(2, DesiredCapacity=2, MaxSize=8), {})
    record = site.deploy({"image": NEW}, confirm=lambda plan: scale(site, 5))
    assert (record.state, running(site)) == ("failed", [OLD] * 5)


def test_its_template_may_be_in_s3(site):
    root = plans.template(TAKES_IMAGE, Fleet=plans.nested(site, "fleet", template(2), **IMAGE))
    fleets.write(site, root, step={"rollout": {"Fleet.Group": {}}})
    site.deployed()
    since = settled(site)
    site.deployed({"image": NEW})
    assert (running(site), lowest(site, since)) == ([NEW] * 2, 2)


@pytest.mark.parametrize(
    ("step", "said"),
    [
        ({"rollout": {"Tier.Fleet.Gruop": {}}}, "Did you mean 'Group'?"),
        ({"rollout": {"Teir.Fleet.Group": {}}}, "Did you mean 'Tier'?"),
        ({"rollout": {"Tier.Fleet.Launch": {}}}, "is of type AWS::EC2::LaunchTemplate"),
        ({"rollout": {PATH: {"take_over": True, "signal": False}}}, "Remove the policy"),
        ({"rollout": {PATH: {"batches": 1}}}, "'batches' would have no effect"),
        ({"bootstrap": {PATH: {"configure": "parts/tier.yaml"}}}, "no bootstrap inside a nested"),
    ],
)
def test_validate_sees_inside(site, step, said):
    write(site, waiting(), **step)
    with pytest.raises(InputError) as caught:
        load(site.path)
    assert said in str(caught.value)


def test_a_size_from_a_siblings_output_is_refused_only_where_it_would_shrink_the_group(site):
    fleet = template(2, DesiredCapacity={"Ref": "Size"}, MaxSize=8)
    fleet["Parameters"]["Size"] = plans.TEXT
    site.write("fleet.yaml", fleet)
    site.write("sizes.yaml", plans.template(None, {"Size": "2"}, Thing=plans.setting("x")))
    nested = child("fleet.yaml", Size={"Fn::GetAtt": ["Sizes", "Outputs.Size"]}, **IMAGE)
    root = plans.template(TAKES_IMAGE, Sizes=child("sizes.yaml"), Fleet=nested)
    fleets.write(site, root, step={"rollout": {"Fleet.Group": {}}})
    site.deployed()
    settled(site)
    site.deployed({"image": NEW})
    since = scale(site, 5)

    with pytest.raises(InputError, match="may take it to a smaller DesiredCapacity"):
        site.deploy({"image": OLD})
    assert (running(site), lowest(site, since)) == ([NEW] * 5, 5)
