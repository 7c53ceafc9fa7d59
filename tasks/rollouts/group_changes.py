"""Every change that phasegate makes to a group, each written down first, and how it is put back."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from phasegate.tasks.rollouts import arithmetic as planner
from phasegate.tasks.rollouts.facts import Group
from phasegate.tasks.rollouts.group_reader import Fleet, GroupGone, chunks
from phasegate.tasks.rollouts.notes import Entry, Surge
from phasegate.tasks.runtime.errors import AwsError, Unreachable
from phasegate.tasks.runtime.waits import Pending

# These would change the group's size, or choose instances to terminate, in mid-batch.
_INTERFERING = ("AlarmNotification", "AZRebalance", "ScheduledActions")
_BUSY = ("ScalingActivityInProgress", "ResourceContention")
_TERMINATED_AT_ONCE = 100
_PATIENCE = 600.0
# How long a terminate whose reply was lost is given to show, before it is sent again.
_DOUBT_SECONDS = 2.0
# How long a read that shows the sizes from before a change is taken to be merely stale.
STALE_SECONDS = 10.0


class Hold:
    def __init__(self, fleet: Fleet, entry: Entry, save: Callable[[], None]) -> None:
        self._fleet, self._entry, self._save = fleet, entry, save
        self._work = fleet.work
        self._terminated: set[str] = set()
        self._superseded: tuple[tuple[int, int, int], float] | None = None
        self._resumed: tuple[set[str], float] | None = None
        self._one_by_one = False

    def look(self) -> Group:
        """The group, from a read that shows every change made so far, the stack's too."""
        began = time.monotonic()

        def look() -> Group | Pending:
            group = self._fleet.look()
            if lagging := self._terminated & group.member_ids:
                return Pending(f"{min(lagging)} has not begun to terminate")
            if self._superseded:
                sizes, since = self._superseded
                if group.sizes == sizes and time.monotonic() - since < STALE_SECONDS:
                    return Pending("its new sizes do not show yet")
            if self._resumed:
                processes, since = self._resumed
                if processes <= group.suspended and time.monotonic() - since < STALE_SECONDS:
                    return Pending("its processes do not show as resumed yet")
            # A stale read would show the old version, and so nothing to roll.
            if (old := self._entry.superseded) and sorted(self._fleet.target(group)) == old:
                if time.monotonic() - began < STALE_SECONDS:
                    self._fleet.launches.forget_aliases()
                    return Pending("it shows no new version yet")
                self._entry.superseded = []
            return group

        return self._work.wait(self._fleet.logical_id, look, timeout=_PATIENCE)

    def suspend(self, group: Group) -> None:
        # A balancer's checks would have the group replace a bad batch with another, and another.
        wanted = {*_INTERFERING, *(["HealthCheck"] if group.checks_application else [])}
        # An empty list would suspend every process.
        if processes := sorted(wanted - group.suspended):
            self._entry.suspended, self._resumed = processes, None
            self._save()
            with self._unless_refused(suspended=[]):
                self._change("suspend_processes", ScalingProcesses=processes)

    def surge(self, group: Group, extra: int) -> Surge:
        surge = self._entry.surge = Surge(
            minimum=group.minimum,
            maximum=group.maximum,
            size=group.desired,
            raised_to=group.desired + extra,
            present=sorted(group.member_ids),
        )
        self._save()
        with self._unless_refused(surge=None):
            self._raise(group, surge)
        return surge

    @contextmanager
    def _unless_refused(self, **unchanged: object) -> Iterator[None]:
        """A call that AWS refuses leaves nothing to put back."""
        try:
            yield
        except AwsError:
            for name, value in unchanged.items():
                setattr(self._entry, name, value)
            self._save()
            raise

    def keep_surge(self, group: Group, surge: Surge) -> None:
        """Someone may set the size by hand in mid-batch. What they add is theirs to keep."""
        if group.desired < surge.raised_to:
            self._raise(group, surge)
        elif added := group.desired - surge.raised_to:
            surge.size, surge.raised_to = surge.size + added, group.desired
            if group.maximum > max(surge.maximum, surge.raised_to - added):
                surge.maximum = group.maximum
            self._save()
            self._raise(group, surge)

    def _raise(self, group: Group, surge: Surge) -> None:
        # With MinSize at the live size, AWS itself refuses a decrement too many.
        self._resize(group, surge.size, max(surge.maximum, surge.raised_to), surge.raised_to)

    def _resize(self, group: Group, minimum: int, maximum: int, desired: int) -> None:
        self._change(
            "update_auto_scaling_group", MinSize=minimum, MaxSize=maximum, DesiredCapacity=desired
        )
        moved = group.sizes != (minimum, maximum, desired)
        self._superseded = (group.sizes, time.monotonic()) if moved else None

    def replace_dead(self, ids: set[str]) -> None:
        """With HealthCheck suspended, the group does not notice that an instance has died."""
        if "HealthCheck" in self._entry.suspended:
            for instance in self._fleet.dead(ids):
                self._work.aws.call(
                    "autoscaling",
                    "set_instance_health",
                    InstanceId=instance,
                    HealthStatus="Unhealthy",
                )

    def terminate(self, ids: Sequence[str], *, shrink: bool) -> None:
        """Terminates carry no token, so after any doubt the group is read before another try."""
        left, doubted_at = list(ids), 0.0
        # From here on it is the instances that tell a stale read.
        self._superseded = None if ids else self._superseded

        def attempt() -> bool | Pending:
            nonlocal left, doubted_at
            if doubted_at:
                group = self._fleet.look()
                self._terminated.update(set(left) - group.member_ids)
                left = [one for one in left if one in group.member_ids]
                if shrink and (surge := self._entry.surge):
                    left = left[: max(0, group.desired - surge.size)]
                if left and time.monotonic() - doubted_at < _DOUBT_SECONDS:
                    return Pending(f"checking whether {left[0]} is terminating")
            try:
                for some in chunks(left, 1 if self._one_by_one else _TERMINATED_AT_ONCE):
                    self._send_terminate(some, shrink)
                    left = left[len(some) :]
            except (AwsError, Unreachable) as error:
                if isinstance(error, AwsError) and not self._is_passing(error):
                    raise
                doubted_at = time.monotonic()
                return Pending(str(error))
            return True

        self._work.wait(f"{self._fleet.logical_id} to terminate", attempt, timeout=_PATIENCE)

    def _send_terminate(self, ids: list[str], shrink: bool) -> None:
        several = {"InstanceIds": ids, "AutoScalingGroupName": self._fleet.name}
        replace(self._work.aws, attempts=1).call(
            "autoscaling",
            "terminate_instance_in_auto_scaling_group",
            ShouldDecrementDesiredCapacity=shrink,
            **(several if len(ids) > 1 else {"InstanceId": ids[0]}),
        )
        self._terminated.update(ids)

    def _is_passing(self, error: AwsError) -> bool:
        if error.code in _BUSY or "not found" in error.message or "minSize" in error.message:
            return True
        # Only recent releases of botocore can name several instances in one call.
        first_time, self._one_by_one = not self._one_by_one, True
        return first_time and not error.denied

    def release(self) -> None:
        """Give up any batch in flight, and put back the sizes and processes. Safe to repeat."""
        entry = self._entry
        if not entry.held:
            return
        try:
            if entry.surge:
                with suppress(GroupGone):
                    self._restore_sizes(self._end_surge(entry.surge), entry.surge)
                entry.surge = None
        except AwsError:
            self._resume()  # Whatever else is refused, the group must be able to scale.
            raise
        self._resume()

    def _resume(self) -> None:
        try:
            if self._entry.suspended:
                self._change("resume_processes", ScalingProcesses=self._entry.suspended)
                self._resumed = set(self._entry.suspended), time.monotonic()
        except AwsError as error:
            if "not found" not in error.message:
                raise
        self._entry.suspended = []
        self._save()

    def _end_surge(self, surge: Surge) -> Group:
        """By id: merely lowering the size lets the termination policy choose the old instances."""
        group = self.look()
        if not surge.size < group.desired <= surge.raised_to:
            return group
        if group.desired > (launched := max(surge.size, len(group.members))):
            self._resize(group, group.minimum, group.maximum, launched)
            group = self.look()
        going = planner.abandoned(
            group.members,
            surge.size,
            fresh=group.member_ids - set(surge.present),
            serving=self._fleet.health(group).serving,
            retiring=set(surge.retiring),
        )
        self.terminate(going[: group.desired - surge.size], shrink=True)
        return self.look()

    def _restore_sizes(self, group: Group, surge: Surge) -> None:
        """A value that is not the one phasegate set was chosen by someone since, and stays."""
        size = surge.size if surge.size <= group.desired <= surge.raised_to else group.desired
        minimum = surge.minimum if group.minimum == surge.size else group.minimum
        ours = group.maximum == max(surge.maximum, surge.raised_to)
        maximum = max(size, surge.maximum) if ours else group.maximum
        self._resize(group, minimum, maximum, size)

    def _change(self, operation: str, **parameters: Any) -> None:
        """For calls that set absolute values, and so are safe to repeat."""

        def attempt() -> bool | Pending:
            try:
                self._work.aws.call(
                    "autoscaling", operation, AutoScalingGroupName=self._fleet.name, **parameters
                )
            except AwsError as error:
                if error.code not in _BUSY:
                    raise
                return Pending(error.message)
            return True

        self._work.wait(f"{self._fleet.logical_id} to accept a change", attempt, timeout=_PATIENCE)


def left_behind(logical_id: str, entry: Entry) -> str:
    """What a run that is still going, or was killed, has changed in a group."""
    parts = [f"{', '.join(entry.suspended)} suspended"] if entry.suspended else []
    if surge := entry.surge:
        parts.append(
            f"its sizes raised for a batch (from MinSize {surge.minimum}, MaxSize {surge.maximum} "
            f"and DesiredCapacity {surge.size})"
        )
    return f"{logical_id} ({entry.name}) has {' and '.join(parts)}."
