"""What `runs --prune`, `--prune`, `--only` and `--force` do to the cloud and to the journal."""

import json
import subprocess
import sys
from contextlib import contextmanager

import pytest

from phasegate.cli.main import run
from phasegate.cli.session import CommandSession
from phasegate.tasks.control.waits import Stop
from phasegate.tasks.run import options
from phasegate.tasks.run.host import Host
from support.site import eventually
from support.stacks import TABLE, chain, value, values


@pytest.fixture
def cli(site, monkeypatch, capsys):
    """Runs phasegate in virtual time, with no terminal and without Prefect."""

    @contextmanager
    def open_session(*, yes, as_json):
        yield CommandSession(Host(), Stop(), yes=yes, as_json=as_json)

    begin = options.Options.__init__
    place = {"endpoint": site.options().endpoint, "home": site.home}
    monkeypatch.setattr(
        options.Options, "__init__", lambda *given, **named: begin(*given, **named | place)
    )
    monkeypatch.setattr("phasegate.cli.session.open_session", open_session)
    monkeypatch.chdir(site.folder)

    def cli(line, status=0):
        capsys.readouterr()
        ran = subprocess.CompletedProcess(line, run(line.split()), *capsys.readouterr())
        assert ran.returncode == status, ran.stdout + ran.stderr
        return ran

    return cli


@pytest.fixture
def refusal(site, cli):
    """What a command says as it ends with status 2, having changed nothing."""

    def everything():
        files = (file for file in site.home.rglob("*") if file.is_file())
        journal = {file: file.read_bytes() for file in files if "locks.json" not in file.name}
        return journal, site.operations(), site.pending_change_sets()

    def refusal(line):
        before = everything()
        said = cli(line, status=2).stderr
        assert everything() == before and "Traceback" not in said
        return " ".join(said.replace("│", " ").split())

    return refusal


def live(site):
    return sorted(one["StackName"][4:] for one in site.cloudformation.describe_stacks()["Stacks"])


def deploy_versions(site, *versions):
    ids = []
    for version in versions:
        site.blueprint({"a": value(version)})
        ids.append(site.deployed().id)
    return ids


def stored_runs(site):
    return sorted(file.stem for file in site.home.rglob("runs/[0-9]*.json"))


def test_runs_prune_keeps_the_newest_and_what_a_rollback_needs(site, cli):
    ids = deploy_versions(site, "v1", "v2", "v3", "v3", "v3")
    assert cli("runs --prune --keep 4 --yes").stdout == "Deleted 1 run.\n"
    assert stored_runs(site) == ids[1:]
    pruned = json.loads(cli("runs --prune --keep 1 --yes --json").stdout)
    assert (pruned, stored_runs(site)) == ({"pruned": [ids[1], ids[3]]}, [ids[2], ids[4]])
    cli("rollback --yes")
    assert values(site, "a") == ["v2"]


def test_runs_prune_keeps_fifty_unless_told(site, cli):
    ids = deploy_versions(site, *["v1"] * 50, "v2")
    cli("runs --prune --yes")
    assert stored_runs(site) == ids[1:]


def test_runs_prune_asks_nothing_if_there_is_nothing_to_delete(site, cli):
    ids = deploy_versions(site, "v1", "v2")
    assert (cli("runs --prune").stdout, stored_runs(site)) == ("Deleted 0 runs.\n", ids)


def test_runs_prune_spares_the_other_environment(site, cli):
    site.blueprint({"a": value("x")}, environments={"prod": {}, "staging": {}})
    ids = [site.deployed(env=env).id for _ in range(3) for env in ("prod", "staging")]
    cli("runs --env staging --prune --keep 1 --yes")
    assert set(ids) - set(stored_runs(site)) == {ids[3]}


@pytest.mark.parametrize("agrees", [True, False])
def test_runs_prune_asks_on_a_terminal(site, cli, monkeypatch, agrees):
    ids, asked = deploy_versions(site, "v1", "v2"), []
    monkeypatch.setattr(sys.stdin, "isatty", lambda: True)
    monkeypatch.setattr("phasegate.cli.prompts.ask", lambda text, _: asked.append(text) or agrees)
    cli("runs --prune --keep 1", status=0 if agrees else 2)
    assert asked == [f"Delete 1 run for good, up to {ids[0]}?"]
    assert stored_runs(site) == (ids[1:] if agrees else ids)


