"""`phasegate iam`, held against the calls that runs really make."""

import json
import re
from fnmatch import fnmatchcase
from functools import cache

import botocore.session
import pytest

from phasegate.blueprints.language.loader import load
from phasegate.blueprints.rehearsal.loader import load_with_rehearsal_inputs
from phasegate.cli.demos import EXAMPLES
from phasegate.flows.commands.rehearse import rehearse
from phasegate.runtime import clock
from phasegate.tasks.iam.policy import permissions
from support import fleets
from support.artifacts import write_three_deep
from support.promotions import BAKE, Waves
from support.stacks import VALUE, value
from support.virtual_site import VirtualSite

# Those that are deployed. The one that is promoted has a test of its own.
EXAMPLE_NAMES = sorted({path.parent.name for path in EXAMPLES.glob("*/blueprint.yaml")} - {"waves"})
ROLE = "arn:aws:iam::222222222222:role/rehearse"
SERVICE_ROLE = "arn:aws:iam::111111111111:role/cloudformation"
PREFIXES = {
    "elb": "elasticloadbalancing",
    "elbv2": "elasticloadbalancing",
    "cloudcontrol": "cloudformation",
}
S3_ACTIONS = {
    "HeadBucket": "ListBucket",
    "ListObjectsV2": "ListBucket",
    "HeadObject": "GetObject",
    "PutPublicAccessBlock": "PutBucketPublicAccessBlock",
    "PutBucketEncryption": "PutEncryptionConfiguration",
}
# Granted for what no healthy run meets, or for what CloudFormation does in the caller's name.
FOR_OTHER_DAYS = {
    "cloudformation:CancelUpdateStack",
    "cloudformation:ContinueUpdateRollback",
    "cloudformation:RollbackStack",
    "cloudformation:DescribeEvents",
    "cloudformation:DescribeStackEvents",
    "cloudformation:ListChangeSets",
    "cloudformation:ListImports",
    "cloudformation:GetResource",
    "cloudformation:BatchDescribeTypeConfigurations",
    "cloudformation:DetectStackResourceDrift",
    "iam:PassRole",
    "ec2:GetConsoleOutput",
    "autoscaling:DescribeScalingActivities",
    "autoscaling:SetInstanceHealth",
    "autoscaling:DescribeLifecycleHooks",
    "autoscaling:CompleteLifecycleAction",
    "sqs:SetQueueAttributes",
    # For launch configurations and classic load balancers, which only the live group reveals.
    "autoscaling:DescribeLaunchConfigurations",
    "elasticloadbalancing:DescribeInstanceHealth",
}


def requests_of(call, stacks_by_change_set):
    """The action and the ARNs that IAM would judge a call by."""
    params, service = call.params, call.service

    def arn(resource):
        return f"arn:aws:{service}:{call.region}:{call.account}:{resource}"

    resources = ["*"]
    if service == "cloudformation" and params.keys() & {"StackName", "ChangeSetName"}:
        stack = (
            params.get("StackName") or stacks_by_change_set[params["ChangeSetName"].split("/")[1]]
        )
        resources = [stack if stack.startswith("arn:") else arn(f"stack/{stack}/id")]
    elif service == "ssm" and call.action != "DescribeParameters":
        names = params.get("Names") or [params.get("Name") or params["Path"]]
        resources = [arn(f"parameter/{name.lstrip('/')}") for name in names]
    elif service == "secretsmanager":
        resources = [arn(f"secret:{params['SecretId']}-AbCdEf")]
    elif service == "sqs":
        resources = [arn(params.get("QueueName") or params["QueueUrl"].rpartition("/")[2])]
    elif service == "s3":
        resources = ["arn:aws:s3:::" + "/".join(filter(None, map(params.get, ("Bucket", "Key"))))]
    elif service == "autoscaling" and not call.action.startswith("Describe"):
        # A call that names only an instance is judged by its group, which the log does not give.
        group = params.get("AutoScalingGroupName")
        resources = [group and arn(f"autoScalingGroup:id:autoScalingGroupName/{group}")]
    elif service == "ec2" and not call.action.startswith("Describe"):
        ids = params.get("InstanceIds") or params.get("Resources") or [params["InstanceId"]]
        resources = [arn(f"instance/{one}") for one in ids]
    elif call.action == "AssumeRole":
        resources = [params["RoleArn"]]
    action = f"{PREFIXES.get(service, service)}:{S3_ACTIONS.get(call.action, call.action)}"
    return {(action, resource) for resource in resources}


def made_by(site, account=None):
    created = site.calls("CreateChangeSet")
    stacks = {call.params["ChangeSetName"]: call.params["StackName"] for call in created}
    calls = [call for call in site.calls() if account in (None, call.account)]
    return {request for call in calls for request in requests_of(call, stacks)}


