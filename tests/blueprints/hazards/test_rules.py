"""For each rule, templates that show the hazard and near misses that do not."""

import base64
import json

import pytest

from phasegate.blueprints.cfn.template import parse_template
from phasegate.blueprints.hazards.findings import RULES
from phasegate.blueprints.hazards.rules.catalog import find_hazards

STACK = "--stack ${AWS::StackName} --region ${AWS::Region}"
INIT = f"/opt/aws/bin/cfn-init {STACK} --resource Launch"
SIGNAL = f"/opt/aws/bin/cfn-signal -e $? {STACK} --resource Web"
FAIL = f"cfn-signal -e 1 {STACK} --resource Web"
ID = "http://169.254.169.254/latest/meta-data/instance-id"
WAITS = {"ResourceSignal": {"Timeout": "PT10M"}}
HANDLE = {"Type": "AWS::CloudFormation::WaitConditionHandle"}
QUEUE = {"Type": "AWS::SQS::Queue"}
UNDECIDED = {"Conditions": {"Eu": {"Fn::Equals": [{"Ref": "AWS::Region"}, "eu-west-1"]}}}


def sub(script):
    return {"Fn::Base64": {"Fn::Sub": script} if isinstance(script, str) else script}


def bash(*lines, flags=""):
    return "\n".join([f"#!/bin/bash {flags}", *lines, ""])


def powershell(*lines):
    return "\n".join(["<powershell>", *lines, "</powershell>"])


def instance(script=None, waits=WAITS, properties=None, **attributes):
    body = {"UserData": sub(script)} if script else {}
    attributes |= {"CreationPolicy": waits} if waits else {}
    return {"Type": "AWS::EC2::Instance", "Properties": body | (properties or {}), **attributes}


def web(*args, **kwargs):
    return {"Web": instance(*args, **kwargs)}


def init(command=None, files=None):
    config = {"commands": {"a": {"command": command}} if command else {}, "files": files or {}}
    return {"AWS::CloudFormation::Init": {"config": config}}


def group(script=None, roll=None, waits=WAITS, metadata=None, update=None, **properties):
    policy = ({} if roll is None else {"AutoScalingRollingUpdate": roll}) | (update or {})
    return {
        "Launch": {
            "Type": "AWS::EC2::LaunchTemplate",
            "Metadata": metadata or {},
            "Properties": {"LaunchTemplateData": {"UserData": sub(script or bash(SIGNAL))}},
        },
        "Web": {
            "Type": "AWS::AutoScaling::AutoScalingGroup",
            **({"CreationPolicy": waits} if waits else {}),
            "UpdatePolicy": policy,
            "Properties": {
                "LaunchTemplate": {"LaunchTemplateId": {"Ref": "Launch"}},
                "MinSize": "2",
                "MaxSize": "4",
                **properties,
            },
        },
    }


def condition(**properties):
    properties = {"Handle": {"Ref": "Handle"}, "Timeout": "600"} | properties
    kind = "AWS::CloudFormation::WaitCondition"
    return {"Handle": HANDLE, "Ready": {"Type": kind, "Properties": properties}}


def policy(*queues, **attributes):
    targets = [{"Ref": queue} if queue.isalnum() else {"Fn::Sub": queue} for queue in queues]
    return {"Type": "AWS::SQS::QueuePolicy", "Properties": {"Queues": targets}, **attributes}


def findings(resources, rule, parameters=None, **sections):
    text = resources
    if not isinstance(resources, str):
        text = json.dumps({**UNDECIDED, **sections, "Resources": resources}, indent=1)
    return [it for it in find_hazards(parse_template(text), parameters) if it.rule == rule]


def counting(count):
    return {"ResourceSignal": {"Count": count}}


def tag(value):
    return f"Resources:\n  Q:\n    Type: AWS::SQS::Queue\n    Properties:\n      {value}\n"


def polling_file(command):
    return group(CALLS_INIT, metadata=init(command, {"/opt/poll.sh": {"content": bash(POLL)}}))


def by_launch_name(resources):
    resources["Launch"]["Properties"]["LaunchTemplateName"] = "web"
    resources["Web"]["Properties"]["LaunchTemplate"] = {"LaunchTemplateName": "web"}
    return resources


