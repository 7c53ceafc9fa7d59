"""`phasegate simulate`, as a user runs it."""

import json
import os
import shutil
import subprocess

import pytest
import yaml

from phasegate.cli.main import run
from phasegate.sandbox import Scenario
from phasegate.simulator.conditions import realistic
from support import fleets
from support.artifacts import write_three_deep
from support.paths import ROOT
from support.site import PHASEGATE, Site

# CloudFormation takes InService for healthy, and goes on to the next instance at once.
NAIVE = {"AutoScalingRollingUpdate": {"MinInstancesInService": 1, "MaxBatchSize": 1}}
NEW_IMAGE = ["-i", f"image={fleets.NEW}", "--from-input", f"image={fleets.OLD}"]
TABLE = {"Type": "AWS::DynamoDB::Table", "Properties": {"TableName": {"Ref": "Name"}}}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A Site with no sandbox, for writing files."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", os.environ | {"PHASEGATE_HOME": str(tmp_path / "state")})
    return Site(tmp_path, box="none")


@pytest.fixture
def simulate(folder, capsys):
    def simulate(*arguments):
        capsys.readouterr()
        status = run(["simulate", *arguments])
        return subprocess.CompletedProcess(arguments, status, *capsys.readouterr())

    return simulate


def group_behind_a_classic_balancer(policy):
    checks = {"HealthCheckType": "ELB", "HealthCheckGracePeriod": 0}
    template = fleets.template(
        2, "classic", script=fleets.PLAIN, MaxSize=3, policy=policy, **checks
    )
    thresholds = {"HealthyThreshold": 3, "UnhealthyThreshold": 10, "Interval": 30}
    template["Resources"]["Classic"]["Properties"]["HealthCheck"] = thresholds
    return template


def test_a_naive_update_policy_is_an_outage_that_replays(folder, simulate):
    fleets.write(folder, group_behind_a_classic_balancer(NAIVE))
    ran = simulate(*NEW_IMAGE, "--runs", "3", "--json")
    told = json.loads(ran.stdout)
    assert ran.returncode == 1
    assert [one["seed"] for one in told["runs"]] == [0, 1, 2, 3]
    assert told["runs"][0]["state"] == "succeeded"
    assert told["runs"][0]["serving"] == [
        {"group": "Group of app-web", "before": 2, "lowest": 0, "removed": False}
    ]
    first, *_, last = told["violations"]
    assert (first["seed"], first["invariant"]) == (0, "capacity")
    assert "1 shipped it unnoticed" in ran.stderr
    assert "0 of 2 undisturbed" in ran.stderr and "--runs 0" in ran.stderr

    again = json.loads(simulate(*NEW_IMAGE, *last["replay"].split(), "--json").stdout)
    assert again["runs"][1] == told["runs"][last["seed"]] and last in again["violations"]


def test_the_same_group_with_a_rollout_loses_nothing(folder, simulate):
    fleets.write(folder, group_behind_a_classic_balancer(None), {})
    ran = simulate(*NEW_IMAGE, "--runs", "6", "--json")
    told = json.loads(ran.stdout)
    assert (ran.returncode, told["violations"]) == (0, [])
    assert {one["serving"][0]["lowest"] for one in told["runs"]} == {2}
    stories = " ".join(line for one in told["runs"] for line in one["events"])
    assert all(word in stories for word in ("image that fails", "flaky API", "killed at"))
    assert told["runs"][1]["state"] == "failed"
    # Each of two batches boots, configures and turns healthy in 270 s. The last drain takes 300 s.
    assert 840 < told["runs"][0]["seconds"] < 840 * 1.15


def test_from_another_blueprint_that_lacks_a_new_input(folder, simulate):
    fleets.write(folder, group_behind_a_classic_balancer(NAIVE))
    naive = folder.path.read_text().replace("web.yaml", "naive.yaml")
    folder.write("naive.yaml", (folder.folder / "web.yaml").read_text())
    folder.write("old.yaml", naive.replace("inputs:", "inputs:\n  env: {}"))
    fleets.write(folder, group_behind_a_classic_balancer(None), {})
    folder.write(
        "blueprint.yaml",
        folder.path.read_text().replace("inputs:", "inputs:\n  env: {}\n  note: {}"),
    )
    inputs = ["-i", "env=prod", "-i", "note=hello", "-i", f"image={fleets.NEW}"]
    ran = simulate("--from", "old.yaml", *inputs, "--runs", "0")
    assert ran.returncode == 0
    assert "It changes app-web" in ran.stdout and "2 of 2 undisturbed" in ran.stdout


def test_it_needs_no_account_runs_no_command_and_says_what_it_left_out(folder):
    gates = [
        {"command": ["touch", "ran"]},
        {"http": "http://127.0.0.1:9/"},
        {"approval": "Go?"},
        {"bake": {"duration": "PT1H", "alarms": ["shop-5xx"]}},
    ]
    template = {
        "Parameters": {"Name": {"Type": "String", "NoEcho": True}},
        "Resources": {"Table": TABLE},
    }
    step = {"template": template, "parameters": {"Name": {"secret": "env:NAME"}}, "ready": gates}
    folder.blueprint({"db": step}, state="s3://no-such-bucket/state")
    before = set(folder.folder.iterdir())
    settings = {
        "AWS_PROFILE": "missing",
        "PREFECT_API_URL": "http://127.0.0.1:9/api",
        "NAME": "a-real-secret",
    }
    ran = subprocess.run(
        [PHASEGATE, "simulate", "--runs", "2"],
        env=os.environ | settings,
        capture_output=True,
        text=True,
    )
    assert ran.returncode == 0, ran.stderr
    assert set(folder.folder.iterdir()) == before
    assert "The change takes 1 h" in ran.stdout and "3/3" in ran.stderr
    left_out = ran.stdout.partition("Not modelled")[2]
    for named in ("command touch", "GET http", "approval", "shop-5xx", "env:NAME", "DynamoDB"):
        assert named in left_out
    assert "a-real-secret" not in ran.stdout + ran.stderr


