"""The blueprints from which the golden files were made.

Add to them freely, but change none: the golden files depend on every byte. For the same reason they
use none of the templates that other tests share.
"""

import json

import yaml

OLD, NEW, BAD = "ami-0000000000000001d", "ami-00000000000000e30", "ami-0bad0000000000000"
IMAGE = "${{ inputs.image }}"
SCRIPTS = {
    "boot.sh": "install app\n",
    "configure.sh": "#!/bin/bash\nstart app\n\n\n",
    "boot.ps1": "Install-App\n",
    "configure.ps1": "Start-App\n",
    "large.sh": "".join(f"echo line {number}\n" for number in range(1200)),
    "large.ps1": "".join(f"Write-Host {number}\n" for number in range(1200)),
}
LINUX = {"boot": "boot.sh", "configure": "configure.sh"}
WINDOWS = {"boot": "boot.ps1", "configure": "configure.ps1"}
NO_VALUE = {"Ref": "AWS::NoValue"}
# An alarm that does not exist fails a bake at once.
FAILING_GATE = {"bake": {"duration": 0, "alarms": ["no-such-alarm"]}}
_V2 = "ElasticLoadBalancingV2::"


def write(folder, steps, **top):
    """A step's template is a mapping, which is written as YAML, or the text of its file."""
    folder.mkdir(parents=True, exist_ok=True)
    files, written = dict(SCRIPTS), {}
    for name, step in steps.items():
        written[name] = dict(step)
        if body := step.get("template"):
            text = body if isinstance(body, str) else _as_yaml(body)
            file = written[name]["template"] = name + (".json" if text[0] == "{" else ".yaml")
            files[file] = text
    usual = {
        "version": 1,
        "name": "app",
        "inputs": {"image": {"default": OLD}},
        "defaults": {"capabilities": ["CAPABILITY_IAM"]},
    }
    files["blueprint.yaml"] = _as_yaml(usual | top | {"steps": written})
    for file, text in files.items():
        (folder / file).write_bytes(text.encode())


def _as_yaml(data):
    return yaml.safe_dump(json.loads(json.dumps(data)), sort_keys=False, width=1000)


def ref(name):
    return {"Ref": name}


def resource(kind, attributes=None, **properties):
    return {"Type": f"AWS::{kind}", **(attributes or {}), "Properties": properties}


def template(resources, **sections):
    """It has the parameter Image, and gives it as an output. `On` is a condition."""
    parameters = {
        "Image": {"Type": "String", "Default": OLD},
        "Switch": {"Type": "String", "Default": "true"},
    }
    return {
        "Parameters": parameters | sections.pop("Parameters", {}),
        "Conditions": {"On": {"Fn::Equals": [ref("Switch"), "true"]}},
        "Resources": resources,
        "Outputs": {"Image": {"Value": ref("Image")}} | sections.pop("Outputs", {}),
    }


def step(resources, **keys):
    return {"template": template(resources), **keys}


def setting():
    return {"Setting": resource("SSM::Parameter", Type="String", Value=ref("Image"))}


def server(attributes=None, name="Server", **properties):
    return {name: resource("EC2::Instance", attributes, **{"ImageId": ref("Image")} | properties)}


def launch_template(**data):
    data = {"ImageId": ref("Image"), "InstanceType": "t3.micro"} | data
    return {"Launch": resource("EC2::LaunchTemplate", LaunchTemplateData=data)}


LATEST = {
    "LaunchTemplateId": ref("Launch"),
    "Version": {"Fn::GetAtt": ["Launch", "LatestVersionNumber"]},
}


def group(attributes=None, source="template", launch=None, **properties):
    """`Group`, with two instances, and `Launch`: a `template`, `configuration` or `mixed` one."""
    own = {"MinSize": 2, "MaxSize": 4, "AvailabilityZones": ["us-east-1a"]}
    resources = launch_template(**launch or {})
    if source == "configuration":
        data = resources["Launch"]["Properties"]["LaunchTemplateData"]
        resources = {"Launch": resource("AutoScaling::LaunchConfiguration", **data)}
        own["LaunchConfigurationName"] = ref("Launch")
    elif source == "mixed":
        own["MixedInstancesPolicy"] = {"LaunchTemplate": {"LaunchTemplateSpecification": LATEST}}
    else:
        own["LaunchTemplate"] = LATEST
    return resources | {
        "Group": resource("AutoScaling::AutoScalingGroup", attributes, **own | properties)
    }


def balancer(listener_attributes=None):
    forward = [{"Type": "forward", "TargetGroupArn": ref("Targets")}]
    return {
        "Balancer": resource(f"{_V2}LoadBalancer", Subnets=["subnet-1", "subnet-2"]),
        "Targets": resource(f"{_V2}TargetGroup", Port=80),
        "Listener": resource(
            f"{_V2}Listener",
            listener_attributes,
            LoadBalancerArn=ref("Balancer"),
            DefaultActions=forward,
        ),
    }


def classic_balancer():
    return {"Classic": resource("ElasticLoadBalancing::LoadBalancer", Listeners=[])}


