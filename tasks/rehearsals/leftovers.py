"""Finding the stacks of rehearsals, by their tags, their latches and the journal."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice

from phasegate.blueprints.bootstrap.names import latch_path
from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.blueprints.language.model import Step
from phasegate.blueprints.rehearsal.copy import ANY_COPY, Mark, copy_id_in, make_copy
from phasegate.tasks.aws.client import Aws
from phasegate.tasks.control.errors import AwsError
from phasegate.tasks.run.mode import Goal
from phasegate.tasks.run.run import Run
from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.run.steps import Steps
from phasegate.tasks.stacks.facts import Stack
from phasegate.tasks.state.environment_record import RECENT_RUNS
from phasegate.tasks.state.notes import REHEARSAL_NOTES
from phasegate.tasks.state.records import RunRecord


@dataclass
class Leftover:
    """Another copy of this blueprint, of which something may remain."""

    copy: str
    # By step: the stack, and the region and role that reach it.
    steps: dict[str, Step] = field(default_factory=dict)
    # `account/region/name`.
    places: set[str] = field(default_factory=set)
    stack_ids: set[str] = field(default_factory=set)
    record: RunRecord | None = None
    running: bool = False

    def blueprint(self, original: Blueprint) -> Blueprint:
        """A blueprint to delete it by. Stacks of steps that have since been dropped go first."""
        copy = make_copy(original, self.copy)
        stacks = {step.stack for step in self.steps.values()}
        steps = {
            name: step.model_copy(update={"stack": ""}) if step.stack in stacks else step
            for name, step in copy.steps.items()
        }
        for name, found in self.steps.items():
            place = {"stack": found.stack, "region": found.region, "role_arn": found.role_arn}
            known = copy.steps.get(name) or Step(after=list(copy.steps))
            steps[name] = known.model_copy(update=place)
        return replace(copy, steps=steps)


@dataclass
class Leftovers:
    copies: list[Leftover]
    # The `account/region/name` of every stack in the regions where the new copy will be.
    places: set[str]


def mark_of(aws: Aws, stack: Stack) -> Mark | None:
    """Which blueprint, copy and step a stack's tags say that it belongs to."""
    if not copy_id_in(stack.name):
        return None
    if stack.status != "REVIEW_IN_PROGRESS":
        return Mark.read(stack.name, stack.tags)
    # A stack gets its tags only when its first change set is executed.
    try:
        for one in aws.items("cloudformation", "list_change_sets", "Summaries", StackName=stack.id):
            reply = aws.call(
                "cloudformation", "describe_change_set", ChangeSetName=one["ChangeSetId"]
            )
            tags = {tag["Key"]: tag["Value"] for tag in reply.get("Tags") or []}
            if mark := Mark.read(stack.name, tags):
                return mark
    except AwsError as error:
        gone = error.code.startswith("ChangeSetNotFound") or "does not exist" in error.message
        if not (gone or error.denied):
            raise
    return None


def find_leftovers(run: Run) -> Leftovers:
    """Look in each account and region where `run`, which is a copy's, will build."""
    found = {one.copy: one for one in _from_journal(run)}
    steps = Steps.for_planning(run, Goal.DEPLOY, "rehearse").values()
    places = set()
    readers = {step.stack.reader: step.spec for step in steps if step.stack.name}
    for reader, spec in readers.items():
        aws = reader.aws
        listed = aws.items("cloudformation", "describe_stacks", "Stacks")
        for stack in map(Stack.from_reply, listed):
            if stack.status == "DELETE_COMPLETE":
                continue
            place = f"{aws.account}/{aws.region}/{stack.name}"
            places.add(place)
            if (mark := mark_of(aws, stack)) and mark.blueprint == run.blueprint.name:
                leftover = found.setdefault(mark.copy, Leftover(mark.copy))
                reached = Step(stack=stack.name, region=aws.region, role_arn=spec.role_arn)
                leftover.steps.setdefault(mark.step, reached)
                leftover.places.add(place)
                leftover.stack_ids.add(stack.id)
    for step in steps:
        for name, copy in sorted(_copies_with_latches(step)):
            leftover = found.setdefault(copy, Leftover(copy))
            reached = Step(stack=name, region=step.aws.region, role_arn=step.spec.role_arn)
            leftover.steps.setdefault(step.name, reached)
            leftover.places.add(f"{step.aws.account}/{step.aws.region}/{name}")
    for leftover in found.values():
        leftover.running = bool(run.environment.locks.holders(leftover.places))
    return Leftovers(list(found.values()), places)


def _from_journal(run: Run) -> Iterator[Leftover]:
    """The stacks of older rehearsals are still found by their tags."""
    for record in islice(run.state.history.runs(), RECENT_RUNS):
        notes = REHEARSAL_NOTES.read(record)
        if record.id != run.record.id and notes.copy_id and not notes.torn_down:
            steps = {
                name: Step(stack=one.stack, region=one.region, role_arn=one.role_arn)
                for name, one in notes.stacks.items()
            }
            yield Leftover(notes.copy_id, steps, places=set(record.stacks), record=record)


def _copies_with_latches(step: StepRun) -> set[tuple[str, str]]:
    """The stack name and id of each copy with latches, which can exist without their stack."""
    if not (step.spec.bootstrap and step.blueprint.generated(step.name)):
        return set()
    stem = step.stack.name[: -len(ANY_COPY)]
    start = latch_path(stem)
    named = [{"Key": "Name", "Option": "BeginsWith", "Values": [start]}]
    listed = step.aws.items(
        "ssm", "describe_parameters", "Parameters", ParameterFilters=named, MaxResults=50
    )
    ids = {one["Name"].removeprefix(start).partition("/")[0] for one in listed}
    return {(stem + copy, copy) for copy in ids if copy_id_in(stem + copy) == copy}
