"""A release goes wave by wave, and a failure goes no further."""

import pytest

from phasegate.blueprints.problems import InputError
from phasegate.reports.html import report_html
from phasegate.reports.markdown import run_markdown
from phasegate.reports.report import build_report
from phasegate.runtime import clock
from phasegate.simulator.interruptions import Interruption
from support.promotions import BAKE, HOUR, VERSION, Waves
from support.stacks import FAILING_GATE, TABLE, value

ONE, TWO, THREE = (digit * 12 for digit in "123")
PLACES = {
    "staging": (ONE, "us-east-1"),
    "west": (TWO, "us-west-2"),
    "east": (TWO, "us-east-1"),
    "eu": (THREE, "eu-west-1"),
    "asia": (THREE, "ap-northeast-1"),
    "partners": (TWO, "eu-west-1"),
}


def baked(*names, **more):
    return {"environments": list(names), "ready": [BAKE], **more}


def six(site, **top):
    waves = baked("staging"), baked("west"), baked("east", "eu"), baked("asia", "partners")
    return Waves(site, *waves, places=PLACES, **top)


def test_six_environments_in_three_accounts_and_four_regions_take_a_release_in_four_waves(site):
    waves = six(site)
    waves.promoted("1")
    assert waves.versions() == ["1"] * 6
    staging, west, east, eu, asia, partners = (waves.changes(name)[0] for name in waves.names)
    for earlier, later in ((staging, west), (west, east), (eu, asia)):
        assert HOUR < later - earlier < HOUR + 60
    assert abs(east - eu) < 5 and abs(asia - partners) < 5


def test_an_alarm_in_the_third_wave_takes_it_back_and_the_fourth_is_never_touched(site):
    waves = six(site, on_failure="rollback").deploy_all()
    waves.alarm_once_it_has("eu", "2")
    record = waves.promote("2")
    assert (record.state, waves.versions()) == ("rolled_back", ["2", "2", "1", "1", "1", "1"])
    assert [len(waves.changes(name, record.started)) for name in waves.names] == [1, 1, 2, 2, 0, 0]
    for said in ("errors-eu went off", "keep the release: staging, west.", "asia, partners."):
        assert said in record.message
    assert "| 3 | eu | restored |" in run_markdown(record)
    assert f"Waves of the release {record.fingerprint}" in report_html(build_report(record))


def test_without_a_rollback_the_failing_wave_stays_and_the_same_command_tries_again(site):
    waves = Waves(site, baked("a", "b"), ["c"]).deploy_all()
    waves.alarm_once_it_has("a", "2")
    record = waves.promote("2")
    assert (record.state, waves.versions()) == ("failed", ["2", "2", "1"])
    waves.alarm("a", "OK")
    mended = clock.now()
    assert waves.promoted("2").id == record.id
    assert waves.changes("c", mended)[0] > mended + HOUR


def test_a_deploy_that_fails_takes_its_whole_wave_back(site):
    gate = {"bake": {"duration": 600, "alarms": ["errors-${{ environment.name }}"]}}
    steps = {"a": value(VERSION, ready=[gate])}
    waves = Waves(site, ["a"], ["b", "c"], ["d"], steps=steps, on_failure="rollback").deploy_all()
    waves.alarm_once_it_has("c", "2", after=60)
    assert (waves.promote("2").state, waves.versions()) == ("rolled_back", ["2", "1", "1", "1"])


def test_no_more_environments_are_under_way_than_max_parallel(site):
    waves = Waves(site, baked(*"abcde", max_parallel=2))
    began = waves.promoted("1").started
    assert [int((waves.changes(name)[0] - began) / HOUR) for name in "abcde"] == [0, 0, 1, 1, 2]


def test_after_a_failure_the_rest_of_the_wave_does_not_start(site):
    waves = Waves(site, {"environments": ["a", "b"], "ready": [FAILING_GATE], "max_parallel": 1})
    assert (waves.promote("1").state, waves.versions()) == ("failed", ["1", None])


