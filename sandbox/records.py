"""The sandbox's record of what happened, which does not depend on what any client reports."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Literal

from phasegate.sandbox.scenario import Caller

MASK = "****"
_SECRET_KEYS = {"SecretString", "SecretBinary", "UserData"}


@dataclass(slots=True)
class Call:
    time: float
    caller: Caller
    account: str
    region: str
    service: str
    action: str
    params: dict[str, Any]
    outcome: str = "ok"
    """`ok` if the call took effect, else the error code, `dropped` or `stale`."""
    fault: str | None = None
    """The kind of fault that struck the call, or `throttle`."""
    origin: str = ""
    """In virtual time, the name of the process that made the call."""


@dataclass(frozen=True, slots=True)
class Moment:
    time: float
    account: str
    region: str
    kind: Literal["operation", "stack", "resource", "instance", "capacity", "schedule", "alarm"]
    what: str
    """An operation's name, a status, a point in an instance's life, or `serving`.

    For a scheduled action it is `ran`, `skipped` or `failed`. For an alarm it is the new state.
    """
    stack: str = ""
    resource: str = ""
    """The resource's logical id. An instance in a group has the group's."""
    physical_id: str = ""
    """The id of the stack, resource, instance or group."""
    detail: str = ""
    token: str = ""
    count: int | None = None
    sizes: dict[str, int] | None = None
    """What a scheduled action asked for, by AWS's name for each size."""


@dataclass(frozen=True, slots=True)
class StandIn:
    """A resource of a type that the sandbox does not model."""

    stack: str
    resource: str
    type: str


def masked(value: Any, secrets: Collection[str]) -> Any:
    if isinstance(value, dict):
        # A refused call may hold NoEcho values that no template ever declared.
        hidden = _SECRET_KEYS | {"ParameterValue"}
        if value.get("Type") == "SecureString" or "Overwrite" in value:
            hidden |= {"Value"}
        return {k: MASK if k in hidden else masked(v, secrets) for k, v in value.items()}
    if isinstance(value, list):
        return [masked(part, secrets) for part in value]
    if isinstance(value, str):
        for secret in secrets:
            value = value.replace(secret, MASK)
    return value
