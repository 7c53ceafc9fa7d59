"""What people do to environments and files between the attempts of a promotion."""

import pytest

from phasegate.blueprints.language.project_files import ProjectFiles
from phasegate.blueprints.problems import InputError
from phasegate.runtime import clock
from support.promotions import ALARM, BAKE, HOUR, VERSION, Waves
from support.stacks import VALUE, value

BAKED = {"environments": ["a"], "ready": [BAKE]}
HELD = {"environments": ["b"], "before": [{"alarms": ALARM}]}
NEW_ALARM = {
    "Type": "AWS::CloudWatch::Alarm",
    "Properties": {"EvaluationPeriods": 1, "ComparisonOperator": "GreaterThanThreshold"},
}


def killed_before_b(site):
    waves = Waves(site, ["a"], HELD).deploy_all()
    waves.alarm("b")
    process = waves.start("2")
    clock.sleep(60)
    process.kill()
    waves.alarm("b", "OK")
    assert waves.versions() == ["2", "1"]
    return waves


@pytest.mark.parametrize("how", ["an alarm", "undo"])
def test_a_stack_that_one_wave_shares_goes_back_too(site, how):
    steps = {"net": value(VERSION, stack="app-net"), "a": value(VERSION, after=["net"])}
    wave = {"environments": ["a", "b", "c"], "ready": [BAKE]}
    waves = Waves(site, wave, steps=steps, on_failure="rollback").deploy_all()
    if how == "an alarm":
        waves.alarm_once_it_has("c", "2")
    record = waves.promote("2")
    assert (waves.undo() if how == "undo" else record).state == "rolled_back"
    assert (waves.versions(), site.parameters("net")) == (["1"] * 3, {"Value": "1"})


def test_a_release_is_the_same_with_another_wave(site):
    Waves(site, ["a"], ["b"]).deploy_all()
    first = Waves(site, ["a"], ["b"]).promoted("2")
    waves = Waves(site, ["a"], ["b"], ["c"])
    assert waves.promoted("2").fingerprint == first.fingerprint
    assert (waves.undo().state, waves.versions()) == ("rolled_back", ["1", "1", None])


def test_another_wave_does_not_let_a_release_overwrite_a_hotfix(site):
    Waves(site, ["a"], ["b"]).promoted("2")
    site.deployed({"version": "hotfix"}, "b")
    waves = Waves(site, ["a"], ["b"], ["c"])
    with pytest.raises(InputError, match="newer deploy"):
        waves.promote("2")
    assert waves.versions() == ["2", "hotfix", None]


def test_a_release_that_was_reverted_where_it_had_passed_goes_no_further(site):
    waves = killed_before_b(site)
    site.deployed({"version": "1"}, "a")
    with pytest.raises(InputError, match="newer deploy"):
        waves.promote("2")
    assert waves.versions() == ["1", "1"]


def test_a_later_deploy_where_it_had_passed_is_named_and_only_force_replaces_it(site):
    waves = killed_before_b(site)
    site.deployed({"version": "3"}, "a")
    record = waves.promoted("2")
    assert waves.versions() == ["3", "2"] and "later deploy" in record.steps[0].message
    waves.promoted("2", force=True)
    assert waves.versions() == ["2", "2"]


def test_force_on_a_resumed_promotion_reaches_what_had_passed(site):
    waves = killed_before_b(site)
    waves.promoted("3")
    waves.promoted("2", force=True)
    assert waves.versions() == ["2", "2"]


def test_a_rollback_stops_the_rest_of_a_wave_that_has_begun(site):
    wave = {
        "environments": ["a", "b"],
        "before": HELD["before"],
        "ready": [BAKE],
        "max_parallel": 1,
    }
    waves = Waves(site, wave).deploy_all()
    process = waves.start("2")
    clock.sleep(60)
    waves.alarm("b")
    clock.sleep(HOUR + 60)
    site.rollback(env="a")
    waves.alarm("b", "OK")
    record = process.outcome.result()
    assert (record.state, waves.versions()) == ("failed", ["1", "1"])
    assert "Rolled back: a (by someone else)" in record.message


def test_a_bake_does_not_count_the_time_of_another_deploy(site):
    waves = Waves(site, BAKED, ["b"]).deploy_all()
    process = waves.start("2")
    clock.sleep(60)
    process.kill()
    site.deployed({"version": "other"}, "a")
    clock.sleep(2 * HOUR)
    site.rollback(env="a")
    back = clock.now()
    waves.promoted("2")
    assert waves.changes("b")[-1] > back + HOUR - 5


def test_an_older_release_may_follow_one_that_was_rolled_back(site):
    waves = Waves(site, ["a"])
    waves.promoted("1")
    waves.promoted("2")
    site.rollback(env="a")
    assert (waves.promote("1").state, waves.versions()) == ("succeeded", ["1"])


def test_repeating_a_release_crowds_nothing_out_of_the_history(site):
    waves = Waves(site, ["a"])
    waves.promoted("1")
    assert len({waves.promoted("2").id for _ in range(22)}) == 1
    with pytest.raises(InputError, match="newer release"):
        waves.promote("1")
    assert (waves.undo().state, waves.versions()) == ("rolled_back", ["1"])


def test_an_undo_that_cannot_be_done_says_who_keeps_the_release(site):
    waves = Waves(site, ["a"], ["b"])
    for version in "123":
        waves.promoted(version)
    waves.undo()
    record = waves.undo(version="2")
    assert (record.state, waves.versions()) == ("rollback_failed", ["2", "2"])
    assert "These keep the release: a, b." in record.message and "again" not in record.message


def test_an_alarm_that_the_release_adds_is_left_out_and_the_others_still_hold_it_back(site):
    Waves(site, ["b"]).deploy_all()
    template = VALUE | {"Resources": VALUE["Resources"] | {"New": NEW_ALARM}}
    wave = {"environments": ["b"], "before": [{"alarms": [ALARM, "New"]}]}
    waves = Waves(site, wave, steps={"a": value(VERSION, template=template)})
    waves.alarm("b")
    process = waves.start("2")
    clock.sleep(600)
    assert waves.versions() == ["1"]
    waves.alarm("b", "OK")
    assert (process.outcome.result().state, waves.versions()) == ("succeeded", ["2"])


def test_a_gate_that_could_not_pass_is_told_of_before_the_first_wave(site):
    plans = []
    ready = [{"command": ["./missing.sh"]}, {"bake": {"duration": 1, "alarms": ["eror"]}}]
    waves = Waves(site, ["a"], {"environments": ["b"], "ready": ready})
    with pytest.raises(InputError, match=r"missing\.sh, which is not there"):
        waves.promote("1", confirm=plans.append)
    assert waves.versions() == [None, None] and "eror" in plans[0].steps["b/a"].warnings[0]


@pytest.mark.parametrize(
    "command",
    [["./bin/m"], ["sh", "-e", "bin/m"], ["uv", "run", "m.py", "x"], ["psql", "-f", "m.sql"]],
)
def test_a_program_that_is_edited_is_run_as_it_was(site, tmp_path_factory, command):
    for name in ("bin/m", "m.py", "m.sql"):
        site.write(name, "first")
    files = ProjectFiles(site.folder)
    files.keep_program(command, tmp_path_factory.mktemp("kept"))
    assert files.as_kept(command) == command
    files.program(command).path.write_text("the second")
    (copy,) = set(files.as_kept(command)) - set(command)
    assert (site.folder / copy).read_text() == "first"
