"""What a user writes: the `rollout` entry, the signal's one line, and the example."""

import json
import subprocess

import pytest

from phasegate.blueprints.hazards.steps import blueprint_hazards
from phasegate.blueprints.language.loader import load
from phasegate.blueprints.problems import InputError
from phasegate.cli.demos import EXAMPLES
from phasegate.tasks.iam.rollouts import statements
from support import fleets
from support.paths import ROOT
from support.tools import system_program

ROLLED = {"policy": fleets.rolling(1, 1)}
WEIGHTS = {"LaunchTemplate": {"Overrides": [{"InstanceType": "c5.large", "WeightedCapacity": 2}]}}


@pytest.mark.parametrize(
    ("rollout", "group", "told"),
    [
        ({"batches": [0]}, {}, "'0' is not a size"),
        ({"batches": [1, "150%"]}, {}, "'150%' is not a size"),
        ({"batches": ["half"]}, {}, "'half' is not a size"),
        ({"batches": []}, {}, "batches"),
        ({"max_unavailable": -1}, {}, "'-1' is not a size"),
        ({"min_successful_percent": 0}, {}, "min_successful_percent"),
        ({"batches": [1]}, ROLLED, "'batches' would have no effect"),
        ({"between": [{"approval": "Go?"}]}, ROLLED, "cannot be paused"),
        ({}, {"MixedInstancesPolicy": WEIGHTS}, "count weights"),
    ],
)
def test_mistakes_are_told_with_their_line(site, rollout, group, told):
    fleets.write(site, fleets.template(**group), rollout)
    with pytest.raises(InputError, match=told) as refused:
        load(site.path)
    assert refused.value.problems[0].line


def test_short_forms(site):
    fleets.write(site, fleets.template(), {"batches": "25 %", "min_successful_percent": "80%"})
    rollout = load(site.path).steps["web"].rollout["Group"]
    assert (rollout.sizes, rollout.min_successful_percent) == (["25%"], 80)
    fleets.write(site, fleets.template(), step={"rollout": {"Group": None}})
    assert load(site.path).steps["web"].rollout["Group"].sizes == ["1", "25%"]


@pytest.mark.parametrize(("command", "signal"), [("true", "SUCCESS"), ("false", "FAILURE")])
def test_the_documented_line_reports_how_the_script_ended(command, signal):
    manual = (ROOT / "docs" / "rollouts.md").read_text()
    (line,) = [text.strip() for text in manual.splitlines() if text.strip().startswith("trap ")]
    assert line in (EXAMPLES / "rollout" / "web.yaml").read_text()
    stand_ins = 'aws() { echo "$@"; }; cat() { echo i-1; }'
    script = f"{stand_ins}\n{line.replace('${AWS::Region}', 'eu-west-1')}\n{command}\n:"
    ran = subprocess.run([system_program("bash"), "-ec", script], capture_output=True, text=True)
    assert ran.stdout.split()[-3:] == ["i-1", "--tags", f"Key=phasegate:signal,Value={signal}"]


@pytest.mark.parametrize(
    "group",
    [{"source": "configuration"}, ROLLED | {"MaxSize": 2}],
    ids=["by phasegate", "by CloudFormation"],
)
def test_the_permissions_cover_every_call_of_a_roll(site, group):
    prefixes = {"elb": "elasticloadbalancing", "elbv2": "elasticloadbalancing"}
    template = fleets.template(1, "both", script=fleets.PLAIN, HealthCheckType="ELB", **group)
    fleets.start(site, template, {})
    site.deployed({"image": fleets.NEW})
    granted = statements(load(site.path), "web", partition="aws", account="*", region="*")
    made = {
        f"{prefixes.get(call.service, call.service)}:{call.action}"
        for call in site.calls()
        if call.service not in ("cloudformation", "sts") or call.action == "SignalResource"
    }
    assert len(made) >= 5
    assert made <= {action for one in granted for action in one["Action"]}


def test_the_example_has_no_hazards():
    assert blueprint_hazards(load(EXAMPLES / "rollout")) == []


def test_the_demo_catches_a_bad_image_at_the_canary(site, prefect_server):
    ran = site.command("demo", "rollout", "--json", PREFECT_API_URL=prefect_server)
    assert ran.returncode == 0, ran.stderr
    told = json.loads(ran.stdout)
    assert (told["lowest_serving"], told["bad_launches"]) == (4, 1)
    assert told["running"] == [fleets.NEW] * 4
