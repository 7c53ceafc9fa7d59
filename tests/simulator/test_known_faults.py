"""Each fault that random histories are known to find, as an expected failure."""

import pytest

from phasegate.simulator.histories.generator import draw_history
from phasegate.simulator.histories.known_faults import KNOWN_FAULTS
from phasegate.simulator.histories.player import play

# A seed that shows each known fault. `make histories` lists others, should one stop showing it.
FOUND = {
    "The way back loses capacity if the sizes or the UpdatePolicy were edited": 47,
    "CloudFormation sets a group that someone has resized back to its template's size": 453,
    "A roll by CloudFormation that follows a failed one loses capacity": 428,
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
