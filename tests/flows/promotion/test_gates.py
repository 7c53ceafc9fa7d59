"""The gates of a wave. Virtual time begins on Friday 15 January 2027, at 10:46 UTC."""

from datetime import UTC, datetime

import pytest

from phasegate.blueprints.gates.base import Verdict
from phasegate.blueprints.problems import InputError
from phasegate.reports.report import build_report
from phasegate.runtime import clock
from phasegate.tasks.run.host import Host
from phasegate.tasks.state.lock import actor
from support.promotions import ALARM, BAKE, HOUR, Waves

MORNING = {"window": {"from": "11:30", "to": "12:30"}}
LATER = {"window": {"days": ["fri"], "from": "06:00", "to": "09:00", "timezone": "America/Chicago"}}


def when(moment):
    return f"{datetime.fromtimestamp(moment, UTC):%a %H:%M}"


def test_a_wave_waits_for_its_window_and_says_when_that_opens(site):
    waves = Waves(site, ["a"], {"environments": ["b", "c"], "before": [LATER]})
    waves.promoted("1")
    assert [when(waves.changes(one)[0]) for one in "abc"] == ["Fri 10:46", *["Fri 12:00"] * 2]
    assert "it opens Fri 2027-01-15 06:00 America/Chicago" in site.said()


def test_an_environment_whose_turn_comes_after_the_window_has_closed_waits_for_the_next(site):
    wave = {"environments": ["a", "b"], "before": [MORNING], "ready": [BAKE], "max_parallel": 1}
    waves = Waves(site, wave)
    waves.promoted("1")
    assert [when(waves.changes(one)[0]) for one in "ab"] == ["Fri 11:30", "Sat 11:30"]


def test_a_rollback_does_not_wait_for_the_window(site):
    wave = {"environments": ["a"], "before": [MORNING], "ready": [{"bake": "PT2H"}, BAKE]}
    waves = Waves(site, wave, on_failure="rollback").deploy_all()
    waves.alarm_once_it_has("a", "2")
    assert (waves.promote("2").state, waves.versions()) == ("rolled_back", ["1"])
    assert when(waves.changes("a")[-1]) == "Fri 13:30"


def test_an_alarm_in_one_environment_holds_its_whole_wave_back_until_it_is_quiet(site):
    waves = Waves(site, {"environments": ["a", "b"], "before": [{"alarms": ALARM}]}).deploy_all()
    waves.alarm("b")
    process = waves.start("2")
    clock.sleep(HOUR)
    assert waves.versions() == ["1", "1"]
    waves.alarm("b", "OK")
    assert (process.outcome.result().state, waves.versions()) == ("succeeded", ["2", "2"])


def test_an_alarm_that_begins_while_a_later_gate_waits_still_holds_it_back(site):
    waves = Waves(site, {"environments": ["a"], "before": [{"alarms": ALARM}, MORNING]})
    process = waves.deploy_all().start("2")
    clock.sleep(600)
    waves.alarm("a")
    clock.sleep(HOUR)
    assert waves.versions() == ["1"]
    waves.alarm("a", "OK")
    assert (process.outcome.result().state, waves.versions()) == ("succeeded", ["2"])


def test_a_misspelt_alarm_fails_the_gate_and_changes_nothing(site):
    waves = Waves(site, {"environments": ["a"], "before": [{"alarms": "eror"}]})
    record = waves.promote("1")
    assert "no alarm named eror" in record.message and waves.versions() == [None]


def test_a_gate_reads_outputs_and_resources_of_its_own_environment(site):
    ready = [{"resource": {"name": "a.Thing"}}, {"alarms": "errors-${{ steps.a.outputs.Value }}"}]
    waves = Waves(site, {"environments": ["a"], "ready": ready}, ["b"])
    waves.promoted("b")
    waves.alarm("a")
    process = waves.start("a")
    clock.sleep(HOUR)
    assert waves.versions() == ["a", "b"] and not process.outcome.done()


def test_an_override_skips_just_the_gate_that_it_names_and_records_who_did_it(site):
    waves = Waves(site, {"environments": ["a"], "before": [LATER], "ready": [BAKE]}, ["b"])
    record = waves.promoted("1", ["a.window"])
    assert [when(waves.changes(one)[0]) for one in "ab"] == ["Fri 10:46", "Fri 11:46"]
    (override,) = build_report(record).promotion.overrides
    assert (override["gate"], override["environment"]) == ("window (before)", "a")
    assert override["by"] == actor()


def test_an_override_of_no_gate_is_refused(site):
    waves = Waves(site, {"environments": ["a"], "before": [LATER]})
    with pytest.raises(InputError, match="Did you mean 'window'"):
        waves.promote("1", ["windw"])
    assert waves.versions() == [None]


class Approver(Host):
    def __init__(self, answer):
        self.answer, self.asked = answer, []

    def ask(self, question):
        self.asked.append("\n".join([question.text, *question.facts()]))
        return Verdict(self.answer, "answered", by="someone")


@pytest.mark.parametrize(("answer", "version"), [("passed", "2"), ("failed", "1")])
def test_one_approval_is_for_the_whole_wave_and_tells_what_will_change(site, answer, version):
    wave = {"environments": ["b", "c"], "before": [{"approval": "Ship it?"}]}
    waves, host = Waves(site, ["a"], wave, on_failure="rollback").deploy_all(), Approver(answer)
    waves.promote("2", host=host)
    assert waves.versions() == ["2", version, version]
    (asked,) = host.asked
    assert "It has passed in a." in asked and "c/a: Value 1 -> 2" in asked


def test_an_approval_is_not_asked_for_again_after_a_kill(site):
    wave = {"environments": ["a"], "before": [{"approval": "Ship it?"}, MORNING]}
    waves, host = Waves(site, wave), Approver("passed")
    process = waves.start("1", host=host)
    clock.sleep(600)
    process.kill()
    waves.promoted("1", host=host)
    assert (len(host.asked), waves.versions()) == (1, ["1"])
