"""What is added to a template, and what is refused. Nothing here runs."""

import json
import random
import subprocess

import pytest

from phasegate.blueprints.bootstrap.model import Bootstrap
from phasegate.blueprints.cfn.intrinsics import Evaluator
from phasegate.blueprints.cfn.template import read_template
from phasegate.blueprints.language.loader import load
from phasegate.blueprints.language.rollout import Rollout
from phasegate.blueprints.problems import InputError
from support.paths import ROOT
from support.site import Site
from support.tiers import (
    BALANCER,
    IMAGE,
    TARGETS,
    fleet,
    group,
    instance,
    server,
    tier,
    user_data,
    write,
)

INIT = {"Metadata": {"AWS::CloudFormation::Init": {"config": {"files": {}}}}}
ROLE = {
    "Role": {"Type": "AWS::IAM::Role"},
    "Profile": {"Type": "AWS::IAM::InstanceProfile", "Properties": {"Roles": [{"Ref": "Role"}]}},
}
ROLLING = {"UpdatePolicy": {"AutoScalingRollingUpdate": {"MinInstancesInService": 1}}}


@pytest.fixture
def loaded(tmp_path):
    site = Site(tmp_path)  # Its sandbox is never started.
    site.write("run.ps1", "exit 0\n")
    site.write("big.sh", random.Random(1).randbytes(12000).hex())

    def loaded(**steps):
        write(site, **steps)
        return load(site.path)

    return loaded


def with_resources(template, **resources):
    return template | {"Resources": template["Resources"] | resources}


def with_init(template, **metadata):
    return with_resources(template, Server=template["Resources"]["Server"] | (metadata or INIT))


def statements(resources, name):
    document = resources[f"Phasegate{name}Policy"]["Properties"]["PolicyDocument"]
    return {one["Action"][0]: one for one in document["Statement"]}


def test_an_instance_without_a_profile_gets_a_narrow_role(loaded):
    resources = loaded(a=tier()).template_to_send("a").resources
    assert resources["Server"]["Properties"]["IamInstanceProfile"] == {
        "Ref": "PhasegateServerProfile"
    }
    assert resources["Server"]["DependsOn"] == ["PhasegateServerPolicy"]
    allowed = statements(resources, "Server")
    assert set(allowed) == {"cloudformation:SignalResource", "ssm:GetParameter", "ec2:CreateTags"}
    assert "parameter/phasegate/${AWS::StackName}/Server/*" in str(allowed["ssm:GetParameter"])
    assert "aws:TagKeys" in str(allowed["ec2:CreateTags"]["Condition"])


def test_a_role_that_is_there_is_used(loaded):
    configuration = {
        "Type": "AWS::AutoScaling::LaunchConfiguration",
        "Properties": {"ImageId": "ami-1", "IamInstanceProfile": {"Ref": "Profile"}},
    }
    template = fleet(ROLE | {"Old": configuration}, LaunchConfigurationName={"Ref": "Old"})
    del template["Resources"]["Group"]["Properties"]["LaunchTemplate"]
    outside = tier(server(IamInstanceProfile="shared"), role="web")
    blueprint = loaded(a=tier(template), b=outside)
    a, b = (blueprint.template_to_send(step).resources for step in "ab")
    assert a.keys() - template["Resources"].keys() == {"PhasegateGroupPolicy"}
    assert a["PhasegateGroupPolicy"]["Properties"]["Roles"] == [{"Ref": "Role"}]
    assert "UserData" in a["Old"]["Properties"]
    assert b["PhasegateServerPolicy"]["Properties"]["Roles"] == ["web"]


def test_a_signal_held_for_health_comes_after_the_listener(loaded):
    step = tier(fleet(BALANCER, **TARGETS), wait_for_health=True)
    resources = loaded(a=step).template_to_send("a").resources
    assert "Listener" in resources["Group"]["DependsOn"]
    assert resources["Group"]["CreationPolicy"]["ResourceSignal"]["Count"] == "2"
    assert "elasticloadbalancing:DescribeTargetHealth" in statements(resources, "Group")