def switch(default, compared):
    return (
        f"Parameters:\n  Use: {{Type: String, Default: {default}}}\n"
        f"Conditions:\n  Used: !Equals [!Ref Use, {compared}]\nResources: {{}}\n"
    )


BY_HANDLE = web(bash("work", "cfn-signal -e $? '${Handle}'"), waits=None)
ON_SIGNALS = {"WaitOnResourceSignals": True}
REPLACES = {"AutoScalingReplacingUpdate": {"WillReplace": True}}
HOOK = [{"LifecycleTransition": "autoscaling:EC2_INSTANCE_LAUNCHING"}]
HEALTHY = "aws elbv2 wait target-in-service --target-group-arn a"
CALLS_INIT = bash(INIT, SIGNAL)
STOP = "$ErrorActionPreference = 'Stop'"
MULTIPART = (
    'Content-Type: multipart/mixed; boundary="B"\n\n--B\nContent-Type: text/x-shellscript\n\n'
    + bash("work", SIGNAL, flags="-e")
    + "--B--\n"
)
TIGHT_MULTIPART = MULTIPART.replace("\n\n", "\n")
POLL = "until ready; do sleep 5; done"
SAM_EVENT = {"Type": "SNS", "Properties": {"SqsSubscription": {"QueueUrl": {"Ref": "Q"}}}}

