"""The release that wrote journal format 1 deploys, and today's code migrates what it left.

The verdicts come from the sandbox's state, not from what either says of itself.
"""

import json
import shutil
import signal
import time
from itertools import count
from pathlib import Path

import pytest

from support import fleets
from support.released import samples
from support.released.interruptions import EXECUTE, SURGE
from support.released.samples import NEW
from support.site import eventually
from support.stacks import value, values

pytestmark = pytest.mark.real_time

PROD, STAGING = {"env": "prod"}, {"env": "staging"}
AT_REST = (2, 2, 2, [])
SUSPENDED = ["AZRebalance", "AlarmNotification", "ScheduledActions"]


@pytest.fixture
def old(released):
    return released("bf3e258")


def live(site):
    return sorted(one["StackName"][4:] for one in site.cloudformation.describe_stacks()["Stacks"])


def has_migrated(site):
    """The environment's record is the last that a migration writes."""
    return any(file.stem != "rehearsals" for file in site.home.rglob("environments/*.json"))


def kill_after_write(today, site, number, method="deploy", inputs=None):
    script = Path(__file__).with_name("killed_at_a_write.py")
    today.start(site, "python", script, method, number, json.dumps(inputs)).output(-signal.SIGKILL)


# The format's file, the index of rehearsals, two stacks, the run and the record.
WRITES = 6


@pytest.mark.parametrize("number", range(1, WRITES + 1))
def test_a_killed_migration_keeps_the_history(side_by_side, old, today, number):
    def trial(site, number):
        site.blueprint({"a": value("v1"), "dropped": value("v1")})
        old.deploy(site)
        site.blueprint({"a": value("v2")})
        old.deploy(site)
        site.blueprint({"a": value("v3")})
        kill_after_write(today, site, number)
        assert has_migrated(site) == (number == WRITES)
        site.rollback()
        assert values(site, ["a", "dropped"]) == ["v1", "v1"]
        site.destroy(prune=True)
        assert live(site) == []

    side_by_side(trial)


def write_a_group(site, **top):
    config = {"config": samples.step(samples.setting())}
    samples.write(site.folder, config | samples.roll(MaxSize=2), **top)


def leave_a_group_held(old, site):
    write_a_group(site)
    old.deploy(site)
    fleets.settled(site)
    old.deploy_until_killed(site, [SURGE], image=NEW)
    assert fleets.settings(site) == (2, 4, 4, SUSPENDED)


def destroy_the_other_step(old, site):
    """The release resumes only its newest run, so from now on it knows nothing of the hold."""
    assert old.start_engine(site, "destroy", only=["config"]).document()["state"] == "succeeded"


def test_a_killed_migration_keeps_what_a_group_is_owed(old, today, site):
    leave_a_group_held(old, site)
    destroy_the_other_step(old, site)
    left = shutil.copytree(site.home, site.folder / "as the release left it")
    for number in count(1):
        kill_after_write(today, site, number, "recover")
        was_the_last = has_migrated(site)
        assert fleets.settings(site)[3] == SUSPENDED
        site.recover()
        assert fleets.settings(site) == AT_REST, f"after write {number}"
        if was_the_last:
            break
        shutil.rmtree(site.home)
        shutil.copytree(left, site.home)
        fleets.change(site, "suspend_processes", ScalingProcesses=SUSPENDED)
        fleets.change(site, "update_auto_scaling_group", MaxSize=4)
    assert number > 4


def deploy_again(old, site):
    destroy_the_other_step(old, site)
    old.deploy(site, image=NEW)


def add_an_earlier_region(old, site):
    """The release then starts another journal."""
    europe = {"eu": samples.step(samples.setting(), region="eu-west-1")}
    config = {"config": samples.step(samples.setting())}
    samples.write(site.folder, europe | config | samples.roll(MaxSize=2))
    old.deploy(site, image=NEW)


FORGETTING = {
    "a destroy of another step": destroy_the_other_step,
    "a destroy and a deploy": deploy_again,
    "a deploy with a step in a new region": add_an_earlier_region,
}


@pytest.mark.parametrize("later", FORGETTING)
def test_a_held_group_that_the_release_forgot_is_put_back(side_by_side, old, later):
    def trial(site, later):
        leave_a_group_held(old, site)
        FORGETTING[later](old, site)
        assert fleets.settings(site)[1:] == (4, 4, SUSPENDED)
        since = time.time()
        site.deployed({"image": NEW})
        assert (fleets.settings(site), fleets.running(site)) == (AT_REST, [NEW] * 2)
        assert fleets.lowest(site, since) >= 2

    side_by_side(trial)


def write_a_pair(site, own="v1", shared="one"):
    """`net`, which all environments share, and a stack of each one's own."""
    steps = {"net": value(shared), "web": value(own, stack="app-${{ inputs.env }}", after=["net"])}
    site.blueprint(steps, inputs={"env": {}})


def deploy_both(old, site, *versions):
    write_a_pair(site, *versions)
    for inputs in (STAGING, PROD):
        old.deploy(site, **inputs)


