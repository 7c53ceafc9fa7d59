"""A blueprint with `environments` is served once for each, and a caller cannot leave its own."""

import json
import subprocess
import sys

import pytest
from prefect.settings import PREFECT_API_URL, temporary_settings

from phasegate.blueprints.problems import InputError
from phasegate.cli.main import run
from phasegate.deployments.forms import parameter_schema
from phasegate.deployments.offers import deployed_offer, read_offers
from phasegate.flows.hosting import names
from support.caller import Caller, patiently
from support.servers import phasegate_serve
from support.site import Site
from support.stacks import value

SHOP = """\
inputs:
  size: {type: integer}
  role: {default: deploy}
environments:
  staging:
  prod: {inputs: {size: 8}}
steps:
  web: {template: any.yaml, parameters: {Size: "${{ inputs.size }}"}}
"""
ROLE = "role_arn: 'arn:aws:iam::111111111111:role/${{ inputs.role }}'"
SCHEDULE = "rehearsal: {schedule: {cron: '0 6 * * 1'}, inputs: {size: 1}"


def test_each_environment_is_an_offer(project):
    path = project.blueprint(SHOP)
    staging, prod = read_offers([path], {})
    assert (staging.name, prod.name) == ("shop-staging", "shop-prod")
    assert [one.name for one in read_offers([path], {}, "prod")] == ["shop-prod"]
    assert (staging.required("deploy"), prod.required("deploy")) == (["size"], [])
    assert "size" not in parameter_schema(prod, "deploy")["properties"]["inputs"]["properties"]
    assert staging.blueprint_for("deploy", {"size": 3}).steps["web"].stack == "shop-staging-web"


@pytest.mark.parametrize("command", ["deploy", "rollback", "rehearse"])
def test_a_caller_cannot_override_the_entry(project, command):
    (prod,) = read_offers([project.blueprint(SHOP)], {}, "prod")
    assert prod.blueprint_for(command, {}).inputs["size"] == 8
    with pytest.raises(InputError, match="'size' is fixed"):
        prod.blueprint_for(command, {"size": 1})


def test_an_entry_cannot_leave_its_role_to_callers(project):
    path = project.blueprint(SHOP.replace("prod: {", f"prod: {{{ROLE}, "))
    with pytest.raises(InputError, match="In prod: The input 'role' lets callers choose a role"):
        read_offers([path], {})
    assert read_offers([path], {}, "staging")
    path = project.blueprint(
        SHOP.replace("prod: {inputs: {", f"prod: {{{ROLE}, inputs: {{role: r, ")
    )
    assert read_offers([path], {})


def test_one_environment_has_the_schedule(project):
    path = project.blueprint(f"{SHOP}{SCHEDULE}, environment: prod}}")
    assert [bool(one.schedule) for one in read_offers([path], {})] == [False, True]
    path = project.blueprint(f"{SHOP}{SCHEDULE}}}")
    assert read_offers([path], {}, "staging")[0].schedule
    with pytest.raises(InputError, match="does not say which environment"):
        read_offers([path], {})


def test_a_name_cannot_stand_for_two_deployments(project):
    other = project.write("other.yaml", "version: 1\nname: shop-prod\nsteps: {a: {}}")
    with pytest.raises(InputError, match="is named 'shop-prod' too"):
        read_offers([project.blueprint(SHOP), other], {})


@pytest.mark.parametrize("labels", [{}, {names.ENVIRONMENT: "gone"}])
def test_a_deployment_never_guesses_its_environment(project, labels):
    with pytest.raises(InputError, match="environments have changed"):
        deployed_offer(project.blueprint(SHOP), labels | {names.FIXED_INPUTS: "{}"})


@pytest.fixture(scope="module")
def served(tmp_path_factory, prefect_server):
    with Site(tmp_path_factory.mktemp("served")) as site:
        ask = {"when": "${{ environment.name == 'prod' }}", "ready": [{"approval": "Ship it?"}]}
        site.blueprint(
            {
                "a": value("${{ inputs.size }}"),
                "shared": value("v", stack="app-shared"),
                "ask": ask,
            },
            inputs={"size": {"default": "1"}},
            environments={"staging": None, "prod": {"inputs": {"size": "8"}}},
        )
        with phasegate_serve(site, PREFECT_API_URL=prefect_server):
            yield site, Caller(prefect_server)


@pytest.fixture
def call(served, monkeypatch, capsys):
    """Runs a command that only talks to Prefect, in this process."""
    site, api = served
    monkeypatch.chdir(site.folder)

    def call(*arguments):
        with temporary_settings({PREFECT_API_URL: api.url}):
            return subprocess.CompletedProcess(arguments, run(arguments), *capsys.readouterr())

    return call


@pytest.mark.timeout(600)
def test_a_trigger_that_cannot_be_placed_starts_nothing(served, call):
    _, api = served
    for words, said in (
        ("app", "Pass --env NAME. Choose from: prod, staging."),
        ("app --env prd", "Did you mean 'prod'?"),
        ("app --env prod -i size=1", "'size' is fixed"),
    ):
        ran = call("trigger", *words.split())
        assert ran.returncode == 2 and said in ran.stderr
    assert api.request_run("app-prod", {"size": "1"}).status_code == 409
    assert api.runs("app-prod") == []


@pytest.mark.timeout(600)
def test_environments_that_share_a_stack_take_turns(served, call):
    site, api = served
    prod = json.loads(call("trigger", "--env", "prod", "--json").stdout)["flow_run"]
    api.paused(prod)
    staging = api.start("app-staging", {"size": "2"})
    patiently(lambda: "Waiting for the earlier run" in api.log(staging))
    assert "app in prod, step ask" in call("approve", "--env", "prod").stdout
    assert call("approve", "app", "--env", "staging").returncode == 2
    assert call("approve", "app-prod").returncode == 0
    assert [api.ended(one)["state_type"] for one in (prod, staging)] == ["COMPLETED"] * 2
    assert [site.parameters(step)["Value"] for step in ("prod-a", "staging-a")] == ["8", "2"]
    told = api.events(prod, "succeeded").values()
    assert {(one["blueprint"], one["environment"]) for one in told} == {("app", "prod")}
    assert "app-prod-deploy-plan" in api.artifacts(prod)


@pytest.mark.timeout(600)
def test_a_python_flow_takes_the_environment(served):
    site, api = served
    code = "from phasegate.flows import deploy; deploy('.', {'size': '3'}, env='staging')"
    environment = site.environment(PREFECT_API_URL=api.url)
    subprocess.run([sys.executable, "-c", code], cwd=site.folder, env=environment, check=True)
    assert site.parameters("staging-a")["Value"] == "3"
