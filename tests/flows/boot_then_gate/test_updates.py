"""Later deploys: what is launched anew, what is left alone, and what can always heal."""

import pytest

from phasegate.blueprints.problems import InputError
from phasegate.runtime import clock
from phasegate.tasks.control.waits import Stop
from support.killing import kill_everywhere
from support.site import eventually
from support.stacks import FAILING_GATE, value
from support.tiers import (
    ADDRESS,
    IMAGE,
    LAUNCH_HOOK,
    fleet,
    moments,
    releases,
    running,
    server,
    tier,
    write,
)

ROLLING = {"UpdatePolicy": {"AutoScalingRollingUpdate": {"MinInstancesInService": 1}}}


def heal(site, step):
    """Terminate an instance, and give the variables that its replacement configures with."""
    since = clock.now()
    site.box.client("ec2").terminate_instances(InstanceIds=[next(iter(running(site, step)))])
    launched = eventually(lambda: moments(site, step, "launch", since))[0].physical_id
    eventually(lambda: running(site, step)[launched] is not None)
    return running(site, step)[launched]


def sent_user_data(site, step):
    return (
        site.cloudformation.get_template(StackName=f"app-{step}")["TemplateBody"]
        .split("UserData:")[1]
        .split("IamInstanceProfile")[0]
    )


def two_tiers(image="ami-1", template=None, **first):
    web = tier(template or fleet(size=1), env={"UP": ADDRESS("a")})
    return {"a": tier(image=image, step=first), "b": web}


def test_scale_out_needs_no_phasegate_and_never_polls_cloudformation(site):
    write(site, **two_tiers())
    site.deployed()
    assert heal(site, "b") == {"UP": site.outputs("a")["Address"]}
    eventually(lambda: moments(site, "b", "signal_refused"))
    calls = [one for one in site.box.calls if one.caller == "instance"]
    assert {one.action for one in calls} == {"GetParameter", "CreateTags", "SignalResource"}


@pytest.mark.parametrize("attributes", [None, ROLLING], ids=["by phasegate", "by CloudFormation"])
def test_a_failed_gate_leaves_the_old_version_able_to_heal(site, attributes):
    template = fleet(size=1, attributes=attributes)
    write(site, **two_tiers(template=template))
    site.deployed()
    generation, since = site.parameters("b"), clock.now()
    write(site, **two_tiers("ami-2", template, ready=[FAILING_GATE]))
    with site.box.hold("Server", "app-a"):
        deploying = site.start_deploy()
        [new] = eventually(lambda: moments(site, "b", "booted", since))
    assert deploying.result().state == "failed"
    assert new.physical_id not in {one.physical_id for one in moments(site, "b", "configuring")}
    assert site.parameters("b") == generation
    assert heal(site, "b") == {"UP": site.outputs("a")["Address"]}


def test_a_rollback_gives_the_address_of_what_it_made_again(site):
    for image in ("ami-1", "ami-2"):
        write(site, **two_tiers(image))
        site.deployed()
    record = site.rollback()
    assert record.state == "rolled_back", record.message
    wanted = {"UP": site.outputs("a")["Address"]}
    assert list(running(site, "b").values()) == [wanted]
    assert heal(site, "b") == wanted


def test_a_rollback_keeps_the_earlier_generation_and_its_own_values(site):
    earlier = None
    for version in "12":
        earlier = site.stack("a") and site.parameters("a")
        write(site, a=tier(fleet(size=1), env={"VERSION": version}))
        site.deployed()
        assert list(running(site, "a").values()) == [{"VERSION": version}]
    assert site.rollback().state == "rolled_back"
    assert site.parameters("a") == earlier
    assert list(running(site, "a").values()) == [{"VERSION": "1"}]


def test_a_group_is_rolled_only_if_a_value_really_changes(site):
    def deploy(text, **step):
        web = tier(fleet(size=1), env={"UP": "${{ steps.a.outputs.Value | first }}"})
        write(site, a=value(text, **step), b=web)
        site.deployed()
        return running(site, "b")

    first = deploy("one")
    assert deploy("only") == first
    assert list(deploy("two").values()) == [{"UP": "t"}]


def test_a_single_instance_is_named_and_never_restarted_until_replacement_is_asked_for(site):
    write(site, a=tier(), b=tier(env={"UP": ADDRESS("a")}))
    site.deployed()
    [(old, values)], script = running(site, "b").items(), sent_user_data(site, "b")
    site.write("run.sh", "echo changed\n")
    write(site, a=tier(image="ami-2"), b=tier(env={"UP": ADDRESS("a")}))
    told = f"Server ({old}) keeps its old scripts and outdated values of UP."
    assert site.plan().steps["b"].warnings[0].startswith(told)
    since = clock.now()
    site.deployed()
    assert site.operations("b", since) == []
    assert (running(site, "b"), sent_user_data(site, "b")) == ({old: values}, script)
    assert site.plan().steps["b"].warnings[0].startswith(told)
    assert "outdated values of UP" in site.status().steps[1].warnings[0]

    write(site, a=tier(image="ami-2"), b=tier(env={"UP": ADDRESS("a")}, on_change="replace"))
    assert site.plan().steps["b"].changes[-1].action == "replace"
    site.deployed()
    assert list(running(site, "b").values()) == [{"UP": site.outputs("a")["Address"]}]
    assert site.plan().steps["b"].warnings == []


