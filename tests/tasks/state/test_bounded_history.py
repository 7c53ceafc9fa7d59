"""No command's calls to the store grow with the history, and old runs can be pruned."""

from collections import Counter

import pytest

from phasegate.blueprints.language.loader import load
from phasegate.flows.commands.runs import prune_runs
from phasegate.reports.history import real_runs
from phasegate.runtime import clock
from phasegate.tasks.run.environment import Environment
from phasegate.tasks.state.journal import new_run_id
from phasegate.tasks.state.stores import FolderStore, S3Store
from support.stacks import value, values

PROD, BUSY = {"env": "prod"}, {"env": "busy"}


@pytest.fixture(params=["folder", "s3"])
def write(site, request):
    """Writes a blueprint whose environments share a stack."""
    state = {}
    if request.param == "s3":
        site.box.client("s3").create_bucket(Bucket="state")
        state = {"state": "s3://state/team"}

    def write(version):
        own = value(version, stack="app-${{ inputs.env }}", tags={"version": version})
        own["template"] = own["template"] | {"Description": version}
        site.blueprint({"net": value("x"), "web": own}, inputs={"env": {}}, **state)

    return write


def runs(site, inputs=PROD, limit=20):
    blueprint = load(site.path, inputs)
    return real_runs(blueprint, blueprint, site.options(), limit)[0]


def add_runs(site, inputs, count):
    """Copies of the last run. Each has its own file, and the index is written once."""
    history = Environment(load(site.path, inputs), site.options()).state.history
    last = history.current()
    copies = []
    for _ in range(count):
        clock.sleep(0.002)
        copies.append(last.model_copy(update={"id": new_run_id()}))
        history.home.save_run(copies[-1])
    history.edit(lambda record: [record.note(copy) for copy in copies])


@pytest.fixture
def count_calls(site, monkeypatch):
    """Counts what a command asks of either store. For S3, the sandbox's log says it too."""
    calls = Counter()

    def counted(name, method):
        return lambda *arguments: calls.update([name]) or method(*arguments)

    for store in (FolderStore, S3Store):
        for name in ("read", "write", "swap", "delete", "names"):
            monkeypatch.setattr(store, name, counted(name, getattr(store, name)))

    def count_calls(command):
        calls.clear()
        earlier = len(site.calls())
        command()
        return calls + Counter(one.action for one in site.calls()[earlier:] if one.service == "s3")

    return count_calls


def test_store_calls_are_the_same_after_10_runs_and_after_2000(site, write, count_calls):
    commands = {
        "status": lambda: site.status(PROD),
        "runs": lambda: runs(site),
        "a no-op deploy": lambda: site.deployed(PROD),
    }
    write("v1")
    site.deployed(BUSY)
    for _ in range(10):
        site.deployed(PROD)
    clock.sleep(600)
    few = {name: count_calls(command) for name, command in commands.items()}
    add_runs(site, PROD, 1989)
    add_runs(site, BUSY, 100)
    assert {name: count_calls(command) for name, command in commands.items()} == few
    assert not any(calls["names"] for calls in few.values())
    assert len(runs(site, limit=30)) == 30


def prune(site, keep):
    return prune_runs(load(site.path, PROD), site.options(), keep, lambda old: None)


def test_pruning_spares_what_a_rollback_needs_and_other_environments(site, write):
    ids = []
    for version in ("v1", "v2", "v3", "v4", "v4", "v4"):
        write(version)
        ids.append(site.deployed(PROD).id)
        if version in ("v1", "v2"):
            site.deployed(BUSY)
    assert prune(site, keep=1) == [*ids[:3], ids[4]]
    assert [one.id for one in runs(site)] == [ids[5], ids[3]]
    assert prune(site, keep=1) == []
    for inputs in (PROD, BUSY):
        assert site.rollback(inputs).state == "rolled_back"
    assert values(site, ["prod", "busy"]) == ["v3", "v1"]


@pytest.mark.parametrize("write", ["folder"], indirect=True)
def test_pruning_leaves_no_file_of_the_old_runs(site, write):
    for version in ("v1", "v2", "v3", "v4"):
        write(version)
        last = site.deployed(PROD)
    prune(site, keep=1)
    [journal] = site.home.glob("*/*/*/blueprints/app")
    assert [path.stem for path in journal.glob("[rs]*/[0-9]*")] == [last.id] * 2
    kept = "".join(path.read_text() for path in journal.glob("templates/*/*"))
    assert [f"Description: v{number}" in kept for number in "1234"] == [False, False, True, True]