HAZARDS = {
    "bootstrap-not-awaited": {
        "no policy": web(bash("work"), waits=None),
        "signals with no policy": web(bash("work", SIGNAL), waits=None),
        "count 0": group(waits=counting(0)),
        "through a launch template": group(waits=None),
        "a launch template by name": by_launch_name(group(waits=None)),
        "the condition is another's": {"Db": instance(bash("work"), waits=None)}
        | BY_HANDLE
        | {"Handle": HANDLE, "Ready": condition()["Ready"] | {"DependsOn": "Db"}},
    },
    "failure-not-signalled": {
        "field case 11": web(bash(INIT, SIGNAL, flags="-xe")),
        "set -e": web(bash("set -euo pipefail", "work", SIGNAL)),
        "errexit": web(bash("set -o errexit", "work", SIGNAL)),
        "a trap that only logs": web(bash("trap 'echo no' ERR", INIT, SIGNAL, flags="-e")),
        "a late trap": web(bash(INIT, f"trap '{FAIL}' ERR", SIGNAL, flags="-e")),
        "a late set +e": web(bash(INIT, "set +e", SIGNAL, flags="-e")),
        "an unused helper": web(bash(f"fail() {{ {FAIL}; }}", INIT, SIGNAL, flags="-e")),
        "in main": web(bash("main() {", INIT, SIGNAL, "}", "main", flags="-e")),
        "pipefail": web(bash("set -eo pipefail", f"{INIT} | tee log", SIGNAL)),
        "join": web({"Fn::Join": ["\n", ["#!/bin/sh -e", "work", {"Fn::Sub": SIGNAL}]]}),
        "undecided if": web({"Fn::If": ["Eu", sub(bash(SIGNAL)), sub(MULTIPART)]}),
        "multipart without blank lines": web(TIGHT_MULTIPART),
        "powershell": web(powershell(STOP, "Install-WindowsFeature Web", SIGNAL)),
    },
    "signal-target": {
        "missing": web(bash(SIGNAL + "Server")),
        "field case 14": web(bash(f"cfn-signal {STACK} --resource Handle"), waits=None)
        | {"Handle": HANDLE},
        "a launch template": group(bash(f"cfn-signal {STACK} --resource=Launch")),
        "a condition's Ref": web(bash("cfn-signal -e 0 '${Ready}'"), waits=None) | condition(),
        "never signals": web(bash("work")),
        "commented out": web(bash("work", f"# {SIGNAL}")),
        "signals its neighbour": web(bash(SIGNAL)) | {"Db": instance(bash(SIGNAL))},
        "a roll that never hears": group(bash("work"), ON_SIGNALS, waits=None),
        "an unused handle": condition(),
        "no line breaks": web({"Fn::Join": [" ", ["#!/bin/bash", {"Fn::Sub": SIGNAL}]]}),
        "no resource": web(bash(f"cfn-signal -e $? {STACK}")),
        "no #! line": web(f"yum install -y nginx\n{SIGNAL}\n"),
        "count above capacity": group(waits=counting(3)),
        "count above senders": BY_HANDLE | condition(Count=2),
    },
    "roll-without-signals": {
        "pauses": group(roll={"PauseTime": "PT2M"}),
        "false": group(roll={"WaitOnResourceSignals": "false"}),
        "0%": group(roll=ON_SIGNALS | {"MinSuccessfulInstancesPercent": 0}),
    },
    "roll-drops-capacity": {
        "terminates first": group(roll={"MinInstancesInService": 1}),
        "the default": group(roll=ON_SIGNALS),
        "a whole number with a point": group(roll={"MinInstancesInService": 1.0}),
        "no room": group(roll={"MinInstancesInService": 4}),
    },
    "signal-before-healthy": {
        "no check": group(TargetGroupARNs=["a"]),
        "a local check": group(bash("curl -f localhost", SIGNAL), LoadBalancerNames=["a"]),
        "a late check": group(bash(SIGNAL, HEALTHY), TargetGroupARNs=["a"]),
    },
    "grace-too-short": {
        "none": group(HealthCheckType="ELB"),
        "none, with no UserData": group(" ", waits=None, HealthCheckType="ELB"),
        "below the timeout": group(HealthCheckType="EBS,ELB", HealthCheckGracePeriod=120),
    },
    "init-from-api": {"by stack": group(CALLS_INIT)},
    "serial-boot": {
        "depends on": web(bash(SIGNAL)) | {"Db": instance(DependsOn="Web")},
        "an attribute": web(bash(SIGNAL)) | {"Db": instance(bash("echo ${Web.PrivateIp}"))},
        "a condition": BY_HANDLE | condition() | {"Db": instance(DependsOn=["Ready"])},
    },
    "stale-wait-condition": {
        "field case 13": BY_HANDLE | condition(),
        "by resource": web(bash(f"cfn-signal {STACK} --resource Ready"), waits=None)
        | {"Ready": {"Type": "AWS::CloudFormation::WaitCondition", "CreationPolicy": WAITS}},
    },
    "metadata-without-token": {
        "field case 15": web(bash(f"ID=$(curl -s {ID})")),
        "a variable": web(bash("BASE=http://169.254.169.254/latest", "curl $BASE/meta-data/mac")),
        "one of two": web(bash(f'curl -H "X-aws-ec2-metadata-token: $T" {ID}x', f"curl {ID}")),
        "powershell": web(powershell(f"Invoke-RestMethod -Uri {ID}")),
        "cfn-init": group(CALLS_INIT, metadata=init(f"wget -qO- {ID}")),
        "another program's token": web(bash(f"join --token $T -h $(curl -s {ID}) | grep -H a")),
        "two on a line": web(bash(f'echo $(curl -H "$HEADER" {ID}x) $(curl {ID})')),
        "a page": web(bash("cat >a.php <<END", f"<?= file_get_contents('{ID}') ?>", "END")),
        "written in base64": web(
            properties={"UserData": base64.b64encode(bash(f"curl {ID}").encode()).decode()}
        ),
    },
    "bashism-under-sh": {
        "cfn-init": group(CALLS_INIT, metadata=init('[ "$a" == b ] && work')),
        "sh": web("#!/bin/sh\nif [[ -f a ]]; then work; fi\n"),
        "source": web("#!/usr/bin/env sh\nsource /etc/profile\n"),
        "quoted in runcmd": web('#cloud-config\nruncmd:\n  - "source /etc/profile"\n'),
        "runcmd": web("#cloud-config\nruncmd:\n  - work\n  - work &> /dev/null\n"),
    },
    "unbounded-wait": {
        "until": web(bash("until curl -f db; do sleep 5; done")),
        "break": web(bash("while true; do", "ready && break", "sleep 5", "done")),
        "counts but never stops": web(bash("while ! ready; do n=$((n+1)); sleep 1; done")),
        "powershell": web(powershell("do { Start-Sleep 5 } until (Test-Path a)")),
        "a cmdlet in brackets": web(powershell("while ((Get-Job a).State -ne 'b') { sleep 5 }")),
        "for ever": web(bash("for ((;;)); do ready && break; sleep 5; done")),
        "a retry": web(bash("until yum install -y a; do echo again; done")),
        "bash -c": web(bash(f"sudo -u app bash -c '{POLL}'")),
        "fed to a shell": web(bash("su - app <<'END'", POLL, "END")),
        "a file that is run": polling_file("chmod +x /opt/poll.sh && /opt/poll.sh 2>&1"),
        "batch": web("<script>\n:again\ntimeout /t 5\nif not exist a goto again\n</script>"),
    },
    "timeout-limit": {
        "no T": web(waits={"ResourceSignal": {"Timeout": "P15M"}}),
        "seconds": web(waits={"ResourceSignal": {"Timeout": 900}}),
        "13 hours": web(waits={"ResourceSignal": {"Timeout": "PT13H"}}),
        "pause": group(roll={"PauseTime": "PT61M"}),
        "handle": condition(Timeout=43201),
        "handle in ISO": condition(Timeout="PT5M"),
    },
    "policy-conflict": {
        "two": {"Q": QUEUE, "A": policy("Q"), "B": policy("Q")},
        "spelled differently": {"Q": QUEUE, "A": policy("Q"), "B": policy("${Q.QueueUrl}")},
        "by name": {
            "Q": QUEUE | {"Properties": {"QueueName": "jobs"}},
            "A": policy("Q"),
            "B": policy("https://sqs.${AWS::Region}.amazonaws.com/${AWS::AccountId}/jobs"),
        },
        "topic": {
            "T": {"Type": "AWS::SNS::Topic"},
            "A": {"Type": "AWS::SNS::TopicPolicy", "Properties": {"Topics": [{"Ref": "T"}]}},
            "B": {"Type": "AWS::SNS::TopicInlinePolicy", "Properties": {"TopicArn": {"Ref": "T"}}},
        },
        "generated by SAM": {
            "Q": QUEUE,
            "A": policy("Q"),
            "F": {"Type": "AWS::Serverless::Function", "Properties": {"Events": {"E": SAM_EVENT}}},
        },
    },
    "yaml-retyped": {
        "field case 19": tag("Account: 012345670123"),
        "not octal": tag("Account: 012345678910"),
        "a key": "Mappings:\n  M:\n    012345670123: {a: b}\nResources: {}\n",
        "field case 20": tag("Tags: [{Key: a, Value: YES}]"),
        "off": tag("MfaConfiguration: OFF"),
        "a version": tag("EngineVersion: 1.10"),
        "a variable": tag("Environment: [{Name: DEBUG, Value: True}]"),
        "compared with text": switch("True", "'True'"),
        "a file's mode": tag("mode: 000644"),
        "a time": tag("Window: 12:30"),
    },
}

