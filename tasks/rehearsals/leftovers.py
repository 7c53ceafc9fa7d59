"""Finding the stacks of rehearsals, by their tags, their gate data and the journal."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice

from phasegate.blueprints.bootstrap.names import release_path
from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.blueprints.language.model import Step
from phasegate.blueprints.rehearsal.copy import ANY_COPY, Mark, copy_id_in, make_copy
from phasegate.tasks.aws.client import Aws
from phasegate.tasks.run.run import Run
from phasegate.tasks.run.step_run import Work
from phasegate.tasks.runtime.errors import AwsError
from phasegate.tasks.stacks.facts import Stack
from phasegate.tasks.state.records import RunRecord

NOTE = "rehearsal"
# Tags find the stacks of older ones.
_RUNS_SEARCHED = 50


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
        """Today's steps give the order. Stacks of steps that have since been dropped go first."""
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
class Survey:
    leftovers: list[Leftover]
    # `account/region/name` of every stack where the copy will be.
    places: set[str]


def mark_of(aws: Aws, stack: Stack) -> Mark | None:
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


def survey(run: Run) -> Survey:
    """Look around the places of `run`, which is a copy's."""
    found: dict[str, Leftover] = {}
    for record in islice(past_rehearsals(run), _RUNS_SEARCHED):
        if record.id != run.record.id and not record.notes[NOTE].get("torn_down"):
            copy = record.notes[NOTE]["copy"]
            found[copy] = Leftover(copy, places=set(record.stacks), record=record)
            for name, step in record.notes[NOTE]["stacks"].items():
                found[copy].steps[name] = Step(**step)
    places = set()
    readers = {work.stacks: work.step for work in run.works.values() if work.step.stack}
    for reader, step in readers.items():
        aws = reader.aws
        listed = aws.items("cloudformation", "describe_stacks", "Stacks")
        for stack in map(Stack.from_reply, listed):
            if stack.status == "DELETE_COMPLETE":
                continue
            places.add(place := f"{aws.account}/{aws.region}/{stack.name}")
            if (mark := mark_of(aws, stack)) and mark.blueprint == run.blueprint.name:
                leftover = found.setdefault(mark.copy, Leftover(mark.copy))
                reached = Step(stack=stack.name, region=aws.region, role_arn=step.role_arn)
                leftover.steps.setdefault(mark.step, reached)
                leftover.places.add(place)
                leftover.stack_ids.add(stack.id)
    for work in run.works.values():
        for name, copy in _with_gate_data(work):
            leftover = found.setdefault(copy, Leftover(copy))
            reached = Step(stack=name, region=work.aws.region, role_arn=work.step.role_arn)
            leftover.steps.setdefault(work.name, reached)
            leftover.places.add(f"{work.aws.account}/{work.aws.region}/{name}")
    for leftover in found.values():
        leftover.running = bool(run.locks.holders(leftover.places))
    return Survey(list(found.values()), places)


def _with_gate_data(work: Work) -> set[tuple[str, str]]:
    """Each stack name and copy. Gate data is written before its stack, and deleted after it."""
    if not (work.step.bootstrap and work.run.blueprint.generated(work.name)):
        return set()
    stem = work.step.stack[: -len(ANY_COPY)]
    start = release_path(stem)
    named = [{"Key": "Name", "Option": "BeginsWith", "Values": [start]}]
    listed = work.aws.items(
        "ssm", "describe_parameters", "Parameters", ParameterFilters=named, MaxResults=50
    )
    ids = {one["Name"].removeprefix(start).partition("/")[0] for one in listed}
    return {(stem + copy, copy) for copy in ids if copy_id_in(stem + copy) == copy}


def past_rehearsals(run: Run) -> Iterator[RunRecord]:
    """Newest first. They share no stack with any deploy, so no deploy's history shows them."""
    return (one for one in run.journal.runs() if one.kind == "rehearse" and NOTE in one.notes)