def allows(policy, action, resource):
    return any(
        action in statement["Action"]
        and (resource is None or any(fnmatchcase(resource, one) for one in statement["Resource"]))
        for statement in policy["Statement"]
    )


def actions(policy):
    return {action for statement in policy["Statement"] for action in statement["Action"]}


def denied(policy, made):
    return sorted(request for request in made if not allows(policy, *request))


def live_through(example, folder):
    """Deploy, update, look, rehearse and destroy. Returns the policy and the calls."""
    declared = load(example, partial=True).declared_inputs
    first = {name: one.choices[0] for name, one in declared.items() if one.choices}
    first |= {name: "ami-0aaaaaaaaaaaaaaaa" for name in declared if "image" in name}
    assert first, f"{example.name} has no input with which to update it"
    with VirtualSite(folder) as site:
        site.path = example
        # Sandboxed, so that no gate leaves the machine.
        site.deployed(first, sandboxed=True)
        assert any(step.changed for step in site.deployed(sandboxed=True).steps)
        assert site.drift().state in ("in_sync", "not_checked")
        blueprint = load(example)
        rehearsed = load_with_rehearsal_inputs(example) if blueprint.rehearsal else None
        if rehearsed:
            assert rehearse(rehearsed, site.options(sandboxed=True)).notes["rehearsal"]["torn_down"]
        assert site.destroy(allow_data_loss=["all"], sandboxed=True).state == "succeeded"
        needed = permissions(blueprint, rehearsed, account=site.box.account, region="us-east-1")
        return needed.policies[None], made_by(site)


@pytest.fixture(scope="module")
def life_of(tmp_path_factory):
    """The policy and the calls of an example, which is deployed only once for all tests."""
    return cache(lambda name: live_through(EXAMPLES / name, tmp_path_factory.mktemp(name)))


@pytest.mark.parametrize("example", EXAMPLE_NAMES)
def test_the_policy_allows_what_an_example_does_and_little_else(life_of, example):
    policy, made = life_of(example)
    assert denied(policy, made) == []
    changing = {
        one for one in actions(policy) if not re.search(":(Batch)?(Describe|Get|List)", one)
    }
    assert not any(allows(policy, one, "*") for one in changing)
    used = {action for action, _ in made}
    assert changing - used <= FOR_OTHER_DAYS


def test_each_granted_action_is_used_by_some_example(life_of):
    lives = [life_of(example) for example in EXAMPLE_NAMES]
    assert len(lives) >= 2
    granted = {action for policy, _ in lives for action in actions(policy)}
    assert granted - {action for _, made in lives for action, _ in made} <= FOR_OTHER_DAYS


def test_state_secrets_big_templates_gates_and_roles_are_covered_exactly(site):
    hidden = {"Type": "String", "NoEcho": True}
    big = VALUE | {"Parameters": {"Value": hidden, "Key": hidden}, "Metadata": {"A": "x" * 52_000}}
    secrets = {"Value": {"secret": "ssm:/app/word"}, "Key": {"secret": "secretsmanager:app/db#key"}}
    queue = {"Resources": {"Jobs": {"Type": "AWS::SQS::Queue"}}}
    gates = [
        {"queue": {"name": "Jobs", "max_depth": 0}},
        {"queue": {"name": "orders", "max_depth": 0}},
        {"resource": "Jobs"},
        {"bake": {"duration": 0, "alarms": ["errors"]}},
    ]
    steps = {
        "a": {"template": big, "parameters": secrets, "service_role": SERVICE_ROLE},
        "b": {"template": queue, "ready": gates},
        "c": value("1", role_arn=ROLE),
    }
    site.blueprint(steps, state="s3://state-bucket/team")
    client = site.box.client
    client("s3").create_bucket(Bucket="state-bucket")
    client("sqs").create_queue(QueueName="orders")
    client("ssm").put_parameter(Name="/app/word", Value="hunter22", Type="SecureString")
    client("secretsmanager").create_secret(Name="app/db", SecretString='{"key": "hunter33"}')
    site.put_alarm("errors")
    site.deployed()
    site.plan()
    assert site.drift().state == "in_sync"
    assert site.destroy(allow_data_loss=["all"]).state == "succeeded"

    policies = permissions(
        load(site.path), None, account=site.box.account, region="us-east-1"
    ).policies
    own = made_by(site, site.box.account)
    assert (
        denied(policies[None], own) == denied(policies[ROLE], made_by(site, "222222222222")) == []
    )
    unused = actions(policies[None]) - {action for action, _ in own} - FOR_OTHER_DAYS
    assert unused <= {"s3:DeleteBucket"}  # only after the plan of a first update
    assert allows(policies[None], "iam:PassRole", SERVICE_ROLE)
    here = f"us-east-1:{site.box.account}"
    for action, resource in (
        ("cloudformation:DeleteStack", f"arn:aws:cloudformation:{here}:stack/app-a2/id"),
        ("cloudformation:DeleteStack", f"arn:aws:cloudformation:{here}:stack/app-c/id"),
        ("ssm:GetParameter", f"arn:aws:ssm:{here}:parameter/app/other"),
        ("s3:GetObject", "arn:aws:s3:::state-bucket/others/x"),
        ("sqs:GetQueueAttributes", f"arn:aws:sqs:{here}:payments"),
    ):
        assert not allows(policies[None], action, resource), resource