SAFE = {
    "bootstrap-not-awaited": {
        "a policy": web(bash(SIGNAL)),
        "a wait condition": BY_HANDLE | condition(),
        "no script": web("#!/bin/bash", waits=None),
        "TOML settings": group('[settings.ecs]\ncluster = "a"\n', waits=None),
        "JSON settings": web('{"role": "web"}', waits=None),
        "an empty group": group(waits=None, MinSize=0),
        "a launch hook": group(waits=None, LifecycleHookSpecificationList=HOOK),
        "a handle from outside": web(bash("cfn-signal -e 0 ${Url}"), waits=None),
    },
    "failure-not-signalled": {
        "no -e": web(bash(INIT, SIGNAL, flags="-x")),
        "an ERR trap": web(bash(f"trap '{FAIL}' ERR", INIT, SIGNAL, flags="-xe")),
        "a trapped function": web(
            bash("function end", "{", FAIL, "}", "trap end EXIT", "work", SIGNAL, flags="-e")
        ),
        "||": web(bash(f"{INIT} || {FAIL}", SIGNAL, flags="-e")),
        "|| a helper": web(bash(f"die() {{ {FAIL}; }}", "a", "b || die", SIGNAL, flags="-e")),
        "|| a block": web(bash("{", INIT, "} || {", FAIL, "}", SIGNAL, flags="-e")),
        "a kept status": web(bash("a", "b || status=$?", SIGNAL, flags="-e")),
        "if": web(bash(f"if {INIT}; then", SIGNAL, "else", FAIL, "fi", flags="-e")),
        "set +e": web(bash("a", "set +e", INIT, SIGNAL, flags="-e")),
        "a subshell": web(bash("(", "set -e", "work", ")", SIGNAL)),
        "a here-document": web(bash("cat >a <<'END'", "set -e", "END", "work", SIGNAL)),
        "catch": web(powershell(STOP, "try { Get-Item a", SIGNAL, f"}} catch {{ {FAIL} }}")),
    },
    "signal-target": {
        "itself": web(bash(SIGNAL)),
        "multipart without blank lines": web(TIGHT_MULTIPART),
        "saved for the image": web(bash("echo STACK=${AWS::StackName} >>/etc/app", "/opt/boot")),
        "looked up": web(bash(f"$(which cfn-signal) -e 0 {STACK} --resource Web")),
        "options in a variable": web(bash(f"cfn-signal -e 0 {STACK} $TARGET")),
        "a folded line": web(f"#cloud-config\nruncmd:\n- cfn-signal {STACK}\n  --resource Web\n"),
        "its group": group(waits=counting(2)),
        "a handle's URL": BY_HANDLE | condition(),
        "curl to a handle": web(bash("curl -T a '${Handle}'"), waits=None) | condition(),
        "a variable": web(bash("ME=Web", f'cfn-signal {STACK} --resource "$ME"')),
        "a tag": web(bash(f"cfn-signal {STACK} --resource $(my-logical-id)")),
        "continued": web(bash(f"cfn-signal {STACK} \\", "  --resource Web")),
        "a download": web(bash("curl -o a example.com/a", "bash a ${AWS::StackName}")),
        "a cfn-init command": group(bash(INIT), metadata=init({"Fn::Sub": SIGNAL})),
        "the AWS CLI": web(
            bash("aws cloudformation signal-resource --stack-name $S --logical-resource-id Web")
        ),
        "batch": web(f"<script>\ncfn-signal.exe -e %errorlevel% {STACK} --resource Web\n</script>"),
        "another stack": web(bash("cfn-signal --stack ${Parent} --resource Far"), waits=None),
        "a document": web(bash("work"))
        | {"Doc": {"Type": "AWS::SSM::Document", "Properties": {"SignalResource": "Web"}}},
    },
    "roll-without-signals": {
        "signals": group(roll={"WaitOnResourceSignals": "true"}),
        "replaced whole": group(roll={"PauseTime": "PT2M"}, update=REPLACES),
        "undecided": group(roll={"WaitOnResourceSignals": {"Fn::If": ["Eu", True, False]}}),
    },
    "roll-drops-capacity": {
        "launches first": group(roll={"MinInstancesInService": 2}),
        "no roll": group(),
    },
    "signal-before-healthy": {
        "checks": group(bash(HEALTHY, SIGNAL), TargetGroupARNs=["a"]),
        "checks in cfn-init": group(CALLS_INIT, metadata=init(HEALTHY), TargetGroupARNs=["a"]),
        "no load balancer": group(),
    },
    "grace-too-short": {
        "long enough": group(HealthCheckType="ELB", HealthCheckGracePeriod=600),
        "EC2 checks": group(),
    },
    "init-from-api": {
        "a file": group(bash("cfn-init -v /etc/init.json", SIGNAL)),
        "one instance": web(CALLS_INIT),
    },
    "serial-boot": {
        "apart": web(bash(SIGNAL)) | {"Db": instance()},
        "only launched": web(bash("work"), waits=None) | {"Db": instance(DependsOn="Web")},
    },
    "stale-wait-condition": {"a policy": web(bash(SIGNAL)), "no instance": condition()},
    "metadata-without-token": {
        "a token": web(bash(f'curl -H "X-aws-ec2-metadata-token: $T" \\\n  {ID}')),
        "the token itself": web(bash("curl -X PUT http://169.254.169.254/latest/api/token")),
        "a fallback": web(bash(f'curl -H "$HEADER" {ID} || curl {ID}')),
        "a comment": web(bash(f"# curl {ID}", "work")),
        "-X GET": web(bash(f'curl -H "$HEADER" -X GET {ID}')),
        "a probe": web(bash(f"status=$(curl -w '%{{http_code}}' {ID})")),
        "on the next line": web(f"#!/usr/bin/python3\nrequests.get('{ID}',\n  headers=h)\n"),
        "a firewall": web(bash("iptables -A OUTPUT -d 169.254.169.254 -j DROP")),
        "powershell": web(powershell(f"irm -Headers $h `\n -Uri {ID}")),
    },
    "bashism-under-sh": {
        "POSIX": group(CALLS_INIT, metadata=init('[ "$a" = b ] && echo "a == b" >/dev/null 2>&1')),
        "bash -c": group(CALLS_INIT, metadata=init("bash -c '[[ a == b ]]'")),
        "a list": group(CALLS_INIT, metadata=init(["test", "a", "==", "b"])),
        "bash": web(bash("[[ a == b ]]")),
        "Windows": group(f"<script>\n{INIT}\n</script>", metadata=init("test a == b")),
    },
    "unbounded-wait": {
        "a counter": web(bash("until ready || [ $n -ge 9 ]; do n=$((n+1)); sleep 1; done")),
        "a clock": web(bash("while (( SECONDS < 600 )); do ready && break; sleep 1; done")),
        "timeout": web(bash("timeout 600 sh -c 'until ready; do sleep 1; done'")),
        "for": web(bash("for n in 1 2 3; do ready && break; sleep 1; done")),
        "read": web(bash("ls | while read name; do sleep 1; done")),
        "a countdown": web(bash("while [ $n != 0 ]; do n=$((n-1)); sleep 1; done")),
        "[[ < ]]": web(bash("while [[ $n < 9 ]]; do n=$((n+1)); sleep 1; done")),
        "a saved time": web(powershell("do { sleep 5; $now = Get-Date } while ($now -lt $end)")),
        "a background subshell": web(bash(f"( {POLL}; halt ) &")),
        "a background function": web(bash("watch() {", POLL, "}", "watch &")),
        "a background shell": web(bash(f"nohup bash -c '{POLL}' &")),
        "only written": web(bash("sudo tee /opt/a.sh <<END", POLL, "END")),
        "a detached file": polling_file("nohup /opt/poll.sh >/dev/null 2>&1 &"),
        "a file under timeout": polling_file("timeout 600 /opt/poll.sh"),
        "a file that is not run": polling_file("chmod +x /opt/poll.sh"),
        "a daemon that sleeps first": web(bash("while sleep 60; do work; done")),
        "a daemon": web(bash("while true; do work; sleep 60; done")),
        "powershell": web(powershell("while ($n -lt 9) { $n++; Start-Sleep 5 }")),
    },
    "timeout-limit": {
        "12 hours": web(waits={"ResourceSignal": {"Timeout": "PT11H59M60S"}}),
        "an hour": group(roll={"PauseTime": "PT1H"}),
        "handle": condition(Timeout="43200"),
    },
    "policy-conflict": {
        "one each": {"Q": QUEUE, "R": QUEUE, "A": policy("Q"), "B": policy("R")},
        "alternatives": {
            "Q": QUEUE,
            "A": policy("Q", Condition="Eu"),
            "B": policy("Q", Condition="Us"),
        },
    },
    "yaml-retyped": {
        "quoted": tag("Tags: [{Key: '012345670123', Value: 'YES'}]"),
        "a flag": tag("FifoQueue: yes"),
        "a build's switch": tag("Environment: {PrivilegedMode: True}"),
        "a tag's switch": tag("Tags: [{PropagateAtLaunch: !If [Eu, True, False]}]"),
        "a price as text": switch("0.10", "''"),
        "compared alike": switch("True", "True"),
        "a drawing's id": tag("AWS::CloudFormation::Designer: {id: 12e45678}"),
        "a price": tag("SpotPrice: 0.50"),
        "field case 21": tag("Version: 2012-10-17"),
    },
}


