"""The task that replaces one batch of a group's instances, through Auto Scaling and ELB."""

import shlex
from contextlib import suppress

from prefect import task

from phasegate.blueprints.language.rollout import count_of
from phasegate.tasks.control.errors import Failure, Stopped, TimedOut
from phasegate.tasks.control.waits import Pending
from phasegate.tasks.rollouts import arithmetic
from phasegate.tasks.rollouts.batch_check import leaving, name_some
from phasegate.tasks.rollouts.facts import Group
from phasegate.tasks.rollouts.group_changes import left_behind
from phasegate.tasks.rollouts.roll import Roll


@task(name="phasegate-batch")
def replace_batch(roll: Roll, label: str, group: Group) -> Group:
    """Launch new instances, wait for their signals and health, and terminate as many old ones."""
    try:
        roll.changes.suspend(group)
        # The size holds still only once scaling is suspended, so it is read again.
        group = roll.changes.look()
        outdated = len(roll.old(group))
        count = arithmetic.batch_size(roll.rollout, roll.note.batches, group.desired, outdated)
        if limit := roll.rollout.max_unavailable:
            _terminate_first(roll, label, count, count_of(limit, group.desired))
        elif count:
            _surge_first(roll, label, group, count)
        roll.changes.restore()
    except BaseException as error:
        _restore_after(roll, error)
        raise
    if roll.waits_for_drains or roll.is_finished(group := roll.changes.look()):
        return drain(roll, label)
    return group


def _surge_first(roll: Roll, label: str, group: Group, count: int) -> None:
    roll.changes.surge(group, count)
    now = roll.check.wait(label, count, roll.rollout.min_successful_percent)
    surge = roll.changes.hold.surge
    assert surge
    going = arithmetic.after_surge(
        now.group.members, surge.size, now.old, now.serving, set(now.unready)
    )
    surge.retiring = going
    roll.changes.save()
    roll.note.batches += 1
    roll.save()
    roll.changes.terminate(going, shrink=True)
    _report(roll, label, len(now.old & set(going)), len(now.old - set(going)), now.unready)


def _terminate_first(roll: Roll, label: str, count: int, limit: int) -> None:
    """For a group that cannot grow. Auto Scaling launches a new instance for each that goes."""
    note, going = roll.note, []
    # An interrupted attempt may have terminated this batch already.
    if not note.unverified:
        going = _make_room(roll, label, count, limit) if count else []
        note.unverified = True
        roll.save()
        roll.changes.terminate(going, shrink=False)
    now = roll.check.wait(label, len(going) or 1, roll.rollout.min_successful_percent)
    roll.changes.terminate(sorted(now.unready), shrink=False)
    note.batches += 1
    note.unverified = bool(now.unready or now.missing)
    roll.save()
    _report(roll, label, len(going), len(now.old), now.unready)


def _make_room(roll: Roll, label: str, count: int, limit: int) -> list[str]:
    """Wait until some old instances may go without more than `limit` being out of service."""

    def look() -> list[str] | Pending:
        roll.check_still_wanted()
        now = roll.check.state()
        members, size = now.group.members, now.group.desired
        serving = now.serving - now.unready.keys()
        going = arithmetic.before_launch(members, size, now.old, serving, count, limit)
        if going or not now.old:
            return going
        return Pending(f"only {len(serving)} of {size} serve, so no other may go")

    return roll.step.wait(label, look, timeout=roll.rollout.timeout.total_seconds())


def _report(roll: Roll, label: str, replaced: int, left: int, unready: dict[str, str]) -> None:
    if unready:
        roll.step.log.warn(f"{label}: removed {len(unready)} not ready: {name_some(unready)}.")
    roll.step.log.info(f"{label}: {replaced} replaced, {left} to go.")


def _restore_after(roll: Roll, cause: BaseException) -> None:
    """Put back the group's sizes and processes after a failure, or even after a stop."""
    try:
        roll.changes.restore()
    except (Failure, Stopped) as error:
        hold = roll.changes.hold
        left = f"{left_behind(roll.name, hold)} The next run puts that back. {error}"
        if hold.suspended:
            left += (
                "\nTo let the group scale before then, run: aws autoscaling resume-processes "
                f"--region {roll.step.aws.region} "
                f"--auto-scaling-group-name {shlex.quote(hold.group)} "
                f"--scaling-processes {' '.join(hold.suspended)}"
            )
        if isinstance(cause, Failure) or roll.is_called_off:
            # Going back would update the stack while its group is still held.
            raise Stopped(f"{cause} {left}") from None
        roll.step.log.warn(left)


def drain(roll: Roll, label: str) -> Group:
    """Wait for the terminated instances to have left the group and its load balancers."""

    def look() -> Group | Pending:
        roll.check_still_wanted()
        group = roll.changes.look()
        going = {one: state for one, state in leaving(group).items() if one not in roll.overstaying}
        return Pending(name_some(going)) if going else group

    with suppress(TimedOut):
        timeout = roll.rollout.timeout.total_seconds()
        return roll.step.wait(f"{label} to drain", look, timeout=timeout)
    # A slow hook says nothing against the new version, so it is no reason to go back.
    group = roll.changes.look()
    if going := leaving(group):
        roll.overstaying |= going.keys()
        roll.step.log.warn(f"{label}: {name_some(going)}. Going on without waiting any longer.")
    return group
