"""A promotion over hours and days: kills, edits, and other releases."""

import json

import pytest

from phasegate.blueprints.language.loader import load
from phasegate.blueprints.problems import InputError
from phasegate.runtime import clock
from phasegate.tasks.control.errors import Locked
from phasegate.tasks.promotions.overview import overview
from support.promotions import BAKE, HOUR, VERSION, Waves
from support.stacks import VALUE, value

BAKED = {"environments": ["a"], "ready": [BAKE]}
AT_NOON = {"environments": ["b"], "before": [{"window": {"from": "12:00", "to": "13:00"}}]}


def killed_in_the_bake(site):
    waves = Waves(site, BAKED, ["b"]).deploy_all()
    process = waves.start("2")
    waves.until("a", "2")
    clock.sleep(600)
    process.kill()
    return waves


def test_time_baked_counts_after_a_kill_if_the_alarms_history_is_quiet(site):
    waves = killed_in_the_bake(site)
    clock.sleep(1800)
    waves.promoted("2")
    assert HOUR < waves.changes("b")[-1] - waves.changes("a")[-1] < HOUR + 60


@pytest.mark.parametrize("trouble", ["an alarm", "no history"])
def test_the_bake_starts_afresh_unless_the_gap_is_known_to_be_quiet(site, trouble):
    waves = killed_in_the_bake(site)
    if trouble == "an alarm":
        waves.alarm("a")
        waves.alarm("a", "OK")
    else:
        site.scenario(faults=[{"kind": "denied", "action": ["DescribeAlarmHistory"]}])
    clock.sleep(2 * HOUR)
    resumed = clock.now()
    waves.promoted("2")
    assert waves.changes("b")[-1] > resumed + HOUR and "starts afresh" in site.said()


def test_an_environment_that_has_the_release_is_not_baked_again(site):
    waves = Waves(site, BAKED, ["b"])
    waves.promoted("1")
    since = clock.now()
    Waves(site, BAKED, ["b"], ["c"]).promoted("1")
    assert clock.now() - since < 60 and waves.version("c") == "1" and not waves.changes("a", since)


def test_with_its_journal_lost_it_bakes_again_and_changes_nothing_twice(site):
    waves = killed_in_the_bake(site)
    site.lose_state()
    since = clock.now()
    waves.promoted("2")
    assert not waves.changes("a", since) and waves.changes("b")[-1] > since + HOUR


def test_files_that_change_during_a_bake_do_not_reach_the_later_waves(site):
    inner = VALUE | {"Parameters": {"Value": {"Type": "String", "Default": "first"}}}
    nested = {"Type": "AWS::CloudFormation::Stack", "Properties": {"TemplateURL": "inner.yaml"}}
    code = {"Type": "AWS::Lambda::Function", "Properties": {"Code": "src"}}
    site.write("inner.yaml", inner)
    site.write("src/main.py", "first")
    site.write("text.txt", "first")
    steps = {
        "a": value(VERSION),
        "text": value({"file": "text.txt"}),
        "code": {"template": {"Resources": {"Inner": nested, "Function": code}}},
    }
    waves = Waves(site, BAKED, ["b"], steps=steps)
    process = waves.start("1")
    clock.sleep(600)
    for name in ("inner.yaml", "src/main.py", "text.txt", "a.yaml", "blueprint.yaml"):
        site.write(name, "second")
    assert process.outcome.result().state == "succeeded", process.outcome.result().message
    sent = [site.cloudformation.get_template(StackName=f"app-{one}-code") for one in "ab"]
    assert sent[0]["TemplateBody"] == sent[1]["TemplateBody"]
    assert (waves.versions(), waves.versions("text")) == (["1", "1"], ["first", "first"])


def test_a_newer_release_gets_past_one_that_waits_and_is_not_overwritten_by_it(site):
    waves = Waves(site, ["a"], AT_NOON).deploy_all()
    older = waves.start("2")
    clock.sleep(600)
    waves.promoted("3", ["window"])
    record = older.outcome.result()
    assert (record.state, waves.versions()) == ("failed", ["3", "3"])
    assert "An older release does not replace a newer one" in record.message


