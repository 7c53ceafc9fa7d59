"""What an approver is told, and the capacity and the endings that a run reports."""

from itertools import pairwise

import pytest

from phasegate.blueprints.gates.base import Verdict
from phasegate.reports.fleets import fleet_lines
from phasegate.reports.html import report_html
from phasegate.reports.markdown import run_markdown
from phasegate.reports.progress import percent_done
from phasegate.reports.report import build_report
from phasegate.reports.text import history_lines, summary_lines
from phasegate.runtime import clock
from phasegate.tasks.control.events import News
from phasegate.tasks.control.waits import Stop
from phasegate.tasks.run.host import Host
from support import fleets, tiers
from support.fleets import BAD, NEW, OLD
from support.site import eventually
from support.stacks import value

ASKING = {"batches": [1, "100%"], "timeout": 120, "between": [{"approval": "Go on?"}]}


class Approver(Host):
    """Calls `think` with the question, and then approves."""

    def __init__(self, think):
        self.think = think

    def flow(self, run, command, work):
        self.run = run
        return work()

    def ask(self, question):
        self.think(question)
        return Verdict("passed", "approved by on-call", by="on-call")


def text(lines):
    return "\n".join(line.plain for line in lines)


def terminate(site, *ids):
    site.box.client("ec2").terminate_instances(InstanceIds=list(ids))


def test_a_dip_during_an_approval_is_shown_to_the_approver_and_in_the_report(site):
    since, told = fleets.start(site, fleets.template(3), ASKING), []

    def think(question):
        told.append("\n".join(question.facts()))
        site.scenario(**fleets.scenario(default={"boot": 40}))
        terminate(site, *fleets.launched(site, NEW), fleets.launched(site, OLD)[-1])
        clock.sleep(20)
        told.append("\n".join(question.facts()))
        clock.sleep(130)

    record = site.deployed({"image": NEW}, host=Approver(think))
    canary = fleets.launched(site, NEW)[0]
    for fact in (f"Image {OLD} -> {NEW}", "3 of 3 serving", f"{canary} is healthy", "old version"):
        assert fact in told[0]
    assert "NOT SERVING" in told[1] and f"{fleets.lowest(site, since)} of 3 serving" in told[1]
    report = build_report(record)
    (capacity,) = report.capacity
    assert capacity.low == fleets.lowest(site, since) < 3
    assert (capacity.first, capacity.last, len(capacity.observed)) == (3, 3, 1)
    assert [(bar.by, bar.output) for _, bar in report.checks] == [
        ("on-call", "approved by on-call")
    ]


def test_a_resumed_run_still_tells_the_approver_what_changed(site):
    fleets.start(site, fleets.template(2), ASKING)
    stop, told = Stop(), []
    site.deploy({"image": NEW}, host=Approver(lambda _: stop.cancel("Ctrl-C")), stop=stop)
    site.deployed({"image": NEW}, host=Approver(lambda question: told.extend(question.facts())))
    assert f"web: Image {OLD} -> {NEW}" in told


def test_a_canary_that_falls_over_during_an_approval_gets_no_second_batch(site):
    since = fleets.start(site, fleets.template(3), ASKING)

    def think(question):
        site.scenario(**fleets.scenario(new={"fail": "health"}))
        terminate(site, *fleets.launched(site, NEW))
        clock.sleep(30)

    record = site.deploy({"image": NEW}, host=Approver(think))
    assert "health check before batch 2 timed out" in record.message
    # The canary, and the group's own replacement for it.
    assert len(fleets.launched(site, NEW)) == 2
    assert (fleets.running(site), fleets.lowest(site, since)) == ([OLD] * 3, 2)


@pytest.mark.parametrize(("deaths", "state"), [(1, "succeeded"), (3, "failed")])
def test_a_canary_that_is_replaced_is_told_of_and_one_that_keeps_dying_fails(site, deaths, state):
    fleets.start(site, fleets.template(3), ASKING)
    facts = []

    def think(question):
        for _ in range(deaths):
            terminate(site, fleets.launched(site, NEW)[-1])
            clock.sleep(60)
        facts.extend(question.facts())

    record = site.deploy({"image": NEW}, host=Approver(think))
    canary = fleets.launched(site, NEW)[0]
    assert any(canary in one and "HAS GONE" in one for one in facts)
    assert record.state == state and any(canary in one.text for one in record.remarks)
    assert fleets.running(site) == [NEW if state == "succeeded" else OLD] * 3


