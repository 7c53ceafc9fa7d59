"""`queue-policy`: a queue that had a policy, and should end with one, is never without."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from phasegate.blueprints.cfn.intrinsics import UNKNOWN, Evaluator, IntrinsicError
from phasegate.blueprints.cfn.types import QUEUE_INLINE_POLICY, QUEUE_POLICY
from phasegate.sandbox.cloudformation.model import live_stacks_in
from phasegate.sandbox.cloudformation.resolver import exports_of
from phasegate.sandbox.judge.case import DEPLOYED, Case, place_of
from phasegate.sandbox.judge.commands import Command
from phasegate.sandbox.judge.invariant import Invariant
from phasegate.sandbox.judge.wishes import wanted_parameters
from phasegate.sandbox.records import Call

_POLICIES = (QUEUE_POLICY, QUEUE_INLINE_POLICY)


class QueuePolicy(Invariant):
    """Queues are known by their URLs."""

    name = "queue-policy"

    def __init__(self, case: Case) -> None:
        super().__init__(case)
        self._covered: set[str] = set()
        # By run. A deploy that first finishes a rollback works in two.
        self._covered_at_start: dict[str, set[str]] = {}
        self._cleared_by: dict[str, Command] = {}

    def on_call(self, call: Call) -> None:
        url = call.params.get("QueueUrl", "")
        policy = call.params.get("Attributes", {}).get("Policy") if url else None
        if url and (actor := self.case.actor):
            self._covered_at_start.setdefault(actor.run, set(self._covered))
        if policy:
            self._written(url)
        elif call.action == "DeleteQueue":
            self._covered.discard(url)
            self._cleared_by.pop(url, None)
        elif policy == "" and url in self._covered:
            self._cleared(url)

    def _written(self, url: str) -> None:
        self._covered.add(url)
        clearer = self._cleared_by.pop(url, None)
        if clearer and clearer is self.case.actor and clearer.kind == "rollback":
            self.report(
                "gap", f"A rollback left the queue {_name(url)} without a policy for a time."
            )

    def _cleared(self, url: str) -> None:
        self._covered.remove(url)
        actor = self.case.actor
        if actor is None:
            return
        self._cleared_by[url] = actor
        if actor.kind != "deploy" or _allows_a_gap(actor):
            return
        # Going back may take off a policy that the same run has added.
        is_wanted = any(url in self._wanted(actor, step) for step in actor.places)
        if is_wanted and url in self._covered_at_start[actor.run]:
            self.report(
                "gap",
                f"The policy of the queue {_name(url)} was cleared, though the blueprint has one.",
            )

    def _wanted(self, command: Command, step: str) -> Iterator[str]:
        """The queues to which a step's template gives a policy."""
        template, place = command.blueprint.templates[step], command.places[step]
        stack = self.case.stack_at(place)
        ids = {name: one.physical_id for name, one in stack.resources.items()} if stack else {}
        exports = exports_of(self.case.cloud.region(place.account, place.region))
        evaluator = Evaluator(
            template,
            wanted_parameters(self.case, command, step),
            ref=lambda name: ids.get(name, UNKNOWN),
            import_value=lambda name: exports[name][1] if name in exports else UNKNOWN,
        )
        for name, body in template.resources.items():
            with suppress(IntrinsicError):
                if body.get("Type") in _POLICIES and evaluator.exists(name):
                    yield from _queues(evaluator.value(body.get("Properties")))

    def on_end(self, command: Command) -> None:
        if not command.finished:
            return
        regions = self.case.cloud.regions
        for stack in (one for region in regions for one in live_stacks_in(region).values()):
            policies = [one for one in stack.resources.values() if one.type in _POLICIES]
            for url in (url for policy in policies for url in _queues(policy.properties)):
                clearer = self._cleared_by.get(url)
                is_its_work = clearer is command or place_of(stack) in command.steps
                if clearer and is_its_work and stack.status in DEPLOYED:
                    message = (
                        f"The queue {_name(url)} has no policy, though {stack.name} declares one."
                    )
                    self.report("bare", message)


def _allows_a_gap(command: Command) -> bool:
    return any(step.queue_policies != "handover" for step in command.blueprint.steps.values())


def _queues(properties: Any) -> list[str]:
    found = properties if isinstance(properties, dict) else {}
    listed = found.get("Queues", [found.get("Queue")])
    return [one for one in listed if isinstance(one, str)] if isinstance(listed, list) else []


def _name(url: str) -> str:
    return url.rpartition("/")[2]
