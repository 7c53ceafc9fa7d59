"""Every change that phasegate makes to a group, each journalled first, and how it is restored."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product
from typing import Any

from phasegate.runtime import clock
from phasegate.tasks.aws.consistency import Expectation, Lag, read_until
from phasegate.tasks.control.errors import AwsError, Failure, RefusedChange, Stopped, Unreachable
from phasegate.tasks.control.waits import Pending, tidying_up
from phasegate.tasks.evidence.collection import note_kept
from phasegate.tasks.evidence.kept_instances import tag_as_kept
from phasegate.tasks.rollouts import arithmetic
from phasegate.tasks.rollouts.facts import INTERFERING, Group
from phasegate.tasks.rollouts.group_reader import GroupGone, GroupReader, chunks
from phasegate.tasks.rollouts.marks import mark_text, write_mark
from phasegate.tasks.rollouts.skipped_actions import SkippedActions
from phasegate.tasks.state.notes import GroupNote, Surge
from phasegate.tasks.state.stack_record import Hold

_BUSY = ("ScalingActivityInProgress", "ResourceContention")
_TERMINATED_AT_ONCE = 100
_PATIENCE = 600.0
# After a stop, the seconds allowed for giving up a batch, and then for resuming the processes.
_TIDYING_SECONDS = 15.0
_RESUMING_SECONDS = 10.0
# The group may replace an extra instance while it is being removed, and then that one must go too.
_REMOVAL_ROUNDS = 3
_TO_RESIZE = (
    "A batch changes the group's sizes, which needs autoscaling:UpdateAutoScalingGroup. AWS may "
    "also check that the caller could launch the group's instances. If so, allow ec2:RunInstances, "
    "ec2:CreateTags, and iam:PassRole on the instances' role. Or give the rollout "
    "`max_unavailable`, with which a batch changes no size."
)


class GroupChanges:
    def __init__(self, reader: GroupReader, note: GroupNote) -> None:
        self._reader, self._note, self._step = reader, note, reader.step
        owed = self._step.journal.stack.repairs.owed_holds.get(reader.logical_id)
        blank = Hold(group=reader.name, run=self._step.journal.run_id)
        self.hold = owed.model_copy(deep=True) if owed else blank
        self._mark = mark_text(self.hold)
        # What later reads must show of the changes that have been made.
        self._terminated: set[str] = set()
        self._resized: Expectation[Group] | None = None
        self._resumed: Expectation[Group] | None = None
        self._saw_old_version = False
        self._one_by_one = False
        self._may_abandon = True
        self._skipped = SkippedActions(reader, self.look, self._resize)

    def save(self) -> None:
        """The record is written before the mark and cleared after it, so it never says less."""
        if not self.hold.owed:
            self._update_mark()
        with self._step.journal.editing_stack() as stack:
            stack.repairs.holds[self._reader.logical_id] = self.hold.model_copy(deep=True)
        self._update_mark()

    def _update_mark(self) -> None:
        if (text := mark_text(self.hold)) != self._mark:
            write_mark(self._reader, text)
            self._mark = text

    def look(self) -> Group:
        """The group, from a read that shows every change made so far, the stack's too."""
        expectations = [
            Expectation(self._still_has_terminated),
            *filter(None, [self._resized, self._resumed]),
            Expectation(self._still_launches_old_version, Lag.GROUP),
        ]
        group = read_until(
            self._step.wait,
            self._reader.logical_id,
            self._reader.look,
            expectations,
            timeout=_PATIENCE,
        )
        if self._saw_old_version:
            # It has lasted too long to be stale, so the update did not change the version.
            self._note.superseded = []
        return group

    def _still_has_terminated(self, group: Group) -> str:
        lagging = self._terminated & group.member_ids
        return f"{min(lagging)} has not begun to terminate" if lagging else ""

    def _still_launches_old_version(self, group: Group) -> str:
        """Believing such a read would mean finding nothing to roll."""
        old = self._note.superseded
        self._saw_old_version = bool(old) and sorted(self._reader.target(group)) == old
        if not self._saw_old_version:
            return ""
        self._reader.launches.forget_aliases()
        return "it shows no new version yet"

    def suspend(self, group: Group, only: Collection[str] = ()) -> None:
        wanted, held = set(only or INTERFERING), self.hold.model_copy()
        if group.checks_application and not only:
            # Otherwise the group would replace a bad batch with another, again and again.
            wanted.add("HealthCheck")
        # An empty list would suspend every process.
        if processes := sorted(wanted - group.suspended):
            if "ScheduledActions" in processes:
                # Read first, so that no action can fall due unseen between the two calls.
                self.hold.schedule = self._skipped.read(group)
            self.hold.suspended, self._resumed = sorted({*held.suspended, *processes}), None
            self.save()
            try:
                self._change("suspend_processes", ScalingProcesses=processes)
            except AwsError:
                # A call that AWS refuses leaves nothing to restore.
                self.hold.suspended, self.hold.schedule = held.suspended, held.schedule
                self.save()
                raise

    def follow_schedule(self) -> None:
        if self.hold.schedule and self._skipped.follow(self.hold.schedule):
            self.save()

    def surge(self, group: Group, extra: int) -> None:
        surge = self.hold.surge = Surge(
            minimum=group.minimum,
            maximum=group.maximum,
            size=group.desired,
            raised_to=group.desired + extra,
            present=sorted(group.member_ids),
        )
        self.save()
        try:
            self._raise(group, surge)
        except AwsError:
            self.hold.surge = None
            self.save()
            raise

    def keep_surge(self, group: Group, surge: Surge) -> None:
        """Someone may set the size by hand in mid-batch. What they add is theirs to keep."""
        wanted = arithmetic.with_others_sizes(surge, *group.sizes)
        if wanted != surge:
            self.hold.surge = wanted
            self.save()
        if group.sizes != _raised(wanted):
            self._raise(group, wanted)

    def _raise(self, group: Group, surge: Surge) -> None:
        self._resize(group, *_raised(surge))

    def _resize(self, group: Group, minimum: int, maximum: int, desired: int) -> None:
        sizes = {"MinSize": minimum, "MaxSize": maximum, "DesiredCapacity": desired}
        try:
            self._change("update_auto_scaling_group", **sizes)
        except AwsError as error:
            # A launch template that the caller may not use can also come as a ValidationError.
            if error.denied or "not authorized" in error.message:
                message = f"{error.message.rstrip('.')}. {_TO_RESIZE}"
                raise RefusedChange(error.call, error.code, message) from None
            raise

        def has_old_sizes(read: Group) -> str:
            return "its new sizes do not show yet" if read.sizes == group.sizes else ""

        moved = group.sizes != (minimum, maximum, desired)
        self._resized = Expectation(has_old_sizes, Lag.GROUP, clock.monotonic()) if moved else None

    def replace_dead(self, ids: set[str]) -> None:
        """With HealthCheck suspended, the group does not notice that an instance has died."""
        if "HealthCheck" in self.hold.suspended:
            for instance in self._reader.dead(ids):
                try:
                    self._step.aws.call(
                        "autoscaling",
                        "set_instance_health",
                        InstanceId=instance,
                        HealthStatus="Unhealthy",
                        # Otherwise AWS refuses for an instance that has died young.
                        ShouldRespectGracePeriod=False,
                    )
                except AwsError as error:
                    # It may have left the group already. If it has not, the batch times out.
                    self._step.log.warn_once(f"{instance} has died, and {error}")

    def terminate(self, ids: Sequence[str], *, shrink: bool) -> None:
        """The call is not idempotent, so after a lost reply the group is read before a retry."""
        if ids:
            # Terminating may bring the old sizes back. A stale read now shows by its instances.
            self._resized = None
        self._step.sightings.note_removal(ids)
        kept = [one for one in ids if one in self._note.to_keep and self._keep(one, shrink)]
        left, doubted_at = [one for one in ids if one not in kept], 0.0

        def attempt() -> bool | Pending:
            nonlocal left, doubted_at
            if doubted_at:
                group = self._reader.look()
                self._terminated.update(set(left) - group.member_ids)
                left = [one for one in left if one in group.member_ids]
                self._abandon_launches(group, left, replace=not shrink)
                if shrink and (surge := self.hold.surge):
                    left = left[: max(0, group.desired - max(surge.size, group.minimum))]
                if left and clock.monotonic() - doubted_at < Lag.TERMINATION:
                    return Pending(f"checking whether {left[0]} is terminating")
            try:
                for some in chunks(left, 1 if self._one_by_one else _TERMINATED_AT_ONCE):
                    self._send_terminate(some, shrink)
                    left = left[len(some) :]
            except (AwsError, Unreachable) as error:
                if isinstance(error, AwsError) and not self._is_transient(error):
                    raise
                doubted_at = clock.monotonic()
                return Pending(str(error))
            return True

        self._step.wait(f"{self._reader.logical_id} to terminate", attempt, timeout=_PATIENCE)

    def _keep(self, instance: str, shrink: bool) -> bool:
        """Detach a failed instance, and leave it running. False if it must be terminated."""
        step = self._step
        try:
            tag_as_kept(step, instance)
            replace(step.aws, attempts=1).call(
                "autoscaling",
                "detach_instances",
                AutoScalingGroupName=self._reader.name,
                InstanceIds=[instance],
                ShouldDecrementDesiredCapacity=shrink,
            )
        except (AwsError, Unreachable) as error:
            if isinstance(error, AwsError) or self._stays_a_member(instance):
                step.log.warn(f"{instance} cannot be kept, so it is terminated. {error}")
                return False
        self._terminated.add(instance)
        note_kept(step, self._reader.logical_id, instance)
        return True

    def _stays_a_member(self, instance: str) -> bool:
        """After a call to detach it whose reply was lost."""
        has_left = Expectation[Group](
            lambda group: f"{instance} is not detached" if instance in group.member_ids else "",
            Lag.GROUP,
        )
        name, look = self._reader.logical_id, self._reader.look
        group = read_until(self._step.wait, name, look, [has_left], timeout=_PATIENCE)
        return instance in group.member_ids

    def _abandon_launches(self, group: Group, ids: list[str], *, replace: bool) -> None:
        """AWS refuses to terminate an instance that a launch hook holds, but does so on ABANDON.

        That lowers no desired capacity, so Launch is suspended to keep a replacement from coming.
        `restore` then lowers the size to what is left, and AWS has no instance to choose.
        """
        held = [one.id for one in group.members if one.held_at_launch and one.id in ids]
        if not (held and self._may_abandon):
            return
        if not replace:
            self._suspend_launch(group)
        hooks = self._reader.launch_hooks()
        self._may_abandon = hooks is not None and all(
            self._abandon(instance, hook.name) for instance, hook in product(held, hooks)
        )
        if not self._may_abandon:
            self._step.log.warn_once(
                f"A launch hook holds instances of {self._reader.logical_id} that must go, so "
                "they are waited for. To have them removed at once, allow "
                "autoscaling:DescribeLifecycleHooks and autoscaling:CompleteLifecycleAction."
            )

    def _suspend_launch(self, group: Group) -> None:
        if "Launch" not in self.hold.suspended:
            if "Launch" in group.suspended:
                return  # It is someone else's to resume.
            self.hold.suspended = [*self.hold.suspended, "Launch"]
            self.save()
        # The journal may list it though a kill came before this call.
        self._change("suspend_processes", ScalingProcesses=["Launch"])

    def _abandon(self, instance: str, hook: str) -> bool:
        """False if it is not allowed."""
        answer = {"LifecycleHookName": hook, "LifecycleActionResult": "ABANDON"}
        try:
            self._change("complete_lifecycle_action", InstanceId=instance, **answer)
        except AwsError as error:
            # Any other refusal means that this hook has let the instance go already.
            return not error.denied
        return True

    def _send_terminate(self, ids: list[str], shrink: bool) -> None:
        several = {"InstanceIds": ids, "AutoScalingGroupName": self._reader.name}
        replace(self._step.aws, attempts=1).call(
            "autoscaling",
            "terminate_instance_in_auto_scaling_group",
            ShouldDecrementDesiredCapacity=shrink,
            **(several if len(ids) > 1 else {"InstanceId": ids[0]}),
        )
        self._terminated.update(ids)

    def _is_transient(self, error: AwsError) -> bool:
        if error.code in _BUSY or "not found" in error.message or "minSize" in error.message:
            return True
        # Only recent releases of botocore can name several instances in one call.
        if self._one_by_one:
            return False
        self._one_by_one = True
        return not error.denied

    def restore(self) -> None:
        """Give up any batch in flight, and put back the sizes and processes. It is idempotent."""
        if not self.hold.owed:
            return
        try:
            try:
                self._give_up_surge()
            except Stopped:
                with tidying_up(_TIDYING_SECONDS):
                    self._give_up_surge()
        finally:
            # Whatever else has gone wrong, the group must be able to scale and to heal.
            with tidying_up(_RESUMING_SECONDS):
                self._resume()

    def _give_up_surge(self) -> None:
        if surge := self.hold.surge:
            with suppress(GroupGone):
                self._restore_sizes(self._end_surge(surge), surge)
            self.hold.surge = None
            # From here on, a larger size is someone else's, even if a kill comes next.
            self.save()

    def _resume(self) -> None:
        processes = self.hold.suspended

        def is_still_suspended(read: Group) -> str:
            stale = not read.suspended.isdisjoint(processes)
            return "its processes do not show as resumed yet" if stale else ""

        try:
            if processes:
                self._change("resume_processes", ScalingProcesses=processes)
                self._resumed = Expectation(is_still_suspended, Lag.GROUP, clock.monotonic())
        except AwsError as error:
            if "not found" not in error.message:
                raise
        self.hold.suspended = []
        try:
            # A scheduled size must come after the group's own, or restoring that would undo it.
            if self.hold.schedule and not self.hold.surge:
                with suppress(GroupGone):
                    self._skipped.make_up_for(self.hold.schedule)
                self.hold.schedule = None
        finally:
            self.save()

    def _end_surge(self, surge: Surge) -> Group:
        """Terminate the extra instances by id. Lowering the size would let AWS choose old ones."""
        group = self.look()
        own = arithmetic.with_others_limits(surge, group.minimum, group.maximum)
        for _ in range(_REMOVAL_ROUNDS):
            if not own.size < group.desired <= own.raised_to:
                return group
            launched = max(own.size, len(group.members))
            if group.desired > launched:
                self._resize(group, group.minimum, group.maximum, launched)
                group = self.look()
            going = arithmetic.abandoned(
                group.members,
                own.size,
                fresh=group.member_ids - set(own.present),
                serving=self._reader.known_to_serve(group),
                retiring=set(own.retiring),
            )
            self.terminate(going[: group.desired - own.size], shrink=True)
            group = self.look()
        extra = group.member_ids - set(own.present)
        if extra and min(group.desired, len(group.members)) > own.size:
            raise Failure(f"It keeps replacing the batch's instances, last with {min(extra)}.")
        return group

    def _restore_sizes(self, group: Group, surge: Surge) -> None:
        """A value that is not the one phasegate set was chosen by someone since, and stays."""
        own = arithmetic.with_others_limits(surge, group.minimum, group.maximum)
        size = own.size if own.size <= group.desired <= surge.raised_to else group.desired
        self._resize(group, own.minimum, max(size, own.maximum), size)

    def _change(self, operation: str, **parameters: Any) -> None:
        """Make an idempotent call, again and again while a scaling activity is in its way."""

        def attempt() -> bool | Pending:
            try:
                self._step.aws.call(
                    "autoscaling", operation, AutoScalingGroupName=self._reader.name, **parameters
                )
            except AwsError as error:
                if error.code not in _BUSY:
                    raise
                return Pending(error.message)
            return True

        self._step.wait(f"{self._reader.logical_id} to accept a change", attempt, timeout=_PATIENCE)


def _raised(surge: Surge) -> tuple[int, int, int]:
    """MinSize is raised to the live size, so that AWS itself refuses to terminate one too many."""
    return surge.size, max(surge.maximum, surge.raised_to), surge.raised_to


def left_behind(logical_id: str, hold: Hold) -> str:
    """What a run that is still going, or was killed, has changed in a group."""
    parts = [f"{', '.join(hold.suspended)} suspended"] if hold.suspended else []
    if surge := hold.surge:
        parts.append(
            f"its sizes raised for a batch (from MinSize {surge.minimum}, MaxSize {surge.maximum} "
            f"and DesiredCapacity {surge.size})"
        )
    has = " and ".join(parts) or "scheduled actions that may have been skipped"
    return f"{logical_id} ({hold.group}) has {has}."
