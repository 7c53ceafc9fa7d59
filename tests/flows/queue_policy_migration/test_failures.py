"""The classic strategies, and what failures, kills and broken assumptions leave behind."""

import json
import re

import pytest

from phasegate.runtime import clock
from phasegate.sandbox.cloudformation import operations, provisioner
from phasegate.sandbox.resources.queues import QueuePolicy
from phasegate.tasks.control.waits import Stop
from phasegate.tasks.queue_policies import checks as phase_checks
from phasegate.tasks.queue_policies import sqs, templates
from phasegate.tasks.run.host import Host
from support.killing import kill_everywhere, run_and_kill
from support.queues import (
    APART,
    BY_PARAMETER,
    ORDERS,
    RENAMED,
    SHARED,
    SPLIT,
    SWAPPED,
    THING,
    breaking,
    document,
    emptied,
    is_exact,
    live,
    naively,
    one_step,
    opaque,
    overwrite,
    policy,
    shown,
    template,
    two_stacks,
)
from support.site import eventually
from support.stacks import FAILING_GATE

GAPS = {
    "detach-attach split": (SHARED, SPLIT, ["Old", "New"], {"b"}),
    "detach-attach rename": (SHARED, RENAMED, ["New", "New"], {"a", "b"}),
    "detach-attach swap": (APART, SWAPPED, ["Other", "Old"], {"a", "b"}),
    "ordered split": (SHARED, SPLIT, ["Old", "New"], {"b"}),
}


@pytest.mark.parametrize("name", GAPS)
def test_the_classic_strategies_state_their_gap_and_measure_it(site, name):
    before, after, expected, exposed = GAPS[name]
    naively(site, before)
    one_step(site, after, queue_policies=name.split()[0])
    assert set(re.findall(r"There is a gap: queue (\w)", shown(site.plan()))) == exposed
    since = clock.now()
    with site.box.hold("Second", during="create") as hold:
        running = site.start_deploy()
        hold.wait()
        reads = len(site.calls("GetQueueAttributes"))
        eventually(lambda: len(site.calls("GetQueueAttributes")) > reads + 4)
    assert running.result().state == "succeeded"
    assert (emptied(site), live(site), is_exact(site)) == (exposed, expected, True)
    assert len(site.operations(since=since)) == 2
    writes = [c for c in site.box.calls if c.action == "SetQueueAttributes"]
    cleared, written = [c.time for c in writes if c.params["QueueUrl"].endswith("/b")][-2:]
    measured = re.search(r"Queue b had no policy for up to ([\d.]+) s", site.said())
    assert float(measured[1]) + 0.1 >= written - cleared


@pytest.mark.parametrize("order", ORDERS[:2])
def test_the_classic_strategies_between_stacks(site, order):
    site.blueprint(two_stacks("giver", order))
    site.deployed()
    site.blueprint(two_stacks("taker", order, queue_policies="ordered"))
    plan = site.plan()
    assert all("cannot work" in plan.steps[name].refusals[0] for name in ("giver", "taker"))
    site.blueprint(two_stacks("taker", order, queue_policies="detach-attach"))
    site.deployed()
    assert live(site, "a") == ["New"]
    has_gap = order == "giver then taker"
    assert (bool(emptied(site)), "had no policy for up to" in site.said()) == (has_gap, has_gap)


FAILURES = {
    "handover pin": breaking("First", "update"),
    "handover release": breaking("Phasegate*", "create"),
    "handover adopt": breaking("Thing", "create"),
    "handover unpin": breaking("Second", "update"),
    "detach-attach detach": breaking("Phasegate*", "create"),
    "detach-attach attach": breaking("Thing", "create"),
    "ordered update": breaking("Thing", "create"),
    "ordered tidy": breaking("Second", "update"),
}


