"""A rehearsal that restores the newest snapshot, and is judged against its RPO."""

import pytest

from phasegate.blueprints.language.loader import load
from phasegate.blueprints.problems import InputError
from phasegate.blueprints.rehearsal.loader import load_with_rehearsal_inputs
from phasegate.reports.html import report_html
from phasegate.reports.markdown import report_markdown
from phasegate.reports.report import build_report
from phasegate.sandbox.faults import is_read
from phasegate.tasks.iam.policy import permissions
from support.stacks import value

THERE, OTHER = "us-west-2", "111111111111"
VOLUME = "arn:aws:ec2:us-east-1:123456789012:volume/vol-1"
SOURCES = {"rds": "shop", "rds_cluster": "shop", "ebs": {"App": "shop"}, "backup": VOLUME}
PRIMARY_IS_DOWN = [{"kind": "denied", "region": "us-east-1"}]


def write(stage, source=None, ready=(), **rehearsal):
    lookup = {"latest_snapshot": source or {"rds": "shop"}}
    own = {"region": THERE, "rpo": "PT6H", "parameters": {"db": {"Value": lookup}}}
    stage.blueprint({"db": value("empty", ready=list(ready))}, rehearsal=own | rehearsal)


def snapshot(name, age, kind="rds", **more):
    of = VOLUME if kind == "backup" else "shop"
    usual = {"id": name, "age": age, "kind": kind, "of": of, "tags": {"App": "shop"}}
    return usual | {"region": THERE} | more


def having(stage, *snapshots):
    stage.scenario(existing={"snapshots": snapshots}, faults=PRIMARY_IS_DOWN)


def restored(stage):
    """What CloudFormation made the copy's resource from."""
    calls = (call for call in stage.box.calls if call.action == "PutParameter")
    return [call.params["Value"] for call in calls if call.region == THERE]


def restores_the_newest_usable(stage, kind):
    write(stage, {kind: SOURCES[kind]})
    having(
        stage,
        *(snapshot(f"snap-old{hours}", f"{hours}h", kind) for hours in range(3, 30)),
        snapshot("snap-wanted", "2h", kind),
        snapshot("snap-oldest", "9d", kind),
        snapshot("snap-unfinished", "1m", kind, is_complete=False),
        snapshot("snap-at-home", "1m", kind, region="us-east-1"),
        snapshot("snap-planted", "1m", kind, account=OTHER, shared=True),
        snapshot("snap-of-another", "1m", kind, of="blog", tags={"App": "blog"}),
    )
    record = stage.rehearse()
    assert (record.state, restored(stage)) == ("succeeded", ["snap-wanted"]), record.message
    assert "db was given snap-wanted, 2 h 0 min old, within the RPO of 6 h" in record.message
    assert {call.region for call in stage.calls()} == {THERE}
    listings = [call for call in stage.calls() if call.service in ("rds", "ec2", "backup")]
    assert all(is_read(call.action) for call in listings)
    needed = permissions(None, load_with_rehearsal_inputs(stage.path), account="*", region="*")
    assert all(f"{call.service}:{call.action}" in str(needed.policies) for call in listings)


@pytest.mark.parametrize("kind", SOURCES)
def test_the_newest_usable_snapshot_is_restored_while_the_primary_region_is_down(stage, kind):
    restores_the_newest_usable(stage, kind)


@pytest.mark.real_time
@pytest.mark.parametrize("kind", SOURCES)
def test_the_same_over_the_wire(stage, kind):
    restores_the_newest_usable(stage, kind)


def test_a_fresh_copy_of_old_data_and_a_rehearsals_own_snapshot_do_not_hide_a_missed_rpo(stage):
    write(stage)
    having(
        stage,
        snapshot("copied-just-now", "8h", copied="5m"),
        snapshot("app-db-dr-0a1b2c-snapshot-db-x", "1m"),
        snapshot("tagged", "1m", tags={"phasegate:rehearsal": "0a1b2c"}),
    )
    record = stage.rehearse()
    assert (record.state, restored(stage), stage.stacks(THERE)) == (
        "failed",
        ["copied-just-now"],
        {},
    )
    assert record.message.startswith("RPO missed") and "8 h 0 min old" in record.message


def test_a_copy_whose_age_aws_does_not_tell_is_said_to_be_in_doubt(stage):
    write(stage, {"ebs": SOURCES["ebs"]})
    having(stage, snapshot("snap-copy", "8h", "ebs", copied="5m"))
    assert "The data in it may be older" in stage.rehearse().message


