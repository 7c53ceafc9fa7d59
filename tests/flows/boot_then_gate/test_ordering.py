"""Tiers boot together and configure in order, judged by the sandbox's timeline."""

import re

import pytest

from phasegate.blueprints.language.loader import load
from phasegate.cli.demos import EXAMPLES
from phasegate.reports.tiers import seconds_saved, tier_lines
from phasegate.runtime import clock
from support.killing import kill_everywhere
from support.site import eventually
from support.stacks import FAILING_GATE, waiting
from support.tiers import (
    ADDRESS,
    BALANCER,
    IMAGE,
    RUN,
    TARGETS,
    fleet,
    group,
    instance,
    moments,
    releases,
    running,
    server,
    tier,
    write,
)


def chain(image):
    steps = {"a": tier(image=image)}
    for before, name in ("ab", "bc"):
        steps[name] = tier(env={"UP": ADDRESS(before)}, on_change="replace")
    return steps | {"d": tier(fleet(), env={"UP": ADDRESS("c")})}


def deploy_with_first_held(site, booting, step="a", resource="Server"):
    """Nothing can configure until all have booted: a deploy in series would never end."""
    since = clock.now()
    with site.box.hold(resource, f"app-{step}"):
        deploying = site.start_deploy()
        eventually(
            lambda: deploying.done() or all(moments(site, one, "booted", since) for one in booting)
        )
        assert not deploying.done(), deploying.result().message
        assert not any(moments(site, one, "configuring", since) for one in booting)
    record = deploying.result()
    assert record.state == "succeeded", record.message
    return record, since


def test_four_tiers_on_create_and_when_the_first_is_replaced(site):
    for image, status in (("ami-1", "CREATE_COMPLETE"), ("ami-2", "UPDATE_COMPLETE")):
        write(site, **chain(image))
        record, since = deploy_with_first_held(site, "bcd")
        for before, name in ("ab", "bc", "cd"):
            assert moments(site, name, "configuring", since)[0].time > site.when(before, status)
            wanted = {"UP": site.outputs(before)["Address"]}
            assert list(running(site, name).values()) == [wanted] * (2 if name == "d" else 1)
        names = [line.split()[0] for line in tier_lines(record)]
        assert names == ["Tiers", "a.Server", "b.Server", "c.Server", "d.Group", "Booting"]
        assert seconds_saved(record) > 0.55  # three boots of 0.2 s

    stored, since = releases(site), clock.now()
    assert not site.plan().changes_something
    site.deployed()
    assert (site.operations(since=since), releases(site)) == ([], stored)
    assert site.destroy().state == "succeeded"
    assert releases(site) == {}


def pair(image):
    template = {
        "Parameters": IMAGE | {"Other": {"Type": "String", "Default": "ami-1"}},
        "Resources": {"First": instance(), "Second": instance("Other")},
        "Outputs": {"Address": {"Value": {"Fn::GetAtt": ["First", "PrivateIp"]}}},
    }
    env = {"UP": "http://${{ steps.a.resources.First.PrivateIp }}/"}
    bootstrap = {"First": RUN, "Second": RUN | {"env": env, "on_change": "replace"}}
    return {"template": template, "parameters": {"Image": image}, "bootstrap": bootstrap}


def check_pair(site, since):
    [first] = moments(site, "a", "signal", since, "First")
    assert moments(site, "a", "configuring", since, "Second")[0].time > first.time
    wanted = {"UP": f"http://{site.outputs('a')['Address']}/"}
    assert list(running(site, "a", "Second").values()) == [wanted]


def test_two_instances_of_one_stack_there_and_back(site):
    for image in ("ami-1", "ami-2"):
        write(site, a=pair(image))
        check_pair(site, deploy_with_first_held(site, "a", resource="First")[1])
    since = clock.now()
    assert site.rollback().state == "rolled_back"
    check_pair(site, since)


def test_two_steps_wait_for_resources_of_each_other(site):
    template = {"Parameters": IMAGE, "Resources": {"Early": instance(), "Late": instance()}}
    steps = {
        name: {
            "template": template,
            "bootstrap": {"Early": RUN, "Late": RUN | {"configure_after": [f"{other}.Early"]}},
        }
        for name, other in ("ab", "ba")
    }
    write(site, **steps)
    site.deployed()
    for name, other in ("ab", "ba"):
        [signal] = moments(site, other, "signal", resource="Early")
        assert moments(site, name, "configuring", resource="Late")[0].time > signal.time


def test_a_group_waits_for_the_roll_of_another_in_its_stack(site):
    template = {"Parameters": IMAGE, "Resources": group("Back", 1) | group("Front", 1)}
    for image in ("ami-1", "ami-2"):
        since = clock.now()
        bootstrap = {"Back": RUN, "Front": RUN | {"configure_after": ["a.Back"]}}
        step = {"template": template, "parameters": {"Image": image}, "bootstrap": bootstrap}
        write(site, a=step | {"rollout": {"Front": {}, "Back": {}}})
        site.deployed()
        [back] = moments(site, "a", "configured", since, "Back")
        assert moments(site, "a", "configuring", since, "Front")[0].time > back.time


