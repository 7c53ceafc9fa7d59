"""Each fault that random histories are known to find, as an expected failure."""

import pytest

from phasegate.simulator.histories.generator import draw_history
from phasegate.simulator.histories.known_faults import KNOWN_FAULTS
from phasegate.simulator.histories.player import play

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


@pytest.mark.xfail(strict=True, raises=KnownViolation, reason="not mended yet")
@pytest.mark.parametrize("fault", KNOWN_FAULTS, ids=lambda fault: fault.summary)
def test_a_known_fault_is_mended(fault):
    result = play(draw_history(FOUND[fault.summary]))
    if result.violations:
        assert fault.explains(result.violations[0].rule, result.history), result
        raise KnownViolation(str(result))