def test_timeouts_cover_the_wait_within_the_limits_of_aws(loaded):
    blueprint = loaded(
        a=tier(),
        b=tier(configure_after=["a"]),
        c=tier(fleet(attributes=ROLLING), configure_after=["b"]),
        slow={"ready": [{"bake": {"duration": "13h"}}]},
        d=tier(configure_after=["slow"]),
        e=tier(configure_after=["slow"], step={"after": ["slow"]}),
    )

    def timeout(step):
        [policy] = filter(None, (one.get("CreationPolicy") for one in sent(step).values()))
        return policy["ResourceSignal"]["Timeout"]

    def sent(step):
        return blueprint.template_to_send(step).resources

    assert [timeout(step) for step in "abcde"] == ["PT25M", "PT50M", "PT1H20M", "PT12H", "PT25M"]
    rolling = sent("c")["Group"]["UpdatePolicy"]["AutoScalingRollingUpdate"]
    assert (rolling["PauseTime"], rolling["WaitOnResourceSignals"]) == ("PT1H", True)
    delay = blueprint.waits.reason_to_delay
    assert not delay("c", "Group", updating=False) and not delay("e", "Server", updating=False)
    assert "PauseTime is at most 1 h" in delay("c", "Group", updating=True)
    assert "waits 12 h" in delay("d", "Server", updating=False)


def test_timeouts_allow_for_the_image_to_start(loaded):
    blueprint = loaded(
        a=tier(fleet(attributes=ROLLING), boot="run.ps1", configure=None),
        b=tier(boot="run.ps1", configure=None),
        c=tier(configure_after=["b"]),
        d=tier(configure_after=["b"], wait_timeout="PT1M"),
    )
    minutes = [blueprint.waits.limit(step, "Server") / 60 for step in "bcd"]
    assert minutes == [15 + 20, (5 + 15 + 20) + 20, 5 + 1 + 20]
    policy = blueprint.template_to_send("a").resources["Group"]["UpdatePolicy"]
    assert policy["AutoScalingRollingUpdate"]["PauseTime"] == "PT35M"


@pytest.mark.parametrize("policy", ["AutoScalingRollingUpdate", "AutoScalingInstanceRefresh"])
def test_a_roll_that_would_give_up_every_old_instance_launches_late(loaded, policy):
    web = tier(fleet(attributes={"UpdatePolicy": {policy: {}}}), configure_after=["a"])
    assert loaded(a=tier(), b=web).waits.reason_to_delay("b", "Group", updating=True)


def test_a_roll_that_needs_no_signal_launches_late(loaded):
    rolling = {"MinInstancesInService": 1, "MinSuccessfulInstancesPercent": 0}
    template = fleet(attributes={"UpdatePolicy": {"AutoScalingRollingUpdate": rolling}})
    waits = loaded(a=tier(), b=tier(template, configure_after=["a"])).waits
    assert "without waiting for signals" in waits.reason_to_delay("b", "Group", updating=True)


def only_init(template):
    return {"template": template, "bootstrap": {"Server": {"init": "offline"}}}


SHARED = group("Other") | {"Other": group()["Group"]}
SPLIT = {"AWS::CloudFormation::Init": {"config": {"a": {"Fn::Split": [",", "a,b"]}}}}


