"""The installed command and the Python flows, as real processes against a real Prefect server."""

import base64
import json
import os
import signal
import sqlite3
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from support.site import eventually
from support.stacks import TABLE, VALUE, chain, value, values
from support.tools import system_program

pytestmark = pytest.mark.real_time
SECRET = "planted-7f3a9c-secret"


@pytest.fixture
def api(prefect_server):
    return {"PREFECT_API_URL": prefect_server}


def flow_runs(prefect_server, site):
    runs = httpx.post(f"{prefect_server}/flow_runs/filter", json={}).json()
    return [run for run in runs if run["name"].endswith(site.status().last_run.id)]


def test_read_only_commands_and_refusals(site):
    site.blueprint({"a": {"template": TABLE}})
    nowhere = {"PREFECT_API_URL": "http://127.0.0.1:9/api"}
    unasked = site.command("deploy", **nowhere)
    assert (unasked.returncode, site.operations()) == (2, [])
    assert "--yes" in unasked.stderr

    site.deployed()
    refused = site.command("destroy", "--yes", "--json", **nowhere)
    assert refused.returncode == 2
    assert "--allow-data-loss a.Table" in json.loads(refused.stdout)["problems"][0]["message"]

    script = """
import sys
from phasegate.cli.main import run
statuses = [run([command, "--json", "--yes"]) for command in ("validate", "plan", "status", "runs")]
sys.exit(f"{statuses} {'prefect' in sys.modules}")
"""
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=site.folder, env=site.environment(), capture_output=True
    )
    assert done.stderr.decode().strip().endswith("[0, 0, 0, 0] False")
    assert b'"status": "CREATE_COMPLETE"' in done.stdout
    assert b'"action": "unchanged"' in done.stdout


def test_a_real_sigkill_then_a_cancel_in_prefect_then_the_end(site, api, prefect_server):
    site.blueprint(chain("one"))
    with site.box.hold("Thing", stack="app-b") as hold:
        killed = site.spawn("deploy", "--yes", **api)
        hold.wait(240)
        killed.kill()
        killed.communicate()
        assert "interrupted" in site.command("status").stdout

        cancelled = site.spawn("deploy", "--yes", **api)
        next(line for line in cancelled.stderr if "Picked up the create of app-b" in line)
        newest = max(flow_runs(prefect_server, site), key=lambda run: run["created"])
        state = {"state": {"type": "CANCELLING"}, "force": True}
        url = f"{prefect_server}/flow_runs/{newest['id']}"
        eventually(lambda: httpx.post(f"{url}/set_state", json=state).is_success)
        said, _ = cancelled.communicate()
        assert cancelled.returncode == 1
        assert "cancelled in Prefect" in said
        assert httpx.get(url).json()["state_type"] == "CANCELLED"
        assert site.stack("c") is None

    done = site.command("deploy", "--yes", "--json", **api)
    result = json.loads(done.stdout)
    assert (done.returncode, result["attempts"]) == (0, 3)
    assert result["outputs"]["c"] == {"Value": "one"}
    assert result["critical_path"] == ["a", "b", "c"]
    assert values(site) == ["one"] * 3
    assert len(site.operations()) == 3


def servers_of(process):
    listing = subprocess.run(["pgrep", "-P", str(process.pid)], capture_output=True, text=True)
    return [int(pid) for pid in listing.stdout.split()]


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return state.stdout.strip()[:1] not in ("", "Z")


