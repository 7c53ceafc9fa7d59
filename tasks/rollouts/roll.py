"""How far the roll of one group has come, forwards or back."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

from phasegate.tasks.aws.consistency import Expectation, Lag, read_until
from phasegate.tasks.control.errors import Failure, Halted
from phasegate.tasks.evidence.collection import collect
from phasegate.tasks.rollouts.batch_check import BatchCheck, name_some
from phasegate.tasks.rollouts.facts import Group
from phasegate.tasks.rollouts.group_changes import GroupChanges
from phasegate.tasks.rollouts.group_reader import GroupReader
from phasegate.tasks.rollouts.group_specs import GroupSpec
from phasegate.tasks.rollouts.live_groups import obstacles, waits_for_drains, what_is_checked
from phasegate.tasks.run.mode import Direction
from phasegate.tasks.state.notes import GroupNote, RollNotes

# So many new instances must end during one wait, at the least, for the roll to fail.
_CRASHES = 3


class Roll:
    """Its direction is its own: a roll that fails goes back within a deploy that goes forward."""

    def __init__(
        self,
        reader: GroupReader,
        spec: GroupSpec,
        note: GroupNote,
        save: Callable[[], None],
        direction: Direction,
        notes: RollNotes,
    ) -> None:
        assert spec.rollout
        self.reader, self.spec, self.note, self.save = reader, spec, note, save
        self.step, self.name, self.rollout = reader.step, spec.name, spec.rollout
        self.direction, self._notes = direction, notes
        self.changes = GroupChanges(reader, note)
        signals = self._expects_signal()
        self.check = BatchCheck(
            reader, self.changes, note, self.rollout, signals, self.old, self.check_still_wanted
        )
        # Terminating instances that a lifecycle hook has held for too long to be waited for.
        self.overstaying: set[str] = set()
        self._known_lost: set[str] = set()

    @property
    def is_called_off(self) -> bool:
        """Whether another of the step's groups has failed, so that all must go back."""
        return self.direction is Direction.FORWARD and self._notes.undoing is not None

    def check_still_wanted(self) -> None:
        if self.is_called_off:
            raise Halted("another group failed")

    @cached_property
    def waits_for_drains(self) -> bool:
        return waits_for_drains(self.reader, self.rollout)

    def _expects_signal(self) -> bool:
        spec = self.spec
        if self.direction is Direction.BACK and not self.note.originals_signalled:
            return False  # The earlier version is one that sends no signal.
        if spec.owner.policy and spec.bootstrap is None:
            return False  # A hand-written script may signal CloudFormation alone, and set no tag.
        return spec.expects_signal

    def old(self, group: Group) -> set[str]:
        """The instances that are still to be replaced."""
        outdated = self.reader.outdated(group)
        if self.direction is Direction.FORWARD:
            return outdated
        # Going back spares the instances that the run found. The exception is a rollback to a
        # version that none of them has, such as one with the address of a remade database.
        is_rollback = self.step.direction is Direction.BACK
        if is_rollback and sorted(self.reader.version_digests(group)) != self.note.earlier:
            return outdated
        return outdated - self.note.originals.keys()

    def is_finished(self, group: Group) -> bool:
        return not (self.old(group) or self.note.unverified)

    def note_version(self) -> None:
        self.note.note_version(self.reader.version_digests(self.changes.look()))

    def still_launches_failed_version(self) -> bool:
        """Whether the group launches what the run brought, though its stack has gone back."""
        launching = self.reader.version_digests(self.changes.look())
        return not launching.isdisjoint(self.note.brought or ())

    def look_after_update(self) -> Group:
        """The group once its stack has changed. A new target starts the count of batches afresh."""
        self.reader.launches.forget_aliases()
        was_rolled = self.spec.owner.policy and self.step.record.operation

        def is_unfinished(group: Group) -> str:
            # A stale read from the middle of CloudFormation's roll would start one of our own.
            return "it still shows outdated instances" if was_rolled and self.old(group) else ""

        group = read_until(
            self.step.wait,
            self.name,
            self.changes.look,
            [Expectation(is_unfinished, Lag.GROUP)],
            timeout=self.step.spec.timeout.total_seconds(),
        )
        target = sorted(self.reader.target(group))
        if target != self.note.target:
            self.note.target, self.note.batches, self.note.unverified = target, 0, False
        return group

    def begin(self, group: Group) -> None:
        """Raises Failure if the group cannot be rolled safely."""
        if reasons := obstacles(self.reader, group):
            raise Failure(" ".join(reasons))
        back = " back" if self.direction is Direction.BACK else ""
        self.step.log.info(
            f"Rolling {self.name}{back}: {len(self.old(group))} of {group.desired} instances to "
            f"replace. {what_is_checked(group, self.check.expects_signal)}"
        )
        self.step.halt.commit()
        self.step.sightings.watch(self.name)
        self.record_capacity(group)

    def record_capacity(self, group: Group) -> None:
        """Reading the group's health adds a sample for the reports."""
        self.reader.health(group)

    @property
    def gates_are_due(self) -> bool:
        """The `between` gates follow each batch that has passed, on the way forward only."""
        has_passed_one = self.note.batches > 0 and not self.note.unverified
        return bool(self.rollout.between) and has_passed_one and self.direction is Direction.FORWARD

    def check_again(self, before: Group) -> Group:
        """After a wait between batches, in which the instances that had passed may have failed."""
        if self.note.batches and not self.note.unverified:
            self._account_for_lost(before, group := self.changes.look())
            passed = max(1, len(self.check.new(group)))
            label = f"{self.name} health check before batch {self.note.batches + 1}"
            self.check.wait(label, passed, self.rollout.min_successful_percent)
        return self.changes.look()

    def _account_for_lost(self, before: Group, group: Group) -> None:
        """A group replaces an instance that dies, so a version that crashes can look healthy."""
        lost = self.step.sightings.lost(group) - self.note.originals.keys() - self._known_lost
        if not (dead := sorted(self.reader.dead(lost)) if lost else []):
            return
        self._known_lost.update(dead)
        # A few may go with a scale-in or a Spot interruption. Their replacements would not.
        is_crashing = (
            self.direction is Direction.FORWARD
            and group.desired >= before.desired
            and len(dead) >= max(_CRASHES, len(self.check.new(before)) + 1)
        )
        findings = dict.fromkeys(dead, "ended, and phasegate did not remove it")
        collect(self.step, self.name, findings, tolerated=not is_crashing)
        if is_crashing:
            raise Failure(f"{self.name} keeps losing its new instances: {len(dead)} have ended.")
        self.step.log.warn(f"{self.name} has lost new instances: {name_some(findings)}.")

    @property
    def next_batch(self) -> str:
        kind = "rollback batch" if self.direction is Direction.BACK else "batch"
        return f"{self.name} {kind} {self.note.batches + 1}"

    def check_if_launched_at_once(self) -> None:
        """A group that was empty, or has been replaced, gets all its instances with no batch."""
        is_unchecked = not (self.note.batches or self.spec.owner.policy)
        if self.direction is Direction.FORWARD and self.note.brought and is_unchecked:
            self._check_new_instances(self.check, self.rollout.min_successful_percent)

    def check_cloudformations_roll(self) -> bool:
        """Wait for the new instances to be healthy. Returns False if there are none."""
        declared = self.spec.declared
        nobody_heard_signals = self.spec.expects_signal and not declared.waits_for_signals
        check = replace(self.check, expects_signal=nobody_heard_signals)
        return self._check_new_instances(check, declared.successful_percent)

    def check_after_ready_gates(self) -> None:
        check = replace(self.check, expects_signal=False)
        self._check_new_instances(check, self.rollout.min_successful_percent)

    def _check_new_instances(self, check: BatchCheck, percent: int) -> bool:
        new = self.changes.look().member_ids - self.note.originals.keys()
        if new:
            check.wait(f"{self.name} health check", len(new), percent)
        return bool(new)
