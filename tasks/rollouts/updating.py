"""One step's change from end to end: the stack, its rolls, and the way back if they fail."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from phasegate.tasks.errors import Failure
from phasegate.tasks.pattern import Proceed
from phasegate.tasks.rollouts.batches import Roll
from phasegate.tasks.rollouts.facts import Group
from phasegate.tasks.rollouts.fleet import Fleet
from phasegate.tasks.rollouts.following import Story
from phasegate.tasks.rollouts.ledger import Entry, Ledger, Undoing
from phasegate.tasks.rollouts.review import refusals
from phasegate.tasks.rollouts.sizing import keep_live_sizes
from phasegate.tasks.rollouts.subjects import Subject, find, may_relaunch, subjects
from phasegate.tasks.rollouts.supervising import Supervisor, follow_refresh
from phasegate.tasks.stacks.converge import is_unchanged, previous_state
from phasegate.tasks.stacks.desired import Desired, changed_parameters
from phasegate.tasks.stacks.facts import Stack
from phasegate.tasks.work import Work


class Update:
    def __init__(self, work: Work, proceed: Proceed) -> None:
        self._work, self._proceed = work, proceed
        self._ledger = Ledger(work)
        self._notes = self._ledger.notes
        # What the supervisors saw of the last stack operation.
        self._touched: set[str] = set()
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
            stack = self._change_stack(desired, groups, vet=True)
        except Failure as error:
            raise Failure(f"{error}{self._clear_up(groups)}") from None
        try:
            if self._objections:
                raise Failure(self._objections[0])
            self._roll(groups, back=False)
        except Failure as error:
            cause = work.run.secrets.scrub(str(error))
            self._notes.undoing = Undoing(cause=cause, fingerprint=work.run.record.fingerprint)
            self._ledger.save()
            raise Failure(self._undo(self._notes.undoing)) from None
        return stack

    def backwards(self, desired: Desired) -> Stack:
        desired = keep_live_sizes(self._work, desired)
        groups = subjects(self._work, desired)
        stack = self._change_stack(desired, groups, vet=False)
        self._roll(groups, back=True)
        return stack

    def _change_stack(self, desired: Desired, groups: Sequence[Subject], *, vet: bool) -> Stack:
        work, stack = self._work, self._work.look()
        operation = work.record.operation
        in_flight = operation is not None and not operation.outcome
        if stack and stack.deployed and not stack.busy and is_unchanged(work, desired, stack):
            return self._proceed(desired)
        for subject in groups:
            live = find(work, subject.name) if subject.rollout and not in_flight else None
            # The plan may not have known every value. A group with no rollout entry is left to
            # CloudFormation's own checks, as this update may not touch it.
            if vet and live and (reasons := refusals(subject, live)):
                raise Failure(f"The stack {work.step.stack} was left as it is. {reasons[0]}")
            if live and stack:
                (fleet, group), entry = live, self._enter(subject, *live)
                entry.settled = sorted(one.id for one in group.instances)
                deployed, moving = work.stacks.template(stack), changed_parameters(desired, stack)
                moves = may_relaunch(deployed, desired.template, moving, subject.name)
                entry.superseded = sorted(fleet.target(group)) if moves else []
                self._ledger.save()
        with self._supervised([one for one in groups if one.declared.policy]):
            stack = self._proceed(desired)
        if work.record.operation is operation and not in_flight:
            self._expect_no_change()
        return stack

    def _expect_no_change(self) -> None:
        for entry in self._notes.groups.values():
            entry.superseded = []

    def _enter(self, subject: Subject, fleet: Fleet, group: Group) -> Entry:
        """Note the instances as the run first finds them."""
        entry = self._notes.groups.get(subject.name)
        if entry is None or entry.name != group.name:
            entry = self._notes.groups[subject.name] = Entry(
                name=group.name,
                originals={one.id: fleet.content(one) for one in group.members},
                originals_signalled=subject.expects_signal
                and bool(fleet.signals(group.member_ids)),
            )
        return entry

    @contextmanager
    def _supervised(self, groups: Sequence[Subject]) -> Iterator[None]:
        work = self._work
        stories = {one.name: Story(work, one.name) for one in groups}
        supervisors = []
        for subject in groups:
            entry = self._notes.groups.get(subject.name)
            settled = set(entry.settled if entry else ())
            supervisors.append(Supervisor(work, subject, stories[subject.name], settled))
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
        for supervisor, watch in zip(supervisors, watches, strict=True):
            watch.result()
            supervisor.await_gates()
        self._touched = {name for name, story in stories.items() if story.touched}
        self._objections = [one.objection for one in supervisors if one.objection]

    def _roll(self, groups: Sequence[Subject], *, back: bool) -> None:
        for subject in groups:
            policy = subject.declared.policy
            follows = policy == "refresh" and subject.name in self._touched
            live = find(self._work, subject.name) if subject.rollout or follows else None
            if live and follows:
                follow_refresh(live[0])
            if not (live and subject.rollout):
                continue
            fleet, group = live
            earlier = self._notes.groups.get(subject.name)
            entry = self._enter(subject, fleet, group)
            if earlier and earlier is not entry:  # The group was replaced: all of it is new.
                entry.originals = {}
            roll = Roll(fleet, subject, self._ledger, back=back)
            if policy and not back:
                roll.verify()
            # What CloudFormation's own rolling update left undone is finished here too.
            if policy in (None, "rolling"):
                roll.run()

    def _clear_up(self, groups: Sequence[Subject]) -> str:
        """After a failed update: a rollback under no policy leaves the new instances running."""
        operation = self._work.record.operation
        if not operation or operation.outcome != "UPDATE_ROLLBACK_COMPLETE":
            return ""
        self._expect_no_change()
        try:
            self._roll([one for one in groups if one.name in self._notes.groups], back=True)
        except Failure as error:
            return f" Replacing the instances that it had launched failed too: {error}"
        return ""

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
            if entry.target and set(entry.target).isdisjoint(entry.originals.values())
        }

    def _outcome(self, rejected: dict[str, list[str]]) -> str:
        if stuck := [name for name, now in self._targets().items() if rejected.get(name) == now]:
            return (
                f"The stack has its earlier template and parameters, but {', '.join(stuck)} STILL "
                "LAUNCHES THE FAILED VERSION: it comes from an earlier run, or from an SSM or "
                "NoEcho parameter, which cannot be put back. Deploy a good version."
            )
        return f"The stack {self._work.step.stack} and its instances are back on the old version."
