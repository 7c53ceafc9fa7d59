"""Random histories, and the faults that they are known to find."""

import os
import subprocess
import sys
from dataclasses import replace
from typing import get_args

import pytest

from phasegate.simulator.histories import events
from phasegate.simulator.histories.design import CHOICES, Design
from phasegate.simulator.histories.events import Edit, History, Outsider, Pause, Run
from phasegate.simulator.histories.generator import draw_history
from phasegate.simulator.histories.known_faults import KNOWN_FAULTS, known_fault
from phasegate.simulator.histories.player import play
from phasegate.simulator.histories.shrinker import shrink

# A seed that shows each known fault. `make histories` lists others, should one stop showing it.
FOUND = {
    "Environments that share a stack are not told apart": 125,
    "A batch that was interrupted is forgotten": 248,
    "An interrupted run's change set can stay": 41,
    "A new name or region hides the earlier runs": 525,
    "A rollback reads the past through today's blueprint": 130,
    "A password that was rotated is not masked": 461,
    "A rollback deletes what someone else has changed": 290,
    "A refused read fails a run": 148,
    "A roll goes wrong when someone else resizes the group": 197,
    "The way back loses capacity if the sizes or the UpdatePolicy were edited": 455,
}


class KnownViolation(AssertionError):
    pass


@pytest.mark.parametrize("seed", range(40))
def test_a_history_shows_no_new_fault(seed):
    result = play(draw_history(seed))
    if result.violations:
        fault = known_fault(result)
        assert fault, f"{shrink(result)}\nmake histories SEED={seed}"
        pytest.xfail(fault.summary)


@pytest.mark.xfail(strict=True, raises=KnownViolation, reason="not mended yet")
@pytest.mark.parametrize("fault", KNOWN_FAULTS, ids=lambda fault: fault.summary)
def test_a_known_fault_is_mended(fault):
    result = play(draw_history(FOUND[fault.summary]))
    if result.violations:
        assert fault.explains(result.violations[0].rule, result.history), result
        raise KnownViolation(str(result))


def test_a_seed_gives_the_same_trace_in_another_process_with_other_hashes():
    seeds = [6, 14, 198, 292]
    program = (
        "from phasegate.simulator.histories.generator import draw_history\n"
        "from phasegate.simulator.histories.player import play\n"
        f"print(*(play(draw_history(seed)).trace for seed in {seeds[::-1]}))"
    )
    # This process has a random hash seed, unless someone has fixed it.
    hashes = {"PYTHONHASHSEED": "2" if os.environ.get("PYTHONHASHSEED") == "1" else "1"}
    theirs = subprocess.check_output([sys.executable, "-P", "-c", program], env=os.environ | hashes)
    ours = [play(draw_history(seed)).trace for seed in seeds]
    assert theirs.decode().split()[::-1] == ours and len(set(ours)) == len(seeds)


def test_the_seed_alone_changes_how_threads_interleave():
    history = History(1, Design(web=False, queues=True, extra="here"), (Run("deploy", "prod", 1),))
    assert play(history).trace != play(replace(history, seed=2)).trace


def test_every_event_and_every_choice_is_drawn():
    histories = [draw_history(seed) for seed in range(2000)]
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
    assert play(shrunk.history) == shrunk and known_fault(shrunk) is None