def balanced_group(attributes=None, **settings):
    attributes = {"DependsOn": "Listener"} | (attributes or {})
    return balancer() | group(attributes, TargetGroupARNs=[ref("Targets")], **settings)


def user_data(script):
    return {"UserData": {"Fn::Base64": {"Fn::Sub": script}}}


def rolling(**settings):
    return {"AutoScalingRollingUpdate": {"MinInstancesInService": 2} | settings}


REFRESH = {
    "AutoScalingInstanceRefresh": {
        "Strategy": "Rolling",
        "Preferences": {"MinHealthyPercentage": 100, "MaxHealthyPercentage": 150},
    }
}
# This script tells phasegate how it fared, by the tag that the manual names.
TAGGING = user_data(
    "#!/bin/bash -e\n"
    "trap '[ $? = 0 ] && s=SUCCESS || s=FAILURE; aws ec2 create-tags --region ${AWS::Region} "
    '--resources "$(cat /var/lib/cloud/data/instance-id)" '
    "--tags Key=phasegate:signal,Value=$s' EXIT\n"
    "systemctl start app\n"
)


def tiers():
    """A server that is replaced with its image, and a group that needs the server's address."""
    env = {
        "DB_HOST": "${{ steps.db.resources.Server.PrivateIp }}",
        "PASSWORD": {"secret": "ssm:/app/password"},
    }
    return {
        "db": step(
            server(),
            parameters={"Image": IMAGE},
            bootstrap={"Server": LINUX | {"on_change": "replace"}},
        ),
        "web": step(
            balanced_group(),
            parameters={"Image": IMAGE},
            bootstrap={"Group": LINUX | {"env": env, "wait_for_health": True}},
            rollout={"Group": {"batches": ["100%"]}},
        ),
    }


def roll(rollout=None, **settings):
    """A group with a hand-written script, which phasegate rolls."""
    rollout = {"Group": {"signal": True, "batches": ["100%"]} | (rollout or {})}
    resources = balanced_group(launch=TAGGING, **settings)
    return {"web": step(resources, parameters={"Image": IMAGE}, rollout=rollout)}


def cloudformation_roll(policy=None):
    """A group with generated bootstrap, which CloudFormation rolls."""
    resources = balanced_group({"UpdatePolicy": policy or rolling(MaxBatchSize=2)})
    bootstrap = {"Group": LINUX | {"wait_for_health": True}}
    keys = {"parameters": {"Image": IMAGE}, "bootstrap": bootstrap, "rollout": {"Group": {}}}
    return {"web": step(resources, **keys)}


def policy_for_another_partition():
    """A group with generated bootstrap, whose UpdatePolicy holds only in GovCloud."""
    policy = {"Fn::If": ["GovCloud", rolling(), NO_VALUE]}
    bootstrap = {"Group": LINUX | {"env": {"IMAGE": IMAGE}}}
    web = step(group({"UpdatePolicy": policy}), parameters={"Image": IMAGE}, bootstrap=bootstrap)
    web["template"]["Conditions"]["GovCloud"] = {
        "Fn::Equals": [ref("AWS::Partition"), "aws-us-gov"]
    }
    return {"web": web}


def every_model():
    """A roll whose blueprint has each kind of section, since each is part of a run's fingerprint.

    No test gets as far as its gates between batches.
    """
    gates = [
        {"resource": "Group"},
        {"target_health": {"group": "Targets", "minimum": 1}},
        {"instance_health": "elsewhere"},
        {"queue": {"name": "jobs", "max_depth": 0}},
        {"bake": {"duration": "PT1S", "alarms": ["errors"]}},
        {"http": "http://127.0.0.1:9/health"},
        {"command": {"run": ["true"]}},
        {"approval": "Go on?"},
    ]
    env = {"MODE": "live", "PASSWORD": {"secret": "ssm:/app/password"}}
    return {
        "config": step(setting(), parameters={"Image": IMAGE}, tags={"team": "shop"}),
        "web": step(
            balanced_group(),
            parameters={"Image": "${{ steps.config.outputs.Image }}"},
            bootstrap={"Group": LINUX | {"env": env}},
            rollout={"Group": {"batches": [1, "50%"], "between": gates}},
        ),
    }


def queue_policy(word, *queues):
    """Its one action names it."""
    statement = {"Effect": "Deny", "Principal": "*", "Action": [f"sqs:{word}"]}
    return resource(
        "SQS::QueuePolicy", Queues=list(map(ref, queues)), PolicyDocument={"Statement": [statement]}
    )


SHARED = {"First": queue_policy("Old", "A", "B")}
SPLIT = {"First": queue_policy("Old", "A"), "Second": queue_policy("New", "B")}
RENAMED = {"Second": queue_policy("New", "A", "B")}


def queues(policies, *, named=True, **keys):
    """The queues A and B, which are named a and b, under these policies."""
    resources = {name: {"Type": "AWS::SQS::Queue"} for name in "AB"}
    if named:
        resources = {name: resource("SQS::Queue", QueueName=name.lower()) for name in "AB"}
    return {"queues": {"template": {"Resources": resources | policies}, **keys}}
