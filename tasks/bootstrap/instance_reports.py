"""What instances say about themselves in their tags."""

from contextlib import suppress
from dataclasses import dataclass

from phasegate.blueprints.bootstrap import names
from phasegate.tasks.bootstrap.generations import Stamp
from phasegate.tasks.control.errors import AwsError, Unreachable
from phasegate.tasks.evidence.instances import find_instances, tags_of
from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.state.records import Span

PHASES = ("boot", "wait", "configure")


@dataclass(frozen=True)
class InstanceReport:
    id: str
    succeeded: bool
    # When it launched, and when each phase that it got through ended.
    times: tuple[float, ...]


def reports(step: StepRun, generation: str) -> list[InstanceReport]:
    """The reports of a generation's instances that have signalled, terminated ones included."""
    found = []
    for instance in find_instances(step.aws, {f"tag:{names.GENERATION_TAG}": [generation]}):
        tags, times = tags_of(instance), [instance["LaunchTime"].timestamp()]
        with suppress(ValueError):
            for mark in tags.get(names.TIMES_TAG, "").split():
                times.append(max(times[-1], float(mark)))  # They are rounded to seconds.
        if signal := tags.get(names.SIGNAL_TAG):
            found.append(InstanceReport(instance["InstanceId"], signal == "SUCCESS", (*times,)))
    return found


def is_rolled_out(step: StepRun, stamp: Stamp, *, is_applied: bool) -> bool:
    """Whether all of a group's instances are of this generation, and have configured.

    `is_applied` says that CloudFormation is done with it, so that it has the size it will have.
    """
    done = {one.id for one in reports(step, stamp.generation) if one.succeeded}
    if not (done or is_applied):
        return False
    # The cached listing may be from before the group was added.
    resource = step.stack.resources().get(stamp.name)
    if not (resource and resource.physical_id):
        resource = step.stack.reader.resources(step.stack.name).get(stamp.name)
    if not (resource and resource.physical_id):
        return False
    groups = step.aws.items(
        "autoscaling",
        "describe_auto_scaling_groups",
        "AutoScalingGroups",
        AutoScalingGroupNames=[resource.physical_id],
    )
    for group in groups:
        members = group["Instances"]
        staying = {one["InstanceId"] for one in members if "Terminat" not in one["LifecycleState"]}
        if not staying:
            return is_applied and group["DesiredCapacity"] == 0
        return staying <= done
    return False


def record_times(step: StepRun, stamp: Stamp) -> None:
    """Record how long the first instances took to boot, wait and configure."""
    with suppress(AwsError, Unreachable):  # The times are only for the reports.
        rows = [one.times for one in reports(step, stamp.generation) if len(one.times) == 4]
        first = [row for row in rows if row[0] <= min(other[-1] for other in rows)]
        spans = step.record.spans
        if first and not any(one.kind in PHASES and one.label == stamp.name for one in spans):
            launches, *ends = zip(*first, strict=True)
            marks = [min(launches), *map(max, ends)]
            for kind, start, end in zip(PHASES, marks, marks[1:], strict=False):
                spans.append(
                    Span(kind=kind, label=stamp.name, start=start, end=end, outcome="done")
                )
