"""What is deployed, written out for each tool, and how soon it could possibly be ready."""

import json
import random
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, Literal

Json = dict[str, Any]
RolledBy = Literal["batches", "rolling update", "instance refresh"]

RESOURCE_SECONDS = 0.2
_TAGS_ITSELF = "aws ec2 create-tags --resources $id --tags Key=phasegate:signal,Value=SUCCESS"
_SIGNALS_WHEN_HEALTHY = (
    "aws elbv2 wait target-in-service\ncfn-signal -e 0 --stack ${AWS::StackName} --resource Group"
)


@dataclass(frozen=True)
class Workload:
    # Steps of a blueprint, with each `template` still a mapping.
    steps: dict[str, Json]
    scenario: Json
    limit: float = 0.0
    scripts: dict[str, str] = field(default_factory=dict)
    # For a promotion: each environment's account and region, and the blueprint's `waves`.
    places: dict[str, tuple[str, str]] = field(default_factory=dict)
    waves: list[Json] = field(default_factory=list)

    @property
    def stacks(self) -> int:
        return len(self.steps) * (len(self.places) or 1)

    def write(self, folder: Path) -> None:
        steps = {}
        for name, step in self.steps.items():
            _save(folder / "templates" / f"{name}.json", step["template"])
            steps[name] = step | {"template": f"templates/{name}.json"}
            sceptre = {
                "stack_name": f"bench-{name}",
                "template": {"path": f"{name}.json"},
                "dependencies": [f"all/{earlier}.yaml" for earlier in step.get("after", [])],
            }
            _save(folder / "config" / "all" / f"{name}.yaml", sceptre)
        self._write_assembly(folder / "cdk.out")
        _save(folder / "config" / "config.yaml", {"project_code": "bench", "region": "us-east-1"})
        blueprint: Json = {"version": 1, "name": "bench", "steps": steps}
        if self.waves:
            blueprint["waves"] = self.waves
            blueprint["environments"] = {
                name: {"role_arn": f"arn:aws:iam::{account}:role/deploy", "region": region}
                for name, (account, region) in self.places.items()
            }
        _save(folder / "blueprint.yaml", blueprint)
        for name, text in self.scripts.items():
            (folder / name).write_text(text)

    def _write_assembly(self, folder: Path) -> None:
        """What `cdk synth` would leave for stacks that need no bootstrap stack."""
        artifacts = {}
        for name, step in self.steps.items():
            _save(folder / f"{name}.json", step["template"])
            artifacts[name] = {
                "type": "aws:cloudformation:stack",
                "environment": "aws://unknown-account/unknown-region",
                "properties": {"templateFile": f"{name}.json", "stackName": f"bench-{name}"},
                "dependencies": step.get("after", []),
            }
        _save(folder / "manifest.json", {"version": "36.0.0", "artifacts": artifacts})


def _save(path: Path, document: Json) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document, indent=1))


def _resource(kind: str, **properties: Any) -> Json:
    return {"Type": f"AWS::{kind}", "Properties": properties}


def _user_data(script: str) -> Json:
    return {"Fn::Base64": {"Fn::Sub": f"#!/bin/sh\n{script}\n"}}


_PLAIN = {"Resources": {"Thing": _resource("EC2::VPC", CidrBlock="10.0.0.0/16")}}


def tiers(*, bootstrap: bool, boot: int = 30, configure: int = 3, size: int = 0) -> Workload:
    """Four chained tiers. Each is one instance, or with `size` a group."""
    count = 4
    steps: dict[str, Json] = {}
    for tier in range(count):
        below = [f"tier{tier - 1}"] if tier else []
        server = _resource("EC2::Instance", ImageId="ami-0123456789abcdef0")
        step: Json = {"template": {"Resources": {"Server": server}}}
        if size:
            launch = _resource("EC2::LaunchTemplate", LaunchTemplateData=server["Properties"])
            step["template"]["Resources"] = {"Launch": launch, "Server": _group(size, size)}
        if bootstrap:
            scripts = {"boot": "boot.sh", "configure": "start.sh", "configure_after": below}
            step |= {"bootstrap": {"Server": scripts}, "capabilities": ["CAPABILITY_IAM"]}
        else:
            signal = "cfn-signal -e 0 --stack ${AWS::StackName} --resource Server"
            server["Properties"]["UserData"] = _user_data(signal)
            server["CreationPolicy"] = {"ResourceSignal": {"Timeout": "PT10M"}}
            step["after"] = below
        steps[f"tier{tier}"] = step
    scenario = {
        "instances": {"default": {"boot": boot, "configure": configure, "real_pauses": True}}
    }
    scripts_text = dict.fromkeys(("boot.sh", "start.sh"), "#!/bin/sh\ntrue\n")
    return Workload(steps, scenario, boot + count * configure, scripts_text)