def cases(table):
    return [
        pytest.param(rule, resources, id=f"{rule}: {name}")
        for rule, examples in table.items()
        for name, resources in examples.items()
    ]


@pytest.mark.parametrize(("rule", "resources"), cases(HAZARDS))
def test_hazard_is_found_once(rule, resources):
    assert len(findings(resources, rule)) == 1


@pytest.mark.parametrize(("rule", "resources"), cases(SAFE))
def test_near_miss_is_quiet(rule, resources):
    assert findings(resources, rule) == []


def test_every_rule_has_both_kinds_of_example():
    # A move needs two templates: see test_check.py.
    assert set(HAZARDS) == set(SAFE) == set(RULES) - {"policy-move"}


def test_severity_follows_the_consequence():
    def severity(rule, resources):
        [found] = findings(resources, rule)
        return found.severity

    tokens = {"MetadataOptions": {"HttpTokens": "required"}}
    assert severity("metadata-without-token", web(bash(f"curl {ID}"))) == "warning"
    assert severity("metadata-without-token", web(bash(f"curl {ID}"), None, tokens)) == "error"
    assert severity("bashism-under-sh", web("#!/bin/sh\nsource a\n")) == "warning"
    assert severity("bashism-under-sh", web("#!/bin/sh\nyum update\nsource a\n")) == "note"
    assert severity("init-from-api", group(CALLS_INIT)) == "note"
    assert severity("init-from-api", group(CALLS_INIT, MaxSize=50)) == "warning"
    assert severity("roll-drops-capacity", group(roll={"MinInstancesInService": 4})) == "error"


