"""Blueprints that cover the branches of the template generator, and what `render` makes of them.

As in `samples`, add steps freely and change none.
"""

import hashlib
import json
import re

from support.released import samples
from support.released.samples import (
    LATEST,
    LINUX,
    NO_VALUE,
    REFRESH,
    WINDOWS,
    balanced_group,
    balancer,
    classic_balancer,
    group,
    launch_template,
    ref,
    resource,
    rolling,
    server,
    setting,
    step,
    template,
    user_data,
)

# These are stored whole. The rest are stored as digests, since they repeat the same scripts.
IN_FULL = ("linux-everything", "windows-everything", "init-by-hand-linux", "yaml-as-typed")

CONDITIONAL = {"Condition": "On"}
SECRETS = {
    "PLAIN": "text",
    "PARAMETER": {"secret": "ssm:/app/password"},
    "SAME_PARAMETER": {"secret": "ssm:/app/password:3"},
    "PARAMETER_ARN": {"secret": "ssm:arn:aws:ssm:us-east-1:111111111111:parameter/shared"},
    "SECRET": {"secret": "secretsmanager:app/db#password"},
    "SECRET_ARN": {
        "secret": "secretsmanager:arn:aws:secretsmanager:us-east-1:111111111111:secret:a"
    },
}
TYPED_YAML = """\
# Comments, short forms and odd spellings are the user's own.
AWSTemplateFormatVersion: 2010-09-09
Description: "Café: it's on"
Mappings:
  Odd: {Values: {Version: 1.10, Account: 012345678910, Word: yes, Quoted: "1", Empty: ""}}
Resources:
  Server:
    Type: AWS::EC2::Instance
    Properties:
      ImageId: !FindInMap [Odd, Values, Version]
      Monitoring: True
      Tags:
        - {Key: Name, Value: !Sub "${AWS::StackName}-server"}
        - Key: Lines
          Value: |
            one
            two
Outputs:
  Address: {Value: !GetAtt Server.PrivateIp}
"""
TYPED_JSON = """\
{"Description": "Café", "Mappings": {"Odd": {"Values": {"Version": 1.10, "None": [], "On": true}}},
    "Resources": {"Server": {"Type": "AWS::EC2::Instance", "Properties": {"ImageId": "ami-1"}}}}
"""
ALIASED_YAML = """\
Resources:
  Server: &server
    Type: AWS::EC2::Instance
    Properties: &properties {ImageId: ami-1, InstanceType: t3.micro}
  Twin: *server
  Larger:
    Type: AWS::EC2::Instance
    Properties: {<<: *properties, InstanceType: t3.large}
"""
SHELL = user_data(
    "#!/bin/bash -xe\n"
    "# cfn-init --stack ignored --resource Ignored\n"
    "/opt/aws/bin/cfn-init -v --stack ${AWS::StackName} \\\n"
    "  --resource Server --region ${AWS::Region}\n"
    "/opt/aws/bin/cfn-signal -e $? --stack ${AWS::StackName} --resource Server ${!HOME}\n"
)
POWERSHELL = {
    "UserData": {
        "Fn::Base64": {
            "Fn::Join": [
                "",
                [
                    "<powershell>\ncfn-init.exe -s ",
                    ref("AWS::StackId"),
                    " -r Server\n</powershell>",
                ],
            ]
        }
    }
}


def init(content="image=${Image} at a@b {{mustache}}\n"):
    files = {
        "/etc/app.conf": {"content": {"Fn::Sub": content}, "mode": "000644"},
        "/etc/extra.conf": {"Fn::If": ["On", {"content": "on"}, NO_VALUE]},
        "/etc/mode.conf": {"content": {"Fn::Join": ["=", ["mode", {"Fn::If": ["On", "a", "b"]}]]}},
    }
    document = {
        "configSets": {"install": ["config"]},
        "config": {"files": files, "services": {"sysvinit": {"app": {"enabled": True}}}},
    }
    metadata = {
        "AWS::CloudFormation::Init": document,
        "AWS::CloudFormation::Authentication": {"Bucket": {"type": "S3", "roleName": "app"}},
    }
    return {"Metadata": metadata}


def tier(resources, scripts=LINUX, keys=None, **bootstrap):
    name = "Group" if "Group" in resources else "Server"
    return step(resources, bootstrap={name: scripts | bootstrap}, **keys or {})


