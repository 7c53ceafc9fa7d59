"""A step's stack as it was last read."""

from collections.abc import Callable, Mapping

from phasegate.blueprints.cfn.template import Template, parse_template
from phasegate.blueprints.cfn.types import NESTED_STACK
from phasegate.runtime import clock
from phasegate.tasks.aws.consistency import Expectation, Lag, Wait, read_until
from phasegate.tasks.run.step_journal import StepJournal
from phasegate.tasks.stacks.facts import Stack, StackResource
from phasegate.tasks.stacks.observers import Observers
from phasegate.tasks.stacks.reader import StackReader
from phasegate.tasks.stacks.uploads import Uploads

# One read serves the several decisions that are made before the first change.
_CACHE_SECONDS = 30.0


def resource_at(
    path: str, stack: str, resources_of: Callable[[str], Mapping[str, StackResource]]
) -> StackResource | None:
    first, *others = path.split(".")
    found = resources_of(stack).get(first)
    for name in others:
        if not (found and found.type == NESTED_STACK and found.physical_id):
            return None
        found = resources_of(found.physical_id).get(name)
    return found


class StackView:
    def __init__(
        self, name: str, reader: StackReader, uploads: Uploads, journal: StepJournal, wait: Wait
    ) -> None:
        # Empty for a step that has only gates.
        self.name = name
        self.reader, self.uploads = reader, uploads
        self.observers = Observers()
        self._journal, self._wait = journal, wait
        self._seen: tuple[float, Stack | None] | None = None
        # By the name or the id of the stack, or of one that it nests.
        self._resources: dict[str, dict[str, StackResource]] = {}
        # Those that were read from S3.
        self.nested_templates: dict[str, Template] = {}

    def look(self) -> Stack | None:
        """The stack, as read moments ago unless something has happened since."""
        seen = self._seen
        if seen and clock.monotonic() - seen[0] <= _CACHE_SECONDS:
            return seen[1]
        current = Expectation(self._predates_last_update)
        stack = read_until(
            self._wait, "the stack", self._describe, [current], timeout=Lag.STACK_BEHIND_UPDATE
        )
        if stack:
            self._recall_template(stack)
        return self.remember(stack)

    def _describe(self) -> Stack | None:
        stack, record = self.reader.describe(self.name), self._journal.last_change()
        if (
            stack is None
            and record.operation
            and record.left_at
            and record.operation.kind != "DELETE"
        ):
            return self.reader.unless_deleted(record.operation.stack_id)
        return stack

    def _predates_last_update(self, stack: Stack | None) -> str:
        # A step can make several updates, and a stale read may be from before any of them.
        record = self._journal.last_change()
        is_same_stack = stack and record.operation and stack.id == record.operation.stack_id
        if stack and is_same_stack and stack.predates(record.left_at):
            return "it still reads as it did before its last update"
        return ""

    def _recall_template(self, stack: Stack) -> None:
        """The journal's copy saves a call, and GetTemplate can be stale when this read is not."""
        if self.reader.knows_template(stack):
            return
        if text := self._journal.template_at(stack.id, stack.revision):
            template = parse_template(text, f"the deployed template of {stack.name}")
            self.reader.remember_template(stack, template)

    def remember(self, stack: Stack | None) -> Stack | None:
        self._seen = (clock.monotonic(), stack)
        return stack

    def forget(self) -> None:
        """Have the next look read the stack and its resources afresh."""
        self._seen, self._resources = None, {}

    def resources(self) -> dict[str, StackResource]:
        """The stack's resources, cached until it next changes."""
        return self._resources_of(self.name)

    def resource(self, path: str) -> StackResource | None:
        """One of those, or `Nested.Resource`."""
        return resource_at(path, self.name, self._resources_of)

    def _resources_of(self, stack: str) -> dict[str, StackResource]:
        known = self._resources  # Another thread may forget them meanwhile.
        if stack not in known:
            known[stack] = self.reader.resources(stack)
        return known[stack]

    def template(self, stack: Stack) -> Template:
        """As GetTemplate returns it, with a question mark for each character outside ASCII."""
        return self.reader.template(stack)

    def template_as_sent(self, stack: Stack) -> Template:
        """With its text outside ASCII restored from the journal, if phasegate deployed it."""
        returned = self.template(stack)
        if "?" not in returned.text:
            return returned
        text = self._journal.restore_spelling(returned.text)
        return returned if text == returned.text else parse_template(text, returned.file)