def test_a_live_instance_keeps_its_hand_written_user_data(site):
    write(site, a={"template": server(UserData={"Fn::Base64": "#!/bin/sh\necho café\n"})})
    site.deployed()
    write(site, a=tier())
    step = site.plan().steps["a"]
    assert "was launched without these scripts" in step.warnings[0]
    assert not any("UserData" in change.properties for change in step.changes)
    site.deployed()
    assert len(moments(site, "a", "launch")) == 1
    assert "echo caf" in sent_user_data(site, "a")


def test_user_data_that_cannot_be_kept_is_refused(site):
    template = server(UserData={"Fn::Base64": {"Ref": "Text"}})
    template["Parameters"] = IMAGE | {"Text": {"Type": "String", "Default": "x"}}
    write(site, a={"template": template})
    site.deployed()
    write(site, a=tier())
    with pytest.raises(InputError, match="New UserData would restart it"):
        site.deploy()


def test_the_plan_warns_of_hand_written_things_that_will_not_happen_again(site):
    def write_with(image, comment):
        signal = "cfn-signal -e $? --stack ${AWS::StackName} --resource Ready"
        template = server(UserData={"Fn::Base64": {"Fn::Sub": f"#!/bin/sh\n{comment}\n{signal}\n"}})
        template["Resources"]["Ready"] = {
            "Type": "AWS::CloudFormation::WaitCondition",
            "CreationPolicy": {"ResourceSignal": {"Timeout": "PT5M"}},
        }
        write(site, a={"template": template, "parameters": {"Image": image}})

    write_with("ami-1", "")
    site.deployed()
    write_with("ami-2", "")
    assert site.plan().steps["a"].warnings[0].startswith("Ready will not wait again")
    write_with("ami-1", "echo new")
    assert "the new script is not run" in site.plan().steps["a"].warnings[0]


def test_a_secret_travels_only_by_reference(site):
    template = server()
    template["Parameters"] = IMAGE | {"Word": {"Type": "String", "NoEcho": True}}
    step = {"parameters": {"Word": "open sesame"}}
    write(site, a=tier(template, step=step, env={"WORD": "open sesame"}))
    with pytest.raises(InputError, match="WORD of Server holds a secret"):
        site.deploy()
    write(site, a=tier(template, step=step, env={"WORD": {"secret": "ssm:/app/word"}}))
    site.deployed()
    assert list(running(site, "a").values()) == [{"WORD": "ssm:/app/word"}]


def test_nothing_launches_without_the_right_to_release_it(site):
    site.scenario(faults=[{"kind": "denied", "action": "PutParameter"}])
    write(site, a=tier())
    assert "ssm put_parameter was refused" in site.deploy().message
    assert site.operations() == []


def test_old_releases_are_pruned(site):
    for number in range(12):
        name = f"/phasegate/app-a/Server/2020{number:02}"
        site.box.client("ssm").put_parameter(Name=name, Value="open", Type="String")
    write(site, a=tier())
    site.deployed()
    kept = sorted(name.rpartition("/")[2] for name in releases(site))
    assert (len(kept), kept[0]) == (10, "202003")


@pytest.mark.parametrize(("command", "stride"), [("create", 7), ("update", 17), ("rollback", 19)])
def test_a_killed_run_ends_the_same(tmp_path, command, stride):
    def prepare(site):
        images = {"create": ["ami-1"], "update": ["ami-1", "ami-2"], "rollback": ["ami-1", "ami-2"]}
        for image in images[command]:
            write(site, **two_tiers(image))
            if command == "rollback" or image != images[command][-1]:
                site.deployed()

    def check(site, record, since):
        assert record.went_well("rollback" if command == "rollback" else "deploy"), record.message
        assert list(running(site, "b").values()) == [{"UP": site.outputs("a")["Address"]}]
        ready = moments(site, "a", "signal", since)[-1].time
        assert all(one.time > ready for one in moments(site, "b", "configuring", since))
        generation = site.parameters("b")["PhasegateGenerationGroup"]
        assert releases(site)[f"/phasegate/app-b/Group/{generation}"].startswith("open")
        return site.parameters("a")["Image"], len(moments(site, "a", "launch"))

    run = "rollback" if command == "rollback" else "deploy"
    kill_everywhere(tmp_path, prepare, check, command=run, stride=stride)


def test_a_killed_destroy_still_removes_the_releases(tmp_path):
    def prepare(site):
        write(site, a=tier())
        site.deployed()

    def check(site, record, since):
        assert (site.stack("a"), releases(site)) == (None, {})

    kill_everywhere(tmp_path, prepare, check, command="destroy")


