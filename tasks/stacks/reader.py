"""Reading the stacks of one account and region, in as few calls as stay correct."""

from contextlib import suppress
from dataclasses import replace
from itertools import islice

from phasegate.blueprints.cfn.template import Template, parse_template
from phasegate.runtime import clock
from phasegate.runtime.threads import Future, new_lock
from phasegate.tasks.aws.client import Aws
from phasegate.tasks.control.errors import AwsError
from phasegate.tasks.control.waits import SHORTEST_POLL
from phasegate.tasks.stacks.facts import BUSY, MOVES, STABLE, Stack, StackEvent, StackResource

# How many stacks must be wanted at once for a page of the full listing to be worth a call.
_READS_PER_PAGE = 4
# AWS refuses requests signed by a clock that is further out than this.
_CLOCK_SKEW = 900.0
_LIVE = [status for status, move in MOVES.items() if move not in ("create", "recreate")]


def is_missing(error: AwsError) -> bool:
    return error.code == "ValidationError" and "does not exist" in error.message


class StackReader:
    def __init__(self, aws: Aws) -> None:
        self.aws = aws
        self._wanted: list[tuple[str, Future[Stack | None]]] = []
        self._describing = new_lock()
        self._pages_needed = 1
        self._may_list = True
        self._listing = new_lock()
        self._in_flight: dict[str, str] = {}
        self._listed_from = self._listed_until = 0.0
        self._templates: dict[tuple[str, str, str], Template] = {}

    def describe(self, name_or_id: str) -> Stack | None:
        """The stack, from a call made after this one began. Threads that ask together share one."""
        answer: Future[Stack | None] = Future()
        self._wanted.append(request := (name_or_id, answer))
        with self._describing:
            try:
                if not answer.done():
                    self._answer_from_listing()
                stack = answer.result() if answer.done() else self._describe_one(name_or_id)
            finally:
                self._wanted.remove(request)
        if stack and stack.status == "UPDATE_FAILED":
            # If its events cannot be read, it is neither updated nor rolled back.
            with suppress(AwsError):
                return replace(stack, is_unfinished=self.events_since_stable(stack.id) is None)
        return stack

    def is_protected(self, stack: Stack) -> bool:
        """Whether it has termination protection, which only a read of that one stack shows."""
        if stack.termination_protection is None:
            stack = self._describe_one(stack.id) or stack
        return bool(stack.termination_protection)

    def _answer_from_listing(self) -> None:
        wanted = [(key, answer) for key, answer in list(self._wanted) if not answer.done()]
        affordable = len(wanted) // _READS_PER_PAGE
        if not self._may_list or affordable < self._pages_needed:
            return
        found: dict[str, Stack] = {}
        complete = False
        try:
            for page in islice(self.aws.pages("cloudformation", "describe_stacks"), affordable):
                for stack in map(Stack.from_reply, page["Stacks"]):
                    if stack.status != "DELETE_COMPLETE":
                        found[stack.name] = found[stack.id] = stack
                complete = not page.get("NextToken")
        except AwsError:
            self._may_list = False  # a policy may allow only named stacks
            return
        if not complete:
            self._pages_needed = affordable * 2
        for key, answer in wanted:
            # A deleted stack is not listed, but can still be read by its id.
            if key in found or (complete and not key.startswith("arn:")):
                answer.set_result(found.get(key))

    def _describe_one(self, name_or_id: str) -> Stack | None:
        try:
            reply = self.aws.call("cloudformation", "describe_stacks", StackName=name_or_id)
        except AwsError as error:
            if is_missing(error):
                return None
            raise
        stack = Stack.from_reply(reply["Stacks"][0])
        return None if stack.status == "DELETE_COMPLETE" and name_or_id != stack.id else stack

    def status_in_flight(self, stack_id: str, since: float, beat: float) -> str | None:
        """A busy stack's status, from one ListStacks call that serves every stack being watched.

        None means that it may have come to rest, and should be described. `since` is when its
        operation began: a listing from before that says nothing of it, and gives "IN_PROGRESS".
        The caller asks every `beat` seconds at most, and shares a listing made on the same beat.
        """
        budget = self.aws.budget("cloudformation")
        # Once the rate limit is known, these listings may use a fifth of it.
        fresh_for = max(beat / 2, 5 / budget.rate if budget.limit_found else 0)
        with self._listing:
            now = clock.monotonic()
            is_due = now - self._listed_until > fresh_for and now - since >= SHORTEST_POLL
            if self._may_list and is_due:
                self._list_in_flight()
            if not self._may_list:
                return None
            if stack_id in self._in_flight:
                return self._in_flight[stack_id]
            return "IN_PROGRESS" if self._listed_from < since else None

    def _list_in_flight(self) -> None:
        began = clock.monotonic()
        try:
            summaries = self.aws.items(
                "cloudformation", "list_stacks", "StackSummaries", StackStatusFilter=BUSY
            )
        except AwsError:
            self._may_list = False
            return
        self._in_flight = {
            one["StackId"]: one["StackStatus"] for one in summaries if one["StackStatus"] in BUSY
        }
        self._listed_from, self._listed_until = began, clock.monotonic()

    def live_names(self) -> list[str]:
        """The names of all stacks here, apart from nested ones."""
        listed = self.aws.items(
            "cloudformation", "list_stacks", "StackSummaries", StackStatusFilter=_LIVE
        )
        live = (one for one in listed if one["StackStatus"] in _LIVE and not one.get("ParentId"))
        return sorted(one["StackName"] for one in live)

    def template(self, stack: Stack, stage: str = "Original") -> Template:
        key = (stack.id, stack.revision, stage)
        if key not in self._templates:
            reply = self.aws.call(
                "cloudformation", "get_template", StackName=stack.id, TemplateStage=stage
            )
            name = f"the deployed template of {stack.name}"
            self._templates[key] = parse_template(reply["TemplateBody"], name)
        return self._templates[key]

    def unless_deleted(self, stack_id: str) -> Stack | None:
        """A new stack can still read as missing by name. Its id tells whether it was deleted."""
        stack = self.describe(stack_id)
        return None if stack and stack.status == "DELETE_COMPLETE" else stack

    def knows_template(self, stack: Stack) -> bool:
        return (stack.id, stack.revision, "Original") in self._templates

    def remember_template(self, stack: Stack, template: Template) -> None:
        """Cache a template that was just deployed. GetTemplate may still return the old one."""
        self._templates[stack.id, stack.revision, "Original"] = template

    def resources(self, name_or_id: str) -> dict[str, StackResource]:
        # Not DescribeStackResources, which silently stops at 100.
        summaries = self.aws.items(
            "cloudformation", "list_stack_resources", "StackResourceSummaries", StackName=name_or_id
        )
        return {
            one["LogicalResourceId"]: StackResource(**StackResource.fields_of(one))
            for one in summaries
        }

    def start_of_last_operation(self, stack_id: str) -> StackEvent | None:
        """The event with which the operation in flight began. None if none is in flight."""
        first = None
        for page in self.aws.pages("cloudformation", "describe_stack_events", StackName=stack_id):
            for event in map(StackEvent.from_reply, page["StackEvents"]):
                if event.of_stack_itself and event.status not in BUSY:
                    return first
                first = event if event.of_stack_itself else first
        return first

    def events_since_stable(self, stack_id: str) -> list[StackEvent] | None:
        """What has happened since it was last stable, oldest first. None if it never was."""
        found: list[StackEvent] = []
        for page in self.aws.pages("cloudformation", "describe_stack_events", StackName=stack_id):
            for event in map(StackEvent.from_reply, page["StackEvents"]):
                if event.of_stack_itself and event.status in STABLE:
                    return found[::-1]
                found.append(event)
        return None

    def events(
        self, stack_id: str, *, since: float, after: str = "", attempts: int = 6
    ) -> list[StackEvent]:
        """The events after the one with the id `after`, and from about `since` on. Oldest first."""
        aws = replace(self.aws, attempts=attempts)
        found: list[StackEvent] = []
        for page in aws.pages("cloudformation", "describe_stack_events", StackName=stack_id):
            for event in map(StackEvent.from_reply, page["StackEvents"]):
                if event.id == after or event.time < since - _CLOCK_SKEW:
                    return found[::-1]
                found.append(event)
        return found[::-1]