@pytest.mark.parametrize(
    ("step", "words"),
    [
        (tier(server(UserData="eA==")), "Server has UserData of its own. Move its commands"),
        (tier(fleet(launch={"UserData": "eA=="})), "GroupLaunch has UserData of its own"),
        (tier(step={"capabilities": []}), "needs CAPABILITY_IAM for the resource PhasegateServer"),
        (tier(server(IamInstanceProfile="shared")), "Give the role's name as 'role'"),
        (tier(fleet(LaunchTemplate={"LaunchTemplateName": "x"})), "Declare one in this template"),
        (
            tier(fleet(LaunchTemplate={"LaunchTemplateId": {"Ref": "GroupLaunch"}, "Version": 1})),
            "Set Version to !GetAtt GroupLaunch.LatestVersionNumber",
        ),
        (tier(fleet(SHARED)), "it shares GroupLaunch with Other"),
        (tier(wait_for_health=True), "is for a group"),
        (
            tier(fleet({"Targets": BALANCER["Targets"]}, **TARGETS), wait_for_health=True),
            "no listener",
        ),
        (tier(fleet(), on_change="replace"), "is for a single instance"),
        (tier(boot="big.sh"), "and EC2 takes 16,384"),
        (tier(boot="run.ps1"), "run.sh would be run on Windows"),
        (tier(env={"A B": "x"}), "'A B' cannot name an environment variable"),
        (tier(env={"A": "x" * 6000}), "a release holds 5,000"),
        (tier(env={"A": {"secret": "env:A"}}), "phasegate stores no secret"),
        (tier(env={"A": {"secret": "ssm:/a#key"}}), "cannot name a secret"),
        (tier(env={"A": "x"}, configure=None), "there is none"),
        (tier(env={"A": "${{ steps.a.outputs.Address }}"}), "has outputs only once"),
        (tier(init="offline"), "there is no AWS::CloudFormation::Init"),
        (tier(with_init(server()), init="offline", configsets=["a'b"]), "cannot name a configset"),
        (tier(with_init(server(), Metadata=SPLIT), init="offline"), "cannot be embedded"),
        (only_init(with_init(server(UserData={"Fn::Base64": "#cloud-config"}))), "one shell"),
        (only_init(with_init(server(UserData={"Fn::Base64": "#!/bin/sh\n"}))), "for 0 resources"),
        (
            tier(
                with_resources(server(), Later=instance() | {"DependsOn": "Server"}),
                configure_after=["a.Later"],
            ),
            "There is a cycle",
        ),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "",
)
def test_what_is_refused(loaded, step, words):
    with pytest.raises(InputError) as refused:
        loaded(a=step)
    assert words in str(refused.value)
    assert all(one.line and one.remedy for one in refused.value.problems)


def test_public_templates_can_go_offline(loaded):
    files = sorted((ROOT.parent / "shared" / "templates").glob("aws-samples/*/*.yaml"))
    if not files:
        pytest.skip("The public templates are not beside the checkout.")
    converted = 0
    for file in (one for one in files if "cfn-init -v" in one.read_text()):
        template = read_template(file)
        kinds = ("AWS::EC2::Instance", "AWS::AutoScaling::AutoScalingGroup")
        name = next(key for key, one in template.resources.items() if one["Type"] in kinds)
        data = template.data | {
            "Parameters": {key: {"Default": "1"} | one for key, one in template.parameters.items()}
        }
        step = {"template": data, "bootstrap": {name: {"init": "offline"}}}
        sent = loaded(a=step | {"capabilities": ["CAPABILITY_NAMED_IAM"]}).template_to_send("a")
        assert '"$phasegate_init"' in sent.text
        assert sent.resources.keys() == template.resources.keys()
        converted += 1
    assert converted >= 3


def everything():
    """Each optional part of the scripts and of the template."""
    secrets = {"A": {"secret": "ssm:/a"}, "B": {"secret": "secretsmanager:b#c"}}
    inside = {"C": "${{ steps.a.resources.Optional.PrivateIp }}"}
    template = fleet(
        BALANCER | {"Optional": instance() | {"Condition": "Wanted"}},
        attributes=INIT | ROLLING,
        LoadBalancerNames=["classic"],
        **TARGETS,
    )
    template["Conditions"] = {"Wanted": {"Fn::Equals": [{"Ref": "Image"}, "ami-1"]}}
    template["Parameters"] = IMAGE
    return tier(template, env=secrets | inside, wait_for_health=True, init="offline")


def test_shellcheck_passes(loaded, tool, tmp_path):
    (tmp_path / "long.sh").write_text("# padding\n" * 2000)
    blueprint = loaded(a=everything(), b=tier(boot="long.sh"), c=tier(boot=None, configure=None))
    for step, name, holder in (
        ("a", "Group", "GroupLaunch"),
        *((s, "Server", "Server") for s in "bc"),
    ):
        parameters = {f"PhasegateGeneration{name}": "1"}
        script = user_data(blueprint.template_to_send(step), holder, parameters, lambda name: name)
        (tmp_path / f"{step}.user-data").write_text(script)
    files = sorted(tmp_path.glob("*.user-data")) + sorted(ROOT.glob("blueprints/examples/**/*.sh"))
    result = subprocess.run([tool("shellcheck"), *files], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, "")


def test_cfn_lint_finds_no_new_error(loaded, tool, tmp_path):
    paths = ROOT.glob("blueprints/examples/*/blueprint.yaml")
    examples = [load(one, partial=True) for one in paths if one.parent.name != "waves"]
    files = []
    for blueprint in [*examples, loaded(a=everything())]:
        for step, written in blueprint.templates.items():
            if (sent := blueprint.template_to_send(step)).text != written.text:
                for side, template in (("written", written), ("sent", sent)):
                    files.append(tmp_path / f"{blueprint.name}-{step}.{side}.yaml")
                    files[-1].write_text(template.text)
    result = subprocess.run([tool("cfn-lint"), "-f", "json", "-t", *files], capture_output=True)
    errors = {
        (one["Filename"], one["Rule"]["Id"], one["Message"])
        for one in json.loads(result.stdout)
        if one["Level"] == "Error"
    }
    old = {
        (file.replace(".written.", ".sent."), *rest)
        for file, *rest in errors
        if ".written." in file
    }
    assert len(files) >= 14
    assert {one for one in errors if ".sent." in one[0]} - old == set()


def test_a_group_that_a_condition_leaves_out_breaks_no_launch_template(loaded):
    wanted = {"Condition": "Wanted"}
    balancer = {name: one | wanted for name, one in BALANCER.items()}
    template = fleet(balancer, attributes=wanted, **TARGETS)
    template["Conditions"] = {"Wanted": {"Fn::Equals": [{"Ref": "Image"}, "other"]}}
    sent = loaded(a=tier(template, wait_for_health=True)).template_to_send("a")
    evaluator = Evaluator(sent, {"PhasegateGenerationGroup": "none"})
    for name in filter(evaluator.exists, sent.resources):
        assert all(map(evaluator.exists, evaluator.dependencies(name))), name


def test_a_list_of_target_groups_that_may_be_no_value_is_not_joined(loaded):
    listed = {"Fn::If": ["Wanted", [{"Ref": "Targets"}], {"Ref": "AWS::NoValue"}]}
    template = fleet(BALANCER, TargetGroupARNs=listed)
    template["Conditions"] = {"Wanted": {"Fn::Equals": [{"Ref": "Image"}, "other"]}}
    sent = loaded(a=tier(template, wait_for_health=True)).template_to_send("a")
    assert "target_groups=''" in user_data(sent, "GroupLaunch", {"PhasegateGenerationGroup": "1"})


def test_stacks_of_one_name_in_two_regions_can_share_a_role(loaded):
    sent = loaded(a=tier(server(IamInstanceProfile="shared"), role="web")).template_to_send("a")
    name = sent.resources["PhasegateServerPolicy"]["Properties"]["PolicyName"]
    places = ({"AWS::StackName": "app-a", "AWS::Region": one} for one in ("us-east-1", "us-west-2"))
    assert len({Evaluator(sent, {}, pseudo=place).value(name) for place in places}) == 2


def test_a_secret_may_be_named_by_a_partial_arn(loaded):
    arn = "arn:aws:secretsmanager:us-east-1:123456789012:secret:app"
    sent = loaded(a=tier(env={"A": {"secret": f"secretsmanager:{arn}#key"}})).template_to_send("a")
    allowed = statements(sent.resources, "Server")["secretsmanager:GetSecretValue"]
    assert allowed["Resource"] == [arn, f"{arn}-??????"]


@pytest.mark.parametrize(
    "upstream",
    [
        tier(fleet(size=5), env={"A": "1"}),
        tier(fleet(size=5), step={"rollout": {"Group": {}}}),
        tier(fleet(size=2, attributes=ROLLING)),
    ],
    ids=["implicitly", "by its entry", "by CloudFormation"],
)
def test_the_wait_covers_each_batch_of_a_group_that_is_rolled(loaded, upstream):
    waits = loaded(a=upstream, b=tier(configure_after=["a"])).waits
    assert waits.allowance("b", "Server") >= 4 * 20 * 60


@pytest.mark.parametrize(
    ("policy", "env", "timeout"),
    [
        (ROLLING["UpdatePolicy"], {"A": "1"}, "PT1H50M"),
        ({"Fn::If": ["Always", ROLLING["UpdatePolicy"], {}]}, {"A": "1"}, "PT2H30M"),
        ({"AutoScalingInstanceRefresh": {}}, {}, "PT50M"),
    ],
    ids=["rolling", "under a condition", "refresh"],
)
def test_a_sent_timeout_follows_the_update_policy_as_it_is_written(loaded, policy, env, timeout):
    template = fleet(attributes={"UpdatePolicy": policy})
    template["Conditions"] = {"Always": {"Fn::Equals": ["a", "a"]}}
    sent = loaded(a=tier(template, env=env), b=tier(configure_after=["a"])).template_to_send("b")
    assert sent.resources["Server"]["CreationPolicy"]["ResourceSignal"]["Timeout"] == timeout


def test_the_wait_for_upstream_is_not_cut_short_by_the_waiters_own_timeout(loaded):
    slow = {"ready": [{"approval": {"message": "Go?", "timeout": "48h"}}]}
    waits = loaded(a=slow, b=tier(configure_after=["a"], step={"timeout": "30m"})).waits
    assert waits.patience("b", "Server") >= 48 * 3600


def test_a_batch_has_as_long_as_its_bootstrap_unless_it_says_otherwise():
    slow = Bootstrap(timeout="1h")
    assert slow.rollout(None).timeout == slow.rollout(Rollout()).timeout > slow.timeout
    assert slow.rollout(Rollout(batches=["2"])).batches == ["2"]
    assert slow.rollout(Rollout(timeout="15m")).timeout == Rollout().timeout
    windows = Bootstrap(timeout="1h", platform="windows")
    assert windows.rollout(None).timeout.total_seconds() == 75 * 60
    assert Bootstrap(timeout="1m").rollout(None).timeout == Rollout().timeout
