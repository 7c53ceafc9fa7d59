"""The stores, the journal and the lock."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from phasegate.blueprints.problems import InputError
from phasegate.runtime import clock
from phasegate.runtime.threads import in_background, sign_of_life
from phasegate.tasks.aws.cloud import Cloud
from phasegate.tasks.control.errors import Locked, Stopped
from phasegate.tasks.control.waits import Stop
from phasegate.tasks.state.lock import Lease, LockTable
from phasegate.tasks.state.stores import FolderStore, S3Store
from support.killing import run_and_kill
from support.site import PROCESS_PATIENCE, Site, eventually
from support.stacks import chain, value, values

STACKS = ["1/us-east-1/a", "1/eu-west-1/b"]


@pytest.fixture(params=["folder", "s3"])
def state(request, site):
    """The blueprint's keys for each store."""
    if request.param == "folder":
        return {}
    site.box.client("s3").create_bucket(Bucket=f"state-{site.box.account}")
    return {"state": f"s3://state-{site.box.account}/team"}


@pytest.fixture
def store(state, site):
    aws = Cloud(site.options().endpoint, Stop()).at()
    return S3Store(state["state"], aws) if state else FolderStore(site.home)


@pytest.mark.real_time
def test_the_contract_of_a_store(store):
    assert (store.read("x/a"), store.names("x")) == (None, [])
    assert not store.swap("x/a", b"1", '"0123"')
    assert store.swap("x/a", b"1", None)
    assert not store.swap("x/a", b"2", None)
    first = store.read("x/a")
    assert store.swap("x/a", b"2", first.version)
    assert not store.swap("x/a", b"3", first.version)
    store.write("x/deeper/b", "é".encode())
    assert (store.read("x/a").data, store.read("x/deeper/b").data) == (b"2", "é".encode())
    assert store.names("x") == ["a", "deeper"]
    store.delete("x/a")
    store.delete("x/a")
    assert store.read("x/a") is None


@pytest.mark.real_time
def test_swaps_lose_no_update(store):
    store.write("count", b"0")

    def add_one(_):
        while True:
            seen = store.read("count")
            if store.swap("count", b"%d" % (int(seen.data) + 1), seen.version):
                return

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add_one, range(12)))
    assert store.read("count").data == b"12"


@pytest.mark.real_time
def test_of_two_racing_processes_exactly_one_proceeds(site, state):
    site.blueprint({"a": value("x")}, **state)
    with site.box.hold("Thing") as hold:
        racers = [in_background("racer", lambda: run_and_kill(site, -1, "")) for _ in range(2)]
        hold.wait(PROCESS_PATIENCE)
        loser = eventually(lambda: next((racer for racer in racers if racer.done()), None))
        with pytest.raises(Locked, match="running `deploy`"):
            loser.result()
    assert [racer.exception() is None for racer in racers].count(True) == 1
    assert len(site.calls("CreateChangeSet")) == 1
    assert values(site, "a") == ["x"]


@pytest.mark.real_time  # A virtual process keeps its journal in a folder, never in S3.
def test_a_killed_run_is_resumed_from_s3_on_another_machine(site, state, tmp_path):
    site.blueprint(chain("one"), **state)
    # Writes to S3 count among the calls, and several come before the first stack is made.
    assert run_and_kill(site, 12 if state else 1, "after")
    record = site.deployed(home=tmp_path / "elsewhere" if state else site.home)
    assert record.attempts == 2
    assert len(site.operations()) == 3


def test_environments_run_side_by_side_but_never_share_a_stack(site):
    site.blueprint({"a": value("x", stack="app-${{ inputs.env }}")}, inputs={"env": {}})
    with site.box.hold("Thing", stack="app-red") as hold:
        red = site.start_deploy({"env": "red"})
        hold.wait()
        site.deployed({"env": "blue"})
        site.blueprint({"other": value("x", stack="app-red")}, name="another-blueprint")
        with pytest.raises(Locked):
            site.deploy()
        patient = site.start_deploy(wait_for_lock=300)
        eventually(lambda: "is locked by" in site.said())
    assert red.result().state == patient.result().state == "succeeded"


def test_a_lease_is_renewed_and_a_silent_holder_elsewhere_loses_it(store, monkeypatch):
    table = LockTable(store, "aws")
    holder = Lease(table, "deploy", Stop())
    holder.take(STACKS)
    first = table.holders(STACKS)[0]
    # As seen from another machine, where the holder's process cannot be looked up.
    sign_of_life(first.token).withdraw()
    clock.sleep(first.expires - clock.now() + 1)
    with pytest.raises(Locked):
        Lease(table, "deploy", Stop()).take(STACKS[1:])
    monkeypatch.setattr(holder, "_write", lambda renewing: None)
    eventually(lambda: not table.holders(STACKS))
    successor = Lease(table, "deploy", Stop())
    successor.take(STACKS)
    with pytest.raises(Stopped, match="lost its lock"):
        holder.check()
    holder.unlock()
    successor.check()
    successor.unlock()


@pytest.mark.real_time
def test_a_run_that_is_unlocked_changes_nothing_more(site):
    site.blueprint(chain("one"))
    with site.box.hold("Thing") as hold:
        run = site.start_deploy()
        hold.wait()
        refused = site.command("deploy", "--yes", PREFECT_API_URL="http://127.0.0.1:9/api")
        assert refused.returncode == 3
        assert "running `deploy`" in refused.stderr
        assert site.command("unlock").returncode == 2
        assert site.command("unlock", "--yes").returncode == 0
    assert run.result().state == "stopped"
    assert "lost its lock" in run.result().message
    assert site.stack("b") is None


@pytest.mark.parametrize("folder", ["runs", "steps"])
def test_a_damaged_or_newer_journal_is_named_and_left_alone(site, folder):
    site.blueprint(chain("one"))
    assert run_and_kill(site, 1, "after")
    path = min(path for path in site.home.rglob("*.json") if folder in path.parts[-3:])
    newer = json.dumps(json.loads(path.read_text()) | {"format": 99})
    for content, said in (
        (path.read_text()[:40], "damaged"),
        ("[]", "damaged"),
        (newer, "Upgrade"),
    ):
        path.write_text(content)
        with pytest.raises(InputError, match=said) as refusal:
            site.deploy()
        assert str(path) in str(refusal.value)
        assert path.read_text() == content
    assert site.stack("b") is None


@pytest.mark.real_time  # All virtual sandboxes have the same address.
def test_another_endpoints_runs_are_not_in_the_history(site, tmp_path):
    site.blueprint({"a": value("x")})
    site.deployed()
    with Site(tmp_path / "other") as other:
        other.blueprint({"a": value("x")})
        other.home = site.home
        assert other.status().last_run is None
    assert site.status().last_run.state == "succeeded"
    assert not (site.home / "aws").exists()


def test_a_missing_state_bucket_changes_nothing(site):
    site.blueprint({"a": value("x")}, state="s3://no-such-bucket/x")
    with pytest.raises(InputError, match="bucket must exist"):
        site.deploy()
    assert site.operations() == []
