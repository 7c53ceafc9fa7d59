"""phasegate's own roll of one group: batch after batch, forwards or back."""

import time
from contextlib import suppress
from dataclasses import replace
from functools import partial

from phasegate.blueprints.language.rollout import count_of
from phasegate.tasks.gate import pass_gate
from phasegate.tasks.rollouts import arithmetic as planner
from phasegate.tasks.rollouts.batch_check import Readiness, leaving, name_some
from phasegate.tasks.rollouts.facts import Group
from phasegate.tasks.rollouts.group_changes import STALE_SECONDS, Hold, left_behind
from phasegate.tasks.rollouts.group_reader import Fleet
from phasegate.tasks.rollouts.notes import Ledger
from phasegate.tasks.rollouts.targets import Subject, obstacles, what_is_checked
from phasegate.tasks.runtime.errors import Failure, Halted, Stopped, TimedOut
from phasegate.tasks.runtime.waits import Pending, tidying_up

_TIDYING_SECONDS = 20.0


class Roll:
    def __init__(self, fleet: Fleet, subject: Subject, ledger: Ledger, *, back: bool) -> None:
        assert subject.rollout
        self._fleet, self._subject, self._ledger, self._back = fleet, subject, ledger, back
        self._work, self._name, self._rollout = fleet.work, subject.name, subject.rollout
        self._entry = entry = ledger.notes.groups[subject.name]
        self._hold = Hold(fleet, entry, ledger.save)
        # The earlier version may be one that sends no signal.
        self._signal = subject.expects_signal and (entry.originals_signalled or not back)
        # Under an UpdatePolicy, a hand-written script's signal may go to CloudFormation alone.
        self._signal &= subject.bootstrap is not None or not subject.declared.policy
        self._readiness = Readiness(
            fleet, self._hold, entry, self._rollout, self._signal, self._old
        )
        self._overstaying: set[str] = set()

    def _old(self, group: Group) -> set[str]:
        outdated = self._fleet.outdated(group)
        # Going back touches only what the run launched, unless it leads to a version of its own.
        spares = self._back and (
            not self._work.run.restoring or sorted(self._fleet.marks(group)) == self._entry.earlier
        )
        return outdated - self._entry.originals.keys() if spares else outdated

    def note_version(self) -> None:
        self._entry.note_version(self._fleet.marks(self._hold.look()))

    def is_stuck(self) -> bool:
        """Whether the group launches what the run brought, though its stack has gone back."""
        return not self._fleet.marks(self._hold.look()).isdisjoint(self._entry.brought or ())

    def run(self) -> None:
        entry, group = self._entry, self._look_after_update()
        if (target := sorted(self._fleet.target(group))) != entry.target:
            entry.target, entry.batches, entry.unverified = target, 0, False
        if not (self._old(group) or entry.unverified):
            if entry.brought and not (entry.batches or self._back or self._subject.declared.policy):
                # The update itself launched them all: the group was empty, or has been replaced.
                self._check(self._readiness, self._rollout.min_successful_percent)
            return
        if reasons := obstacles(self._fleet, group):
            raise Failure(" ".join(reasons))
        self._work.note(
            f"Rolling {self._name}{' back' if self._back else ''}: {len(self._old(group))} of "
            f"{group.desired} instances to replace. {what_is_checked(group, self._signal)}"
        )
        self._work.committed = True
        self._fleet.health(group)
        while self._old(group) or entry.unverified:
            if entry.batches and self._rollout.between and not (self._back or entry.unverified):
                group = self._pass_gates()
            label = f"{self._name} {'rollback ' if self._back else ''}batch {entry.batches + 1}"
            with self._work.span("batch", label):
                group = self._work.task(label, partial(self._batch, label, group))
        self._fleet.health(group)

    def _look_after_update(self) -> Group:
        """A stale read from the middle of CloudFormation's roll would show it as unfinished."""
        began = time.monotonic()
        self._fleet.launches.forget_aliases()
        was_rolled = self._subject.declared.policy and self._work.record.operation

        def look() -> Group | Pending:
            group = self._hold.look()
            if was_rolled and self._old(group) and time.monotonic() - began < STALE_SECONDS:
                return Pending("it still shows outdated instances")
            return group

        return self._work.wait(self._name, look, timeout=self._work.step.timeout.total_seconds())

    def verify(self) -> None:
        """CloudFormation's verdict on a roll of its own says nothing of balancers and gates."""
        declared = self._subject.declared
        unheard = self._subject.expects_signal and not declared.waits_for_signals
        readiness = replace(self._readiness, expects_signal=unheard)
        launched = self._check(readiness, declared.successful_percent)
        if launched and self._entry.gates_owed:
            for entry in self._rollout.between:
                pass_gate(self._work, entry.gate, label=f"after the roll of {self._name}")
            self._entry.gates_owed = False
            self._ledger.save()

    def _check(self, readiness: Readiness, percent: int) -> bool:
        """Wait for the instances that the stack's update launched. False if there are none."""
        if new := self._hold.look().member_ids - self._entry.originals.keys():
            readiness.wait(f"{self._name} health check", len(new), percent)
        return bool(new)

    def _pass_gates(self) -> Group:
        """Nothing is held meanwhile, so the group scales as usual."""
        label = f"after batch {self._entry.batches} of {self._name}"
        try:
            for entry in self._rollout.between:
                pass_gate(self._work, entry.gate, label=label)
        except Halted:
            self._work.warn(f"{self._name} is left part-rolled. The next deploy goes on with it.")
            raise
        return self._hold.look()

    def _batch(self, label: str, group: Group) -> Group:
        try:
            self._hold.suspend(group)
            # Only now does the size hold still.
            group = self._hold.look()
            old = self._old(group)
            count = planner.batch_size(self._rollout, self._entry.batches, group.desired, len(old))
            if limit := self._rollout.max_unavailable:
                self._terminate_first(label, count, count_of(limit, group.desired))
            elif count:
                self._surge_first(label, group, count)
            self._hold.release()
        except BaseException as error:
            self._tidy_up(error)
            raise
        return self._drain(label)

    def _surge_first(self, label: str, group: Group, count: int) -> None:
        surge = self._hold.surge(group, count)
        now = self._readiness.wait(label, count, self._rollout.min_successful_percent)
        going = planner.after_surge(
            now.group.members, surge.size, now.old, now.serving, set(now.unready)
        )
        surge.retiring = going
        self._entry.batches += 1
        self._ledger.save()
        self._hold.terminate(going, shrink=True)
        self._report(label, len(now.old & set(going)), len(now.old - set(going)), now.unready)

    def _terminate_first(self, label: str, count: int, limit: int) -> None:
        entry, going = self._entry, []
        if not entry.unverified:
            going = self._make_room(label, count, limit) if count else []
            entry.unverified = True
            self._ledger.save()
            self._hold.terminate(going, shrink=False)
        now = self._readiness.wait(label, len(going) or 1, self._rollout.min_successful_percent)
        self._hold.terminate(sorted(now.unready), shrink=False)
        entry.batches, entry.unverified = entry.batches + 1, bool(now.unready or now.missing)
        self._ledger.save()
        self._report(label, len(going), len(now.old), now.unready)

    def _make_room(self, label: str, count: int, limit: int) -> list[str]:
        def look() -> list[str] | Pending:
            now = self._readiness.standing()
            members, size = now.group.members, now.group.desired
            serving = now.serving - now.unready.keys()
            going = planner.before_launch(members, size, now.old, serving, count, limit)
            if going or not now.old:
                return going
            return Pending(f"only {len(serving)} of {size} serve, so no other may go")

        return self._work.wait(label, look, timeout=self._rollout.timeout.total_seconds())

    def _report(self, label: str, replaced: int, left: int, unready: dict[str, str]) -> None:
        if unready:
            self._work.warn(f"{label}: removed {len(unready)} not ready: {name_some(unready)}.")
        self._work.note(f"{label}: {replaced} replaced, {left} to go.")

    def _tidy_up(self, cause: BaseException) -> None:
        try:
            try:
                self._hold.release()
            except Stopped:
                with tidying_up(_TIDYING_SECONDS):
                    self._hold.release()
        except (Failure, Stopped) as error:
            left = f"{left_behind(self._name, self._entry)} The next run puts that back. {error}"
            if isinstance(cause, Failure):
                # Only a run that has not finished is resumed, and with it what it wrote down.
                raise Stopped(f"{cause} {left}") from None
            self._work.warn(left)

    def _drain(self, label: str) -> Group:
        def look() -> Group | Pending:
            group = self._hold.look()
            going = {k: v for k, v in leaving(group).items() if k not in self._overstaying}
            return Pending(name_some(going)) if going else group

        with suppress(TimedOut):
            timeout = self._rollout.timeout.total_seconds()
            return self._work.wait(f"{label} to drain", look, timeout=timeout)
        # A slow hook says nothing against the new version, so it is no reason to go back.
        group = self._hold.look()
        if going := leaving(group):
            self._overstaying |= going.keys()
            self._work.warn(f"{label}: {name_some(going)}. Going on without waiting any longer.")
        return group