def test_a_fleet_that_falls_over_during_a_last_approval_fails_the_run(site):
    fleets.write(site, fleets.template(2), {"timeout": 120}, step={"ready": [{"approval": "Ok?"}]})
    site.deployed(host=Approver(lambda question: None))

    def think(question):
        site.scenario(**fleets.scenario(new={"fail": "health"}))
        terminate(site, *fleets.launched(site, NEW))
        clock.sleep(60)

    record = site.deploy({"image": NEW}, host=Approver(think))
    assert record.state == "failed" and "Group health check timed out" in record.message


def test_a_pause_does_not_keep_a_failed_canary_serving(site):
    site.put_alarm("a")
    bake = {"bake": {"duration": 60, "alarms": ["a"]}}
    fleets.start(site, fleets.template(2), {"batches": [1], "between": [bake]})
    deploy = site.start_deploy({"image": NEW}, stop=(stop := Stop()))
    eventually(lambda: "bake" in site.said(), 900)
    stop.paused = True
    site.box.client("cloudwatch").set_alarm_state(
        AlarmName="a", StateValue="ALARM", StateReason="x"
    )
    clock.sleep(600)
    assert fleets.running(site) == [OLD] * 2 and deploy.result().state == "failed"


def test_a_time_in_which_nothing_could_be_read_is_drawn_as_unknown(site):
    fleets.start(site, fleets.template(2), ASKING)
    told = []

    def think(question):
        site.scenario(faults=[{"kind": "denied", "action": "DescribeTargetHealth"}])
        clock.sleep(100)
        told.extend(question.facts())
        site.scenario()

    record = site.deployed({"image": NEW}, host=Approver(think))
    report = build_report(record)
    since, until = report.capacity[0].unknown(report.seconds)[0]
    assert until - since == pytest.approx(100, abs=10)
    assert 'class="unknown"' in report_html(report)
    assert any("its health is not known" in line for line in told)


def test_a_replacing_update_counts_both_groups(site):
    group = fleets.template(2, script=fleets.SIGNALLING_WHEN_HEALTHY, policy=fleets.REPLACING)
    group["Resources"]["Group"]["CreationPolicy"] = {"ResourceSignal": {"Count": 2}}
    since = fleets.start(site, group)
    site.scenario(**fleets.scenario(default={"boot": 60}))
    (capacity,) = build_report(site.deployed({"image": NEW})).capacity
    assert (capacity.low, capacity.last) == (fleets.lowest(site, since), 2) == (2, 2)


def test_an_instance_that_restarts_on_a_new_root_volume_is_not_counted(site):
    in_turn = {"MinHealthyPercentage": 50, "MaxHealthyPercentage": 100}
    refresh = {"Strategy": "ReplaceRootVolume", "Preferences": in_turn}
    site.scenario(**fleets.scenario(default={"boot": 60}))
    since = fleets.start(site, fleets.template(2, policy={"AutoScalingInstanceRefresh": refresh}))
    (capacity,) = build_report(site.deployed({"image": NEW})).capacity
    assert capacity.low == fleets.lowest(site, since) == 1


@pytest.mark.parametrize(
    ("launched", "state"),
    [
        (1, "all on the old version, but it launches the new one"),
        (2, "1 on the new version and 1 on the old"),
    ],
)
def test_a_stop_says_what_it_has_left(site, launched, state):
    fleets.start(site, fleets.template(2), {"batches": [1]})
    site.scenario(**fleets.scenario(new={"boot": 60}))
    deploying = site.start_deploy({"image": NEW}, stop=(stop := Stop()), deployment="app")
    eventually(lambda: len(fleets.launched(site, NEW)) == launched, 600)
    stop.cancel("Cancelled.")
    record = deploying.result()
    assert fleets.running(site).count(NEW) == launched - 1
    assert fleet_lines(record) == [f"web.Group: 2 of 2 serving, {state}."]
    assert build_report(record).capacity[0].last == fleets.serving(site) == 2
    assert record.message.endswith(
        "Retry this run to resume, or run the deployment phasegate-rollback/app to undo it."
    )


