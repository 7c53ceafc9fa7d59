"""One step within one run: its stack as last seen, its journal entry and its voice."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Literal, TypeVar

from phasegate.blueprints.cfn.template import parse_template
from phasegate.blueprints.language.model import Step
from phasegate.blueprints.language.values import Reference, Secret
from phasegate.blueprints.problems import InputError
from phasegate.tasks.runtime.errors import Failure
from phasegate.tasks.runtime.waits import Pending, in_background, wait_for
from phasegate.tasks.stacks.desired import revealing_outputs
from phasegate.tasks.stacks.facts import Resource, Stack, StackEvent
from phasegate.tasks.state.records import Span, StepRecord, StepState

if TYPE_CHECKING:
    from phasegate.tasks.run.run import Run

T = TypeVar("T")

# One look serves the several decisions that are made before the first change.
_LOOK_LASTS = 30.0


class KnownLater(Exception):
    """In a plan: the value depends on a change that has not happened yet."""


class Work:
    def __init__(self, run: "Run", name: str, step: Step, record: StepRecord | None = None) -> None:
        self.run, self.name, self.step = run, name, step
        self.stacks = run.reader(step)
        self.aws = self.stacks.aws
        self.record = record or StepRecord(
            name=name,
            stack=step.stack,
            account=self.aws.account,
            region=self.aws.region,
            role_arn=step.role_arn,
            upstream=sorted(run.blueprint.upstream(name)),
        )
        self.ready = threading.Event()
        # In a plan, only those that the run cannot alter.
        self.outputs: dict[str, str] = {}
        # In a plan, the resources whose physical ids will change. None stands for all.
        self.replacing: set[str] | None = set()
        # Once true, the step finishes what it began, even if another step fails.
        self.committed = False
        # Each is told every event of a stack operation, from the thread that follows it.
        self.stack_listeners: list[Callable[[StackEvent], None]] = []
        # Set this to have the update in flight cancelled. It becomes the failure's message.
        self.cancel_because = ""
        self._seen: tuple[float, Stack | None] | None = None
        self._resources: dict[str, Resource] | None = None
        self._noted_at = 0.0
        self._saving = threading.RLock()

    def look(self) -> Stack | None:
        """The stack, as read moments ago unless something has happened since."""
        seen = self._seen
        if seen and time.monotonic() - seen[0] <= _LOOK_LASTS:
            return seen[1]
        return self.saw(self.wait("the stack", self._read_current, timeout=_LOOK_LASTS))

    def _read_current(self) -> Stack | Pending | None:
        stack = self.stacks.describe(self.step.stack)
        own = self.record
        record = own if own.operation else self.run.just_before.get(own.place, own)
        last = record.operation
        if not (last and record.left_at):
            return stack
        if stack is None and last.kind != "DELETE":
            stack = self.stacks.unless_deleted(last.stack_id)
        if stack and stack.id == last.stack_id:
            # A step can make several updates, and a stale read may be from before any of them.
            if stack.predates(record.left_at):
                return Pending("it still reads as it did before its last update")
            if last.outcome == f"{last.kind}_COMPLETE" and stack.revision == record.left_at:
                self._recall_template(stack, last.template)
        return stack

    def _recall_template(self, stack: Stack, key: str) -> None:
        """GetTemplate can be stale even when the stack's own description is not."""
        if key and not self.stacks.knows_template(stack):
            name = f"the deployed template of {stack.name}"
            self.stacks.remember_template(
                stack, parse_template(self.run.journal.template(key), name)
            )

    def saw(self, stack: Stack | None) -> Stack | None:
        self._seen = (time.monotonic(), stack)
        return stack

    def forget_look(self) -> None:
        self._seen = self._resources = None

    def resources(self) -> dict[str, Resource]:
        """The stack's resources, cached until it next changes."""
        resources = self._resources
        if resources is None:
            resources = self._resources = self.stacks.resources(self.step.stack)
        return resources

    def wanted_ids(self) -> dict[str, str]:
        """The physical ids that other steps' parameters use, as `Resource.id`."""
        names = {one.name for one in self.run.id_references if one.step == self.name}
        found = self.resources() if names else {}
        ids = {f"{name}.id": found[name].physical_id for name in names & found.keys()}
        return {key: self.run.secrets.scrub(value) for key, value in ids.items()}

    def shown_outputs(self, stack: Stack) -> dict[str, str]:
        """Fit to show and store. A NoEcho value that is only kept is one that we never learn."""
        outputs: dict[str, str] = self.run.secrets.scrub_values(stack.outputs)
        if template := self.run.blueprint.templates.get(self.name):
            outputs |= revealing_outputs(template, stack, known=self.step.parameters)
        return outputs

    def learn_secrets(self) -> None:
        """For a command that sends none, but must recognise one that AWS quotes."""
        for value in self.step.parameters.values():
            if isinstance(value, Secret):
                with suppress(InputError):
                    self.run.secrets.read(value, self.aws)

    def value_of(self, reference: Reference) -> str:
        planning = self.run.plan is None
        if reference.output:
            value = self.outputs.get(reference.output)
        elif planning and (self.replacing is None or reference.name in self.replacing):
            value = None
        else:
            resource = self.resources().get(reference.name)
            value = resource.physical_id if resource else None
        if value is not None:
            return value
        if planning:
            raise KnownLater(str(reference))
        raise Failure(
            f"{reference} has no value in the stack {self.step.stack}. "
            "Check whether a condition in the template leaves it out."
        )

    @property
    def consent(self) -> list[str]:
        """What may lose its data."""
        own = [f"{self.name}.{resource}" for resource in self.step.allow_data_loss]
        return [*own, *self.run.options.allow_data_loss]

    def note(self, text: str) -> None:
        self._noted_at = time.monotonic()
        self.run.events.emit("note", self.name, text)

    def warn(self, text: str) -> None:
        self.run.events.emit("warning", self.name, text)

    def progress(self, text: str) -> None:
        self.run.events.emit("progress", self.name, text)

    def enter(self, state: StepState, message: str = "") -> None:
        record = self.record
        record.state, record.message = state, self.run.secrets.scrub(message)
        if not self.run.restoring:
            if state == "running":
                record.started, record.finished = record.started or time.time(), None
            else:
                record.finished = time.time()
        self.run.events.emit("state", self.name, message, state)
        if state != "running":
            self.save()

    def save(self) -> None:
        """Write the step's record. Do this before the change that it describes."""
        with self._saving:
            self.run.save(self.record)

    def wait(self, what: str, look: Callable[[], T | Pending], *, timeout: float) -> T:
        def report(seen: str) -> None:
            self.progress(f"{what}: {seen}")

        return wait_for(
            what,
            look,
            timeout=timeout,
            stop=self.run.stop,
            report=report,
            last_news=lambda: self._noted_at,
        )

    @contextmanager
    def span(self, kind: str, label: str) -> Iterator[Span]:
        """Time something for the reports."""
        span = Span(kind=kind, label=self.run.secrets.scrub(label), start=time.time())
        self.record.spans.append(span)
        outcome: Literal["done", "failed", "stopped"] = "stopped"
        try:
            yield span
            outcome = "done"
        except Failure:
            outcome = "failed"
            raise
        finally:
            span.end, span.outcome = time.time(), span.outcome or outcome

    def task(self, label: str, work: Callable[[], T]) -> T:
        """Do something as a named Prefect task run, in this thread."""
        return self.run.options.host.task(self.run.secrets.scrub(f"{self.name}: {label}"), work)

    def alongside(self, label: str, work: Callable[[], T]) -> Future[T]:
        """The same, in a thread of its own. The caller must wait for the result."""
        return in_background(f"{self.name}: {label}", lambda: self.task(label, work))
