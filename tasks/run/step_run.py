"""One step within one pass of a run. Its parts own all that changes, each for one job."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import ParamSpec, TypeVar

from phasegate.blueprints.cfn.place import Place
from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.blueprints.language.model import Step
from phasegate.blueprints.language.values import Reference, Secret
from phasegate.blueprints.problems import InputError
from phasegate.runtime.threads import Future, in_background
from phasegate.tasks.aws.client import Aws
from phasegate.tasks.aws.cloud import Cloud
from phasegate.tasks.control.errors import AwsError, MissingValue
from phasegate.tasks.control.waits import Pending
from phasegate.tasks.plan.model import Plan, StepPlan
from phasegate.tasks.run.bulletins import BootProgress, Bulletin, Result
from phasegate.tasks.run.halt import Halt
from phasegate.tasks.run.host import Declaration
from phasegate.tasks.run.mode import Direction, Mode
from phasegate.tasks.run.options import Options
from phasegate.tasks.run.secrets import Secrets
from phasegate.tasks.run.sightings import Sightings
from phasegate.tasks.run.step_journal import StepJournal
from phasegate.tasks.run.step_log import StepLog
from phasegate.tasks.stacks.view import StackView
from phasegate.tasks.state.records import StepRecord

P = ParamSpec("P")
T = TypeVar("T")


class KnownLater(Exception):
    """In a plan: the value depends on a change that has not happened yet."""


@dataclass(frozen=True, eq=False, repr=False)
class StepRun:
    name: str
    # What the blueprint says of this step. On the way back, what it said when it was applied.
    spec: Step
    # Whether it stands for a stack that the blueprint no longer names.
    is_dropped: bool
    blueprint: Blueprint
    options: Options
    mode: Mode
    direction: Direction
    # While planning, the plan that is being made. While acting, the one that was approved.
    plan: Plan
    # All steps of this pass, by name. Of another step, use only what it has published.
    peers: Mapping[str, "StepRun"]
    # This step's resources whose physical ids other steps' parameters use.
    referenced_resources: frozenset[str]
    # The parameters to which the blueprint gives a secret, or an output that is made from one.
    given_secrets: Sequence[str]
    halt: Halt
    cloud: Cloud
    secrets: Secrets
    stack: StackView
    journal: StepJournal
    log: StepLog
    sightings: Sightings
    result: Bulletin[Result] = field(default_factory=lambda: Bulletin(Result()))
    boot: Bulletin[BootProgress] = field(default_factory=lambda: Bulletin(BootProgress()))

    @property
    def aws(self) -> Aws:
        return self.stack.reader.aws

    @property
    def place(self) -> Place:
        aws = self.aws
        return Place(aws.partition, aws.account, aws.region, self.stack.name)

    @property
    def record(self) -> StepRecord:
        return self.journal.record

    @property
    def planned(self) -> StepPlan:
        return self.plan.steps[self.name]

    @property
    def consent(self) -> list[str]:
        """What may lose its data."""
        own = [f"{self.name}.{resource}" for resource in self.spec.allow_data_loss]
        return [*own, *self.options.allow_data_loss]

    @property
    def is_chosen(self) -> bool:
        """Whether `--only` lets the command work on it."""
        return not self.options.only or self.name in self.options.only

    @property
    def is_ready(self) -> bool:
        return self.result.now.ready

    @property
    def outputs(self) -> Mapping[str, str]:
        return self.result.now.outputs

    def publish_outputs(self, outputs: Mapping[str, str]) -> None:
        self.result.publish(lambda now: replace(now, outputs=outputs))

    def lookup(self, reference: Reference) -> str:
        """The value that the step which it names has published."""
        source = self.peers[reference.step]
        return source.value_of(reference, source.outputs)

    def lookup_live(self, reference: Reference) -> str:
        """Like `lookup`, but a step that has published nothing has its stack read instead."""
        source = self.peers[reference.step]
        stack = None if source.outputs else source.stack.look()
        return source.value_of(reference, stack.outputs if stack else source.outputs)

    def value_of(self, reference: Reference, outputs: Mapping[str, str]) -> str:
        result, key = self.result.now, reference.output or f"{reference.name}.id"
        will_change = result.replacing is None or reference.name in result.replacing
        may_come = self.mode is Mode.PLANNING and (result.to_have is None or key in result.to_have)
        if reference.output:
            value = outputs.get(reference.output)
        elif self.mode is Mode.PLANNING and (will_change or not may_come):
            value = None
        else:
            resource = self.stack.resources().get(reference.name)
            value = resource.physical_id if resource else None
            may_come &= result.to_have is None
        if value is not None:
            return value
        if may_come:
            raise KnownLater(str(reference))
        raise MissingValue(
            f"{reference} has no value in the stack {self.stack.name}. Check whether a condition "
            "in the template leaves it out. If that is meant, add | default('')."
        )

    def learn_secrets(self) -> None:
        """Read the step's secrets, only so that they are masked if AWS quotes one."""
        for value in self.spec.parameters.values():
            if isinstance(value, Secret):
                with suppress(InputError, AwsError):
                    self.secrets.read(value, self.aws)

    def warn_unless_planned(self, warning: str) -> None:
        """The plan's warnings have been shown already."""
        if warning not in self.planned.warnings:
            self.log.warn(warning)

    def wait(self, what: str, look: Callable[[], T | Pending], *, timeout: float) -> T:
        return self.log.wait(what, look, timeout=timeout)

    def task(self, label: str, task: Declaration[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Call a Prefect task in this thread. Its run is named `<step>: <label>`."""
        return self.options.host.task(
            task, self._run_name(label), partial(task.fn, *args, **kwargs)
        )

    def task_alongside(
        self, label: str, task: Declaration[P, T], *args: P.args, **kwargs: P.kwargs
    ) -> Future[T]:
        """Call a Prefect task in a thread of its own. The caller must wait for the result."""
        return in_background(self._run_name(label), lambda: self.task(label, task, *args, **kwargs))

    def subflow(self, label: str, flow: Declaration[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Call a Prefect flow as a subflow of the run's own."""
        return self.options.host.subflow(
            flow, self._run_name(label), partial(flow.fn, *args, **kwargs)
        )

    def _run_name(self, label: str) -> str:
        return self.secrets.scrub(f"{self.name}: {label}")
