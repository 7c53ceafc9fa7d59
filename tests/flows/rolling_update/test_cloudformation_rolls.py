"""Rolls that CloudFormation makes: the sandbox's likeness to AWS, and phasegate's part in them."""

import pytest

from phasegate.blueprints.cfn.template import read_template
from phasegate.blueprints.problems import InputError
from support import fleets
from support.fleets import BAD, NEW, OLD, PLAIN, SIGNALLING, SIGNALLING_WHEN_HEALTHY, rolling
from support.public import FOLDER, needs_public_templates, parameters_for
from support.site import eventually
from support.stacks import FAILING_GATE

NAIVE = {"MinInstancesInService": 1, "MaxBatchSize": 1}
REPLACING = {"AutoScalingReplacingUpdate": {"WillReplace": True}}
PREFERENCES = {"MinHealthyPercentage": 100, "MaxHealthyPercentage": 150}
REFRESH = {"AutoScalingInstanceRefresh": {"Strategy": "Rolling", "Preferences": PREFERENCES}}


def reasons(site, since):
    return [m.detail for m in site.box.timeline if m.resource == "Group" and m.time >= since]


def peak(site, since):
    """The most instances that the group held at once."""
    held, most = 0, 0
    for moment in site.box.timeline:
        if moment.kind == "instance":
            held += {"launch": 1, "terminating": -1}.get(moment.what, 0)
            most = max(most, held) if moment.time >= since else 0
    return most


@pytest.mark.parametrize(
    ("size", "kept", "batch", "maximum", "most_running", "fewest_serving"),
    [
        pytest.param(5, 5, 5, 10, 10, 5, id="all kept and room to double"),
        pytest.param(6, 3, 6, 9, 9, 3, id="half kept and one batch"),
        pytest.param(9, 8, 1, 9, 9, 8, id="one at a time and no room"),
        pytest.param(6, 3, 3, 9, 6, 3, id="half kept and two batches"),
    ],
)
def test_the_sandbox_rolls_as_logged_on_aws_and_the_plan_predicts_it(
    site, size, kept, batch, maximum, most_running, fewest_serving
):
    policy, script = rolling(kept, batch), SIGNALLING_WHEN_HEALTHY
    template = fleets.template(size, script=script, policy=policy, MaxSize=maximum)
    since = fleets.start(site, template)
    (phase,) = site.plan({"image": NEW}).steps["web"].phases
    record = site.deployed({"image": NEW})
    assert (peak(site, since), fleets.lowest(site, since)) == (most_running, fewest_serving)
    assert f"at least {fewest_serving} serving" in phase
    assert (fleets.running(site), fleets.settings(site)) == (
        [NEW] * size,
        (size, maximum, size, []),
    )
    assert site.said().count("signalled SUCCESS") == size
    assert any(span.kind == "batch" and span.end for span in record.steps[0].spans)
    assert site.calls("SignalResource") == []


@pytest.mark.parametrize("fixed", [{}, {"DesiredCapacity": 5}], ids=["free size", "fixed size"])
def test_a_failed_surge_stays_unless_the_template_fixes_the_size_as_logged_on_aws(site, fixed):
    site.scenario(**fleets.scenario(bad={"fail": "boot"}))
    template = fleets.template(5, script=SIGNALLING, policy=rolling(5, 5), MaxSize=10, **fixed)
    since = fleets.start(site, template)
    before = fleets.images(site)
    assert "Unable to satisfy 100%" in site.deploy({"image": BAD}).message
    assert site.state_of("web") == "UPDATE_ROLLBACK_COMPLETE"
    assert fleets.running(site) == [OLD] * (5 if fixed else 10)
    assert before.keys() <= fleets.images(site).keys()
    assert sum("Rolling update initiated" in text for text in reasons(site, since)) == 2


