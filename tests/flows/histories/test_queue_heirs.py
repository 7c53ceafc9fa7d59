"""A queue's policy is never cleared while a live stack declares it, whoever deploys that stack."""

import json
import shutil

import pytest

from phasegate.runtime import clock
from phasegate.sandbox.faults import Faults
from phasegate.sandbox.scenario import Fault
from phasegate.simulator.interruptions import Interruption
from support import queues
from support.queues import BY_PARAMETER, OWNER, THING, emptied, holding, live, policy, template
from support.virtual_site import VirtualSite

URL = {"parameters": {"Url": "${{ steps.owner.outputs.Url }}"}}
IMPORTED = {"Fn::ImportValue": "queue-url"}


def write(site, word, **step):
    """`giver` has a policy on the queue of `owner`, unless there is no word for it."""
    giver = holding(word, "Url", BY_PARAMETER, **URL, **step)
    site.blueprint({"owner": {"template": OWNER}, "giver": giver})


def take(site, word="New"):
    """A stack that is not phasegate's writes its policy on the queue."""
    body = template("", BY_PARAMETER, Taken=policy(word, "Url"))
    assert queues.naively(site, body, "taker", Url=queues.url(site, "a")) == "CREATE_COMPLETE"


def by_update(site, **step):
    write(site, None, **step)
    return site.deployed()


def by_destroy(site):
    record = site.destroy(only=["giver"])
    assert (record.state, site.stack("giver")) == ("succeeded", None), record.message
    return record


def listings(site, since=0.0):
    calls = site.calls("DescribeStacks")
    return [call for call in calls if call.time >= since and "StackName" not in call.params]


def hide_other_stacks(monkeypatch):
    """As with credentials that may read only the blueprint's own stacks."""

    def for_call(self, call, earlier_reply_age=None):
        is_listing = call.action == "DescribeStacks" and "StackName" not in call.params
        return Fault(kind="denied") if call.caller == "client" and is_listing else None

    monkeypatch.setattr(Faults, "for_call", for_call)


@pytest.mark.parametrize("word", ["New", "Old"], ids=["another document", "the same document"])
@pytest.mark.parametrize("let_go", [by_update, by_destroy])
def test_a_stack_that_took_the_policy_over_keeps_it_with_no_journal(site, let_go, word):
    write(site, "Old")
    site.deployed()
    take(site, word)
    shutil.rmtree(site.home)
    record = let_go(site)
    assert (live(site, "a"), emptied(site)) == ([word], set())
    assert sum("app-taker" in remark.text for remark in record.remarks) == 1
    assert site.stack("giver") is None or queues.is_exact(site, "giver")


@pytest.mark.parametrize("strategy", ["handover", "detach-attach", "ordered"])
def test_the_taker_may_be_in_another_blueprint_and_import_the_queue(site, strategy):
    write(site, "Old")
    site.deployed()
    site.blueprint({"taker": holding("New", IMPORTED)}, name="other")
    site.deployed()
    write(site, None, queue_policies=strategy)
    plan = site.plan()
    assert "a: Old -> New in the stack other-taker" in queues.shown(plan)
    assert "it is cleared" not in queues.shown(plan)
    site.deployed()
    assert (live(site, "a"), emptied(site)) == (["New"], set())


@pytest.mark.parametrize("created", [True, False], ids=["its stack", "its policy"])
def test_a_rollback_of_what_gave_the_queue_a_policy_leaves_the_takers(site, created):
    if created:
        site.blueprint({"owner": {"template": OWNER}})
    else:
        write(site, None)
    site.deployed()
    write(site, "Old")
    site.deployed()
    take(site)
    assert site.rollback().state == "rolled_back"
    assert (live(site, "a"), emptied(site)) == (["New"], set())


def test_only_the_queue_that_nobody_declares_is_cleared(site):
    queues.one_step(site, queues.SHARED)
    site.deployed()
    take(site)
    queues.one_step(site, template())
    site.deployed()
    assert (live(site), emptied(site)) == (["New", None], {"b"})


