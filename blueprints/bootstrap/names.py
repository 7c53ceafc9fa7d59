"""What generated bootstrap calls things. Running instances and deployed stacks depend on these."""

GENERATION = "PhasegateGeneration"
SIGNAL_TAG = "phasegate:signal"
GENERATION_TAG = "phasegate:generation"
TIMES_TAG = "phasegate:times"
REASON_TAG = "phasegate:reason"
# The last part of the name of the parameter that CloudFormation itself writes.
INSIDE = "inside"


def generation_parameter(logical_id: str) -> str:
    return f"{GENERATION}{logical_id}"


def added(logical_id: str, kind: str) -> str:
    """The logical id of a resource that is added on behalf of another."""
    return f"Phasegate{logical_id}{kind}"


def release_path(*parts: str) -> str:
    """In Parameter Store: the stack, then the resource, then the generation."""
    return "/".join(["/phasegate", *parts])
