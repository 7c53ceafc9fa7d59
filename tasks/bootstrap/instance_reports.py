"""What instances say about themselves in their tags."""

from contextlib import suppress
from dataclasses import dataclass

from phasegate.blueprints.bootstrap import names
from phasegate.tasks.bootstrap.generations import Stamp
from phasegate.tasks.run.step_run import Work
from phasegate.tasks.runtime.errors import AwsError, Unreachable
from phasegate.tasks.state.records import Span

PHASES = ("boot", "wait", "configure")
_MOST_REASONS = 3


@dataclass(frozen=True)
class Report:
    id: str
    succeeded: bool
    reason: str
    # When it launched, and when each phase that it got through ended.
    times: tuple[float, ...]


def reports(work: Work, generation: str) -> list[Report]:
    """From the instances that have finished, also those terminated within about an hour."""
    filters = [{"Name": f"tag:{names.GENERATION_TAG}", "Values": [generation]}]
    found = []
    for reservation in work.aws.items("ec2", "describe_instances", "Reservations", Filters=filters):
        for instance in reservation["Instances"]:
            tags = {tag["Key"]: tag["Value"] for tag in instance.get("Tags", [])}
            times = [instance["LaunchTime"].timestamp()]
            with suppress(ValueError):
                for mark in tags.get(names.TIMES_TAG, "").split():
                    times.append(max(times[-1], float(mark)))  # Marks are whole seconds.
            if signal := tags.get(names.SIGNAL_TAG):
                reason = tags.get(names.REASON_TAG, "")
                found.append(Report(instance["InstanceId"], signal == "SUCCESS", reason, (*times,)))
    return found


def is_rolled_out(work: Work, stamp: Stamp, *, is_applied: bool) -> bool:
    """Whether all of a group's instances are of this generation, and have configured.

    `is_applied` says that CloudFormation is done with it, so that it has the size it will have.
    """
    done = {one.id for one in reports(work, stamp.generation) if one.succeeded}
    if not (done or is_applied):
        return False
    # The listing that is kept may be from before the group was added.
    resource = work.resources().get(stamp.name)
    if not (resource and resource.physical_id):
        resource = work.stacks.resources(work.step.stack).get(stamp.name)
    if not (resource and resource.physical_id):
        return False
    groups = work.aws.items(
        "autoscaling",
        "describe_auto_scaling_groups",
        "AutoScalingGroups",
        AutoScalingGroupNames=[resource.physical_id],
    )
    for group in groups:
        members = group["Instances"]
        staying = {one["InstanceId"] for one in members if "Terminat" not in one["LifecycleState"]}
        return staying <= done if staying else is_applied and not group["DesiredCapacity"]
    return False


def record_times(work: Work, stamp: Stamp) -> None:
    """For the first instances to launch: later batches of a rollout never wait."""
    with suppress(AwsError, Unreachable):  # The times are commentary.
        rows = [one.times for one in reports(work, stamp.generation) if len(one.times) == 4]
        first = [row for row in rows if row[0] <= min(other[-1] for other in rows)]
        spans = work.record.spans
        if first and not any(one.kind in PHASES and one.label == stamp.name for one in spans):
            launches, *ends = zip(*first, strict=True)
            marks = [min(launches), *map(max, ends)]
            for kind, start, end in zip(PHASES, marks, marks[1:], strict=False):
                spans.append(
                    Span(kind=kind, label=stamp.name, start=start, end=end, outcome="done")
                )


def reasons(work: Work, stamp: Stamp) -> list[str]:
    """Why instances failed, which a signal to CloudFormation has no room for."""
    by_reason: dict[str, list[str]] = {}
    with suppress(AwsError, Unreachable):
        for one in reports(work, stamp.generation):
            if not one.succeeded:
                by_reason.setdefault(one.reason, []).append(one.id)
    return [
        f"{stamp.name} ({ids[0]}{f' and {len(ids) - 1} more' * (len(ids) > 1)}) says: {reason}."
        for reason, ids in list(by_reason.items())[:_MOST_REASONS]
    ]
