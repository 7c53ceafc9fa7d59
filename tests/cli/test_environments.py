"""--env on the commands that read a blueprint, and the flags that only set an option."""

import json
import os
import subprocess
from contextlib import nullcontext
from importlib import import_module
from unittest.mock import Mock

import pytest
from rich.text import Text

from phasegate.blueprints.language.loader import load
from phasegate.blueprints.rehearsal.copy import make_copy
from phasegate.blueprints.rehearsal.loader import load_with_rehearsal_inputs
from phasegate.blueprints.suggested_commands import environment_in, naming_environment
from phasegate.cli.commands.simulate import _read_earlier
from phasegate.cli.main import run
from phasegate.cli.suggestions import with_env_flag
from support.stacks import value

SHOP = """\
inputs:
  size: {type: integer, default: 2}
environments:
  staging:
  prod: {region: eu-west-1, account: "111111111111", inputs: {size: 8}}
steps:
  web: {template: any.yaml, parameters: {Size: "${{ inputs.size }}"}}
  cdn: {template: any.yaml, when: "${{ environment.name == 'prod' }}"}
"""
NEED_ONE = "plan deploy rollback recover destroy unlock runs report rehearse render graph"
NEED_ONE += " iam simulate"


@pytest.fixture
def cli(project, monkeypatch, capsys):
    monkeypatch.setattr(os, "environ", os.environ | {"PHASEGATE_HOME": str(project.folder / "s")})
    project.blueprint(SHOP)

    def cli(*arguments):
        capsys.readouterr()
        return subprocess.CompletedProcess(arguments, run(arguments), *capsys.readouterr())

    return cli


@pytest.mark.parametrize("name", [*NEED_ONE.split(), "status --drift", "trigger"])
def test_a_command_needs_one_environment(cli, name):
    ran = cli(*name.split())
    assert ran.returncode == 2 and "Pass --env NAME. Choose from: prod, staging." in ran.stderr


@pytest.mark.parametrize(
    "words",
    [*NEED_ONE.split(), "status", "trigger", "validate", "check", "serve", "register --pool p"],
)
def test_a_command_refuses_an_unknown_environment(cli, words):
    ran = cli(*words.split(), "--env", "prd")
    assert ran.returncode == 2 and "Did you mean 'prod'?" in ran.stderr


def test_validate_covers_every_environment(cli, project):
    assert cli("validate").stdout.splitlines() == [
        "blueprint.yaml is valid in staging: 1 step, 1 stack. Skipped: cdn.",
        "blueprint.yaml is valid in prod: 2 steps, 2 stacks.",
    ]
    document = json.loads(cli("validate", "--json").stdout)
    assert document["environments"]["staging"] == {"missing_inputs": [], "skipped": ["cdn"]}
    project.blueprint(SHOP.replace("size: 8", "size: 10"))
    assert cli("validate", "--env", "staging").returncode == 0
    project.blueprint(SHOP.replace("size: 8", "size: 10") + "  end: {after: [nowhere]}")
    for command in ("validate", "check"):
        ran = cli(command, "blueprint.yaml")
        in_prod, in_all = ran.stderr.splitlines()
        assert ran.returncode == 2 and in_prod.startswith("blueprint.yaml:9: In prod: ")
        assert in_all.startswith("blueprint.yaml:11: There is no step 'nowhere'.")


def policy_template(name):
    policy = "{Type: AWS::SQS::QueuePolicy, Properties: {Queues: [url], PolicyDocument: {}}}"
    return "Resources:\n" + "".join(f"  {one}: {policy}\n" for one in name.split())


def test_check_says_where_a_hazard_is(cli, project):
    project.write("two.yaml", policy_template("A B"))
    project.write("any.yaml", "Parameters: {Size: {Type: Number}}\nResources: {A: {Type: X}}")
    project.blueprint(SHOP.replace("cdn: {template: any.yaml", "cdn: {template: two.yaml"))

    def findings(*more):
        return json.loads(cli("check", "blueprint.yaml", "--json", *more).stdout)["findings"]

    assert {(one["rule"], one["message"][:9]) for one in findings()} == {
        ("policy-conflict", "In prod: ")
    }
    assert findings("--env", "staging") == []
    assert "only a blueprint has environments" in cli("check", "two.yaml", "--env", "a").stderr


@pytest.mark.parametrize("older", ["", "environments: {staging: , prod: }"])
@pytest.mark.parametrize("more", [[], ["--env", "prod"]])
def test_check_compares_each_environment_with_its_own_past(cli, project, older, more):
    for file, name, head in (
        ("old", "A", older),
        ("new", "B", "environments: {staging: , prod: }"),
    ):
        policy = policy_template(name).replace("AWS::SQS::QueuePolicy", "AWS::SNS::TopicPolicy")
        project.write(f"{file}.t.yaml", policy.replace("Queues", "Topics"))
        body = f"version: 1\nname: shop\n{head}\nsteps: {{a: {{template: {file}.t.yaml}}}}"
        project.write(f"{file}.yaml", body)
    ran = cli("check", "new.yaml", "--against", "old.yaml", "--json", *more)
    assert [one["rule"] for one in json.loads(ran.stdout)["findings"]] == ["policy-move"]


