"""The runs whose journals are kept. Between them they use every field and every kind of note."""

import json
import signal
from functools import partial

from support.released import interruptions, samples
from support.released.interruptions import EXECUTE, SURGE, TERMINATE, update_with
from support.released.samples import (
    IMAGE,
    LINUX,
    NEW,
    group,
    queue_policy,
    ref,
    resource,
    server,
    setting,
    step,
    template,
)
from support.released.traces import stored_releases

_RETAINED = {"DeletionPolicy": "Retain"}


def resumed_then_rolled_back(program, site):
    """A server is replaced beneath a stack that uses its address, and then a gate fails."""
    existing = {"secure_parameters": {"/app/password": "not-a-real-password"}}
    site.scenario(existing=existing)
    role = f"arn:aws:iam::{site.box.account}:role/"
    hidden = {"Password": {"Type": "String", "NoEcho": True}, "Id": {"Type": "String"}}
    accented = {"Description": "Café"} | template(setting(), Parameters=hidden)
    inside = {"env": {"SETTING": "${{ steps.db.resources.Setting.Value }}"}}
    steps = {
        "db": step(
            setting() | server(), parameters={"Image": IMAGE}, bootstrap={"Server": LINUX | inside}
        ),
        "user": {
            "template": json.dumps(accented, ensure_ascii=False),
            "parameters": {
                "Image": "${{ steps.db.resources.Server.PrivateIp }}",
                "Id": "${{ steps.db.resources.Server.id }}",
                "Password": {"secret": "ssm:/app/password"},
            },
            "tags": {"team": "shop"},
            "role_arn": f"{role}deployer",
            "service_role": f"{role}cloudformation",
        },
    }
    samples.write(site.folder, steps)
    program.deploy(site)
    steps["user"]["ready"] = [samples.FAILING_GATE]
    samples.write(site.folder, steps, on_failure="rollback")
    program.deploy_until_killed(site, [EXECUTE], image=NEW)
    program.deploy(site, "rolled_back", image=NEW)


def values_out_of_date(program, site):
    """A server keeps its old script though its release is lost, and a group rolls for its values.

    The rollback gives the group a new generation, since the earlier one's values have changed.
    """
    for image, script in ((samples.OLD, "boot.sh"), (NEW, "configure.sh")):
        env = {"SERVER": "${{ steps.db.resources.Server.PrivateIp }}"}
        steps = {
            "db": step(server(), parameters={"Image": IMAGE}),
            "kept": step(server(), bootstrap={"Server": {"boot": script}}),
            "web": step(group(MinSize=1), bootstrap={"Group": LINUX | {"env": env}}),
        }
        samples.write(site.folder, steps)
        for name in stored_releases(site):
            if "app-kept" in name:
                site.box.client("ssm").delete_parameter(Name=name)
        program.deploy(site, image=image)
    assert program.start_engine(site, "rollback").document()["state"] == "rolled_back"


def failed(program, site):
    steps = {
        "bad": step(setting(), ready=[samples.FAILING_GATE]),
        "slow": {"ready": [{"bake": {"duration": "PT1M"}}]},
    }
    samples.write(site.folder, steps)
    program.deploy(site, "failed")


def recovered_then_destroyed(program, site):
    steps = {
        "db": step(server(_RETAINED), bootstrap={"Server": LINUX}),
        "config": step(setting(), protect=True),
    }
    samples.write(site.folder, steps)
    program.deploy(site)
    site.box.force_status("app-config", "UPDATE_ROLLBACK_FAILED")
    for command in ("recover", "destroy"):
        assert program.start_engine(site, command).document()["state"] == "succeeded"


def killed_as_a_policy_changes_stack(program, site):
    """The giver has let go of the queue, which has no policy, and the taker has not adopted it."""
    owner = {
        "Resources": {"A": resource("SQS::Queue", QueueName="a")},
        "Outputs": {"Url": {"Value": ref("A")}},
    }

    def write(holder):
        steps = {"owner": {"template": owner}}
        for name, after in (("giver", "owner"), ("taker", "giver")):
            policies = {"Policy": queue_policy(name, "Image")} if name == holder else {}
            steps[name] = step(
                setting() | policies,
                parameters={"Image": "${{ steps.owner.outputs.Url }}"},
                after=[after],
                queue_policies="detach-attach",
            )
        samples.write(site.folder, steps)

    write("giver")
    program.deploy(site)
    write("taker")
    program.deploy_until_killed(site, [EXECUTE, *update_with("app-taker")])


def rehearsals(program, site):
    """One is killed, the next sweeps it up, and the last misses its RTO and leaves a stack."""
    resources = setting() | {"Logs": resource("S3::Bucket", _RETAINED)}
    steps = {"a": step(resources, ready=[{"approval": "Go on?"}])}
    role = {"role_arn": f"arn:aws:iam::{site.box.account}:role/rehearser"}
    samples.write(site.folder, steps, rehearsal=role | {"rto": "PT5M"})
    job = program.start(site, "phasegate", "rehearse", "--yes", kill_after=[EXECUTE])
    job.output(-signal.SIGKILL)
    program.json(site, "rehearse", "--yes")
    site.scenario(faults=[{"kind": "resource", "resource": "Setting", "during": "delete"}])
    samples.write(site.folder, steps, rehearsal=role | {"rto": 0.001, "timeout": "PT5M"})
    program.json(site, "rehearse", "--yes", status=1)


JOURNALS = {
    "killed-in-a-roll": partial(interruptions.in_a_roll, calls=[SURGE, TERMINATE]),
    "killed-in-a-roll-without-surge": partial(
        interruptions.in_a_roll, calls=[TERMINATE], max_unavailable=1
    ),
    "killed-in-an-instance-refresh": partial(
        interruptions.in_cloudformations_roll, policy=samples.REFRESH
    ),
    "killed-in-a-migration": partial(
        interruptions.in_a_migration, calls=update_with("PhasegateReleasedQueues")
    ),
    "killed-as-a-policy-changes-stack": killed_as_a_policy_changes_stack,
    "killed-at-a-closed-gate": interruptions.at_a_closed_gate,
    "killed-as-a-roll-goes-back": interruptions.as_a_roll_goes_back,
    "killed-as-a-run-rolls-back": interruptions.as_a_run_rolls_back,
    "resumed-then-rolled-back": resumed_then_rolled_back,
    "values-out-of-date": values_out_of_date,
    "failed": failed,
    "recovered-then-destroyed": recovered_then_destroyed,
    "rehearsals": rehearsals,
}
