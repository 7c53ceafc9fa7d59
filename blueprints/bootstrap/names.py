"""What generated bootstrap calls things. Running instances and deployed stacks depend on these."""

GENERATION = "PhasegateGeneration"
SIGNAL_TAG = "phasegate:signal"
GENERATION_TAG = "phasegate:generation"
TIMES_TAG = "phasegate:times"
REASON_TAG = "phasegate:reason"
# Stands in place of the generation in the name of the latch that CloudFormation itself writes,
# for waits inside one stack.
INSIDE = "inside"


def generation_parameter(logical_id: str) -> str:
    return f"{GENERATION}{logical_id}"


def added(logical_id: str, kind: str) -> str:
    """The logical id of a resource that is added on behalf of another."""
    return f"Phasegate{logical_id}{kind}"


def latch_path(*parts: str) -> str:
    """The name of a latch: the SSM parameter at which a booted instance waits to configure.

    The parts are the stack, the resource and the generation. Fewer parts name a folder of latches.
    """
    return "/".join(["/phasegate", *parts])