def test_parameters_override_defaults():
    resources = group(roll={"MinInstancesInService": 2}, MaxSize={"Ref": "Max"})
    declared = {"Max": {"Type": "Number", "Default": 2}}
    assert findings(resources, "roll-drops-capacity", Parameters=declared)
    assert not findings(resources, "roll-drops-capacity", {"Max": "3"}, Parameters=declared)


def test_a_resource_that_defaults_switch_off_is_checked_until_the_parameters_are_known():
    resources = web(bash("work"), waits=None, Condition="On")
    sections = {
        "Parameters": {"Use": {"Type": "String", "Default": "no"}},
        "Conditions": {"On": {"Fn::Equals": [{"Ref": "Use"}, "yes"]}},
    }
    assert findings(resources, "bootstrap-not-awaited", **sections)
    assert not findings(resources, "bootstrap-not-awaited", {}, **sections)


def test_a_secret_parameter_is_never_quoted():
    resources = web(waits={"ResourceSignal": {"Timeout": {"Ref": "Key"}}})
    declared = {"Key": {"Type": "String", "NoEcho": True}}
    assert not findings(resources, "timeout-limit", {"Key": "hunter2"}, Parameters=declared)


@pytest.mark.parametrize("holder", ["Launch", "Web", None])
def test_suppression_covers_only_the_rule_it_names(holder):
    resources, sections = group(bash(f"curl {ID}", SIGNAL, flags="-e")), {}
    owner = resources[holder] if holder else sections
    owner["Metadata"] = {"phasegate": {"ignore": ["metadata-without-token"]}}
    assert not findings(resources, "metadata-without-token", **sections)
    assert findings(resources, "failure-not-signalled", **sections)


def test_lines_point_into_scripts_and_loops():
    text = f"""\
Transform: AWS::LanguageExtensions
Resources:
  Fn::ForEach::Hosts:
    - Name
    - [A, B]
    - Host${{Name}}:
        Type: AWS::EC2::Instance
        Properties:
          UserData:
            Fn::Base64: !Join
              - ""
              - - |
                  #!/bin/sh

                  curl {ID}
                - "source a\\n"
"""
    found = {(it.rule, it.resource, it.line) for it in find_hazards(parse_template(text))}
    lines = {"bootstrap-not-awaited": 6, "metadata-without-token": 15, "bashism-under-sh": 16}
    assert found == {(rule, host, lines[rule]) for rule in lines for host in ("HostA", "HostB")}
