"""Waiting for a batch's instances to have signalled and to be healthy."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from phasegate.blueprints.durations import spoken
from phasegate.blueprints.language.rollout import Rollout
from phasegate.runtime import clock
from phasegate.tasks.control.errors import Failure
from phasegate.tasks.control.waits import Pending
from phasegate.tasks.evidence.collection import collect, note_failed_launch
from phasegate.tasks.rollouts import arithmetic
from phasegate.tasks.rollouts.balancers import left_out_warnings
from phasegate.tasks.rollouts.facts import Group
from phasegate.tasks.rollouts.group_changes import GroupChanges
from phasegate.tasks.rollouts.group_reader import GroupReader
from phasegate.tasks.state.notes import GroupNote

# A group retries a failed launch, perhaps in another zone, so one failure proves nothing.
_FAILED_LAUNCHES = 3
_NAMED = 3


@dataclass(frozen=True)
class BatchState:
    """The group, and how its new instances stand, at one look."""

    group: Group
    old: set[str]
    serving: set[str]
    # Why each new instance that is not ready is not.
    unready: dict[str, str]
    failed: set[str]
    # Instances that the group has yet to launch.
    missing: int

    @property
    def findings(self) -> dict[str, str]:
        """`unready`, starting with the instances that are known to have failed."""
        named = sorted(self.unready, key=lambda one: (one not in self.failed, one))
        return {one: self.unready[one] for one in named}


def name_some(reasons: Mapping[str, str], first: Collection[str] = ()) -> str:
    """A few instances with the reason for each, starting with those in `first`."""
    named = sorted(reasons, key=lambda one: (one not in first, one))[:_NAMED]
    more = f"; and {len(reasons) - _NAMED} more" if len(reasons) > _NAMED else ""
    return "; ".join(f"{one} {reasons[one]}" for one in named) + more


def leaving(group: Group) -> dict[str, str]:
    """The state of each instance that is being terminated, in words."""
    hooked = {"Terminating:Wait": ", held by a lifecycle hook"}
    return {
        one.id: f"is {one.lifecycle}{hooked.get(one.lifecycle, '')}"
        for one in group.instances
        if one.leaving
    }


@dataclass(frozen=True)
class BatchCheck:
    reader: GroupReader
    changes: GroupChanges
    note: GroupNote
    rollout: Rollout
    expects_signal: bool
    # The members that are still to be replaced.
    old: Callable[[Group], set[str]]
    # Raises if the roll has been called off.
    check_still_wanted: Callable[[], None]

    def new(self, group: Group) -> set[str]:
        """Earlier batches stay under watch, since an instance can pass and then fall over."""
        return group.member_ids - self.old(group) - self.note.originals.keys()

    def state(self) -> BatchState:
        group = self.changes.look()
        old, health = self.old(group), self.reader.health(group)
        for warning in left_out_warnings(self.reader.logical_id, group, health.left_out):
            self.reader.step.log.warn_once(warning)
        new = self.new(group)
        unready = {one: f"is {health.reasons[one]}" for one in new - health.serving}
        failed = set()
        if self.expects_signal:
            signals = self.reader.signals(new)
            failed = {one for one, signal in signals.items() if signal == "FAILURE"}
            unready |= dict.fromkeys(new - signals.keys(), "has not signalled")
            unready |= dict.fromkeys(failed, "signalled FAILURE")
        surge = self.changes.hold.surge
        wanted = max(group.desired, surge.raised_to if surge else 0)
        missing = max(0, wanted - len(group.members))
        return BatchState(group, old, health.serving, unready, failed, missing)

    def wait(self, label: str, batch: int, percent: int) -> BatchState:
        """Wait until enough of the batch is ready. Raises Failure once that can no longer be."""
        step, timeout = self.reader.step, self.rollout.timeout.total_seconds()
        began, deadline = clock.now(), clock.monotonic() + timeout

        def look() -> BatchState | Pending:
            nonlocal deadline
            self.check_still_wanted()
            # Time spent at a closed latch is upstream's, and does not count against the batch.
            if self.reader.logical_id in step.boot.now.latched:
                deadline = clock.monotonic() + timeout
            overdue = clock.monotonic() >= deadline
            now = self.state()
            unready = len(now.unready) + now.missing
            outcome = arithmetic.judge(
                batch=batch,
                unready=unready,
                failed=len(now.failed),
                percent=percent,
                overdue=overdue,
            )
            if surge := self.changes.hold.surge:
                self._check_launches(label, now, set(surge.present))
                self.changes.keep_surge(now.group, surge)
            self.changes.follow_schedule()
            if outcome == "passed":
                collect(step, self.reader.logical_id, now.findings, tolerated=True)
                return now
            launches = self.reader.failed_launches(began) if now.missing else []
            seen = _describe(now, batch, launches)
            hopeless = len(launches) >= _FAILED_LAUNCHES and now.missing >= batch
            if outcome == "failed" or hopeless:
                how = f"timed out after {spoken(timeout)}" if overdue else "failed"
                self._note_failure(now, launches, overdue=overdue)
                raise Failure(f"{label} {how}: {seen}.")
            self.changes.replace_dead(set(now.unready) - now.serving)
            return Pending(seen, within=deadline - clock.monotonic())

        return step.wait(label, look, timeout=timeout + step.spec.timeout.total_seconds())

    def _note_failure(self, now: BatchState, launches: list[str], *, overdue: bool) -> None:
        """Collect the evidence, and choose the instances to keep, before any of them goes."""
        step, name = self.reader.step, self.reader.logical_id
        # Before the timeout, an instance that is not ready may only be slow.
        failed = {one: why for one, why in now.findings.items() if overdue or one in now.failed}
        if not self.note.to_keep:
            self.note.to_keep = list(failed)[: self.rollout.keep_failed]
        collect(step, name, failed)
        if launches:
            note_failed_launch(step, name, launches[0])

    def _check_launches(self, label: str, now: BatchState, present: set[str]) -> None:
        if strays := now.old - present:
            raise Failure(
                f"{label} failed: {min(strays)} was launched from another version than the roll's. "
                "Check whether someone changed the group, or moved $Latest or $Default."
            )


def _describe(now: BatchState, batch: int, failed_launches: list[str]) -> str:
    parts = [f"{max(0, batch - len(now.unready) - now.missing)} of {batch} ready"]
    parts.append(name_some(now.unready, now.failed))
    if now.missing:
        parts += [f"{now.missing} not launched", name_some(leaving(now.group))]
    if failed_launches:
        parts.append(f"a launch failed: {failed_launches[0]}")
    return "; ".join(filter(None, parts))