def test_runs_prune_is_locked_out_by_a_deploy(site, cli):
    ids = deploy_versions(site, "v1", "v2")
    site.blueprint({"a": value("v3")})
    with site.box.hold("Thing", during="update"):
        deploy = site.start()
        eventually(lambda: site.state_of("a") == "UPDATE_IN_PROGRESS")
        assert "app-a is locked by" in cli("runs --prune --keep 1 --yes", status=3).stderr
    assert [*ids, deploy.outcome.result().id] == stored_runs(site)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--prune --keep 0 --yes", ["--keep", '"0"', "Must be >= 1"]),
        ("--prune --keep -3 --yes", ["--keep", '"-3"', "Must be >= 1"]),
        ("--prune --keep few --yes", ["--keep", '"few"', "int"]),
        ("--keep 1 --yes", ["--keep: ", "only for --prune", "Add --prune", "--limit"]),
        ("--prune --keep 1", ["--prune: ", "delete 2 runs", "no terminal", "Pass --yes"]),
    ],
)
def test_runs_refuses(site, refusal, flags, words):
    deploy_versions(site, "v1", "v2", "v3")
    said = refusal(f"runs {flags}")
    assert [one for one in words if one not in said] == [], said


@pytest.fixture
def dropped(site):
    """The blueprint no longer names b."""
    site.blueprint({"a": value("x"), "b": value("x")})
    site.deployed()
    site.blueprint({"a": value("x")})


@pytest.mark.parametrize(
    ("line", "left"),
    [
        ("deploy --yes", ["a", "b"]),
        ("deploy --prune --yes", ["a"]),
        ("deploy --prune --only a --yes", ["a", "b"]),
        ("deploy --prune --only b --yes", ["a"]),
        ("destroy --yes", ["b"]),
        ("destroy --prune --yes", []),
        ("destroy --only b --yes", ["a"]),
    ],
)
def test_a_dropped_stack_is_deleted_only_when_asked_for(site, cli, dropped, line, left):
    cli(line)
    assert live(site) == left


@pytest.mark.parametrize(("flags", "action"), [("", "keep"), ("--prune", "delete")])
def test_plan_shows_a_prune_and_makes_none(site, cli, dropped, flags, action):
    steps = json.loads(cli(f"plan --json {flags}").stdout)["steps"]
    assert [(one["stack"], one["action"]) for one in steps][1:] == [("app-b", action)]
    assert live(site) == ["a", "b"]


@pytest.mark.parametrize("line", ["deploy --prune", "destroy --prune", "rollback --force"])
def test_no_flag_stands_in_for_consent(refusal, dropped, line):
    assert "There is no terminal to ask on. Pass --yes" in refusal(line)


@pytest.mark.parametrize("verb", ["deploy", "destroy"])
def test_yes_does_not_prune_data(site, cli, refusal, verb):
    site.blueprint({"a": value("x"), "data": {"template": TABLE}})
    site.deployed()
    site.blueprint({"a": value("x")})
    said = refusal(f"{verb} --prune --yes")
    assert "step data: Table" in said and "--allow-data-loss data.Table" in said
    cli(f"{verb} --prune --yes --allow-data-loss data.Table")
    assert site.stack("data") is None


def test_only_limits_a_plan_and_a_deploy(site, cli):
    site.blueprint({name: value("v1") for name in "abc"})
    site.deployed()
    site.blueprint({name: value("v2") for name in "abc"})
    steps = json.loads(cli("plan --only a --only c --json").stdout)["steps"]
    assert [one["action"] for one in steps] == ["update", "skip", "update"]
    cli("deploy --only a --only c --yes")
    assert values(site) == ["v2", "v1", "v2"]


@pytest.mark.parametrize("verb", ["plan", "deploy", "destroy"])
def test_only_refuses_an_unknown_step(site, refusal, verb):
    site.blueprint({"web": value("v1")})
    site.deployed()
    site.blueprint({"web": value("v2")})
    said = refusal(f"{verb} --only web --only webb --yes")
    assert "--only: There is no step 'webb' in this environment. Did you mean 'web'?" in said


def test_only_refuses_a_step_whose_upstream_is_not_deployed(site, refusal):
    site.blueprint(chain("v1"))
    said = refusal("deploy --only b --yes")
    assert "step b: It comes after a, which is not deployed. Add `--only a`." in said


def test_only_force_rolls_back_over_someone_elses_change(site, cli, refusal):
    deploy_versions(site, "v1", "v2")
    hotfix = [{"ParameterKey": "Value", "ParameterValue": "hotfix"}]
    site.cloudformation.update_stack(StackName="app-a", UsePreviousTemplate=True, Parameters=hotfix)
    eventually(lambda: site.state_of("a") == "UPDATE_COMPLETE" and values(site, "a") == ["hotfix"])
    said = refusal("rollback --yes")
    assert "step a: Someone else has changed app-a" in said and "--force" in said
    cli("rollback --force --yes")
    assert values(site, "a") == ["v1"]
