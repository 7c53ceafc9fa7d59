"""Recording what state each group is in: how many serve, and on which version."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cache, partial
from typing import Literal

from phasegate.runtime import clock
from phasegate.tasks.aws.client import Aws
from phasegate.tasks.aws.side_reads import read_within
from phasegate.tasks.control.errors import Stopped
from phasegate.tasks.evidence.instances import group_named
from phasegate.tasks.rollouts.facts import Group, Health
from phasegate.tasks.rollouts.group_reader import GroupReader
from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.stacks.reader import StackReader
from phasegate.tasks.stacks.view import resource_at
from phasegate.tasks.state.notes import ROLL_NOTES
from phasegate.tasks.state.records import Fleet

# Prefect kills a cancelled run after 30 seconds, and giving up a batch may have taken most of them.
_SECONDS = 4.0


def record_fleet(reader: GroupReader, group: Group, health: Health) -> None:
    record = reader.step.record
    fleet = Fleet(
        group=reader.logical_id,
        time=clock.now(),
        size=group.desired,
        serving=len(health.serving),
        instances=len(group.members),
        outdated=len(reader.outdated(group)),
        launches=_version_launched(reader, group),
        suspended=sorted(group.suspended),
    )
    others = (one for one in record.fleets if one.group != fleet.group)
    record.fleets = sorted([*others, fleet], key=lambda one: one.group)


def _version_launched(reader: GroupReader, group: Group) -> Literal["new", "old", ""]:
    note = ROLL_NOTES.read(reader.step.record).groups.get(reader.logical_id)
    if not (note and reader.step.record.before) or note.brought == []:
        return ""
    return "old" if sorted(reader.version_digests(group)) == note.earlier else "new"


def record_fleets(steps: Iterable[StepRun]) -> None:
    """The last look of a run, however it ends. It includes the groups that it never came to."""
    reads = {}
    for step in steps:
        if step.record.state == "deleted":
            step.record.fleets = []
        elif names := sorted({*step.spec.rollout, *step.sightings.latest}):
            reads[step] = partial(_look_at, step, names)
    read_within(_SECONDS, {step.name: (step.aws, read) for step, read in reads.items()})
    with suppress(Stopped):
        for step in (one for one in reads if one.record.fleets):
            step.journal.save()


def _look_at(step: StepRun, names: list[str], aws: Aws) -> None:
    resources_of = cache(StackReader(aws).resources)
    for name in names:
        resource = resource_at(name, step.stack.name, resources_of)
        if not (resource and resource.physical_id):
            continue
        reader = GroupReader(step, name, resource.physical_id, aws)
        group = reader.look()
        # A replacing update has had a second group, which must not be counted once it is gone.
        for other in (one.group.name for one in step.sightings.latest.get(name, ())):
            if other != group.name and not group_named(aws, other):
                step.sightings.note_gone(name, other)
        record_fleet(reader, group, reader.health(group))