def test_a_queue_that_its_stack_retains_keeps_the_takers_policy(site):
    body = template("A", First=policy("Old", "A"))
    body["Resources"]["A"]["DeletionPolicy"] = "Retain"
    queues.one_step(site, body)
    site.deployed()
    take(site)
    assert site.destroy().state == "succeeded"
    assert (live(site, "a"), emptied(site)) == (["New"], set())


def test_a_stack_that_cannot_be_pinned_is_destroyed_and_the_takers_policy_put_back(site):
    write(site, "Old")
    site.deployed()
    site.scenario(faults=[queues.breaking("Old", ["update", "rollback"], count=2)])
    write(site, "Other")
    site.deploy()
    assert site.state_of("giver") == "UPDATE_ROLLBACK_FAILED"
    take(site)
    by_destroy(site)
    assert live(site, "a") == ["New"]


def test_a_stack_that_has_let_go_is_no_heir(site):
    write(site, "Old")
    site.deployed()
    take(site)
    kept = template("", BY_PARAMETER, Taken=policy("New", "Url", DeletionPolicy="Retain"), X=THING)
    for body in (kept, template("", BY_PARAMETER, X=THING)):
        queues.naively(site, body, "taker", Url=queues.url(site, "a"))
    by_update(site)
    assert live(site, "a") == [None]


def test_a_taker_that_comes_in_mid_migration_is_seen_before_the_clear(site):
    queues.one_step(site, queues.SHARED)
    site.deployed()
    queues.one_step(site, template(Second=policy("Other", "B")))
    with site.box.hold("Second", during="create") as hold:
        run = site.start_deploy()
        hold.wait()
        take(site)
    assert run.result().state == "succeeded"
    assert (live(site), emptied(site)) == (["New", "Other"], set())


def test_a_kill_at_any_change_and_a_rerun_leave_the_takers_policy(tmp_path):
    for number in range(100):
        with VirtualSite(tmp_path / str(number)) as site:
            write(site, "Old")
            site.deployed()
            take(site)
            write(site, None)
            if not site.interrupt(Interruption("kill", "after", "change", number)):
                break
            site.deployed()
            assert (live(site, "a"), emptied(site)) == (["New"], set()), number
    assert number > 4


def test_a_queue_whose_policy_may_not_be_read_is_still_not_cleared(site):
    write(site, "Old")
    site.deployed()
    take(site, "Old")
    site.scenario(faults=[{"kind": "denied", "service": "sqs"}])
    by_update(site)
    assert (live(site, "a"), emptied(site)) == (["Old"], set())


@pytest.mark.parametrize(("taken", "left"), [(True, "New"), (False, None)])
def test_where_other_stacks_cannot_be_read_the_live_policy_decides(site, monkeypatch, taken, left):
    write(site, "Old")
    site.deployed()
    if taken:
        take(site)
    hide_other_stacks(monkeypatch)
    write(site, None)
    assert "another stack declares" in queues.shown(site.plan())
    site.deployed()
    assert live(site, "a") == [left]


def test_a_taker_that_the_plan_saw_is_not_forgotten_when_a_read_is_refused(site, monkeypatch):
    write(site, "Old")
    site.deployed()
    take(site, "Old")
    write(site, None)
    site.deployed(confirm=lambda _: hide_other_stacks(monkeypatch))
    assert (live(site, "a"), emptied(site)) == (["Old"], set())


def test_other_stacks_are_read_only_for_a_clear_and_their_templates_only_once(site):
    queues.naively(site, template("", Thing=THING), "bystander")

    def reads_of_bystander():
        return [call for call in site.calls() if "app-bystander" in json.dumps(call.params)]

    for word in ("Old", "Other"):
        write(site, word)
        site.deployed()
    assert site.destroy(allow_data_loss=["all"]).state == "succeeded"
    assert not listings(site) + reads_of_bystander()

    write(site, "Old")
    site.deployed()
    since = clock.now()
    by_update(site)
    assert live(site, "a") == [None]
    assert (len(listings(site, since)), len(reads_of_bystander())) == (2, 1)