def _platform(scripts, large, by_hand):
    """The branches that each platform's script has."""
    classic = {"LoadBalancerNames": [ref("Classic")]}
    large_init = init(samples.SCRIPTS["large.sh"])
    everything = classic_balancer() | balanced_group(
        init() | {"UpdatePolicy": rolling()}, **classic
    )
    platform = {"platform": "windows" if scripts is WINDOWS else "linux"}
    return {
        "server": tier(server(), scripts),
        "group": tier(group(), scripts),
        "boot-only": tier(server(), {"boot": scripts["boot"]}),
        "configure-only": tier(server(), {"configure": scripts["configure"]}),
        "no-scripts": tier(server(), platform),
        "secrets": tier(server(), scripts, env=SECRETS),
        "target-health": tier(balanced_group(), scripts, wait_for_health=True),
        "classic-health": tier(
            classic_balancer() | group(**classic), scripts, wait_for_health=True
        ),
        "init": tier(server(init()), platform, init="offline"),
        "compressed": tier(server(), scripts, boot=large),
        "compressed-init": tier(server(large_init), scripts, init="offline"),
        "compressed-init-by-hand": tier(
            server(init(samples.SCRIPTS["large.sh"] * 2), **by_hand), {}, init="offline"
        ),
        "everything": tier(
            everything,
            scripts,
            env=SECRETS,
            init="offline",
            configsets=["install"],
            wait_for_health=True,
            timeout="PT7M30S",
            wait_timeout="PT20M",
        ),
    }


def platforms():
    linux = _platform(LINUX, "large.sh", SHELL)
    windows = _platform(WINDOWS, "large.ps1", POWERSHELL)
    on_launch_template = group()
    on_launch_template["Launch"] |= init()
    return {
        **{f"linux-{name}": one for name, one in linux.items()},
        **{f"windows-{name}": one for name, one in windows.items()},
        "init-by-hand-linux": tier(server(init(), **SHELL), {}, init="offline"),
        "init-by-hand-windows": tier(server(init(), **POWERSHELL), {}, init="offline"),
        "init-on-launch-template": tier(on_launch_template, init="offline"),
    }


def resources():
    profile = {"Profile": resource("IAM::InstanceProfile", Roles=["own-role"])}
    by_arn = {"IamInstanceProfile": {"Arn": {"Fn::GetAtt": ["Profile", "Arn"]}}}
    outside = {"LaunchTemplateName": "shared", "Version": "1"}
    own_signal = {"CreationPolicy": {"ResourceSignal": {"Count": 3, "Timeout": "PT5M"}}}
    optional_targets = {"TargetGroupARNs": {"Fn::If": ["On", [ref("Targets")], NO_VALUE]}}
    return {
        "launch-configuration": tier(group(source="configuration")),
        "mixed-instances": tier(group(source="mixed")),
        "replace": tier(server(), on_change="replace"),
        "replace-conditional": tier(server(CONDITIONAL), on_change="replace"),
        "own-profile": tier(profile | server(IamInstanceProfile=ref("Profile"))),
        "own-profile-by-arn": tier(profile | group(launch=by_arn)),
        "inherited-profile": tier(
            profile | launch_template(**by_arn) | server(LaunchTemplate=LATEST)
        ),
        "outside-profile": tier(server(IamInstanceProfile="shared"), role="shared-role"),
        "outside-launch-template": tier(server(LaunchTemplate=outside), role="shared-role"),
        "role-without-profile": tier(server(), role="shared-role"),
        "own-depends-on": tier(setting() | server({"DependsOn": "Setting"})),
        "own-signal-count": tier(group(own_signal)),
        "own-signal-on-a-server": tier(server(own_signal)),
        "desired-capacity": tier(group(DesiredCapacity=3)),
        "optional-capacity": tier(group(DesiredCapacity={"Fn::If": ["On", 3, NO_VALUE]})),
        "conditional-group": tier(balanced_group(CONDITIONAL), wait_for_health=True),
        "conditional-listener": tier(
            balancer(CONDITIONAL) | group(**optional_targets), wait_for_health=True
        ),
        "json-untouched": {"template": TYPED_JSON},
        "json-bootstrap": {"template": TYPED_JSON, "bootstrap": {"Server": LINUX}},
        "json-group": tier(group()) | {"template": json.dumps(template(group()), indent=4)},
        "yaml-untouched": {"template": TYPED_YAML},
        "yaml-crlf-untouched": {"template": TYPED_YAML.replace("\n", "\r\n")},
        "yaml-bootstrap": {"template": TYPED_YAML, "bootstrap": {"Server": LINUX}},
        "yaml-aliases": {"template": ALIASED_YAML},
        "yaml-aliases-bootstrap": {"template": ALIASED_YAML, "bootstrap": {"Server": LINUX}},
    }