@pytest.mark.parametrize(
    ("last", "said"),
    [
        ({"account": "999999999999"}, "999999999999"),
        ({"inputs": {"name": "second"}}, "--allow-data-loss"),
    ],
)
def test_what_is_wrong_in_the_last_environment_is_found_before_the_first_changes(site, last, said):
    steps = {"a": value(VERSION), "t": {"template": TABLE}}
    steps["t"]["parameters"] = {"Name": "${{ inputs.name }}-${{ environment.name }}"}
    top = {"steps": steps, "inputs": {"version": {}, "name": {"default": "first"}}}
    Waves(site, ["a"], ["b"], **top).deploy_all()
    waves = Waves(site, ["a"], ["b"], own={"b": last}, **top)
    with pytest.raises(InputError, match=said):
        waves.promote("2")
    assert waves.versions() == ["1", "1"]


def test_a_replacement_that_the_first_plan_did_not_show_stops_it_even_with_consent(site):
    steps = {"a": value(VERSION), "t": {"template": TABLE}}
    steps["t"]["parameters"] = {"Name": {"ssm": "/table/${{ environment.name }}"}}
    put = site.box.client("ssm").put_parameter
    for name in "ab":
        put(Name=f"/table/{name}", Value=f"first-{name}", Type="String")
    waves = Waves(site, baked("a"), ["b"], steps=steps).deploy_all()
    process = waves.start("2", allow_data_loss=["all"])
    waves.until("a", "2")
    put(Name="/table/b", Value="second", Type="String", Overwrite=True)
    record = process.outcome.result()
    assert record.state == "stopped" and "could now replace Table" in record.message
    assert (waves.version("b"), site.physical_id("b-t", "Table")) == ("1", "first-b")


def test_a_release_that_someone_rolls_back_in_an_earlier_wave_goes_no_further(site):
    waves = Waves(site, ["a"], baked("b"), ["c"]).deploy_all()
    process = waves.start("2")
    waves.until("b", "2")
    site.rollback(env="a")
    assert (process.outcome.result().state, waves.versions()) == ("failed", ["1", "2", "1"])


def test_undo_takes_back_all_that_the_release_reached_last_wave_first(site):
    waves = Waves(site, ["a"], ["b", "c"], ["d"]).deploy_all()
    waves.promoted("2")
    since = clock.now()
    assert (waves.undo().state, waves.versions()) == ("rolled_back", ["1"] * 4)
    a, b, c, d = (waves.changes(name, since)[0] for name in "abcd")
    assert d < min(b, c) and max(b, c) < a
    assert "undone already" in waves.undo().message and len(waves.changes("a", since)) == 1


def test_undo_leaves_a_later_deploy_and_what_had_the_release_before(site):
    waves = Waves(site, ["a"], ["b"], ["c"]).deploy_all()
    site.deployed({"version": "2"}, "a")
    waves.promoted("2")
    site.deployed({"version": "hotfix"}, "c")
    record = waves.undo()
    assert waves.versions() == ["2", "1", "hotfix"]
    assert "a newer deploy" in record.message and "had the release before" in record.message


@pytest.mark.parametrize("write", range(0, 40, 5))
def test_an_undo_that_is_killed_is_finished_by_the_same_command(site, write):
    waves = Waves(site, ["a"], ["b"]).deploy_all()
    waves.promoted("2")
    waves.start_undo(Interruption("kill", "after", "write", write)).outcome.exception()
    assert (waves.undo().state, waves.versions()) == ("rolled_back", ["1", "1"])


def test_undo_with_nothing_promoted_is_refused(site):
    waves = Waves(site, ["a"], ["b"]).deploy_all()
    with pytest.raises(InputError, match="No recent promotion"):
        waves.undo()
    assert waves.versions() == ["1", "1"]