def test_an_ending_covers_a_fleet_that_the_run_never_came_to(site):
    web = {"template": fleets.template(2), "parameters": {"Image": OLD}, "after": ["a"]}
    site.blueprint({"a": value("1"), "web": web | {"rollout": {"Group": {}}}})
    site.deployed()
    fleets.settled(site)
    site.blueprint({"a": value("2"), "web": web | {"rollout": {"Group": {}}}})
    site.scenario(faults=[{"kind": "resource"}])
    record = site.deploy()
    assert "web.Group: 2 of 2 serving, all on the version" in text(summary_lines(record))
    assert "phasegate rollback" not in record.message


def test_progress_follows_the_instances_and_is_complete_only_on_success(site):
    fleets.start(site, fleets.template(2), ASKING)
    shown = []

    def think(question):
        clock.sleep(5)
        shown.append(percent_done(host.run.record, host.run.steps, "deploy", 0))
        site.scenario(**fleets.scenario(new={"fail": "health"}))

    record = site.deploy({"image": NEW}, host=(host := Approver(think)), on_failure="rollback")
    assert record.state == "rolled_back"
    assert shown == [45] == [percent_done(record, record.steps, "deploy", 45)]


def test_a_wait_is_told_of_when_it_changes_and_at_least_every_minute(site):
    fleets.start(site, fleets.template(1), {"signal": True})
    site.scenario(**fleets.scenario(bad={"fail": "silent"}))
    site.events.clear()
    site.deploy({"image": BAD})
    news = News()
    times = [one.time for one in site.events if one.kind == "progress" and news.has(one)]
    assert times[-1] - times[0] > 800 and len(times) < 40
    assert max(later - sooner for sooner, later in pairwise(times)) < 60


def test_a_pause_holds_between_batches_with_nothing_suspended(site):
    fleets.start(site, fleets.template(3), {"batches": [1]})
    site.scenario(**fleets.scenario(new={"boot": 30}))
    deploying = site.start_deploy({"image": NEW}, stop=(stop := Stop()))
    eventually(lambda: fleets.launched(site, NEW))
    stop.paused = True
    assert fleets.settings(site)[3]
    clock.sleep(600)
    assert (fleets.running(site), fleets.settings(site)) == ([OLD, OLD, NEW], (3, 3, 3, []))
    stop.paused = False
    assert (deploying.result().state, fleets.running(site)) == ("succeeded", [NEW] * 3)


def test_a_pause_does_not_strand_instances_at_their_latches(site):
    site.write("run.sh", "true\n")
    waiter = tiers.tier(step=tiers.IAM, configure_after=["b"])
    site.blueprint({"a": value("1"), "b": value("1", after=["a"]), "c": waiter})
    with site.box.hold("Thing", stack="app-a"):
        deploying = site.start_deploy(stop=(stop := Stop()))
        eventually(lambda: fleets.moments(site, "booted"))
        stop.paused = True
    assert deploying.result(3600).state == "succeeded"


def test_a_rollback_has_its_own_times_and_its_own_row(site):
    fleets.start(site, fleets.template(2), {"batches": ["100%"]})
    site.scenario(**fleets.scenario(new={"boot": 300}))
    deployed = site.deployed({"image": NEW})
    assert f"image={NEW}" in text(summary_lines(deployed)) and NEW in run_markdown(deployed)
    clock.sleep(7200)
    undone = site.rollback()
    assert " min" in text(summary_lines(deployed)) and " min" not in text(summary_lines(undone))
    _, back, forward = text(history_lines([undone], ())).splitlines()
    assert "rollback  rolled back" in back and "deploy    succeeded    5 min" in forward


def test_a_fleet_that_is_back_is_not_said_to_need_a_rollback(site):
    site.scenario(**fleets.scenario(bad={"fail": "boot"}))
    fleets.start(site, fleets.template(2), {"signal": True})
    record = site.deploy({"image": BAD})
    assert "back on the old version" in record.message and "rollback" not in record.message
    assert fleet_lines(record) == ["web.Group: 2 of 2 serving, all on the old version."]
    assert site.rollback().message.startswith("The stacks were back already")
    assert site.rollback().message.endswith("is already rolled back. Nothing was changed.")


def test_a_stack_that_never_existed_is_not_said_to_be_deleted(site):
    site.blueprint({"a": value("1")})
    record = site.destroy()
    assert "deleted" not in text(summary_lines(record)) + site.said()
    assert "a  absent" in text(summary_lines(record))
