"""The templates of a drawn project."""

from phasegate.blueprints.cfn.data import Json
from phasegate.simulator.histories.design import Design

_TEXT = {"Type": "String"}
_SECRET = {"Type": "String", "NoEcho": True}
_TAGS_ITSELF = "#!/bin/bash -e\nstart-app\naws ec2 create-tags --tags Key=phasegate:signal\n"
_SIGNALS_WHEN_HEALTHY = (
    "#!/bin/bash -e\nstart-app\naws elbv2 wait target-in-service\n"
    "cfn-signal -e $? --stack ${AWS::StackName} --resource Group\n"
)
_ELB_CHECKS = {"HealthCheckType": "ELB", "HealthCheckGracePeriod": 3600}


def resource(kind: str, **properties: object) -> Json:
    return {"Type": f"AWS::{kind}", "Properties": properties}


def _ref(name: str) -> Json:
    return {"Ref": name}


def value() -> Json:
    """A parameter `Value`, kept in SSM and given back as an output."""
    return {
        "Parameters": {"Value": _TEXT},
        "Resources": {"Setting": resource("SSM::Parameter", Type="String", Value=_ref("Value"))},
        "Outputs": {"Value": {"Value": _ref("Value")}},
    }


def database(design: Design) -> Json:
    parameters: Json = {"Image": _TEXT}
    resources = {"Server": resource("EC2::Instance", ImageId=_ref("Image"))}
    outputs: Json = {"Address": {"Value": {"Fn::GetAtt": ["Server", "PrivateIp"]}}}
    if design.table != "none":
        name = {"Fn::Sub": f"${{AWS::StackName}}-{design.table}"}
        resources["Table"] = resource("DynamoDB::Table", TableName=name)
    if design.password != "none":
        parameters["Password"] = _SECRET
        resources["Login"] = resource("SecretsManager::SecretTargetAttachment", Id=_ref("Password"))
        outputs["Url"] = {"Value": {"Fn::Sub": "db://app:${Password}@db"}}
    return {"Parameters": parameters, "Resources": resources, "Outputs": outputs}


def web(design: Design, parameters: list[str]) -> Json:
    """Every parameter goes into what the group launches, so a new value means a roll."""
    launch: Json = {"ImageId": _ref("Image"), "InstanceType": "t3.micro"}
    if tags := [{"Key": name, "Value": _ref(name)} for name in parameters if name != "Image"]:
        launch["TagSpecifications"] = [{"ResourceType": "instance", "Tags": tags}]
    if not design.bootstrap:
        signals = design.roll in ("signalling policy", "thrifty policy", "replacing policy")
        script = _SIGNALS_WHEN_HEALTHY if signals else _TAGS_ITSELF
        launch["UserData"] = {"Fn::Base64": {"Fn::Sub": script}}
    group = resource(
        "AutoScaling::AutoScalingGroup",
        MinSize=design.size,
        MaxSize=_maximum(design),
        **({"DesiredCapacity": design.size} if design.fixed_capacity else {}),
        AvailabilityZones={"Fn::GetAZs": ""},
        **({} if design.roll == "hasty refresh policy" else _ELB_CHECKS),
        TargetGroupARNs=[_ref("Targets")],
        LaunchTemplate=_latest_of("Launch"),
    )
    is_open = "Url" in parameters and design.password == "passed on openly"
    hidden = () if is_open else ("Url",)
    return {
        "Parameters": {name: _SECRET if name in hidden else _TEXT for name in parameters},
        "Outputs": {"Echo": {"Value": _ref("Url" if is_open else "Image")}},
        "Resources": {
            "Launch": resource("EC2::LaunchTemplate", LaunchTemplateData=launch),
            "Targets": resource("ElasticLoadBalancingV2::TargetGroup", Port=80),
            "Balancer": resource("ElasticLoadBalancingV2::LoadBalancer"),
            "Listener": _listener("Targets"),
            "Group": group | {"DependsOn": "Listener"} | _policies(design),
            **_scheduled_actions(design),
            **_hooks(design),
            **_workers(design),
        },
    }


def _workers(design: Design) -> Json:
    if design.workers == "none":
        return {}
    launch = {"ImageId": _ref("Image"), "UserData": {"Fn::Base64": {"Fn::Sub": _TAGS_ITSELF}}}
    group = resource(
        "AutoScaling::AutoScalingGroup",
        MinSize=2,
        MaxSize=2,
        AvailabilityZones={"Fn::GetAZs": ""},
        TargetGroupARNs=[_ref("WorkersTargets")],
        LaunchTemplate=_latest_of("WorkersLaunch"),
    )
    needs = ["WorkersListener", "Group"] if design.workers == "after" else ["WorkersListener"]
    return {
        "WorkersTargets": resource("ElasticLoadBalancingV2::TargetGroup", Port=80),
        "WorkersListener": _listener("WorkersTargets"),
        "WorkersLaunch": resource("EC2::LaunchTemplate", LaunchTemplateData=launch),
        "Workers": group | {"DependsOn": needs},
    }


