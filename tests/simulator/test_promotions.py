"""The rules that histories of promotions are held to, each shown to catch an engine that errs."""

import pytest

from phasegate.blueprints.gates.base import Verdict
from phasegate.simulator.histories.design import Design
from phasegate.simulator.histories.events import Alarm, History, Pause, Promote, Run
from phasegate.simulator.histories.player import play
from phasegate.simulator.interruptions import Interruption

DESIGN = Design(named_environments=True, web=False, extra="here", waves="two at once")
KILLED_IN_A_BAKE = Promote(1, interruption=Interruption("kill", "after", "read", 150))
FAULTS = {
    "order/wave": (
        ("phasegate.tasks.promotions.gates.disquiet", lambda *_: ""),
        (KILLED_IN_A_BAKE, Alarm("staging", 0, 300), Pause(6000), Promote(1, override="window")),
    ),
    "order/window": (
        ("phasegate.blueprints.gates.window.Window.is_open", lambda *_: True),
        (Promote(1),),
    ),
    "order/alarms": (
        ("phasegate.blueprints.gates.alarms.Alarms.look", lambda *_: Verdict("passed", "")),
        (Alarm("prod", 7000, 7200), Promote(1)),
    ),
    "order/overwritten": (
        ("phasegate.flows.promotion.turn.check_precedence", lambda *_: None),
        (Promote(1, overlap=600), Run("deploy", "prod", 2)),
    ),
}


@pytest.mark.parametrize("rule", FAULTS)
def test_an_engine_that_breaks_a_rule_is_caught(rule, monkeypatch):
    fault, events = FAULTS[rule]
    history = History(1, DESIGN, events)
    assert not (sound := play(history)).violations, sound
    monkeypatch.setattr(*fault)
    assert rule in [one.rule for one in play(history).violations]