@pytest.mark.parametrize(
    "policy",
    [NAIVE, NAIVE | {"PauseTime": "PT0.2S"}, None],
    ids=["no pause", "short pause", "rollout"],
)
def test_a_policy_without_signals_is_an_outage_that_a_rollout_prevents(site, policy):
    template = fleets.template(
        2,
        "classic",
        script=PLAIN,
        policy=policy and {"AutoScalingRollingUpdate": policy},
        MaxSize=4,
        HealthCheckType="ELB",
        HealthCheckGracePeriod=0,
    )
    site.scenario(**fleets.scenario(old={"boot": 0, "configure": 0}))
    since = fleets.start(site, template, None if policy else {"batches": [2]})
    site.scenario(**fleets.scenario(new={"pending": 0.05, "boot": 0.2, "healthy_after": 4}))
    warnings = site.plan({"image": NEW}).steps["web"].warnings
    site.deployed({"image": NEW})
    assert fleets.lowest(site, since) == (0 if policy else 2)
    assert any("waits for no signals" in text for text in warnings) == bool(policy)


@pytest.mark.parametrize(
    ("image", "kept", "rollout", "told"),
    [
        pytest.param(NEW, 2, {}, [], id="good image"),
        pytest.param(
            BAD,
            2,
            {"timeout": 2},
            ["is OutOfService", "The update was cancelled"],
            id="bad image and all kept",
        ),
        pytest.param(BAD, 1, {"timeout": 2}, [], id="bad image and one kept"),
        pytest.param(
            NEW, 2, {"between": [FAILING_GATE]}, ["no alarm named no-such-alarm"], id="failing gate"
        ),
    ],
)
def test_phasegate_signals_only_for_healthy_instances_and_through_a_rollback(
    site, image, kept, rollout, told
):
    site.scenario(**fleets.scenario(bad={"fail": "health"}))
    template = fleets.template(2, "both", script=PLAIN, policy=rolling(kept, 1), MaxSize=3)
    template["Resources"]["Group"]["Properties"]["DesiredCapacity"] = 2
    template["Resources"]["Group"]["CreationPolicy"] = {"ResourceSignal": {"Count": 2}}
    since = fleets.start(site, template, {})
    fleets.write(site, template, rollout)
    record = site.deploy({"image": image})
    good = image == NEW and not rollout
    assert record.state == ("succeeded" if good else "failed")
    assert site.state_of("web") == ("UPDATE_COMPLETE" if good else "UPDATE_ROLLBACK_COMPLETE")
    assert fleets.running(site) == [NEW if good else OLD] * 2
    assert (fleets.lowest(site, since), fleets.serving(site)) == (kept, 2)
    assert len(fleets.launched(site, BAD)) == (image == BAD)
    healthy = {m.physical_id: m.time for m in fleets.moments(site, "healthy")}
    signals = site.calls("SignalResource")
    assert len(signals) >= 2
    assert all(healthy[call.params["UniqueId"]] < call.time for call in signals)
    for words in told:
        assert words in record.message


def test_a_failing_gate_undoes_the_update_whether_or_not_it_has_ended(site):
    template = fleets.template(
        2, script=SIGNALLING, policy=rolling(2, 1), MaxSize=3, DesiredCapacity=2
    )
    fleets.start(site, template, {"between": [{"command": {"run": ["false"], "timeout": 1}}]})
    assert site.deploy({"image": NEW}).state == "failed"
    assert (fleets.running(site), fleets.next_image(site)) == ([OLD] * 2, OLD)


@pytest.mark.parametrize("image", [NEW, BAD], ids=["good image", "bad image"])
@pytest.mark.parametrize("policy", [REPLACING, REFRESH], ids=["replacing", "refresh"])
def test_replacing_updates_and_refreshes_are_followed_to_their_end(site, policy, image):
    site.scenario(**fleets.scenario(bad={"fail": "health"}))
    checks = {"HealthCheckType": "ELB"} if policy is REFRESH else {}
    template = fleets.template(2, script=PLAIN, policy=policy, **checks)
    template["Resources"]["Group"]["CreationPolicy"] = {"ResourceSignal": {"Count": 2}}
    since = fleets.start(site, template, {})
    fleets.write(site, template, {"timeout": 2} if image == BAD else {})
    record = site.deploy({"image": image})
    assert record.state == ("succeeded" if image == NEW else "failed")
    assert fleets.running(site) == [NEW if image == NEW else OLD] * 2
    assert fleets.lowest(site, since) == 2


