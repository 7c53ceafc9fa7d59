"""A queue, topic or bucket has one slot for a policy: who writes to it, before and after."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from phasegate.blueprints.cfn.types import RESOURCE_POLICIES, SERVERLESS_FUNCTION
from phasegate.blueprints.cfn.view import Found
from phasegate.blueprints.hazards.checked_stack import CheckedStack
from phasegate.blueprints.hazards.findings import Finding, Severity
from phasegate.blueprints.hazards.texts import OPAQUE, PLACEHOLDER, text_of
from phasegate.blueprints.language.values import Late
from phasegate.blueprints.syntax.documents import Keys

_OWN_ADDRESS = re.compile(
    r"https://sqs\.⟦AWS::Region⟧\.[^/]+/⟦AWS::AccountId⟧/"
    r"|arn:[^:]*(?:::Partition⟧)?:sns:⟦AWS::Region⟧:⟦AWS::AccountId⟧:"
)
_SHARED = ("AWS::Region", "AWS::AccountId", "AWS::Partition", "AWS::URLSuffix")
_MAX_HOPS = 10


@dataclass(frozen=True, eq=False)
class Writer:
    stack: CheckedStack
    name: str
    line: int
    label: str
    """The target, in the words of this template."""

    def called(self, beside: "Writer") -> str:
        same = self.stack.name == beside.stack.name
        return self.name if same else f"{self.name} in {self.stack.name}"


Slot = tuple[str, str, str]
"""Kind, region, and the target in words that every stack shares."""


def policy_conflicts(stacks: Sequence[CheckedStack]) -> Iterator[Finding]:
    for (kind, _, _), writers in _writers(stacks).items():
        for index, writer in enumerate(writers):
            first = next((other for other in writers[:index] if _coexist(other, writer)), None)
            if first is None or writer.stack.ignores("policy-conflict", writer.name):
                continue
            outcome = (
                "the second to be created fails"
                if kind == "bucket"
                else "the last write wins and deleting either leaves none"
            )
            message = (
                f"{writer.name} and {first.called(writer)} both set the one policy of {kind} "
                f"{writer.label}, so {outcome}."
            )
            yield writer.stack.report("policy-conflict", "error", writer.name, writer.line, message)


def policy_moves(
    old: Sequence[CheckedStack], new: Sequence[CheckedStack], queues: bool = True
) -> Iterator[Finding]:
    """Stacks are matched by name. `queues` is False where phasegate will hand them over itself."""
    before, by_name = _writers(old), {stack.name: stack for stack in new}
    for slot, writers in _writers(new).items():
        kind = slot[0]
        staying = {(writer.stack.name, writer.name) for writer in writers}
        heir = next((it for it in writers if it.stack.exists(it.name) is not False), None)
        if heir is None or (kind == "queue" and not queues):
            continue
        for donor in before.get(slot, []):
            if (donor.stack.name, donor.name) in staying or donor.stack.exists(donor.name) is False:
                continue
            successor = by_name.get(donor.stack.name)
            shrinks = successor is not None and donor.name in successor.types
            policy = str(donor.stack.value_at(donor.name, "DeletionPolicy"))
            if kind != "bucket" and not shrinks and policy.startswith("Retain"):
                continue
            severity: Severity = "error"
            if kind == "bucket":
                outcome = "CloudFormation refuses to create a policy where one exists"
            elif not shrinks:
                outcome = f"deleting {donor.name} afterwards leaves the {kind} with no policy"
            elif successor is heir.stack and donor.name in heir.stack.dependencies(heir.name):
                severity = "warning"
                outcome = f"the {kind} has no policy between the two writes, or after a rollback"
            else:
                outcome = f"the update of {donor.name} can clear what {heir.name} has just written"
            message = (
                f"The policy of {kind} {heir.label} moves from {donor.called(heir)} to "
                f"{heir.name}, and {outcome}."
            )
            fix = "Keep the logical id, or retain the policy and import it" * (kind == "bucket")
            if not heir.stack.ignores("policy-move", heir.name):
                yield heir.stack.report("policy-move", severity, heir.name, heir.line, message, fix)


def _coexist(one: Writer, other: Writer) -> bool:
    """Two different conditions may exclude each other, so both must be known to hold."""
    conditions = {
        (writer.stack.name, str(condition)): writer.stack.exists(writer.name)
        for writer in (one, other)
        if (condition := writer.stack.template.resources[writer.name].get("Condition"))
    }
    return len(conditions) < 2 or all(conditions.values())


def _writers(stacks: Sequence[CheckedStack]) -> dict[Slot, list[Writer]]:
    found: dict[Slot, dict[tuple[str, str], Writer]] = defaultdict(dict)
    for stack in stacks:
        for kind, name, node, path in _targets(stack):
            text = text_of(stack, node, path).value
            if text and OPAQUE not in text:
                label = PLACEHOLDER.sub(r"\1", text)
                writer = Writer(stack, name, stack.template.line(*stack.source_path(path)), label)
                slot = (kind, stack.region, _identity(text, stack, stacks))
                found[slot].setdefault((stack.name, name), writer)
    return {slot: list(writers.values()) for slot, writers in found.items()}


def _targets(stack: CheckedStack) -> Iterator[tuple[str, str, Any, Keys]]:
    for name, resource_type in stack.types.items():
        if resource_type in RESOURCE_POLICIES:
            kind, key = RESOURCE_POLICIES[resource_type]
            node, path = stack.find(name, "Properties", key)
            if isinstance(node, list):
                items = [stack.branch(item, (*path, index)) for index, item in enumerate(node)]
            elif isinstance(values := stack.value(node), list):
                items = [Found(value, path) for value in values]
            else:
                items = [Found(node, path)]
            for item, place in items:
                if not (isinstance(item, dict) and "Fn::If" in item):
                    yield kind, name, item, place
        elif resource_type == SERVERLESS_FUNCTION:
            # SAM writes a QueuePolicy for each SNS event that goes through an existing queue.
            events = stack.find(name, "Properties", "Events").node
            for event in events if isinstance(events, dict) else ():
                keys = ("Properties", "Events", event, "Properties", "SqsSubscription", "QueueUrl")
                yield "queue", name, *stack.find(name, *keys)


def _identity(text: str, stack: CheckedStack, stacks: Sequence[CheckedStack], hops: int = 0) -> str:
    """Follows outputs and exports back to the stack that owns the target."""

    def resolve(match: re.Match[str]) -> str:
        name, _, attribute = match[1].partition(".")
        if match[1] in _SHARED or hops > _MAX_HOPS:
            return match[0]
        if origin := _origin(match[1], stack, stacks):
            owner, behind = origin[0], text_of(*origin, ()).value
            if behind and OPAQUE not in behind:
                return _identity(behind, owner, stacks, hops + 1)
        if isinstance(late := stack.given.get(name), Late):
            return str(late)
        if name.startswith("import:") and "<" not in match[1]:
            return match[0]
        if name in stack.types and attribute in ("", "QueueUrl", "TopicArn"):
            for key in ("QueueName", "TopicName", "BucketName"):
                if isinstance(physical := stack.value_at(name, "Properties", key), str):
                    return physical
            return f"⟦{stack.name}/{name}⟧"
        return f"⟦{stack.name}/{match[1]}⟧"

    return PLACEHOLDER.sub(resolve, _OWN_ADDRESS.sub("", text))


def _origin(
    name: str, stack: CheckedStack, stacks: Sequence[CheckedStack]
) -> tuple[CheckedStack, Any] | None:
    """The stack and the expression behind an import, or behind a parameter from another step."""
    if name.startswith("import:"):
        for owner in stacks:
            for output in owner.template.outputs.values():
                match output:
                    case {"Export": {"Name": export}, "Value": value}:
                        if f"import:{text_of(owner, export, ()).value}" == name:
                            return owner, value
    late = stack.given.get(name)
    if isinstance(late, Late) and len(late.references) == 1:
        [reference] = late.references
        source = next((it for it in stacks if it.name == reference.step), None)
        if source and re.fullmatch(r"\$\{\{\s*[\w.-]+\s*\}\}", late):
            if reference.kind == "outputs":
                value = source.template.outputs.get(reference.name, {}).get("Value")
            elif reference.attribute == "id":
                value = {"Ref": reference.name}
            else:
                value = {"Fn::GetAtt": [reference.name, reference.attribute]}
            return source, value
    return None
