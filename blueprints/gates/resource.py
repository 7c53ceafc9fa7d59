"""The `resource` gate."""

from phasegate.blueprints.gates.base import Gate, Surroundings, Verdict

_COMPLETE = ("CREATE_COMPLETE", "UPDATE_COMPLETE", "IMPORT_COMPLETE", "UPDATE_ROLLBACK_COMPLETE")


class Resource(Gate):
    """Waits for a resource of this step's stack, or of any other, to be complete."""

    shorthand = "name"
    actions = ("cloudformation:DescribeStackResource",)

    name: str
    """The logical id."""
    stack: str | None = None
    """A stack that this blueprint does not deploy. The default is the step's own."""

    def title(self) -> str:
        return f"resource {self.name}"

    def named_resources(self) -> list[tuple[str, str | None]]:
        return [] if self.stack else [(self.name, None)]

    def look(self, world: Surroundings) -> Verdict:
        if self.stack:
            detail = world.read(
                "cloudformation",
                "describe_stack_resource",
                StackName=self.stack,
                LogicalResourceId=self.name,
            )["StackResourceDetail"]
        else:
            detail = world.resource(self.name)
        status = detail["ResourceStatus"]
        seen = f"{status} {detail.get('ResourceStatusReason', '')}".strip()
        if status.endswith("_FAILED"):
            return Verdict("failed", seen)
        return Verdict.passes_if(status in _COMPLETE, seen)