def test_the_embedded_server_ends_with_the_command_and_never_sees_a_secret(site):
    """One test, because each start of that server takes many seconds."""
    for name in ("pgrep", "ps"):
        system_program(name)
    hidden = VALUE | {"Parameters": {"Value": {"Type": "String", "NoEcho": True}}}
    site.box.client("ssm").put_parameter(Name="/pw", Value=SECRET, Type="SecureString")
    step = value({"secret": "ssm:/pw"}, template=hidden)  # it even leaks into an output
    site.blueprint({"a": step})
    said = []
    with site.box.hold("Thing") as hold:
        process = site.spawn("deploy", "--yes")
        hold.wait(300)
        [server] = servers_of(process)
        process.send_signal(signal.SIGTERM)
        said += process.communicate()
        assert process.returncode == 1
        assert "stopped by SIGTERM" in said[0]
        assert "with the same arguments to resume" in said[0]
        assert not is_running(server)

    # From Python, on Prefect's own embedded server: a good run, then one that fails.
    leak = {"command": {"run": ["sh", "-c", 'echo "$0"; exit 1', "${{ steps.a.outputs.Value }}"]}}
    leak["command"]["retry"] = False
    failing = step | {"template": "a.yaml", "tags": {"new": "tag"}, "ready": [leak]}
    site.write("failing.yaml", {"version": 1, "name": "app", "steps": {"a": failing}})
    script = """
from phasegate.flows import RunFailed, deploy
print(deploy("blueprint.yaml").model_dump_json())
try:
    deploy("failing.yaml")
except RunFailed as failure:
    print(failure.record.state, failure)
"""
    done = subprocess.run(
        [sys.executable, "-c", script],
        cwd=site.folder,
        env=site.environment(),
        capture_output=True,
        text=True,
    )
    said += [done.stdout, done.stderr]
    assert "failed a: The gate 'command sh' failed: exit status 1: ****" in done.stdout, done.stderr
    assert "temporary server" not in done.stderr
    assert values(site, "a") == [SECRET]

    database = sqlite3.connect(site.folder / "prefect" / "prefect.db")
    states = database.execute("select state_name from flow_run order by created").fetchall()
    assert states == [("Cancelled",), ("Completed",), ("Failed",)]
    assert ("a: launch",) in database.execute("select name from task_run").fetchall()
    assert SECRET not in "".join(said)
    files = [path for path in site.folder.rglob("*") if path.is_file()]
    assert any("steps" in path.parts for path in files)
    assert [path for path in files if SECRET in readable(path)] == []


def readable(path):
    """A file's text, and what Prefect has packed into it in base64."""

    text = path.read_bytes().decode(errors="replace")
    if "storage" in path.parts:
        packed = json.loads(text)["result"] if text.startswith("{") else text
        text += base64.b64decode(packed).decode(errors="replace")
    return text


def test_a_sigkill_takes_the_embedded_server_with_it(site):
    site.blueprint({"a": value("x")})
    process = site.spawn("deploy", "--yes")
    [server] = eventually(lambda: servers_of(process))
    process.kill()
    process.communicate()
    eventually(lambda: not is_running(server))


def test_a_terminal_gets_a_question_a_live_view_and_a_clean_ctrl_c(site, api):
    site.blueprint(chain("one"))
    ours, theirs = os.openpty()
    screen = bytearray()

    def until(text):
        while text.encode() not in screen:
            screen.extend(os.read(ours, 65536))

    with site.box.hold("Thing", stack="app-a"):
        process = subprocess.Popen(
            [Path(sys.executable).with_name("phasegate"), "deploy"],
            cwd=site.folder,
            env=site.environment(**api, TERM="xterm", COLUMNS="120"),
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
        )
        os.close(theirs)
        until("Deploy app? [y/N]")
        assert site.operations() == []
        os.write(ours, b"y\n")
        until("waits for b")
        until("create of app-a")
        process.send_signal(signal.SIGINT)
        until("to resume")
        assert process.wait() == 1
    os.close(ours)
    assert site.status().holders == []


def test_a_private_sandbox_ignores_the_users_aws_settings(site, api):
    """The site's own sandbox stands for the user's real account."""
    site.blueprint({"a": value("x")}, state="s3://their-real-bucket/state")
    theirs = {"AWS_PROFILE": "production", "AWS_ENDPOINT_URL_CLOUDFORMATION": site.box.url}
    done = site.command("deploy", "--sandbox", **api, **theirs)
    assert done.returncode == 0, done.stderr
    assert "a.Value" in done.stdout
    assert site.box.calls == []
    assert [path.name[:8] for path in site.home.iterdir()] == ["sandbox-"]
