"""Keeping scheduled actions out of a roll that CloudFormation makes.

CloudFormation counts an instance that is still starting. If a schedule takes a group from 2 to 5 in
mid-roll, the 2 that serve may be the next to go. So ScheduledActions is suspended for such a roll,
and what AWS has skipped is made up for afterwards, as it is after a batch.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from phasegate.blueprints.cfn.update_policy import DeclaredGroup
from phasegate.blueprints.language.rollout import Rollout
from phasegate.runtime import clock
from phasegate.tasks.control.errors import AwsError, Failure, Stopped
from phasegate.tasks.rollouts.group_changes import GroupChanges, left_behind
from phasegate.tasks.rollouts.group_reader import GroupReader
from phasegate.tasks.rollouts.live_groups import find_group
from phasegate.tasks.rollouts.routes import Passage
from phasegate.tasks.rollouts.schedule import made_up, runs, spoken_action
from phasegate.tasks.rollouts.starting_instances import await_starting_instances
from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.state.notes import GroupNote
from phasegate.tasks.state.stack_record import Hold

_SCHEDULE = "ScheduledActions"


def action_in_roll(reader: GroupReader, group: DeclaredGroup, size: int, startup: float) -> str:
    """In words, the first scheduled action that may fall due before the roll is over, if any."""
    batches = math.ceil(size / (group.batch or 1)) if group.policy == "rolling" else 1
    due = runs(reader.scheduled_actions() or [], clock.now() + (batches + 1) * startup)
    return spoken_action(*due[0]) if due else ""


def hold_schedule(step: StepRun, name: str, passage: Passage) -> bool:
    """Returns whether an action may fall in the roll."""
    sent = passage.wanted.sent
    live = find_group(step, name) if sent.policy and passage.lets_aws_choose else None
    action = action_in_roll(live[0], sent, passage.size, passage.startup) if live else ""
    if not (live and action):
        return False
    reader, group = live
    try:
        GroupChanges(reader, GroupNote(name=group.name)).suspend(group, only={_SCHEDULE})
    except AwsError as error:
        step.log.warn(
            f"The scheduled action {action} of {name} cannot be held back, so instances that "
            "serve may go in place of those it adds. Allow autoscaling:SuspendProcesses, "
            f"autoscaling:ResumeProcesses and autoscaling:UpdateAutoScalingGroup ({error.code})."
        )
    return True


def held_group(step: StepRun, name: str) -> GroupChanges | None:
    """None unless the group's schedule, and nothing else of it, is held."""
    hold = step.journal.stack.repairs.owed_holds.get(name)
    if not (hold and hold.is_of_schedule_alone):
        return None
    return GroupChanges(GroupReader(step, name, hold.group), GroupNote(name=hold.group))


@contextmanager
def resuming_schedules(step: StepRun) -> Iterator[None]:
    """Around a step's rolls, and their ways back. A batch puts back its own changes."""
    try:
        yield
    finally:
        resume_schedules(step)


def resume_schedules(step: StepRun) -> None:
    for name, hold in step.journal.stack.repairs.owed_holds.items():
        if held := held_group(step, name):
            try:
                _await_if_it_shrinks(step, name, hold)
                held.restore()
            except (Failure, Stopped, AwsError) as error:
                step.log.warn(f"{left_behind(name, hold)} The next run puts that back. {error}")


def _await_if_it_shrinks(step: StepRun, name: str, hold: Hold) -> None:
    """Auto Scaling may choose the instances that serve, if others are still starting."""
    held = hold.schedule
    if held and made_up(held, held.sizes, clock.now())[2] < held.sizes[2]:
        startup = step.spec.rollout.get(name, Rollout()).timeout.total_seconds()
        with suppress(Stopped):
            await_starting_instances(step, name, startup)