def test_an_input_that_names_the_stacks_holds_for_the_earlier_state_too(folder, simulate):
    fleets.write(folder, fleets.template(2), {}, step={"stack": "web-${{ inputs.env }}"})
    text = folder.path.read_text().replace("inputs:", "inputs:\n  env: {default: staging}")
    folder.write("blueprint.yaml", text)
    ran = simulate("-i", "env=prod", *NEW_IMAGE, "--runs", "0")
    assert "Group of web-prod: 2 of 2" in ran.stdout and "staging" not in ran.stdout


@pytest.mark.parametrize(("successor", "status"), [("Fleet", 1), (None, 0)])
def test_a_group_that_is_renamed_is_an_outage_and_one_that_is_removed_is_named(
    folder, simulate, successor, status
):
    template = fleets.template(3)
    folder.write("first.yaml", template)
    group = template["Resources"].pop("Group")
    template["Resources"] |= {successor: group} if successor else {}
    fleets.write(folder, template)
    folder.write("old.yaml", folder.path.read_text().replace("web.yaml", "first.yaml"))
    ran = simulate("--from", "old.yaml", "--runs", "0")
    assert ran.returncode == status
    assert "Group of app-web: 0 of 3 undisturbed. The change removes it." in ran.stdout
    assert ("fell to 0 serving of 3" in ran.stdout) == bool(successor)


def test_a_large_template_travels_through_its_named_bucket(folder, simulate):
    template = {
        "Metadata": {"Padding": "x" * 60_000},
        "Resources": {"Q": {"Type": "AWS::SQS::Queue"}},
    }
    folder.blueprint(
        {"a": {"template": template, "template_bucket": "ours", "region": "eu-west-1"}}
    )
    assert "It changes app-a" in simulate("--runs", "0").stdout


def test_packaged_code_survives_kills_and_faults(folder, simulate):
    write_three_deep(folder)
    shutil.copytree(folder.folder, earlier := folder.folder.with_name("earlier-code"))
    folder.write("parts/inner/src/main.py", "VERSION = 2\n")
    result = simulate("--from", str(earlier), "--runs", "12")
    assert result.returncode == 0 and "It changes app-a" in result.stdout, result


def test_a_no_echo_value_that_is_also_in_a_name_is_no_leak(folder, simulate):
    template = {
        "Parameters": {"Name": {"Type": "String", "NoEcho": True}},
        "Resources": {"T": TABLE},
    }
    step = {"template": template, "stack": "production-db", "parameters": {"Name": "production"}}
    folder.blueprint({"db": step})
    assert simulate("--runs", "0").returncode == 0


def write_a_table(folder):
    template = {"Parameters": {"Name": {"Type": "String"}}, "Resources": {"Table": TABLE}}
    step = {"template": template, "parameters": {"Name": "${{ inputs.name }}"}}
    folder.blueprint({"db": step}, inputs={"name": {"default": "new"}})


def test_a_change_that_deploy_would_refuse_is_refused(folder, simulate):
    write_a_table(folder)
    ran = simulate("--from-input", "name=old")
    assert ran.returncode == 2 and "--allow-data-loss" in ran.stderr
    assert (
        simulate("--from-input", "name=old", "--allow-data-loss", "db", "--runs", "2").returncode
        == 0
    )


def test_a_scenario_sets_times_and_faults_for_the_change_alone(folder, simulate):
    write_a_table(folder)
    faults = [{"kind": "resource", "resource": "Table", "reason": "Quota"}]
    folder.write("slow.yaml", {"resource_time": {"Table": "PT2H"}, "faults": faults})
    ran = simulate(
        "--from-input",
        "name=old",
        "--allow-data-loss",
        "db",
        "--scenario",
        "slow.yaml",
        "--runs",
        "0",
    )
    assert (
        "Even undisturbed, the change ends failed after 2 h" in ran.stdout and "Quota" in ran.stdout
    )


def test_an_earlier_state_that_cannot_be_made_is_named(folder, simulate):
    queue = {"Type": "AWS::SQS::Queue", "Properties": {"QueueName": {"Fn::ImportValue": "theirs"}}}
    folder.blueprint({"a": {"template": {"Resources": {"Queue": queue}}}})
    ran = simulate("--from", ".")
    assert (
        ran.returncode == 2 and "No export named theirs" in ran.stderr and "existing" in ran.stderr
    )
    folder.write("account.yaml", {"existing": {"exports": {"theirs": "jobs"}}})
    ran = simulate("--from", ".", "--scenario", "account.yaml", "--runs", "2")
    assert ran.returncode == 0 and "changes no stack" in ran.stdout


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        (["--from", "missing.yaml"], "no such file"),
        (["--from-input", "nam=old"], "'nam' was given"),
        (["--from-input", "old"], "--from-input"),
        (["--runs", "-1"], "--runs"),
        (["--runs", "10001"], "--runs"),
        (["--scenario", "blueprint.yaml"], "Unknown key"),
    ],
)
def test_bad_input_is_refused(folder, simulate, arguments, told):
    write_a_table(folder)
    ran = simulate(*arguments)
    assert ran.returncode == 2 and told in ran.stderr


def test_the_manual_states_the_times_that_are_used():
    manual, used = (ROOT / "docs" / "simulate.md").read_text(), realistic()
    stated = manual.partition("```yaml\n")[2].partition("```")[0]
    assert Scenario.model_validate(yaml.safe_load(stated)) == used