def test_a_run_that_is_stopped_at_a_closed_gate_can_be_rolled_back(site):
    def steps(image):
        return {"a": tier(image=image), "b": tier(env={"UP": ADDRESS("a")}, on_change="replace")}

    write(site, **steps("ami-1"))
    site.deployed()
    since, stop = clock.now(), Stop()
    write(site, **steps("ami-2"))
    with site.box.hold("Server", "app-a"):
        deploying = site.start_deploy(stop=stop)
        eventually(lambda: moments(site, "b", "booted", since))
        stop.request("Stopped by the test.")
        assert deploying.result().state == "stopped"
        assert "The gate of Server is closed" in site.status().steps[1].warnings[0]
    record = site.rollback()
    assert record.state == "rolled_back", record.message
    assert list(running(site, "b").values()) == [{"UP": site.outputs("a")["Address"]}]
    assert site.parameters("a")["Image"] == "ami-1"


def test_a_group_is_not_ready_just_because_its_instance_refresh_has_ended(site):
    policy = {"UpdatePolicy": {"AutoScalingInstanceRefresh": {"Strategy": "Rolling"}}}
    template = fleet(size=1, attributes=policy, **LAUNCH_HOOK)

    def deploy(image):
        app = tier(image=image, configure_after=["web.Group"])
        write(site, web=tier(template, image), app=app)
        return site.start_deploy()

    assert deploy("ami-1").result().state == "succeeded"
    since = clock.now()
    quick = {"boot": 0, "configure": 0}
    site.scenario(instances={"default": quick, "Group": quick | {"configure": 2}})
    assert deploy("ami-2").result().state == "succeeded"
    (configured,) = moments(site, "web", "configured", since)
    assert moments(site, "app", "configuring", since)[0].time > configured.time


@pytest.mark.parametrize("then", ["destroy", "deploy"])
def test_a_gate_that_nobody_will_open_holds_nothing_up(site, then):
    write(site, a=tier(), b=tier(configure_after=["a"], wait_timeout=300))
    stop = Stop()
    with site.box.hold("Server", "app-a"):
        deploying = site.start_deploy(stop=stop)
        eventually(lambda: moments(site, "b", "booted"))
        stop.request("Stopped by the test.")
        deploying.result()
    if then == "deploy":
        write(site, a=tier(), b={"template": server()})
    record = getattr(site, then)()
    assert record.state == "succeeded", record.message
    assert not any("timed out" in one.detail for one in moments(site, "b", "not_released"))


def test_a_failure_is_heard_under_a_policy_inside_a_condition(site):
    policy = {"Fn::If": ["Yes", ROLLING["UpdatePolicy"], {"Ref": "AWS::NoValue"}]}
    template = fleet(size=1, attributes={"UpdatePolicy": policy})
    template["Conditions"] = {"Yes": {"Fn::Equals": ["a", "a"]}}
    quick = {"boot": 0.05, "configure": 0}
    site.scenario(instances={"default": quick, "ami-2": quick | {"fail": "configure"}})
    write(site, a=tier(template))
    site.deployed()
    write(site, a=tier(template, "ami-2"))
    assert "signalled FAILURE: configure exited with 1" in site.deploy().message
    assert site.parameters("a")["Image"] == "ami-1"


def test_an_image_from_a_dynamic_reference_gets_a_gate_of_its_own(site):
    template = fleet(size=1, attributes=ROLLING, launch={"ImageId": "{{resolve:ssm:/image}}"})
    generations = []
    for number, image in enumerate(("ami-1", "ami-2", "ami-2")):
        ssm = site.box.client("ssm")
        ssm.put_parameter(Name="/image", Value=image, Type="String", Overwrite=True)
        template["Resources"][f"Topic{number}"] = {"Type": "AWS::SNS::Topic"}
        write(site, a=tier(template))
        site.deployed()
        generations.append(site.parameters("a")["PhasegateGenerationGroup"])
    assert len(moments(site, "a", "launch")) == 2
    assert generations[0] != generations[1] == generations[2]


def test_a_rollback_whose_release_is_gone_does_not_configure_with_nothing(site):
    for version in "12":
        earlier = releases(site)
        write(site, a=tier(fleet(size=1), env={"VERSION": version}))
        site.deployed()
    site.box.client("ssm").delete_parameters(Names=list(earlier))
    assert site.rollback().state == "rolled_back"
    assert list(running(site, "a").values()) == [{"VERSION": "1"}]
    assert "The earlier values of Group are gone" in site.said()


def test_the_plan_says_when_pause_time_cannot_cover_an_instance(site):
    write(site, a=tier(fleet(size=1, attributes=ROLLING), timeout="2h"))
    site.deployed()
    write(site, a=tier(fleet(size=1, attributes=ROLLING), "ami-2", timeout="2h"))
    assert "PauseTime is at most 1 h" in " ".join(site.plan().steps["a"].warnings)


def test_the_plan_says_when_credentials_go_into_user_data(site):
    template = server()
    template["Resources"]["Server"]["Metadata"] = {
        "AWS::CloudFormation::Init": {"config": {}},
        "AWS::CloudFormation::Authentication": {"Site": {"type": "basic", "password": "word"}},
    }
    write(site, a=tier(template, init="offline"))
    assert "holds credentials" in " ".join(site.plan().steps["a"].warnings)