def waits():
    """References between resources and between steps, and the timeouts that follow from them."""

    def after(*points, **bootstrap):
        return tier(server(), configure_after=list(points), **bootstrap)

    def attribute(path):
        return f"${{{{ steps.{path} }}}}"

    wait_condition = {
        "Handle": {"Type": "AWS::CloudFormation::WaitConditionHandle"},
        "Wait": resource("CloudFormation::WaitCondition", Handle=ref("Handle"), Timeout="900"),
    }
    signalled = server({"CreationPolicy": {"ResourceSignal": {"Timeout": "PT25M"}}})
    inside = {
        "DB_HOST": attribute("inside.resources.Db.PrivateIp"),
        "DB_ID": attribute("inside.resources.Db.id"),
        "TOKEN": attribute("inside.resources.Wait.Data"),
        "CACHE": attribute("inside.resources.Cache.PrivateIp"),
    }
    neighbours = (
        server(name="Db")
        | server(CONDITIONAL, name="Cache")
        | server(CONDITIONAL, name="Spare")
        | setting()
        | wait_condition
    )
    chained = server(name="Db") | server({"DependsOn": "Db"})
    database = {"Db": resource("RDS::DBInstance", Engine="postgres")}
    gates = [{"bake": {"duration": "PT3M"}}, {"resource": {"name": "Setting", "timeout": "PT2M"}}]
    return {
        "inside": step(
            neighbours | group(),
            bootstrap={
                "Db": LINUX,
                "Group": LINUX
                | {"env": inside, "configure_after": ["inside.Setting", "inside.Spare"]},
            },
        ),
        "chained": step(chained, bootstrap={"Db": LINUX, "Server": LINUX}),
        "plain": step(database),
        "yaml-as-typed": {"template": TYPED_YAML},
        "json-attribute": {"template": TYPED_JSON},
        "wait-condition": step(wait_condition),
        "signalled": step(signalled),
        "gated": step(setting(), ready=gates),
        "checkpoint": {"after": ["gated"], "ready": [{"approval": "Go on?"}]},
        "limited": step(setting(), timeout="PT17M"),
        "slow": step(setting(), timeout="PT13H"),
        "attributes": tier(
            server(),
            env={
                "DB": attribute("plain.resources.Db.Endpoint.Address"),
                "DB_ID": attribute("plain.resources.Db.id"),
                "YAML": attribute("yaml-as-typed.resources.Server.PrivateDnsName"),
                "JSON": attribute("json-attribute.resources.Server.PrivateIp"),
                "CACHE": attribute("inside.resources.Cache.PrivateIp"),
            },
        ),
        "after-inside": after("inside"),
        "after-one-resource": after("chained.Db"),
        "after-chained": after("chained"),
        "after-plain": after("plain"),
        "after-wait-condition": tier(
            server(), env={"TOKEN": attribute("wait-condition.resources.Wait.Data")}
        ),
        "after-signalled": after("signalled"),
        "after-gated": after("gated"),
        "after-checkpoint": after("checkpoint"),
        "after-limited": after("limited"),
        "after-slow": after("slow"),
        "after-two": after("limited", "gated"),
        "after-a-waiter": after("after-limited"),
        "own-wait-timeout": after("plain", wait_timeout="PT90S"),
        "launched-late": after("plain") | {"after": ["plain"]},
    }


def _replacing(value):
    return {"AutoScalingReplacingUpdate": {"WillReplace": value}}


def _if_on(yes, no=NO_VALUE):
    return {"Fn::If": ["On", yes, no]}


