"""Random histories: what is drawn, what they show, and how they are shrunk."""

from typing import get_args

import pytest

from phasegate.simulator.histories import events
from phasegate.simulator.histories.design import CHOICES, Design
from phasegate.simulator.histories.events import Edit, History, Outsider, Pause, Run
from phasegate.simulator.histories.generator import FIRST_WITH_WAVES, draw_history
from phasegate.simulator.histories.player import play
from phasegate.simulator.histories.shrinker import shrink
from phasegate.simulator.interruptions import Interruption


@pytest.mark.parametrize("seed", [*range(40), *range(FIRST_WITH_WAVES, FIRST_WITH_WAVES + 12)])
def test_a_history_shows_no_violation(seed):
    result = play(draw_history(seed))
    assert not result.violations, f"{shrink(result)}\nmake histories SEED={seed}"


def test_every_event_and_every_choice_is_drawn():
    seeds = [*range(2000), *range(FIRST_WITH_WAVES, FIRST_WITH_WAVES + 100)]
    histories = list(map(draw_history, seeds))
    drawn = [event for history in histories for event in history.events]
    runs = [event for event in drawn if isinstance(event, Run)]
    assert set(map(type, drawn)) == set(get_args(events.Event))
    assert {run.kind for run in runs} == set(get_args(events.Kind))
    assert {run.trouble for run in runs} == {None, *get_args(events.Trouble)}
    assert {run.failing for run in runs} == {None, *get_args(events.Failing)}
    assert {one.meddling for one in drawn if isinstance(one, Outsider)} == set(
        get_args(events.Meddling)
    )
    interruptions = [run.interruption for run in runs if run.interruption]
    assert len({(one.how, one.when, one.among) for one in interruptions}) == 2 * 2 * 3
    for key, values in CHOICES.items():
        edited = {one.value for one in drawn if isinstance(one, Edit) and one.key == key}
        assert edited | {getattr(one.design, key) for one in histories} == set(values), key
    assert 4.8 < len(runs) / len(histories) < 5.2


def test_a_failure_is_shrunk_to_its_cause_and_told_in_words(monkeypatch):
    # An engine that takes no type to hold data replaces a table unasked.
    monkeypatch.setattr("phasegate.tasks.stacks.diff.holds_data", lambda kind: False)
    design = Design(web=False, database=True, table="first", queues=True, shared=True)
    noise = (Pause(600), Run("deploy", "staging", 1), Edit("shared_value", "b"))
    last = Run("deploy", "prod", 2, trouble="a flaky API", elsewhere=True)
    history = History(7, design, (Run("deploy", "prod", 1), *noise, Edit("table", "second"), last))
    shrunk = shrink(play(history))
    assert shrunk.story == [
        "The project: database=True, table=first.",
        "Deploy prod, release 1: succeeded.",
        "Edit the project: table=second.",
        "Deploy prod, release 2: succeeded.",
    ]
    assert play(shrunk.history) == shrunk


def test_an_engine_that_forgets_its_actions_is_caught(monkeypatch):
    design = Design(web=False, code="before an action")
    history = History(1, design, (Run("deploy", "prod", 1),) * 2)
    assert not play(history).violations
    monkeypatch.setattr("phasegate.tasks.action.standing", lambda *_: "to do")
    assert [one.rule for one in play(history).violations] == ["data/done-twice"]


def test_a_user_who_is_asked_about_a_killed_action_answers_and_goes_on():
    design, again = Design(web=False, code="with an action"), Run("deploy", "prod", 1)
    endings = set()
    for number in range(4, 14):
        killed = Run(
            "deploy", "prod", 1, interruption=Interruption("kill", "after", "change", number)
        )
        result = play(History(1, design, (killed, again, again)))
        assert not result.violations, result
        endings.add(tuple(line.rpartition(": ")[2] for line in result.story[-2:]))
    assert endings == {("refused.", "succeeded."), ("succeeded.", "succeeded.")}
