"""Stacks and their events, as small typed facts."""

from collections.abc import Mapping
from dataclasses import dataclass, field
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
# The statuses that RollbackStack can return to. It deletes a stack that has never had one.
STABLE = (
    *("CREATE_COMPLETE", "UPDATE_COMPLETE", "UPDATE_ROLLBACK_COMPLETE"),
    *("IMPORT_COMPLETE", "IMPORT_ROLLBACK_COMPLETE"),
)
# How the name of a quiet update's change set ends. See `Desired.quiet`.
QUIET_SUFFIX = "-quiet"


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
    # None if the reply leaves it out, as a listing does. `StackReader.is_protected` always knows.
    termination_protection: bool | None
    # Whether it was last changed in CloudFormation's express mode.
    is_express: bool = False
    # Whether it failed with rollback disabled and has never been stable. It has live resources,
    # and no earlier state to go back to.
    is_unfinished: bool = False
    # What each SSM parameter resolved to.
    resolved: dict[str, str] = field(default_factory=dict)
    # The key of the output behind each export.
    exports: dict[str, str] = field(default_factory=dict)
    # For a nested stack, the name of the stack at the top.
    root: str = ""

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
            termination_protection=stack.get("EnableTerminationProtection"),
            is_express=stack.get("DeploymentConfig", {}).get("Mode") == "EXPRESS",
            # Of a stack that is UPDATE_FAILED, only the events can tell.
            is_unfinished=stack["StackStatus"] == "CREATE_FAILED",
            resolved={
                one["ParameterKey"]: one["ResolvedValue"]
                for one in stack.get("Parameters") or []
                if "ResolvedValue" in one
            },
            exports={
                one["ExportName"]: one["OutputKey"]
                for one in stack.get("Outputs") or []
                if one.get("ExportName")
            },
            root="".join(stack.get("RootId", "").split("/")[1:2]),
        )

    def predates(self, revision: str) -> bool:
        """Whether this read is from before the operation that led to `revision`."""
        return self.revision.split()[1:] < revision.split()[1:]

    @property
    def own_tags(self) -> dict[str, str]:
        """The tags, without the `aws:` ones that AWS adds and nobody else may set."""
        return {key: value for key, value in self.tags.items() if not key.startswith("aws:")}

    @property
    def owes_quiet_update(self) -> bool:
        """Whether a quiet update has failed. It is made again, and not rolled back."""
        return self.status == "UPDATE_FAILED" and f"{QUIET_SUFFIX}/" in self.change_set_id

    @property
    def busy(self) -> bool:
        return self.status in BUSY

    @property
    def deployed(self) -> bool:
        """Whether it has, or is getting, resources that an update would start from."""
        going = ("DELETE_IN_PROGRESS", "ROLLBACK_IN_PROGRESS")
        return next_move(self) not in ("create", "recreate") and self.status not in going


def next_move(stack: Stack | None) -> Move:
    if stack and (stack.is_unfinished or stack.owes_quiet_update) and not stack.is_express:
        return "update"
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
    stack_id: str = ""

    @classmethod
    def from_reply(cls, event: Mapping[str, Any]) -> Self:
        return cls(
            **cls.fields_of(event),
            id=event["EventId"],
            time=event["Timestamp"].timestamp(),
            token=event.get("ClientRequestToken", ""),
            of_stack_itself=event.get("PhysicalResourceId") == event["StackId"],
            stack_id=event["StackId"],
        )

    @property
    def ends_operation(self) -> bool:
        return self.of_stack_itself and not self.status.endswith("_IN_PROGRESS")
