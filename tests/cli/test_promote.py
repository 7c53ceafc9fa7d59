"""`promote`, and the commands that tell of promotions."""

import io
import json

import pytest
from rich.console import Console

from phasegate.cli.display import WavesDisplay
from phasegate.tasks.control.events import Event
from support.promotions import ALARM, BAKE, Waves

pytestmark = pytest.mark.real_time


def test_a_release_is_promoted_listed_reported_and_undone(site, prefect_server, command):
    shut = {"window": {"closed": "2020-01-01..2099-01-01"}}
    bake = {"bake": {"duration": 1, "alarms": [ALARM]}}
    waves = Waves(site, ["a"], {"environments": ["b"], "before": [shut], "ready": [bake]})
    waves.deploy_all()

    def promote(*arguments):
        return site.command("promote", "--yes", *arguments, PREFECT_API_URL=prefect_server)

    # The first attempt ends in the bake, so that the second reads the alarm's history.
    waves.alarm("b")
    failed = promote("-i", "version=2", "--override", "window", "--json")
    record = json.loads(failed.stdout)
    assert (failed.returncode, record["state"], waves.versions()) == (1, "failed", ["2", "2"])
    assert "window (OVERRIDDEN in b)" in failed.stderr
    waves.alarm("b", "OK")
    again = promote("-i", "version=2")
    assert again.returncode == 0 and "errors-b has been in ALARM since" in again.stderr

    release = record["fingerprint"]
    rows = [line.split()[:4] for line in command("status").stdout.splitlines()]
    assert [["1", "a", release, "passed"], ["2", "b", release, "passed"]] == rows[2:4]
    assert record["id"] in command("runs").stdout
    report = json.loads(command("report", "--json").stdout)
    assert report["promotion"]["waves"] == [["a"], ["b"]]

    assert (promote("--undo").returncode, waves.versions()) == (0, ["1", "1"])
    standings = json.loads(command("status", "--json").stdout)["environments"]
    assert [(one["release"], one["inputs"]) for one in standings] == [("", {"version": "1"})] * 2


def test_an_approval_that_nobody_could_give_is_refused_before_the_first_wave(site):
    waves = Waves(site, ["a"], {"environments": ["b"], "before": [{"approval": "Go?"}]})
    ran = site.command("promote", "--yes")
    assert (ran.returncode, waves.versions()) == (2, [None, None])
    assert "Wave 2 needs an approval" in ran.stderr


def test_the_demo_takes_the_third_wave_back(site, prefect_server):
    ran = site.command("demo", "waves", "--json", PREFECT_API_URL=prefect_server)
    told = json.loads(ran.stdout)
    assert (ran.returncode, told["last_wave_operations"]) == (0, 0)
    assert list(told["versions"].values()) == ["2.0"] * 2 + ["1.0"] * 4


def test_simulate_tells_how_long_a_promotion_takes_from_a_given_time(site, command):
    window = {"window": {"from": "09:00", "to": "17:00", "timezone": "Europe/Berlin"}}
    Waves(
        site, {"environments": ["a"], "ready": [BAKE]}, {"environments": ["b"], "before": [window]}
    )
    ran = command("simulate", "--at", "2027-07-01T05:00Z", "--runs", "2", "--json")
    calm = json.loads(ran.stdout)["runs"][0]
    assert ran.returncode == 0 and calm["seconds"] == pytest.approx(7200, abs=60)
    assert [round(one["start"] / 3600) for one in calm["waves"]] == [0, 2]
    assert "2027-07-01 07:00" in ran.stderr


def test_iam_allows_what_the_environments_wave_reads(site, command):
    Waves(site, ["a"], {"environments": ["b"], "ready": [BAKE]})
    assert "DescribeAlarmHistory" in command("iam", "--env", "b").stdout
    assert "DescribeAlarm" not in command("iam", "--env", "a").stdout


def test_the_live_view_has_a_row_for_each_environment_by_wave():
    display = WavesDisplay([["a"], ["b", "c"]])
    display.hear(Event(1, "run", "", "", "running"))
    display.hear(Event(2, "state", "a", "bake for 1 h", "running"))
    display.close()
    Console(file=(text := io.StringIO()), width=200).print(display._table())
    first, second, _ = (" ".join(line.split()) for line in text.getvalue().splitlines())
    assert first.startswith("wave 1 a running") and second == "wave 2 b pending waits for a"