def _listener(targets: str) -> Json:
    forward = {"Type": "forward", "TargetGroupArn": _ref(targets)}
    return resource(
        "ElasticLoadBalancingV2::Listener",
        LoadBalancerArn=_ref("Balancer"),
        DefaultActions=[forward],
    )


def _latest_of(name: str) -> Json:
    version = {"Fn::GetAtt": [name, "LatestVersionNumber"]}
    return {"LaunchTemplateId": _ref(name), "Version": version}


def _maximum(design: Design) -> int:
    """CloudFormation's roll needs room to grow. phasegate's makes its own."""
    return design.size + (2 if design.roll.endswith("policy") else 1)


def _policies(design: Design) -> Json:
    policies: Json = {"UpdatePolicy": _update_policy(design)}
    if design.schedule == "hourly, left alone":
        ignores = {"IgnoreUnmodifiedGroupSizeProperties": True}
        policies["UpdatePolicy"]["AutoScalingScheduledAction"] = ignores
    if design.roll == "replacing policy":
        policies["CreationPolicy"] = {"ResourceSignal": {"Count": design.size, "Timeout": "PT15M"}}
    return {key: policy for key, policy in policies.items() if policy}


def _update_policy(design: Design) -> Json:
    waits = {"MaxBatchSize": 2, "WaitOnResourceSignals": True, "PauseTime": "PT15M"}
    match design.roll:
        case "signalling policy" | "supervised policy":
            return {"AutoScalingRollingUpdate": waits | {"MinInstancesInService": design.size}}
        case "thrifty policy":
            return {"AutoScalingRollingUpdate": waits | {"MinInstancesInService": design.size - 1}}
        case "careless policy" | "policy taken over":
            return {"AutoScalingRollingUpdate": {"MaxBatchSize": 2, "PauseTime": "PT2S"}}
        case "replacing policy":
            return {"AutoScalingReplacingUpdate": {"WillReplace": True}}
        case "refresh policy":
            doubling = {"MaxHealthyPercentage": 200, "InstanceWarmup": 60}
            return {"AutoScalingInstanceRefresh": {"Strategy": "Rolling", "Preferences": doubling}}
        case "hasty refresh policy":
            return {"AutoScalingInstanceRefresh": {"Strategy": "Rolling"}}
        case "root volume policy":
            in_turn = {"MinHealthyPercentage": 50, "MaxHealthyPercentage": 100}
            refresh = {"Strategy": "ReplaceRootVolume", "Preferences": in_turn}
            return {"AutoScalingInstanceRefresh": refresh}
    return {}


def _scheduled_actions(design: Design) -> Json:
    def action(minute: int, size: int, maximum: int) -> Json:
        return resource(
            "AutoScaling::ScheduledAction",
            AutoScalingGroupName=_ref("Group"),
            Recurrence=f"{minute} * * * *",
            MinSize=size,
            MaxSize=maximum,
            DesiredCapacity=size,
        )

    if design.schedule == "none":
        return {}
    largest = _maximum(design)
    return {"Busy": action(0, largest + 1, largest + 3), "Calm": action(30, design.size, largest)}


def _hooks(design: Design) -> Json:
    # With a launch hook a hasty refresh is only warned of, and the hook here ends too soon.
    if design.hook == "none" or design.roll == "hasty refresh policy":
        return {}
    transition = {"launch": "LAUNCHING", "termination": "TERMINATING"}[design.hook]
    hook = resource(
        "AutoScaling::LifecycleHook",
        AutoScalingGroupName=_ref("Group"),
        LifecycleTransition=f"autoscaling:EC2_INSTANCE_{transition}",
    )
    return {"Hook": hook}


def _policy(action: str, *queues: str) -> Json:
    statement = {"Effect": "Deny", "Principal": "*", "Action": f"sqs:{action}"}
    return resource(
        "SQS::QueuePolicy",
        Queues=list(map(_ref, queues)),
        PolicyDocument={"Statement": [statement]},
    )


def queues(design: Design) -> Json:
    """The queues A and B. B's policy may be in another stack."""
    layouts = {
        "one for both": {"First": _policy("PurgeQueue", "A", "B")},
        "renamed": {"Second": _policy("DeleteQueue", "A", "B")},
        "split": {"First": _policy("PurgeQueue", "A"), "Second": _policy("DeleteQueue", "B")},
        "swapped": {"First": _policy("PurgeQueue", "B"), "Second": _policy("DeleteQueue", "A")},
    }
    policies = layouts.get(design.policies, {"First": _policy("PurgeQueue", "A")})
    return {
        "Resources": {"A": resource("SQS::Queue"), "B": resource("SQS::Queue"), **policies},
        "Outputs": {"B": {"Value": _ref("B")}},
    }


def policy_holder(action: str | None) -> Json:
    """A stack that is given a queue's URL, and has its policy if there is an `action`."""
    resources = {"Setting": resource("SSM::Parameter", Type="String", Value=_ref("Queue"))}
    if action:
        resources["Policy"] = _policy(action, "Queue")
    return {"Parameters": {"Queue": _TEXT}, "Resources": resources}