def test_the_file_commands_show_one_environment(cli):
    sent = json.loads(cli("render", "--env", "prod", "--json").stdout)["steps"]["web"]
    assert (sent["stack"], sent["parameters"]) == ("shop-prod-web", {"Size": "8"})
    assert "is skipped in staging" in cli("render", "--env", "staging", "--step", "cdn").stderr
    assert "cdn" not in cli("graph", "--env", "staging").stdout
    policy = cli("iam", "--env", "prod").stdout
    assert "eu-west-1:*:stack/shop-prod-web/*" in policy and "staging" not in policy


@pytest.mark.parametrize(
    ("words", "options"),
    [
        ("deploy --only web --only cdn --prune", {"only": ["web", "cdn"], "prune": True}),
        ("deploy", {"only": (), "prune": False}),
        ("destroy --prune", {"prune": True}),
        ("rollback --force", {"force": True}),
        ("rollback", {"force": False}),
    ],
)
def test_a_flag_reaches_the_options(cli, monkeypatch, words, options):
    session = Mock(**{"finish.return_value": 0})
    opened = Mock(return_value=nullcontext(session))
    monkeypatch.setattr("phasegate.cli.session.open_session", opened)
    assert cli(*words.split(), "--env", "prod").returncode == 0
    assert session.run.call_args.args[1].environment == "prod"
    assert options.items() <= session.run.call_args.kwargs.items()


def test_the_flags_of_plan_reach_the_options(cli, monkeypatch):
    planner = Mock(**{"return_value.document.return_value": {}})
    monkeypatch.setattr(import_module("phasegate.flows.commands.plan"), "plan", planner)
    cli("plan", "--env", "prod", "--only", "web", "--prune", "--json")
    options = planner.call_args.args[1]
    assert (options.only, options.prune) == (["web"], True)


def test_a_suggested_command_names_the_environment(project):
    said = "Run `phasegate destroy --only a`, `phasegate runs` or `phasegate approve x`."
    named = (
        "Run `phasegate destroy --only a --env prod`, `phasegate runs --env prod` "
        "or `phasegate approve x`."
    )
    assert naming_environment(said, "prod") == naming_environment(named, "prod") == named
    (line,) = with_env_flag([Text(said)], project.load(SHOP, environment="prod"))
    assert line.plain == named
    (line,) = with_env_flag([Text(said)], project.load("environments: {a: }\nsteps: {b: {}}"))
    assert line.plain == said
    assert environment_in(["plan", "--env=a"]) == environment_in(["plan", "--env", "a"]) == "a"


def test_a_failed_runs_message_names_the_environment(site):
    steps = {"a": value("v"), "b": {"after": ["a"], "ready": [{"approval": "Well?"}]}}
    site.blueprint(steps, environments={"staging": None, "prod": None})
    assert "`phasegate rollback --env prod`" in site.deploy(env="prod").message
    assert site.state_of("prod-a") == "CREATE_COMPLETE" and not site.stack("staging-a")


def test_the_earlier_state_is_in_the_same_environment(project):
    body = SHOP.replace("inputs:\n", "inputs:\n  cell: {default: a}\n", 1)
    path = project.blueprint(body.replace("web: {", "web: {stack: 'w-${{ inputs.cell }}', "))
    given = {"cell": "b", "size": "9"}
    change = load(path, given, environment="prod")
    earlier = _read_earlier(path, {}, given, change)
    assert (earlier.environment, earlier.inputs) == ("prod", {"cell": "b", "size": 8})
    plain = project.write("old.yaml", "version: 1\nname: shop\nsteps: {web: {template: any.yaml}}")
    assert _read_earlier(plain, {}, given, change).steps["web"].stack == "shop-web"


def test_a_rehearsal_has_a_default_environment(project):
    role = "role_arn: 'arn:aws:iam::222222222222:role/r'"
    path = project.blueprint(f"{SHOP}rehearsal: {{environment: prod, inputs: {{size: 1}}, {role}}}")
    rehearsed = load_with_rehearsal_inputs(path)
    assert (rehearsed.environment, rehearsed.inputs) == ("prod", {"size": 1})
    assert make_copy(rehearsed, "abc123").account is None
    assert load_with_rehearsal_inputs(path, environment="staging").environment == "staging"
    wrong = f"{SHOP}rehearsal: {{environment: prd}}"
    assert ":11: There is no environment 'prd'" in project.problem(wrong, environment="staging")
