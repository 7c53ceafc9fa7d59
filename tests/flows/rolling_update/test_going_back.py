"""Images that putting a stack back does not put back."""

from support import fleets
from support.fleets import NEW, OLD
from support.stacks import FAILING_GATE

REJECTING = {"batches": [1], "between": [FAILING_GATE]}
STUCK = "STILL LAUNCHES THE FAILED VERSION"


def start_from_ssm(site, rollout, step=None, **group):
    """Deploys the old image, and publishes the new one."""
    template = fleets.template(2, **group)
    template["Parameters"]["Image"]["Type"] = "AWS::SSM::Parameter::Value<String>"
    fleets.publish(site, OLD)
    fleets.start(site, template, rollout, step={"parameters": {"Image": "/image"}} | (step or {}))
    fleets.publish(site, NEW)
    return fleets.images(site)


def warned(plan):
    return " ".join(plan.steps["web"].irreversible)


def test_a_rollback_does_not_finish_the_roll_that_a_gate_rejected(site):
    before = start_from_ssm(site, REJECTING)
    record = site.deploy(on_failure="rollback")
    assert fleets.running(site) == sorted([OLD, NEW])
    assert record.state == "rollback_failed" and STUCK in record.message
    fleets.publish(site, OLD)
    assert site.rollback().state == "rolled_back"
    assert (fleets.running(site), fleets.next_image(site)) == ([OLD] * 2, OLD)
    assert len(before.keys() & fleets.images(site).keys()) == 1


def test_a_rollback_does_not_finish_a_rejected_roll_of_a_hidden_image(site):
    template = fleets.template(2)
    template["Parameters"]["Image"]["NoEcho"] = True
    fleets.start(site, template, REJECTING)
    assert "Group launches from the NoEcho parameter Image" in warned(site.plan({"image": NEW}))
    record = site.deploy({"image": NEW}, on_failure="rollback")
    assert (record.state, len(fleets.launched(site, NEW))) == ("rollback_failed", 1)


def test_a_rejected_roll_is_not_finished_where_the_rest_of_the_launch_goes_back(site):
    site.write("configure.sh", "true\n")
    bootstrap = {"Group": {"configure": "configure.sh"}}
    step = {"bootstrap": bootstrap, "capabilities": ["CAPABILITY_IAM"]}
    start_from_ssm(site, REJECTING, step, script=None)
    assert STUCK in site.deploy().message
    assert len(fleets.launched(site, NEW)) == 1


def test_a_rollback_does_not_finish_the_roll_of_an_earlier_run(site):
    fleets.start(site, template := fleets.template(2, MaxSize=3))
    site.deployed({"image": NEW})
    fleets.change(site, "set_desired_capacity", DesiredCapacity=3)
    fleets.write(site, template, REJECTING, step={"tags": {"team": "a"}})
    assert STUCK in site.deploy({"image": NEW}, on_failure="rollback").message
    assert fleets.running(site) == sorted([OLD, NEW, NEW])


def test_a_rollback_that_changes_nothing_is_no_success(site):
    start_from_ssm(site, {"batches": [2]})
    assert "Group launches from the SSM parameter Image" in warned(site.plan())
    site.deployed()
    assert (site.rollback().state, fleets.running(site)) == ("rollback_failed", [NEW] * 2)


def test_a_rollback_does_not_repeat_the_update_that_cloudformation_undid(site):
    group = {"script": fleets.PLAIN, "policy": fleets.rolling(1, 1)}
    start_from_ssm(site, {"between": [{"bake": {"duration": 1, "alarms": ["none"]}}]}, **group)
    record = site.deploy(on_failure="rollback")
    assert (fleets.running(site), fleets.next_image(site)) == ([OLD] * 2, OLD)
    assert record.state == "rolled_back"