def uneven_graph() -> Workload:
    """Thirty stacks of very different lengths, scaled to a critical path of 60 s."""
    chance = random.Random(1)
    steps: dict[str, Json] = {}
    lengths: dict[str, float] = {}
    ends: dict[str, float] = {}
    for number in range(30):
        name = f"s{number:02}"
        after = chance.sample(sorted(steps), min(number // 5, chance.randint(1, 2)))
        lengths[name] = chance.choice([2, 3, 5, 8, 13, 21])
        ends[name] = lengths[name] + max((ends[earlier] for earlier in after), default=0)
        steps[name] = {"template": _PLAIN, "after": after}
    scale = 60 / max(ends.values())
    times = {f"bench-{name}": round(length * scale, 3) for name, length in lengths.items()}
    return Workload(steps, {"resource_time": times}, 60)


def many(count: int, *, layers: int = 1, throttle: float | None = None) -> Workload:
    width = count // layers
    steps: dict[str, Json] = {
        f"s{number}": {"template": _PLAIN, "after": [f"s{number - width}"] * (number >= width)}
        for number in range(count)
    }
    return Workload(steps, {"throttle": {"cloudformation": throttle}} if throttle else {})


def promotion() -> Workload:
    """Fifty environments in four waves. Each has two layers of five stacks, and then bakes."""
    stack, bake, sizes = 30, 60, (1, 4, 15, 30)
    regions = ("us-east-1", "us-west-2", "eu-west-1", "ap-southeast-2", "sa-east-1")
    places = {
        f"cell{number}": (str(number % 5 + 1) * 12, regions[number // 5 % 5])
        for number in range(sum(sizes))
    }
    names = iter(places)
    waves = [{"environments": list(islice(names, one)), "ready": [{"bake": bake}]} for one in sizes]
    limit = len(sizes) * (2 * stack + bake)
    steps = many(10, layers=2).steps
    return Workload(steps, {"resource_time": stack}, limit, places=places, waves=waves)


def _group(size: int, maximum: int, **more: Any) -> Json:
    version = {"Fn::GetAtt": ["Launch", "LatestVersionNumber"]}
    return _resource(
        "AutoScaling::AutoScalingGroup",
        MinSize=size,
        MaxSize=maximum,
        AvailabilityZones=["us-east-1a", "us-east-1b"],
        LaunchTemplate={"LaunchTemplateId": {"Ref": "Launch"}, "Version": version},
        **more,
    )


@dataclass(frozen=True)
class Fleet:
    """A group behind a load balancer, with its instances' times in seconds."""

    size: int
    batches: int = 10
    boot: float = 8
    configure: float = 1
    healthy_after: float = 1
    drain: float = 0

    @property
    def limit(self) -> float:
        return self.batches * (self.boot + self.configure + self.healthy_after) + self.drain

    def versions(self, by: RolledBy = "batches") -> list[Workload]:
        """The first is created, and the second is rolled out."""
        return [self._with(f"ami-{digit * 17}", by) for digit in "12"]

    def _with(self, image: str, by: RolledBy) -> Workload:
        batch = self.size // self.batches
        script = _SIGNALS_WHEN_HEALTHY if by == "rolling update" else _TAGS_ITSELF
        checks = {"HealthCheckType": "ELB", "HealthCheckGracePeriod": 3600}
        room = (self.size, {}) if by == "batches" else (self.size + batch, checks)
        group = _group(self.size, room[0], TargetGroupARNs=[{"Ref": "Targets"}], **room[1])
        resources = {
            "Launch": _resource(
                "EC2::LaunchTemplate",
                LaunchTemplateData={"ImageId": image, "UserData": _user_data(script)},
            ),
            "Balancer": _resource("ElasticLoadBalancingV2::LoadBalancer"),
            "Targets": _resource("ElasticLoadBalancingV2::TargetGroup", Port=80, Protocol="HTTP"),
            "Listener": _resource(
                "ElasticLoadBalancingV2::Listener",
                LoadBalancerArn={"Ref": "Balancer"},
                Port=80,
                DefaultActions=[{"Type": "forward", "TargetGroupArn": {"Ref": "Targets"}}],
            ),
            "Group": group,
        }
        step: Json = {"template": {"Resources": resources}, "ready": [{"target_health": "Targets"}]}
        if by == "batches":
            step["rollout"] = {"Group": {"batches": [batch], "signal": True}}
        else:
            group["UpdatePolicy"], step["timeout"] = self._policy(by, batch), "PT6H"
        times = {key: getattr(self, key) for key in ("boot", "configure", "healthy_after", "drain")}
        return Workload({"web": step}, {"instances": {"default": times}}, self.limit)

    def _policy(self, by: RolledBy, batch: int) -> Json:
        """Each keeps the whole size serving, and adds one batch at a time."""
        if by == "rolling update":
            sizes = {"MinInstancesInService": self.size, "MaxBatchSize": batch}
            waiting = {"WaitOnResourceSignals": True, "PauseTime": "PT15M"}
            return {"AutoScalingRollingUpdate": sizes | waiting}
        shares = {"MinHealthyPercentage": 100, "MaxHealthyPercentage": 100 + 100 // self.batches}
        preferences = shares | {"InstanceWarmup": 0}
        return {"AutoScalingInstanceRefresh": {"Strategy": "Rolling", "Preferences": preferences}}