def test_a_minimum_that_is_not_below_the_maximum_is_refused_before_deploying(site):
    template = fleets.template(2, script=SIGNALLING, policy=rolling({"Ref": "Kept"}, 1))
    template["Parameters"]["Kept"] = {"Type": "Number", "Default": 1}
    since = fleets.start(site, template)
    template["Parameters"]["Kept"]["Default"] = 2
    fleets.write(site, template)
    with pytest.raises(InputError, match=r"MinInstancesInService \(2\) is not below its MaxSize"):
        site.deploy({"image": NEW})
    assert site.operations(since=since) == []
    parameters = [{"ParameterKey": "Image", "ParameterValue": NEW}]
    parameters.append({"ParameterKey": "Kept", "ParameterValue": "2"})
    site.cloudformation.update_stack(
        StackName="app-web", UsePreviousTemplate=True, Parameters=parameters
    )
    eventually(lambda: any("must be less than" in text for text in reasons(site, since)))


def test_the_instance_whose_hook_starves_a_batch_is_named(site):
    hook = {"LifecycleHookName": "h", "LifecycleTransition": "autoscaling:EC2_INSTANCE_TERMINATING"}
    template = fleets.template(
        5, script=SIGNALLING, policy=rolling(0, 5), LifecycleHookSpecificationList=[hook]
    )
    site.scenario(**fleets.scenario(old={"hook": 600}))
    fleets.start(site, template)
    stuck, *others = fleets.images(site)
    deploy = site.start_deploy({"image": NEW})

    def complete(instance):
        answer = {"LifecycleHookName": "h", "LifecycleActionResult": "CONTINUE"}
        fleets.change(site, "complete_lifecycle_action", InstanceId=instance, **answer)

    eventually(lambda: len(fleets.moments(site, "held")) == 5)
    for instance in others:
        complete(instance)
    eventually(
        lambda: f"while {stuck} is Terminating:Wait, held by a lifecycle hook." in site.said()
    )
    assert len(fleets.launched(site, NEW)) == 4
    complete(stuck)
    assert deploy.result().state == "succeeded"


@pytest.mark.parametrize("fault", ["lost_reply", "denied"])
def test_duplicate_signals_are_harmless_and_other_refusals_are_not(site, fault):
    template = fleets.template(2, script=PLAIN, policy=rolling(2, 1), MaxSize=3, DesiredCapacity=2)
    since = fleets.start(site, template, {})
    site.scenario(faults=[{"kind": fault, "action": "SignalResource", "count": 2}])
    record = site.deploy({"image": NEW})
    assert fleets.lowest(site, since) == 2
    if fault == "denied":
        assert "signal_resource was refused" in record.message
        assert fleets.running(site) == [OLD] * 2
    else:
        assert (record.state, fleets.running(site)) == ("succeeded", [NEW] * 2)
        assert "ValidationError" in {call.outcome for call in site.calls("SignalResource")}


@needs_public_templates
@pytest.mark.parametrize("rollout", [{}, {"WebServerGroup": {}}], ids=["no rollout", "rollout"])
@pytest.mark.parametrize(
    "name",
    [
        "AutoScaling/AutoScalingRollingUpdates.yaml",
        "ElasticLoadBalancing/ELBGuidedAutoScalingRollingUpgrade.yaml",
    ],
)
def test_aws_samples_roll_unmodified(site, name, rollout):
    path = FOLDER / "aws-samples" / name
    step = {"template": str(path), "capabilities": ["CAPABILITY_IAM"], "rollout": rollout}

    def deploy(key):
        parameters = parameters_for(read_template(path)) | {"KeyName": key}
        site.blueprint({"web": step | {"parameters": parameters}})
        site.deployed()
        return {m.physical_id for m in fleets.moments(site, "launch")}

    old = deploy("first")
    new = deploy("second") - old
    assert len(old) == len(new) == fleets.serving(site) == 2
    assert {m.physical_id for m in fleets.moments(site, "terminated")} == old
    assert "WebServerGroup batch 2" in site.said()
    sent = site.cloudformation.get_template(StackName="app-web")["TemplateBody"]
    assert sent == path.read_text()