def a_destroy(old, site, upgrade_prod):
    deploy_both(old, site)
    upgrade_prod()
    site.destroy(STAGING)
    assert live(site) == ["net", "prod"]
    site.destroy(PROD)
    assert live(site) == []


def a_rollback_of_the_run_that_created_it(old, site, upgrade_prod):
    deploy_both(old, site)
    upgrade_prod()
    site.rollback(STAGING)
    assert live(site) == ["net", "prod"]


def a_rollback_of_a_change_that_both_have(old, site, upgrade_prod):
    deploy_both(old, site)
    deploy_both(old, site, "v2", "two")
    upgrade_prod()
    site.rollback(STAGING, force=True)
    assert values(site, ["net", "prod", "staging"]) == ["two", "v2", "v1"]


def a_prune(old, site, upgrade_prod):
    deploy_both(old, site)
    upgrade_prod()
    site.blueprint({"web": value("v1", stack="app-${{ inputs.env }}")}, inputs={"env": {}})
    site.deployed(STAGING, prune=True)
    assert live(site) == ["net", "prod", "staging"]


THREATS = {
    "a destroy": a_destroy,
    "a rollback of the run that created it": a_rollback_of_the_run_that_created_it,
    "a rollback of a change that both have": a_rollback_of_a_change_that_both_have,
    "a prune": a_prune,
}


@pytest.mark.parametrize("threat", THREATS)
@pytest.mark.parametrize("other", ["not migrated", "migrated"])
def test_a_shared_stack_is_safe_from_the_other_environment(side_by_side, old, threat, other):
    def trial(site, threat, other):
        THREATS[threat](old, site, lambda: other == "migrated" and site.deployed(PROD))

    side_by_side(trial)


def test_a_shared_stack_is_safe_from_another_blueprint(old, site):
    site.blueprint({"net": value("one")})
    old.deploy(site)
    steps = {"net": value("one", stack="app-net"), "web": value("v1", stack="app-web")}
    site.blueprint(steps, name="shop")
    old.deploy(site)
    site.blueprint({"net": value("one")})
    site.rollback()
    site.destroy()
    assert live(site) == ["net", "web"]


def test_a_later_migration_keeps_what_a_shared_stacks_queues_are_owed(old, today, site):
    def write(policies, **keys):
        own = {"web": value("v1", stack="app-${{ inputs.env }}")}
        samples.write(site.folder, samples.queues(policies, **keys) | own, inputs={"env": {}})

    def has_policies():
        sqs = site.box.client("sqs")
        replies = (
            sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["Policy"])
            for url in sqs.list_queues()["QueueUrls"]
        )
        return [bool(reply.get("Attributes", {}).get("Policy")) for reply in replies]

    for policies, inputs in ((samples.SHARED, STAGING), (samples.RENAMED, PROD)):
        write(policies)
        old.deploy(site, **inputs)
    write(samples.SHARED, queue_policies="detach-attach")
    today.deploy_until_killed(site, [EXECUTE], **PROD)
    eventually(lambda: site.state_of("queues") == "UPDATE_COMPLETE" and not any(has_policies()))
    site.recover(STAGING)
    assert has_policies() == [True, True]


def files(site):
    found = (file for file in site.home.rglob("*.json") if file.name != "locks.json")
    return {file: file.read_bytes() for file in found}


def assert_the_release_refuses(old, site, methods, **arguments):
    since, before = time.time(), files(site)
    for method in methods:
        job = old.start_engine(site, method, **arguments)
        job.output(status=1)
        assert "It is in format 2, and this phasegate reads 1. Upgrade phasegate." in job.stderr
    assert (site.operations(since=since), files(site)) == ([], before)


@pytest.mark.parametrize("first", ["deploy", "rollback"])
def test_the_release_refuses_a_journal_that_today_has_written_to(side_by_side, old, first):
    def trial(site, first):
        for version in ("v1", "v2"):
            site.blueprint({"a": value(version)})
            old.deploy(site)
        getattr(site, first)()
        site.blueprint({"a": value("v3")})
        assert_the_release_refuses(old, site, ["deploy", "rollback", "destroy"])
        job = old.start(site, "phasegate", "status")
        job.output(status=2)
        assert job.stderr.startswith(str(site.home)) and "Traceback" not in job.stderr

    side_by_side(trial)


def test_the_release_refuses_an_environment_whose_sibling_has_the_newest_run(old, site):
    write_a_pair(site)
    old.deploy(site, **PROD)
    write_a_pair(site, "v2")
    old.deploy(site, **PROD)
    write_a_pair(site, "v1", "two")
    old.deploy(site, **STAGING)
    site.rollback(PROD)
    write_a_pair(site, "v3", "two")
    assert_the_release_refuses(old, site, ["deploy"], inputs=PROD)


def test_looking_leaves_the_journal_to_the_release(old, site):
    site.blueprint({"a": value("v1")})
    old.deploy(site)
    before = files(site)
    site.status()
    site.plan()
    assert files(site) == before
