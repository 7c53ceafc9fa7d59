"""The `queue` gate."""

import json
from typing import Self

from pydantic import Field, model_validator

from phasegate.blueprints.cfn.types import QUEUE
from phasegate.blueprints.gates.base import Gate, Surroundings, Verdict
from phasegate.blueprints.language.values import Text

# A message in flight or delayed is still work to be done.
_COUNTS = (
    "ApproximateNumberOfMessages",
    "ApproximateNumberOfMessagesNotVisible",
    "ApproximateNumberOfMessagesDelayed",
)


class Queue(Gate):
    """Waits for an SQS queue to drain, or to have its policy."""

    shorthand = "name"
    actions = ("sqs:GetQueueAttributes", "sqs:GetQueueUrl")

    name: Text
    """A queue's logical id, URL or name."""
    max_depth: int | None = Field(default=None, ge=0)
    """The most messages that it may hold, counting those in flight and delayed."""
    policy: bool = False
    """Whether it must have a policy."""
    statements: list[str] = Field(default_factory=list)
    """The Sids of statements that its policy must hold."""

    @model_validator(mode="after")
    def _checks_something(self) -> Self:
        if self.max_depth is None and not self.policy and not self.statements:
            raise ValueError("This gate checks nothing. Give it max_depth, policy or statements.")
        return self

    def title(self) -> str:
        return f"queue {self.name}"

    def named_resources(self) -> list[tuple[str, str | None]]:
        return [(self.name, QUEUE)]

    def look(self, world: Surroundings) -> Verdict:
        url = world.physical_id(self.name)
        if "://" not in url:
            url = world.read("sqs", "get_queue_url", QueueName=url)["QueueUrl"]
        reply = world.read("sqs", "get_queue_attributes", QueueUrl=url, AttributeNames=["All"])
        attributes = reply.get("Attributes", {})
        statements = json.loads(attributes.get("Policy") or "{}").get("Statement", [])
        statements = statements if isinstance(statements, list) else [statements]
        if (self.policy or self.statements) and not statements:
            return Verdict("waiting", "it has no policy")
        if lacking := set(self.statements) - {statement.get("Sid") for statement in statements}:
            return Verdict("waiting", f"its policy lacks {', '.join(sorted(lacking))}")
        if self.max_depth is None:
            return Verdict("passed", "it has its policy")
        depth = sum(int(attributes.get(count, 0)) for count in _COUNTS)
        return Verdict.passes_if(
            depth <= self.max_depth, f"depth {depth}, at most {self.max_depth} allowed"
        )
