"""A read may show how things were a moment ago. No queue may lose its policy by that."""

import json

from phasegate.tasks.control.waits import Stop
from support.queues import (
    APART,
    ORDERS,
    RENAMED,
    SHARED,
    SPLIT,
    SWAPPED,
    THING,
    breaking,
    document,
    emptied,
    live,
    naively,
    one_step,
    overwrite,
    policy,
    template,
    two_stacks,
)
from support.stacks import FAILING_GATE


def lagging(site, action, count, *more):
    """The next `count` such reads repeat the last true reply. None is all, and 0 only records."""
    site.scenario(faults=[{"kind": "stale", "action": action, "count": count, "age": 600}, *more])


def lag_from(site, words, action, count, meanwhile=lambda: None):
    """The options of a run in which reads begin to lag once it has said `words`."""
    pending = [words]

    def listen(event):
        site.events.append(event)
        if pending and words in str(event):
            pending.clear()
            meanwhile()
            lagging(site, action, count)

    lagging(site, action, 0)
    return {"listeners": [listen]}


def was_stale(site):
    return any(call.outcome == "stale" for call in site.calls())


def test_a_rollback_that_reads_the_stack_as_it_was_several_updates_ago(site):
    naively(site, SHARED)
    one_step(site, RENAMED, ready=[FAILING_GATE])
    options = lag_from(site, "run: rolling", "DescribeStacks", 2)
    record = site.deploy(on_failure="rollback", **options)
    assert (record.state, emptied(site), live(site)) == ("rolled_back", set(), ["Old", "Old"])
    assert was_stale(site)


def test_a_later_run_that_could_read_the_template_from_before(site):
    naively(site, APART)
    lagging(site, "GetTemplate", 0)
    one_step(site, SWAPPED)
    site.deployed()
    lagging(site, "GetTemplate", 9)
    one_step(site, APART)
    site.deployed()
    assert (emptied(site), live(site)) == (set(), ["Old", "Other"])
    assert site.rollback().state == "rolled_back"
    assert (emptied(site), live(site)) == (set(), ["Other", "Old"])


def test_a_template_from_before_another_tool_added_the_old_owner(site):
    naively(site, template())
    one_step(site, RENAMED)
    lagging(site, "GetTemplate", 0)
    site.plan()
    naively(site, SHARED)
    lagging(site, "GetTemplate", None)
    assert "would delete First, which the stack's template did not show" in site.deploy().message
    assert (emptied(site), live(site), site.pending_change_sets()) == (set(), ["Old"] * 2, [])


def test_a_stack_that_the_last_run_created_and_that_reads_as_missing(site):
    lagging(site, "DescribeStacks", 0)
    one_step(site, SHARED)
    site.deployed()
    one_step(site, RENAMED)
    lagging(site, "DescribeStacks", 2)
    site.deployed()
    assert (emptied(site), live(site), was_stale(site)) == (set(), ["New", "New"], True)


def test_a_listing_of_resources_that_lacks_the_old_owner(site):
    naively(site, template())
    lagging(site, "ListStackResources", 0)
    one_step(site, SHARED)
    site.deployed()
    lagging(site, "ListStackResources", 2)
    one_step(site, RENAMED)
    site.deployed()
    assert (emptied(site), live(site), was_stale(site)) == (set(), ["New", "New"], True)


def test_a_listing_of_resources_that_names_a_replaced_queue(site):
    naively(site, SHARED)
    lagging(site, "ListStackResources", 0)
    replaced = {"B": template("C")["Resources"]["C"]}
    one_step(site, template(**SHARED["Resources"] | replaced), allow_data_loss=["B"])
    site.deployed()
    lagging(site, "ListStackResources", 2)
    one_step(site, template(**SPLIT["Resources"] | replaced))
    site.deployed()
    assert (emptied(site) - {"b"}, live(site, "ac")) == (set(), ["Old", "New"])


def moving_between_stacks(site, order, **step):
    site.blueprint(two_stacks("giver", order))
    site.deployed()
    return two_stacks("taker", order, **step) | {"last": {"after": ["giver", "taker"]}}


def test_a_new_owner_whose_stack_reads_as_it_did_before(site):
    site.blueprint(moving_between_stacks(site, ORDERS[0]))
    site.deployed(**lag_from(site, "last: running", "DescribeStacks", 3))
    assert (emptied(site), live(site, "a")) == (set(), ["New"])


def test_a_late_write_by_the_old_owner_that_no_read_shows(site):
    def late_write():
        overwrite(site, "a", json.dumps(document("Old")))

    site.blueprint(moving_between_stacks(site, ORDERS[1]))
    site.deployed(**lag_from(site, "last: running", "GetQueueAttributes", None, late_write))
    assert (live(site, "a"), was_stale(site)) == (["New"], True)


def test_a_new_owner_that_reads_the_queue_as_bare_and_fails(site):
    lagging(site, "GetQueueAttributes", 0)
    steps = moving_between_stacks(site, ORDERS[1])
    steps["taker"]["template"]["Resources"]["Thing"] = THING | {
        "DependsOn": "New",
        "Properties": {"Type": "String", "Value": "y"},
    }
    site.blueprint(steps)
    lagging(site, "GetQueueAttributes", None, breaking("Thing", "update"))
    assert (site.deploy().state, emptied(site), was_stale(site)) == ("failed", set(), True)


def test_a_failure_in_a_gap_between_stacks_that_no_read_shows(site):
    steps = moving_between_stacks(site, ORDERS[0], queue_policies="detach-attach")
    steps["giver"]["ready"] = [FAILING_GATE]
    site.blueprint(steps)
    lagging(site, "GetQueueAttributes", None)
    assert (site.deploy().state, emptied(site), live(site, "a")) == ("failed", {"a"}, ["Old"])


def test_a_stop_in_a_gap_that_no_read_shows(site):
    naively(site, SHARED)
    one_step(site, SPLIT, queue_policies="detach-attach")
    lagging(site, "GetQueueAttributes", None)
    stop = Stop()
    with site.box.hold("Second", during="create") as hold:
        running = site.start_deploy(stop=stop)
        hold.wait()
        stop.request("Enough.")
        assert (running.result().state, live(site)) == ("stopped", ["Old", "Old"])


def test_a_failed_adoption_of_a_queue_that_still_reads_as_bare(site):
    naively(site, template(First=policy("Old", "A")))
    lagging(site, "GetQueueAttributes", None, breaking("Thing", "create"))
    one_step(site, template(**RENAMED["Resources"], Thing=THING | {"DependsOn": "Second"}))
    record = site.deploy()
    assert (record.state, live(site)) == ("failed", ["Old", None])