def test_every_action_exists_in_aws():
    session = botocore.session.get_session()
    services = {
        "elasticloadbalancing": ("elb", "elbv2"),
        "cloudformation": ("cloudformation", "cloudcontrol"),
    }
    examples = [load(EXAMPLES / name, partial=True) for name in EXAMPLE_NAMES]
    for blueprint in (*examples, load(EXAMPLES / "waves", environment="eu")):
        policies = permissions(blueprint, blueprint, account="*", region="*").policies.values()
        for prefix, name in (action.split(":") for one in policies for action in actions(one)):
            models = map(session.get_service_model, services.get(prefix, [prefix]))
            assert any(name in model.operation_names for model in models), name


def test_the_command_works_offline_and_a_rehearsals_policy_spares_production(site, command):
    site.blueprint({"a": value("1")}, rehearsal={"role_arn": ROLE})
    result = command("iam")
    assert allows(json.loads(result.stdout), "sts:AssumeRole", ROLE)
    assert "Also allow: AWS::SSM::Parameter" in result.stderr and "--role" in result.stderr
    site.blueprint({"a": value("1")})
    policy = json.loads(command("iam", "--only", "rehearse").stdout)
    stack = "arn:aws:cloudformation:us-east-1:111111111111:stack/{}/id".format
    assert allows(policy, "cloudformation:DeleteStack", stack("app-a-dr-abc123"))
    assert not allows(policy, "cloudformation:DeleteStack", stack("app-a"))
    assert site.calls() == []


@pytest.mark.parametrize("arguments", [["--account", "12"], ["--region", "x"], ["--role", ROLE]])
def test_a_bad_option_is_refused(site, command, arguments):
    site.blueprint({"a": value("1")})
    result = command("iam", *arguments)
    assert (result.returncode, result.stdout) == (2, "") and arguments[0] in result.stderr


def test_packaging_is_covered(site):
    write_three_deep(site)
    site.deployed()
    site.write("parts/inner/src/main.py", "VERSION = 2\n")
    site.deployed()
    assert site.rollback().state == "rolled_back"
    needed = permissions(load(site.path), None, account=site.box.account, region="us-east-1")
    assert denied(needed.policies[None], made_by(site)) == []
    assert "AWS::Lambda::Function" in " ".join(needed.notes[None])


def test_actions_are_covered(site):
    site.box.client("ssm").put_parameter(Name="/word", Value="hunter22", Type="SecureString")
    action = {"command": ["true"], "undo": ["true"], "env": {"WORD": {"secret": "ssm:/word"}}}
    site.blueprint({"a": value("1"), "migrate": {"after": ["a"], "run": [action]}})
    site.deployed()
    assert (site.rollback().state, site.destroy().state) == ("rolled_back", "succeeded")
    needed = permissions(load(site.path), None, account=site.box.account, region="us-east-1")
    assert denied(needed.policies[None], made_by(site)) == []


def test_a_promotion_that_is_killed_in_a_bake_is_covered(site):
    wave = {"environments": ["a"], "before": [{"alarms": BAKE["bake"]["alarms"]}], "ready": [BAKE]}
    waves = Waves(site, wave, places={"a": ("222222222222", "eu-west-1")}).deploy_all()
    process = waves.start("2")
    clock.sleep(600)
    process.kill()
    clock.sleep(600)
    waves.promoted("2")
    assert waves.undo().state == "rolled_back"
    blueprint = load(site.path, partial=True)
    role = blueprint.steps["a"].role_arn
    policy = permissions(blueprint, None, account="*", region="*").policies[role]
    made = made_by(site, "222222222222")
    assert ("cloudwatch:DescribeAlarmHistory", "*") in made and denied(policy, made) == []


def test_evidence_kept_instances_and_notifications_are_covered(site):
    site.box.client("ssm").put_parameter(Name="/hook", Value="nowhere", Type="SecureString")
    notify = [{"url": {"secret": "ssm:/hook"}}]
    site.scenario(**fleets.scenario(bad={"fail": "boot"}))
    fleets.start(site, fleets.template(2), {"signal": True, "keep_failed": 1}, notify=notify)
    assert site.deploy({"image": fleets.BAD}).state == "failed"
    site.deployed()
    needed = permissions(load(site.path), None, account=site.box.account, region="us-east-1")
    made = made_by(site)
    assert {"ec2:GetConsoleOutput", "ec2:TerminateInstances"} <= {action for action, _ in made}
    assert denied(needed.policies[None], made) == []