def test_a_newer_release_waits_for_the_bake_of_an_older_one(site):
    waves = Waves(site, BAKED, ["b"]).deploy_all()
    older = waves.start("2")
    clock.sleep(600)
    waves.promoted("3")
    _, two, three = waves.changes("a")
    assert three - two > HOUR and waves.versions() == ["3", "3"]
    assert older.outcome.result().state == "succeeded"


def test_a_hotfix_is_not_overwritten_by_a_promotion_that_began_before_it(site):
    waves = Waves(site, ["a"], AT_NOON).deploy_all()
    process = waves.start("2")
    clock.sleep(600)
    site.deployed({"version": "hotfix"}, "b")
    assert (process.outcome.result().state, waves.versions()) == ("failed", ["2", "hotfix"])


def test_an_older_release_is_promoted_again_only_by_force(site):
    waves = Waves(site, ["a"], ["b"])
    waves.promoted("1")
    waves.promoted("2")
    with pytest.raises(InputError, match="promote --force"):
        waves.promote("1")
    assert waves.versions() == ["2", "2"]
    waves.promoted("1", force=True)
    assert waves.versions() == ["1", "1"]


def test_one_release_is_promoted_by_one_process(site):
    waves = Waves(site, BAKED, ["b"])
    first = waves.start("1")
    clock.sleep(600)
    with pytest.raises(Locked, match="is being promoted by"):
        waves.promote("1")
    assert first.outcome.result().state == "succeeded"


def test_the_overview_tells_each_environments_release_and_what_it_waits_for(site):
    waves = Waves(site, ["a"], AT_NOON, ["c"])
    site.deployed(env="b")

    def seen():
        loaded = {name: load(site.path, environment=name) for name in waves.names}
        return overview(loaded, site.options())

    process = waves.start("2")
    clock.sleep(600)
    a, b, c = seen()
    assert (a.state, a.inputs, a.waiting_for) == ("passed", {"version": "2"}, [])
    assert a.since == pytest.approx(waves.changes("a")[0], abs=5)
    assert (b.release, b.state, c.state) == ("", "succeeded", "not deployed")
    assert b.waiting_for == [f"{a.release}: window: it opens Fri 2027-01-15 12:00 UTC"]
    assert c.waiting_for == [f"{a.release}: the earlier waves"]
    process.kill()
    assert "`phasegate promote` to be run again" in seen()[1].waiting_for[0]
    waves.promoted("2")
    assert {(one.release, one.state, *one.waiting_for) for one in seen()} == {(a.release, "passed")}


def test_a_template_in_s3_that_changes_during_a_bake_does_not_reach_the_later_waves(site):
    s3 = site.box.client("s3")
    s3.create_bucket(Bucket="templates")

    def publish(text):
        template = VALUE | {"Parameters": {"Value": {"Type": "String", "Default": text}}}
        s3.put_object(Bucket="templates", Key="a.json", Body=json.dumps(template))

    publish("first")
    waves = Waves(site, BAKED, ["b"], steps={"a": {"template": "s3://templates/a.json"}})
    process = waves.start("1")
    clock.sleep(600)
    publish("second")
    first = process.outcome.result()
    assert waves.versions() == ["first", "first"]
    assert waves.promoted("1").fingerprint != first.fingerprint
    assert waves.versions() == ["second", "second"]


def test_an_input_that_may_be_a_secret_is_not_in_a_promotions_journal(site):
    hidden = {"template": "s3://templates/a.json", "when": False, "parameters": {"Key": VERSION}}
    waves = Waves(site, ["a"], steps={"a": value("v"), "hidden": hidden})
    waves.promoted("correct-horse")
    assert not [one for one in site.home.rglob("*.json") if "correct-horse" in one.read_text()]