@pytest.mark.parametrize("name", FAILURES)
def test_a_failure_in_any_phase_leaves_every_queue_its_old_policy(site, name):
    # It fails only once the new policy has been written.
    after = template(**SPLIT["Resources"], Thing=THING | {"DependsOn": "Second"})
    naively(site, SHARED)
    site.scenario(faults=[FAILURES[name]])
    one_step(site, after, queue_policies=name.split()[0])
    record = site.deploy()
    assert (record.state, live(site)) == ("failed", ["Old", "Old"])
    assert re.match(r"q: Queue a has its earlier.*Queue b has its earlier.*FAILED", record.message)
    if name.endswith(("release", "attach")):
        assert site.rollback().state == "rolled_back"
        assert (live(site), site.status().steps[0].warnings) == (["Old", "Old"], [])
    else:
        site.deployed()
        assert (live(site), is_exact(site)) == (["Old", "New"], True)
    assert not (name.startswith("handover") and emptied(site))


def test_a_policy_that_is_edited_while_the_subflow_starts_is_the_one_put_back(site):
    class Slow(Host):
        def subflow(self, declared, name, work):
            overwrite(site, "b", json.dumps(document("Edited")))
            return work()

    naively(site, SHARED)
    site.scenario(faults=[breaking("Thing", "create")])
    one_step(site, template(**SPLIT["Resources"], Thing=THING | {"DependsOn": "Second"}))
    assert (site.deploy(host=Slow()).state, live(site, "b")) == ("failed", ["Edited"])


def test_a_later_deploy_still_clears_what_a_failed_one_let_go_of(site):
    naively(site, SHARED)
    site.scenario(faults=[breaking("Second", "create")])
    one_step(site, template(Second=policy("New", "A")))
    assert (site.deploy().state, live(site)) == ("failed", ["Old", "Old"])
    assert "let go of queue a" in site.status().steps[0].warnings[0]
    site.deployed()
    assert (emptied(site), live(site), is_exact(site)) == ({"b"}, ["New", None], True)


def test_a_failed_adoption_leaves_nothing_on_a_queue_that_had_no_policy(site):
    naively(site, template(First=policy("Old", "A")))
    site.scenario(faults=[breaking("Thing", "create")])
    one_step(site, template(**RENAMED["Resources"], Thing=THING | {"DependsOn": "Second"}))
    assert (site.deploy().state, live(site)) == ("failed", ["Old", None])


@pytest.mark.parametrize(
    ("order", "strategy"),
    [(ORDERS[0], "handover"), (ORDERS[1], "handover"), (ORDERS[0], "detach-attach")],
)
def test_a_run_that_fails_between_two_stacks_and_rolls_back(site, order, strategy):
    site.blueprint(two_stacks("giver", order))
    site.deployed()
    steps = two_stacks("taker", order, queue_policies=strategy)
    steps[order.split()[0]]["ready"] = [FAILING_GATE]
    site.blueprint(steps)
    if order == ORDERS[1]:
        assert site.deploy(on_failure="rollback").state == "rolled_back"
    else:
        assert (site.deploy().state, live(site, "a")) == ("failed", ["Old"])
        assert site.rollback().state == "rolled_back"
    assert live(site, "a") == ["Old"]
    assert bool(emptied(site)) == (strategy != "handover")


def test_a_rollback_after_the_taker_has_written_and_the_giver_has_failed(site):
    site.blueprint(two_stacks("giver", ORDERS[1]))
    site.deployed()
    site.scenario(faults=[breaking("Old", "update")])
    site.blueprint(two_stacks("taker", ORDERS[1]))
    record = site.deploy(on_failure="rollback")
    assert (record.state, emptied(site), live(site, "a")) == ("rolled_back", set(), ["Old"])


def test_of_two_owners_the_one_that_stays_writes_again(site):
    staying = opaque("Old", "A")
    naively(site, template(**staying))
    naively(site, template(**staying, **opaque("New", "A")))
    one_step(site, template(**staying))
    site.deployed()
    assert (emptied(site), live(site, "a"), is_exact(site)) == (set(), ["Old"], True)


def test_destroying_the_giver_of_a_half_done_move_keeps_the_policy(site):
    site.blueprint(two_stacks("giver", ORDERS[1]))
    site.deployed()
    steps = two_stacks("taker", ORDERS[1])
    steps["taker"]["ready"] = [FAILING_GATE]
    site.blueprint(steps)
    assert site.deploy().state == "failed"
    assert site.destroy(only=["giver"]).state == "succeeded"
    assert (site.stack("giver"), emptied(site), live(site, "a")) == (None, set(), ["New"])