def test_shared_snapshots_count_only_from_the_account_that_is_named(stage):
    write(stage, {"rds": f"arn:aws:rds:us-east-1:{OTHER}:db:shop"})
    having(
        stage,
        snapshot("theirs", "2h", account=OTHER, shared=True),
        snapshot("encrypted", "1h", account=OTHER, shared=True, encrypted=True),
        snapshot("planted", "1m", account="222222222222", shared=True),
    )
    stage.rehearse()
    assert restored(stage) == [f"arn:aws:rds:{THERE}:{OTHER}:snapshot:theirs"]


def test_the_report_is_evidence_and_no_snapshot_at_all_is_a_recorded_failure(stage):
    write(stage, ready=[{"command": ["echo", "41 orders"]}], rto="PT10M", allow=["echo"])
    having(stage, snapshot("at-home", "1m", region="us-east-1"))
    lacking = stage.rehearse()
    assert (lacking.state, stage.operations()) == ("failed", [])
    assert lacking.message.startswith("No recovery point")
    having(stage, snapshot("nightly", "2h"))
    report = build_report(stage.rehearse(), [lacking])
    assert [(one.verdict, one.data_age) for one in report.trend] == [
        ("RPO missed", None),
        ("succeeded", 7200),
    ]
    for page in (report_html(report), report_markdown(report)):
        for fact in (f"account {stage.box.account} in {THERE}", "templates sha256:", "nightly"):
            assert fact in page
        for fact in ("6 h 0 min, met: data aged 2 h", "10 min, met", "41 orders", "Left behind"):
            assert fact in page


def test_a_listing_that_is_denied_is_no_verdict_on_the_backups(stage):
    write(stage)
    stage.scenario(faults=[{"kind": "denied", "service": "rds"}])
    with pytest.raises(InputError, match="phasegate iam"):
        stage.rehearse()


def test_a_deploy_ignores_the_rehearsals_parameters_and_never_swaps_its_snapshot(stage):
    write(stage)
    stage.deployed()
    assert stage.parameters("db")["Value"] == "empty"
    stage.blueprint({"new": value({"latest_snapshot": {"rds": "shop"}})})
    for name in ("first", "second"):
        stage.scenario(existing={"snapshots": [snapshot(name, "1h", region="us-east-1")]})
        stage.deployed()
    assert (stage.parameters("new")["Value"], len(stage.operations("new"))) == ("first", 1)


@pytest.mark.parametrize(
    ("parameters", "said"),
    [
        ({"bd": {"Value": "x"}}, "There is no step 'bd'"),
        ({"db": {"Valeu": "x"}}, "Did you mean 'Value'"),
        ({"db": {"Value": {"secret": "env:X"}}}, "NoEcho"),
        ({"db": {"Value": {"latest_snapshot": {"rds": "a", "backup": VOLUME}}}}, "Name one of"),
        ({"db": {"Value": {"latest_snapshot": {"rdss": "a"}}}}, "Did you mean 'rds'"),
        ({"db": {"Value": {"latest_snapshot": {"backup": "vol-1"}}}}, "is no ARN"),
        ({"db": {"Value": {"latest_snapshot": "shop"}}}, "mapping"),
        ({"db": {"Value": "x"}}, "'rpo' would measure nothing"),
    ],
)
def test_a_mistake_shows_before_the_day_of_the_rehearsal(stage, parameters, said):
    write(stage, parameters=parameters)
    with pytest.raises(InputError, match=rf"blueprint.yaml:\d+: .*{said}"):
        load(stage.path)


def test_a_snapshot_whose_name_only_looks_like_a_copys_is_used(stage):
    write(stage)
    having(stage, snapshot("shop-dr-270101-0600", "1h"))
    assert (stage.rehearse().state, restored(stage)) == ("succeeded", ["shop-dr-270101-0600"])


def test_an_rpo_is_missed_if_the_step_that_restores_is_skipped(stage):
    steps = {"db": value("empty", when="${{ inputs.db }}"), "web": value("x")}
    lookup = {"db": {"Value": {"latest_snapshot": {"rds": "shop"}}}}
    rehearsal = {"region": THERE, "rpo": "PT6H", "parameters": lookup}
    stage.blueprint(
        steps, inputs={"db": {"type": "boolean", "default": False}}, rehearsal=rehearsal
    )
    record = stage.rehearse()
    assert record.state == "failed" and "No recovery point" in record.message