# The value of the parameter Switch. The last is known only once the step `config` has run.
SWITCHES = {"true": "true", "false": "false", "undecided": "${{ steps.config.outputs.Image }}"}
FIXED_POLICIES = {
    "none": None,
    "rolling": rolling(),
    "rolling-bare": {"AutoScalingRollingUpdate": {}},
    "rolling-in-threes": rolling(MaxBatchSize=3, PauseTime="PT1M", WaitOnResourceSignals=False),
    "rolling-long-pause": rolling(PauseTime="PT55M"),
    "replacing": _replacing(True),
    "not-replacing": _replacing(False),
    "replacing-and-rolling": _replacing("true") | rolling(),
    "refresh": REFRESH,
    "scheduled": {"AutoScalingScheduledAction": {"IgnoreUnmodifiedGroupSizeProperties": True}},
}
SWITCHED_POLICIES = {
    "if-rolling": _if_on(rolling()),
    "if-replacing-else-rolling": _if_on(_replacing(True), rolling(MaxBatchSize=2)),
    "if-refresh": _if_on(REFRESH),
    "will-replace": _replacing(ref("Switch")),
    "will-replace-or-roll": _replacing(ref("Switch")) | rolling(),
    "batch-size": rolling(MaxBatchSize=_if_on(2, 1)),
}


def policies():
    """Each UpdatePolicy, in a group that waits for `db`, and a server that waits for the group.

    The server's timeout allows for the group's roll, so it shows who is thought to roll the group.
    """
    chosen = {name: (policy, "true") for name, policy in FIXED_POLICIES.items()}
    for name, policy in SWITCHED_POLICIES.items():
        chosen |= {f"{name}-{word}": (policy, value) for word, value in SWITCHES.items()}
    waiting = LINUX | {"configure_after": ["db"], "timeout": "PT4M"}
    with_env = {"bootstrap": {"Group": waiting | {"env": {"MODE": "live"}}}}
    uses = {
        "": {"bootstrap": {"Group": waiting}},
        "-env": with_env,
        "-rollout": with_env | {"rollout": {"Group": {}}},
    }
    steps = {"config": step(setting(), timeout="PT1M"), "db": tier(server(), timeout="PT3M")}
    for name, (policy, switch) in chosen.items():
        for use, keys in uses.items():
            resources = group({"UpdatePolicy": policy} if policy else None, MaxSize=6)
            steps[name + use] = step(resources, parameters={"Switch": switch}, **keys)
            steps[f"after-{name}{use}"] = tier(server(), configure_after=[name + use])
    return steps


def rollouts():
    """The time that a server allows for the batches of a group upstream."""
    between = [{"bake": {"duration": "PT2M"}}]
    groups = {
        "counts": tier(group(MaxSize=10), keys={"rollout": {"Group": {"batches": [1, 4]}}}),
        "shares": tier(group(MaxSize=10), keys={"rollout": {"Group": {"batches": ["25%"]}}}),
        "own-timeout": tier(group(), keys={"rollout": {"Group": {"timeout": "PT6M"}}}),
        "between": tier(group(), keys={"rollout": {"Group": {"between": between}}}),
        "no-bootstrap": step(group(), rollout={"Group": {"batches": [2]}}),
        "no-bootstrap-rolling": step(group({"UpdatePolicy": rolling()}), rollout={"Group": {}}),
        "unknown-size": tier(
            group({"UpdatePolicy": rolling()}, MaxSize={"Fn::ImportValue": "size"})
        ),
    }
    waiters = {f"after-{name}": tier(server(), configure_after=[name]) for name in groups}
    capped = tier(group({"UpdatePolicy": rolling()}), configure_after=["counts"])
    return groups | waiters | {"longest-pause": capped}


BLUEPRINTS = {one.__name__: one for one in (platforms, resources, waits, policies, rollouts)}


def render(program, folder, blueprint):
    """The text that each step would send."""
    samples.write(folder, BLUEPRINTS[blueprint]())
    return {name: one["template"] for name, one in program.json(folder, "render")["steps"].items()}


def summary(text):
    """The timeouts say nothing that the digest does not, but they show at a glance what moved."""
    timeouts = re.findall(r'\b(Timeout|PauseTime)"?: "?(PT\w+)', text)
    shown = [f"{key}={value}" for key, value in timeouts]
    return " ".join([*shown, hashlib.sha256(text.encode()).hexdigest()])