def test_a_policy_that_vanishes_is_put_back_while_the_update_still_runs(site):
    naively(site, SHARED)
    one_step(site, SPLIT)
    with site.box.hold("Phasegate*", during="create") as hold:
        running = site.start_deploy()
        hold.wait()
        overwrite(site, "b", "")
        eventually(lambda: live(site) == ["Old", "Old"])
    record = running.result()
    assert (record.state, live(site)) == ("failed", ["Old", "Old"])
    assert "queue b read as having no policy" in record.message


def test_a_release_that_would_delete_is_never_executed(site, monkeypatch):
    monkeypatch.setattr(templates, "pinned", lambda template, names: template)
    naively(site, SHARED)
    one_step(site, RENAMED)
    assert "would delete First" in site.deploy().message
    assert (emptied(site), site.pending_change_sets()) == (set(), [])


def test_a_delete_in_spite_of_retain_is_caught_although_no_read_shows_it(site, monkeypatch):
    def remove(stack, resource, phase, keep=False):
        return faithful(stack, resource, phase)

    faithful = provisioner.remove
    monkeypatch.setattr(operations, "remove", remove)
    naively(site, SHARED)
    site.scenario(faults=[{"kind": "stale", "action": "GetQueueAttributes", "age": 600}])
    one_step(site, template(Second=policy("Old", "A", "B")))
    assert "deleted First in spite of Retain" in site.deploy().message
    assert (emptied(site), live(site)) == ({"a", "b"}, ["Old", "Old"])


def test_a_pin_that_would_change_something_else_is_never_executed(site):
    ssm, kind = site.box.client("ssm"), "AWS::SSM::Parameter::Value<String>"
    sections = {"Parameters": {"Image": {"Type": kind, "Default": "/image"}}}
    thing = THING | {"Properties": {"Type": "String", "Value": {"Ref": "Image"}}}
    ssm.put_parameter(Name="/image", Value="1", Type="String")
    naively(site, template("AB", sections, Thing=thing, **SHARED["Resources"]))
    ssm.put_parameter(Name="/image", Value="2", Type="String", Overwrite=True)
    one_step(site, template("AB", sections, Thing=thing, **SPLIT["Resources"]))
    since = clock.now()
    assert "would also change Thing" in site.deploy().message
    assert site.operations(since=since) == []


def test_the_old_owner_writing_again_as_it_is_pinned_does_not_win(site):
    site.blueprint(two_stacks("giver", ORDERS[1]))
    site.deployed()
    site.blueprint(two_stacks("taker", ORDERS[1]))
    with site.box.hold("Old", during="update") as hold:
        running = site.start_deploy()
        hold.wait()
        overwrite(site, "a", json.dumps(document("Old")))
    assert (running.result().state, live(site, "a")) == ("succeeded", ["New"])


def test_nor_does_it_win_over_a_document_that_phasegate_cannot_work_out(site):
    site.blueprint(two_stacks("giver", ORDERS[1]))
    site.deployed()
    steps = two_stacks("taker", ORDERS[1])
    steps["taker"]["template"] = template("", BY_PARAMETER, **opaque("New", "Url"))
    site.blueprint(steps)
    with site.box.hold("Old", during="update") as hold:
        running = site.start_deploy()
        hold.wait()
        overwrite(site, "a", json.dumps(document("Old")))
    assert (running.result().state, live(site, "a")) == ("succeeded", ["New"])


def test_a_policy_put_back_over_one_that_cannot_be_told_from_it_does_not_stay(site):
    naively(site, template(**opaque("Old", "A", "B")))
    site.scenario(faults=[breaking("New", "update")])
    one_step(site, template(**opaque("New", "A", "B")))
    assert (site.deploy().state, live(site)) == ("failed", ["Old", "Old"])
    site.deployed()
    assert (emptied(site), live(site), is_exact(site)) == (set(), ["New", "New"], True)


