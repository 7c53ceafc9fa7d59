"""One step's change from end to end: the stack, its rolls, and the way back if they fail."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from phasegate.tasks.rollouts.facts import Group
from phasegate.tasks.rollouts.group_reader import Fleet
from phasegate.tasks.rollouts.live_size import keep_live_sizes
from phasegate.tasks.rollouts.native.events import Story
from phasegate.tasks.rollouts.native.refresh import await_rest, follow_refresh, latest_refresh
from phasegate.tasks.rollouts.native.supervisor import Supervisor
from phasegate.tasks.rollouts.notes import Entry, Ledger, Refresh, Undoing
from phasegate.tasks.rollouts.plan import refusals
from phasegate.tasks.rollouts.roll import Roll
from phasegate.tasks.rollouts.targets import (
    Subject,
    find,
    find_after_update,
    may_relaunch,
    subjects,
)
from phasegate.tasks.run.pattern import Proceed
from phasegate.tasks.run.step_run import Work
from phasegate.tasks.runtime.errors import Failure
from phasegate.tasks.stacks.converge import is_unchanged, previous_state
from phasegate.tasks.stacks.desired import Desired, changed_parameters
from phasegate.tasks.stacks.facts import Stack


class _Stuck(Failure):
    def __init__(self, groups: Sequence[str]) -> None:
        super().__init__(
            f"The stack has its earlier template and parameters, but {', '.join(groups)} STILL "
            "LAUNCHES THE FAILED VERSION: it comes from an earlier run, or from an SSM or NoEcho "
            "parameter, which cannot be put back. Deploy a good version."
        )


class Update:
    def __init__(self, work: Work, proceed: Proceed) -> None:
        self._work, self._proceed = work, proceed
        self._ledger = Ledger(work)
        self._notes = self._ledger.notes
        # What the supervisors held against the last stack operation.
        self._objections: list[str] = []

    def forwards(self, desired: Desired) -> Stack:
        work = self._work
        if undoing := self._notes.undoing:
            told = self._undo(undoing)
            if undoing.fingerprint == work.run.record.fingerprint:
                raise Failure(told)
        # Again, since bootstrap may have turned an unchanged stack into a changed one.
        desired = keep_live_sizes(work, desired)
        groups = subjects(work, desired)
        try:
            stack = self._change_stack(desired, groups, back=False)
        except Failure as error:
            if self._objections and self._ended_as("UPDATE_COMPLETE"):  # It outran the cancel.
                raise self._give_up(self._objections[0]) from None
            raise Failure(f"{error}{self._clear_up(groups)}") from None
        try:
            if self._objections:
                raise Failure(self._objections[0])
            self._roll_forwards(groups)
        except Failure as error:
            raise self._give_up(str(error)) from None
        return stack

    def backwards(self, desired: Desired) -> Stack:
        work, stack = self._work, self._work.look()
        if not (stack and is_unchanged(work, desired, stack)):
            desired = keep_live_sizes(work, desired)
        groups = subjects(work, desired)
        for subject in groups:
            entry = self._notes.groups.get(subject.name)
            # The run ended before it could look at what it had brought.
            if entry and entry.brought is None and (live := find(work, subject.name)):
                entry.note_version(live[0].marks(live[1]))
                self._ledger.save()
        self._drop_refreshes()
        stack = self._change_stack(desired, groups, back=True)
        self._roll_back(groups)
        return stack

    def _ended_as(self, outcome: str) -> bool:
        operation = self._work.record.operation
        return operation is not None and operation.outcome == outcome

    def _change_stack(self, desired: Desired, groups: Sequence[Subject], *, back: bool) -> Stack:
        work, stack = self._work, self._work.look()
        operation = work.record.operation
        in_flight = operation is not None and not operation.outcome
        if stack and stack.deployed and not stack.busy and is_unchanged(work, desired, stack):
            return self._proceed(desired)
        for subject in groups:
            followed = subject.rollout or subject.declared.policy == "refresh"
            if stack and followed and not in_flight and (live := find(work, subject.name)):
                deployed, moving = work.stacks.template(stack), changed_parameters(desired, stack)
                moves = may_relaunch(deployed, desired.template, moving, subject.name)
                self._prepare(subject, *live, moves=moves, back=back)
        with self._supervised([one for one in groups if one.declared.policy], back=back):
            stack = self._proceed(desired)
        if work.record.operation is operation and not in_flight:
            self._expect_no_change()
        return stack

    def _prepare(
        self, subject: Subject, fleet: Fleet, group: Group, *, moves: bool, back: bool
    ) -> None:
        """Write down what tells the update's work from what was there before."""
        # The plan may not have known every value. A group with no rollout entry is left to
        # CloudFormation's own checks, as this update may not touch it.
        if subject.rollout and not back and (reasons := refusals(subject, (fleet, group))):
            raise Failure(f"The stack {self._work.step.stack} was left as it is. {reasons[0]}")
        if subject.declared.policy == "refresh":
            owed = Refresh(after=latest_refresh(fleet), expected=moves and bool(group.members))
            self._notes.refreshes.setdefault(subject.name, owed)
        if subject.rollout:
            entry = self._enter(subject, fleet, group)
            entry.settled = sorted(one.id for one in group.instances)
            entry.superseded = sorted(fleet.target(group)) if moves else []
            entry.gates_owed = bool(subject.declared.policy) and not back
            if not back:
                entry.brought = None
        self._ledger.save()

    def _expect_no_change(self) -> None:
        for entry in self._notes.groups.values():
            entry.superseded = []
        for refresh in self._notes.refreshes.values():
            refresh.expected = False
        if self._notes.groups or self._notes.refreshes:
            self._ledger.save()

    def _enter(self, subject: Subject, fleet: Fleet, group: Group) -> Entry:
        """Note the instances as the run first finds them."""
        known = self._notes.groups.get(subject.name)
        if known and known.name == group.name:
            return known
        if known:  # The group was replaced: all of it is new.
            entry = known.model_copy(update={"name": group.name, "originals": {}, "target": []})
        else:
            entry = Entry(
                name=group.name,
                originals={one.id: fleet.content(one) for one in group.members},
                originals_signalled=subject.expects_signal
                and bool(fleet.signals(group.member_ids)),
                earlier=sorted(fleet.marks(group)),
            )
        self._notes.groups[subject.name] = entry
        return entry

    @contextmanager
    def _supervised(self, groups: Sequence[Subject], *, back: bool) -> Iterator[None]:
        work = self._work
        stories = {one.name: Story(work, one.name) for one in groups}
        supervisors = []
        for subject in groups:
            entry = self._notes.groups.get(subject.name)
            settled = set(entry.settled if entry else ())
            supervisors.append(Supervisor(work, subject, stories[subject.name], settled, back=back))
        listeners = [story.hear for story in stories.values()]
        work.stack_listeners += listeners
        watches = [
            work.alongside(f"watch {subject.name}", supervisor.watch)
            for subject, supervisor in zip(groups, supervisors, strict=True)
        ]
        try:
            yield
        finally:
            for supervisor, watch, listener in zip(supervisors, watches, listeners, strict=True):
                supervisor.over.set()
                watch.exception()
                work.stack_listeners.remove(listener)
            # An objection that came too late to cancel this update must not cancel the next.
            work.cancel_because = ""
            self._objections = [one.objection for one in supervisors if one.objection]
        for subject, supervisor, watch in zip(groups, supervisors, watches, strict=True):
            watch.result()
            supervisor.await_gates()
            if supervisor.passed_gates and (entry := self._notes.groups.get(subject.name)):
                entry.gates_owed = False
        self._objections = [one.objection for one in supervisors if one.objection]

    def _rolls(self, groups: Sequence[Subject], *, back: bool) -> Iterator[tuple[Subject, Roll]]:
        for subject in groups:
            if subject.rollout and (live := find_after_update(self._work, subject.name)):
                self._enter(subject, *live)
                yield subject, Roll(live[0], subject, self._ledger, back=back)

    def _roll_forwards(self, groups: Sequence[Subject]) -> None:
        rolls = list(self._rolls(groups, back=False))
        for _, roll in rolls:
            roll.note_version()
        self._follow_refreshes()
        for subject, roll in rolls:
            if subject.declared.policy:
                roll.verify()
            # What CloudFormation's own rolling update left undone is finished here too.
            if subject.declared.policy in (None, "rolling"):
                roll.run()

    def _roll_back(self, groups: Sequence[Subject]) -> None:
        self._follow_refreshes()
        stuck = []
        for subject, roll in self._rolls(groups, back=True):
            # Rolling it would finish, with no gates, the very roll that is being undone.
            if roll.is_stuck():
                stuck.append(subject.name)
            elif subject.declared.policy in (None, "rolling"):
                roll.run()
        if stuck:
            raise _Stuck(stuck)

    def _follow_refreshes(self) -> None:
        for name, owed in list(self._notes.refreshes.items()):
            if live := find(self._work, name):
                follow_refresh(live[0], owed)
            del self._notes.refreshes[name]
            self._ledger.save()

    def _drop_refreshes(self) -> None:
        """Their outcome no longer matters, but no other can start until they have ended."""
        for name in self._notes.refreshes:
            if live := find(self._work, name):
                await_rest(live[0])
        self._notes.refreshes = {}

    def _clear_up(self, groups: Sequence[Subject]) -> str:
        """After a failed update: a rollback under no policy leaves the new instances running."""
        if not self._ended_as("UPDATE_ROLLBACK_COMPLETE"):
            return ""
        self._expect_no_change()
        try:
            self._drop_refreshes()
            self._roll_back([one for one in groups if one.name in self._notes.groups])
        except Failure as error:
            return f" Replacing the instances that it had launched failed too: {error}"
        return ""

    def _give_up(self, cause: str) -> Failure:
        run = self._work.run
        undoing = Undoing(cause=run.secrets.scrub(cause), fingerprint=run.record.fingerprint)
        self._notes.undoing = undoing
        self._ledger.save()
        return Failure(self._undo(undoing))

    def _undo(self, undoing: Undoing) -> str:
        """Go back to the stack and the instances of before the run, and say how that went."""
        work = self._work
        work.run.halt()
        work.committed = True
        try:
            if work.record.before:
                work.warn(f"{undoing.cause} Going back to the earlier version.")
                rejected = self._targets()
                self.backwards(previous_state(work, work.record.before))
                outcome = self._outcome(rejected)
            else:
                outcome = (
                    "This run did not change the stack, so it still launches that version. Deploy "
                    "a good one, or run `phasegate rollback` to undo the run that brought it."
                )
        except _Stuck as stuck:
            outcome = str(stuck)
        except Failure as error:
            outcome = f"Going back failed too: {error} Mend that, then run `phasegate rollback`."
        self._notes.undoing = None
        self._ledger.save()
        return f"{undoing.cause} {outcome}"

    def _targets(self) -> dict[str, list[str]]:
        """What each group was being rolled to, where its instances had been something else."""
        return {
            name: entry.target
            for name, entry in self._notes.groups.items()
            if entry.target and not set(entry.originals.values()) <= set(entry.target)
        }

    def _outcome(self, rejected: dict[str, list[str]]) -> str:
        if stuck := [name for name, now in self._targets().items() if rejected.get(name) == now]:
            return str(_Stuck(stuck))
        return f"The stack {self._work.step.stack} and its instances are back on the old version."