def test_a_failed_upstream_fails_its_waiters_at_once(site):
    write(site, a={"template": waiting()}, b=tier(configure_after=["a"]))
    deploying = site.start_deploy()
    eventually(lambda: moments(site, "b", "booted") and "Wait" in site.said())
    site.cloudformation.signal_resource(
        StackName="app-a", LogicalResourceId="Wait", UniqueId="1", Status="FAILURE"
    )
    record = deploying.result()
    assert [one.detail for one in moments(site, "b", "signal")] == ["FAILURE"]
    assert not moments(site, "b", "configuring")
    assert "FAILURE: not released: another part of the deployment failed" in record.message


def test_a_failing_script_is_named(site):
    site.scenario(instances={"default": {"boot": 0.05, "configure": 0, "fail": "configure"}})
    write(site, a=tier())
    assert "signalled FAILURE: configure exited with 1." in site.deploy().message


def test_an_approval_delays_the_launch(site):
    approval = {"ready": [FAILING_GATE, {"approval": "Go?"}]}
    write(site, a=tier(step=approval), b=tier(configure_after=["a"]))
    [warning] = site.plan().steps["b"].warnings
    assert "launches only once a is ready, because the wait for a holds an approval" in warning
    assert site.deploy().state == "failed"
    assert site.operations("b") == []


def test_a_short_grace_period_does_not_kill_waiting_instances(site):

    health = {"HealthCheckType": "ELB", "HealthCheckGracePeriod": 1, **TARGETS}
    template = fleet(BALANCER, size=1, **health)
    write(site, a=tier(), b=tier(template, configure_after=["a"], wait_for_health=True))

    # Launched at once, as its template says, each instance is replaced while it waits.
    site.cloudformation.create_stack(
        StackName="app-naive",
        TemplateBody=load(site.path).template_to_send("b").text,
        Parameters=[{"ParameterKey": "PhasegateGenerationGroup", "ParameterValue": "closed"}],
        Capabilities=["CAPABILITY_IAM"],
    )
    assert "HealthCheckGracePeriod of 1 s" in site.plan().steps["b"].warnings[0]
    with site.box.hold("Server", "app-a"):
        deploying = site.start_deploy()
        eventually(lambda: len(moments(site, "naive", "terminated")) >= 2)
        assert not moments(site, "b", "launch")
        site.cloudformation.delete_stack(StackName="app-naive")
    assert deploying.result().state == "succeeded"
    assert moments(site, "b", "launch")[0].time > site.when("a", "CREATE_COMPLETE")
    assert moments(site, "b", "signal")[0].time >= moments(site, "b", "healthy")[0].time


def test_the_plan_names_what_boots_in_series(site):
    script = {"Fn::Base64": {"Fn::Sub": "#!/bin/sh\necho ${Up}\n"}}
    template = server(UserData=script)
    template["Parameters"] = IMAGE | {"Up": {"Type": "String"}}
    write(
        site,
        a=tier(),
        b={"template": template, "parameters": {"Up": ADDRESS("a")}},
        c=tier(step={"after": ["a"]}),
        d=tier(image=ADDRESS("a")),
    )
    steps = site.plan().steps
    assert "because of the parameter Up" in steps["b"].notes[0]
    assert "move that to `configure_after`" in steps["c"].notes[0]
    assert steps["d"].notes == []


def test_a_tier_boots_while_one_without_bootstrap_is_replaced(site):
    for image in ("ami-1", "ami-2"):
        first = {"template": server(), "parameters": {"Image": image}}
        write(site, a=first, b=tier(env={"UP": ADDRESS("a")}, on_change="replace"))
        deploy_with_first_held(site, "b")
        assert list(running(site, "b").values()) == [{"UP": site.outputs("a")["Address"]}]


def test_a_killed_run_keeps_the_order_within_one_stack(tmp_path):
    def prepare(site):
        write(site, a=pair("ami-1"))
        site.deployed()
        write(site, a=pair("ami-2"))

    def check(site, record, since):
        assert record.state == "succeeded", record.message
        check_pair(site, since)
        return len(moments(site, "a", "launch"))

    kill_everywhere(tmp_path, prepare, check, stride=13)


@pytest.mark.parametrize(
    ("example", "stack", "last"),
    [
        ("shop", "shop-web", r'"API_HOST": "10\.'),
        ("windows", "office-servers", r'"BACKEND": "10\.'),
        ("wait-conditions", "cluster-worker", r'"LEADER_DATA": .*leader.*port=80'),
    ],
)
def test_the_examples_deploy(site, example, stack, last):
    site.path = EXAMPLES / example / "blueprint.yaml"
    site.deployed()
    final = [one for one in site.box.timeline if one.what == "configuring"][-1]
    assert final.stack == stack and re.search(last, final.detail)