def test_a_policy_put_back_after_the_last_read_is_no_success(site, monkeypatch):
    def confirm(step, checks, *, last=True):
        sqs.confirm(step, checks, last=last)
        if checks and last:
            overwrite(site, "b", "")
            eventually(lambda: live(site) == ["Old", "Old"])

    monkeypatch.setattr(phase_checks, "confirm", confirm)
    naively(site, SHARED)
    one_step(site, SPLIT)
    record = site.deploy()
    assert record.state == "failed" and "queue b read as having no policy" in record.message


def test_a_failure_before_the_adoption_clears_nothing(site):
    naively(site, template(First=policy("Old", "A")))
    site.scenario(faults=[breaking("First", "update")])
    one_step(site, RENAMED)
    with site.box.hold("First", during="update") as hold:
        running = site.start_deploy()
        hold.wait()
        overwrite(site, "b", json.dumps(document("Manual")))
    assert (running.result().state, live(site)) == ("failed", ["Old", "Manual"])


def test_a_write_that_never_shows_fails_the_read_back(site, monkeypatch):
    naively(site, SHARED)
    monkeypatch.setattr(QueuePolicy, "_write", lambda self, job: None)
    one_step(site, SPLIT)
    record = site.deploy()
    assert (record.state, live(site)) == ("failed", ["Old", "Old"])
    assert "queue b has another policy" in record.message


def test_reads_that_lag_behind_are_waited_out(site):
    naively(site, SHARED)
    site.scenario(faults=[{"kind": "stale", "action": "GetQueueAttributes", "age": 2}])
    one_step(site, SPLIT)
    site.deployed()
    assert any(call.outcome == "stale" for call in site.calls())
    assert live(site) == ["Old", "New"]


def test_a_stop_in_the_gap_closes_it(site):
    naively(site, SHARED)
    one_step(site, SPLIT, queue_policies="detach-attach")
    stop = Stop()
    with site.box.hold("Second", during="create") as hold:
        running = site.start_deploy(stop=stop)
        hold.wait()
        stop.request("Enough.")
        assert (running.result().state, live(site)) == ("stopped", ["Old", "Old"])
    site.deployed()
    assert (live(site), is_exact(site)) == (["Old", "New"], True)


def test_a_stop_before_the_gap_says_that_it_may_still_open(site):
    naively(site, SHARED)
    one_step(site, SPLIT, queue_policies="detach-attach")
    stop = Stop()
    with site.box.hold("First", during="update") as hold:
        running = site.start_deploy(stop=stop)
        hold.wait()
        stop.request("Enough.")
        assert running.result().state == "stopped"
    eventually(lambda: live(site) == ["Old", None])
    assert "may still leave queue b with no policy" in site.said()


def test_a_kill_in_the_gap_is_closed_before_any_step_starts(site):
    naively(site, SHARED)
    one_step(site, SPLIT, queue_policies="detach-attach")
    # The plan's change set is made and discarded, and then the detach is made and executed.
    assert run_and_kill(site, 3, "after")
    eventually(lambda: site.state_of("q") == "UPDATE_COMPLETE")
    assert live(site) == ["Old", None]
    site.blueprint(
        {"first": {"ready": [FAILING_GATE]}, "q": {"template": SPLIT, "after": ["first"]}}
    )
    assert (site.deploy().state, live(site)) == ("failed", ["Old", "Old"])


@pytest.mark.parametrize(
    ("command", "strategy", "stride"),
    [
        ("deploy", "handover", 3),
        ("deploy", "detach-attach", 3),
        ("deploy", "ordered", 3),
        ("rollback", "handover", 5),
    ],
)
def test_killed_anywhere_and_run_again(tmp_path, command, strategy, stride):
    def prepare(site):
        naively(site, SHARED)
        one_step(site, SPLIT, queue_policies=strategy)
        if command == "rollback":
            site.deployed()

    def check(site, record, since):
        assert record.went_well(command), record.message
        assert strategy != "handover" or not emptied(site)
        assert is_exact(site) == (command == "deploy")
        return live(site)

    assert kill_everywhere(tmp_path, prepare, check, command=command, stride=stride) >= 10
