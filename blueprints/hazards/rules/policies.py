"""Rules on resource policies. A queue, topic or bucket has one policy, whoever writes it."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from phasegate.blueprints.cfn.data import dig
from phasegate.blueprints.cfn.types import RESOURCE_POLICIES, SERVERLESS_FUNCTION
from phasegate.blueprints.cfn.view import Found
from phasegate.blueprints.hazards.checked_stack import CheckedStack
from phasegate.blueprints.hazards.findings import Finding, Severity
from phasegate.blueprints.hazards.located_text import OPAQUE, PLACEHOLDER, text_of
from phasegate.blueprints.language.values import Late
from phasegate.blueprints.syntax.documents import Keys

_OWN_ADDRESS = re.compile(
    r"https://sqs\.⟦AWS::Region⟧\.[^/]+/⟦AWS::AccountId⟧/"
    r"|arn:[^:]*(?:::Partition⟧)?:sns:⟦AWS::Region⟧:⟦AWS::AccountId⟧:"
)
_SHARED = ("AWS::Region", "AWS::AccountId", "AWS::Partition", "AWS::URLSuffix")
_MAX_HOPS = 10
_KEEP_OR_IMPORT = "Keep the logical id, or retain the policy and import it"


@dataclass(frozen=True, eq=False)
class PolicyWriter:
    """A resource that sets the policy of one queue, topic or bucket."""

    stack: CheckedStack
    name: str
    line: int
    label: str
    """The queue, topic or bucket, as this template names it."""

    def called(self, beside: "PolicyWriter") -> str:
        same = self.stack.name == beside.stack.name
        return self.name if same else f"{self.name} in {self.stack.name}"


Slot = tuple[str, str, str]
"""Identifies one policy: its target's kind, region and a name that is the same in every stack."""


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


@dataclass(frozen=True)
class PolicyMove:
    kind: str
    giver: PolicyWriter
    taker: PolicyWriter
    outcome: str
    severity: Severity

    def __str__(self) -> str:
        taker = self.taker
        return (
            f"The policy of {self.kind} {taker.label} moves from {self.giver.called(taker)} to "
            f"{taker.name}, and {self.outcome}."
        )


def policy_moves(
    old: Sequence[CheckedStack], new: Sequence[CheckedStack], queues: bool = True
) -> Iterator[Finding]:
    """`queues` is False where phasegate migrates those policies, other than a nested stack's."""
    for move in moves_between(old, new):
        if move.kind != "queue" or queues or move.giver.stack.parent:
            taker = move.taker
            fix = _KEEP_OR_IMPORT if move.kind == "bucket" else ""
            yield taker.stack.report(
                "policy-move", move.severity, taker.name, taker.line, str(move), fix
            )


def moves_between(old: Sequence[CheckedStack], new: Sequence[CheckedStack]) -> Iterator[PolicyMove]:
    """Finds policies that an update moves to another resource. Stacks are matched by name."""
    before, by_name = _writers(old), {stack.name: stack for stack in new}
    for slot, writers in _writers(new).items():
        kind = slot[0]
        staying = {(writer.stack.name, writer.name) for writer in writers}
        taker = next((it for it in writers if it.stack.exists(it.name) is not False), None)
        if taker is None or taker.stack.ignores("policy-move", taker.name):
            continue
        for giver in before.get(slot, []):
            if (giver.stack.name, giver.name) in staying or giver.stack.exists(giver.name) is False:
                continue
            successor = by_name.get(giver.stack.name)
            shrinks = successor is not None and giver.name in successor.types
            policy = str(giver.stack.value_at(giver.name, "DeletionPolicy"))
            if kind != "bucket" and not shrinks and policy.startswith("Retain"):
                continue
            severity: Severity = "error"
            if kind == "bucket":
                outcome = "CloudFormation refuses to create a policy where one exists"
            elif not shrinks:
                outcome = f"deleting {giver.name} afterwards leaves the {kind} with no policy"
            elif successor is taker.stack and giver.name in taker.stack.dependencies(taker.name):
                severity = "warning"
                outcome = f"the {kind} has no policy between the two writes, or after a rollback"
            else:
                outcome = f"the update of {giver.name} can clear what {taker.name} has just written"
            yield PolicyMove(kind, giver, taker, outcome, severity)


def last_writers_removed(
    old: Sequence[CheckedStack], new: Sequence[CheckedStack]
) -> Iterator[PolicyWriter]:
    """The writers whose removal clears a queue's policy, with no other to write it again."""
    after, staying = _writers(new), {(one.name, name) for one in new for name in one.types}
    for slot, writers in _writers(old).items():
        for writer in writers if slot[0] == "queue" and slot not in after else ():
            stack, queue = writer.stack, writer.label
            queue_goes = queue in stack.types and (stack.name, queue) not in staying
            policy = str(stack.value_at(writer.name, "DeletionPolicy"))
            if not (queue_goes or policy.startswith("Retain")):
                yield writer


def _coexist(one: PolicyWriter, other: PolicyWriter) -> bool:
    """Whether a stack can be expected to have both writers at once.

    Two different conditions may exclude each other, so then both must be known to hold.
    """
    conditions = {
        (writer.stack.name, str(condition)): writer.stack.exists(writer.name)
        for writer in (one, other)
        if (condition := writer.stack.template.resources[writer.name].get("Condition"))
    }
    return len(conditions) < 2 or all(conditions.values())


def _writers(stacks: Sequence[CheckedStack]) -> dict[Slot, list[PolicyWriter]]:
    found: dict[Slot, dict[tuple[str, str], PolicyWriter]] = defaultdict(dict)
    for stack in stacks:
        for kind, name, node, path in _targets(stack):
            text = text_of(stack, node, path).value
            if text and OPAQUE not in text:
                label = PLACEHOLDER.sub(r"\1", text)
                writer = PolicyWriter(
                    stack, name, stack.template.line(*stack.source_path(path)), label
                )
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
    """A name for the target that is the same in every stack, found through outputs and exports."""

    def resolve(match: re.Match[str]) -> str:
        name, _, attribute = match[1].partition(".")
        if match[1] in _SHARED or hops > _MAX_HOPS:
            return match[0]
        if origin := _through_nesting(match[1], stack) or _origin(match[1], stack, stacks):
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


def _through_nesting(name: str, stack: CheckedStack) -> tuple[CheckedStack, Any] | None:
    """The stack and the expression behind a nested stack's parameter, or behind its output."""
    nested, _, output = name.partition(".Outputs.")
    if output and (child := stack.children.get(nested)):
        return child, dig(child.template.outputs, output, "Value")
    if stack.parent and name in stack.template.parameters:
        parent, logical_id = stack.parent
        return parent, parent.find(logical_id, "Properties", "Parameters", name).node
    return None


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
