"""Where a resource says how long CloudFormation waits for its signals, and AWS's limits on that."""

from phasegate.blueprints.cfn.types import WAIT_CONDITION
from phasegate.blueprints.cfn.update_policy import PAUSE_TIME

# Paths within a resource.
RESOURCE_SIGNAL = ("CreationPolicy", "ResourceSignal")
SIGNAL_TIMEOUT = (*RESOURCE_SIGNAL, "Timeout")
SUCCESSFUL_PERCENT = (
    "CreationPolicy",
    "AutoScalingCreationPolicy",
    "MinSuccessfulInstancesPercent",
)
WAIT_CONDITION_TIMEOUT = ("Properties", "Timeout")

# In seconds.
LONGEST_SIGNAL = 12 * 3600
LONGEST_PAUSE = 3600


def timeout_limits(resource_type: str) -> dict[tuple[str, ...], int]:
    """The path of each timeout that a resource may have, with the most hours that AWS allows."""
    limits: dict[tuple[str, ...], int] = {SIGNAL_TIMEOUT: LONGEST_SIGNAL, PAUSE_TIME: LONGEST_PAUSE}
    if resource_type == WAIT_CONDITION:
        limits[WAIT_CONDITION_TIMEOUT] = LONGEST_SIGNAL
    return {path: seconds // 3600 for path, seconds in limits.items()}
