"""Stacks and their events, as small typed facts."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

Move = Literal["create", "update", "wait", "recreate", "refuse"]

# Every status, and what a deploy may do with it.
MOVES: dict[str, Move] = {
    "DELETE_COMPLETE": "create",
    # An empty shell, left by a first change set that was never executed.
    "REVIEW_IN_PROGRESS": "create",
    "CREATE_COMPLETE": "update",
    "UPDATE_COMPLETE": "update",
    "UPDATE_ROLLBACK_COMPLETE": "update",
    "IMPORT_COMPLETE": "update",
    "IMPORT_ROLLBACK_COMPLETE": "update",
    # Made with rollback disabled. It has live resources, so it is finished, never recreated.
    "CREATE_FAILED": "update",
    "CREATE_IN_PROGRESS": "wait",
    "ROLLBACK_IN_PROGRESS": "wait",
    "DELETE_IN_PROGRESS": "wait",
    "UPDATE_IN_PROGRESS": "wait",
    "UPDATE_COMPLETE_CLEANUP_IN_PROGRESS": "wait",
    "UPDATE_ROLLBACK_IN_PROGRESS": "wait",
    "UPDATE_ROLLBACK_COMPLETE_CLEANUP_IN_PROGRESS": "wait",
    "IMPORT_IN_PROGRESS": "wait",
    "IMPORT_ROLLBACK_IN_PROGRESS": "wait",
    "ROLLBACK_COMPLETE": "recreate",
    "ROLLBACK_FAILED": "refuse",
    "DELETE_FAILED": "refuse",
    "UPDATE_FAILED": "refuse",
    "UPDATE_ROLLBACK_FAILED": "refuse",
    "IMPORT_ROLLBACK_FAILED": "refuse",
}
BUSY = [status for status, move in MOVES.items() if move == "wait"]


@dataclass(frozen=True)
class Stack:
    id: str
    name: str
    status: str
    reason: str
    # The status, then the times of creation, last update and deletion. Every operation changes it.
    revision: str
    change_set_id: str
    # NoEcho values read as stars.
    parameters: dict[str, str]
    outputs: dict[str, str]
    tags: dict[str, str]
    capabilities: list[str]
    service_role: str | None
    notifications: list[str]
    termination_protection: bool

    @classmethod
    def from_reply(cls, stack: Mapping[str, Any]) -> Self:
        def pairs(section: str, key: str, value: str) -> dict[str, str]:
            return {item[key]: item.get(value, "") for item in stack.get(section) or []}

        times = (stack.get(key) for key in ("CreationTime", "LastUpdatedTime", "DeletionTime"))
        return cls(
            id=stack["StackId"],
            name=stack["StackName"],
            status=stack["StackStatus"],
            reason=stack.get("StackStatusReason", ""),
            revision=" ".join([stack["StackStatus"], *(at.isoformat() for at in times if at)]),
            change_set_id=stack.get("ChangeSetId", ""),
            parameters=pairs("Parameters", "ParameterKey", "ParameterValue"),
            outputs=pairs("Outputs", "OutputKey", "OutputValue"),
            tags=pairs("Tags", "Key", "Value"),
            capabilities=stack.get("Capabilities") or [],
            service_role=stack.get("RoleARN") or None,
            notifications=stack.get("NotificationARNs") or [],
            termination_protection=stack.get("EnableTerminationProtection", False),
        )

    def predates(self, revision: str) -> bool:
        """Whether this read is from before the operation that led to `revision`."""
        return self.revision.split()[1:] < revision.split()[1:]

    @property
    def own_tags(self) -> dict[str, str]:
        """The tags, without the `aws:` ones that AWS adds and nobody else may set."""
        return {key: value for key, value in self.tags.items() if not key.startswith("aws:")}

    @property
    def busy(self) -> bool:
        return self.status in BUSY

    @property
    def deployed(self) -> bool:
        """Whether it has, or is getting, resources that an update would start from."""
        going = ("DELETE_IN_PROGRESS", "ROLLBACK_IN_PROGRESS")
        return next_move(self) not in ("create", "recreate") and self.status not in going


def next_move(stack: Stack | None) -> Move:
    return MOVES.get(stack.status, "refuse") if stack else "create"


@dataclass(frozen=True)
class StackResource:
    logical_id: str
    physical_id: str
    type: str
    status: str
    reason: str

    @classmethod
    def fields_of(cls, reply: Mapping[str, Any]) -> dict[str, str]:
        return {
            "logical_id": reply.get("LogicalResourceId", ""),
            "physical_id": reply.get("PhysicalResourceId", ""),
            "type": reply.get("ResourceType", ""),
            "status": reply.get("ResourceStatus", ""),
            "reason": reply.get("ResourceStatusReason", ""),
        }


@dataclass(frozen=True)
class StackEvent(StackResource):
    id: str
    time: float
    token: str
    of_stack_itself: bool

    @classmethod
    def from_reply(cls, event: Mapping[str, Any]) -> Self:
        return cls(
            **cls.fields_of(event),
            id=event["EventId"],
            time=event["Timestamp"].timestamp(),
            token=event.get("ClientRequestToken", ""),
            of_stack_itself=event.get("PhysicalResourceId") == event["StackId"],
        )

    @property
    def ends_operation(self) -> bool:
        return self.of_stack_itself and not self.status.endswith("_IN_PROGRESS")
