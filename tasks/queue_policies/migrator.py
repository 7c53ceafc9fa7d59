"""Carrying out one stack's migration: save, change in phases, read back, or put back."""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar

from phasegate.blueprints.cfn.template import Template
from phasegate.tasks.queue_policies import templates as rewriting
from phasegate.tasks.queue_policies.documents import matches, render, same_policy
from phasegate.tasks.queue_policies.notes import Ledger, ledgers, originals
from phasegate.tasks.queue_policies.ownership import PLACEHOLDER, Policy, Target, targets_of
from phasegate.tasks.queue_policies.ownership_index import Survey
from phasegate.tasks.queue_policies.sqs import (
    PROPAGATION_SECONDS,
    Watch,
    clear,
    confirm,
    enforce,
    put_back,
)
from phasegate.tasks.queue_policies.stack_policies import Deployed
from phasegate.tasks.queue_policies.strategy import Migration, Queues
from phasegate.tasks.queue_policies.updates import adoption, intermediate
from phasegate.tasks.run.pattern import Proceed
from phasegate.tasks.run.step_run import Work
from phasegate.tasks.runtime.errors import AwsError, Failure, Stopped
from phasegate.tasks.runtime.waits import Pending, tidying_up
from phasegate.tasks.stacks.desired import Desired
from phasegate.tasks.stacks.events import events_of
from phasegate.tasks.stacks.facts import Stack

T = TypeVar("T")


class Migrator:
    def __init__(self, work: Work, survey: Survey, migration: Migration, repairs: Queues) -> None:
        self._work, self._survey, self._migration, self._repairs = work, survey, migration, repairs
        self._ledger = ledger = Ledger.of(work)
        # An interrupted attempt may have put an old policy back over a new one.
        self._interrupted = frozenset(ledger.policies(ledger.saved))
        self._adopting = False
        self._save()
        saved = ledger.policies(ledger.saved)
        bare_since = {
            queue: since
            for other in ledgers(work.run)
            for url, since in other.bare_since.items()
            if (queue := other.queue(url)) in saved and not survey.live(work, queue)
        }
        # Under the classic strategies, a failed update's rollback also clears what it attached.
        gapless = migration.strategy == "handover"
        bare = {queue for queue in saved if not survey.live(work, queue)}
        self._watch = Watch(work, saved, bare if gapless else set(saved), bare_since)
        self._watch.forget(migration.dropped)

    def _save(self) -> None:
        work, survey, migration, ledger = self._work, self._survey, self._migration, self._ledger
        for queue in sorted(migration.guarded | self._repairs):
            live = survey.live(work, queue)
            if error := survey.unreadable.get(queue):
                raise Failure(
                    f"The policy of {queue} cannot be saved, so it was left alone. {error}"
                )
            if live is not None:
                ledger.remember(queue, live, secret=survey.may_be_secret(work, queue))
        ledger.released = sorted(queue.address for queue in migration.released)
        may_clear = not (migration.passed_on and survey.hiding_places())
        for queue in migration.passed_on:
            ledger.passed_on[queue.address] = may_clear
        ledger.save()
        old = survey.deployed(work)
        for name in sorted(migration.release) if old else ():
            if old and old.policies[name].unsure:
                work.warn(
                    f"Not all queues of {name} are known, so none of those is watched or cleared. "
                    "Each keeps its policy until something writes another."
                )

    def update(self, desired: Desired, proceed: Proceed) -> Stack:
        return self._guarded(partial(self._update, desired, proceed))

    def remove(self, pin: Proceed | None, delete: Callable[[], None]) -> None:
        """Without `pin`, the stack cannot be updated, and the watch alone closes the gap."""

        def remove() -> None:
            if pin and (old := self._survey.deployed(self._work)):
                self._pin(old, None, pin)
            delete()
            self._watch.look()

        self._guarded(remove)

    def _guarded(self, change: Callable[[], T]) -> T:
        ledger = self._ledger
        try:
            with self._watch.running():
                result = change()
            # The watch may have put an old policy back after the last read.
            self._check_none_went_bare("read back")
        except Failure as error:
            states = self._put_back(only_if_bare=False)
            raise Failure(" ".join([*states, str(error)])) from None
        except BaseException:
            # What AWS has begun goes on, and may yet end well.
            with tidying_up():
                for state in self._put_back(only_if_bare=True):
                    self._work.warn(state)
            operation, exposed = self._work.record.operation, sorted(self._migration.exposed)
            if exposed and operation and not operation.outcome:
                self._work.warn(
                    f"The update in flight may still leave {', '.join(map(str, exposed))} with no "
                    "policy, until you deploy again or roll back."
                )
            raise
        self._report_gaps()
        ledger.saved, ledger.released = {}, []
        ledger.bare_since = {one.address: at for one, at in self._watch.bare_since.items()}
        ledger.save()
        return result

    def _put_back(self, *, only_if_bare: bool) -> list[str]:
        work, ledger, migration = self._work, self._ledger, self._migration
        saved = ledger.policies(ledger.saved)

        def restore(queue: Target) -> str:
            cautious = only_if_bare or queue in migration.passed_on
            exposed = queue in migration.exposed
            return put_back(work, queue, saved[queue], only_if_bare=cautious, exposed=exposed)

        # A failed adoption leaves its retained policy on a queue that had none.
        fresh = migration.fresh if self._adopting and not only_if_bare else frozenset()
        states = {queue: restore(queue) for queue in saved.keys() - fresh}
        with suppress(Failure, Stopped):
            clear(work, fresh)
        states |= {queue: restore(queue) for queue in saved.keys() & fresh}
        self._watch.look()
        self._report_gaps()
        if not (only_if_bare or self._watch.bare):
            ledger.saved = {}
            ledger.save()
        return [states[queue] for queue in sorted(states)]

    def _update(self, desired: Desired, proceed: Proceed) -> Stack:
        work, migration = self._work, self._migration
        old, new = self._survey.deployed(work), self._survey.wanted(work)
        assert new is not None
        if old and migration.release:
            self._pin(old, desired, proceed)
            keeps = dict.fromkeys(migration.release, frozenset[Target]())
            stack = self._let_go("release", old, keeps, desired, proceed)
            self._check_none_was_deleted(stack)
        elif old and migration.detach:
            self._let_go("detach", old, dict(migration.detach), desired, proceed)

        if migration.waits:
            labels = "ordered update", "remove the DependsOn"
            template = rewriting.ordered(new.template, migration.waits)
        else:
            labels = "attach" if migration.strategy == "detach-attach" else "adopt", "unpin"
            template = rewriting.pinned(new.template, migration.adopt)
        altered = template is not new.template
        first = replace(desired, template=template) if altered else desired
        label = labels[0] if migration.adopt or migration.detach or altered else "update"
        self._adopting = True
        stack = self._phase(label, partial(proceed, adoption(first)))
        self._adopting = False
        self._phase("read back", partial(self._read_back, stack, last=not altered))
        if altered:
            stack = self._phase(labels[1], partial(proceed, desired))
            confirm(work, self._checks(self._owners(stack)))
        return stack

    def _phase(self, label: str, act: Callable[[], T]) -> T:
        work = self._work
        with work.span("phase", f"queue policies: {label}"):
            work.progress(f"queue policies: {label}")
            result = work.task(f"queue policies: {label}", act)
            self._watch.look()
            self._check_none_went_bare(label)
        return result

    def _check_none_went_bare(self, label: str) -> None:
        if names := ", ".join(map(str, self._watch.surprises)):
            raise Failure(
                f"During the phase '{label}', {names} read as having no policy, which a "
                "handover should never cause. Look in CloudTrail for who called "
                "SetQueueAttributes before you deploy again."
            )

    def _pin(self, old: Deployed, desired: Desired | None, proceed: Proceed) -> None:
        if names := self._migration.pin:
            template = rewriting.pinned(_as_deployed(old, desired), names)
            update = intermediate(old, template, desired, dict.fromkeys(names, ("modify",)))
            self._phase("pin", partial(proceed, update))
            self._keep_what_heirs_wrote()

    def _keep_what_heirs_wrote(self) -> None:
        """A pin may write the old document again, over that of a new owner which went first."""
        work, saved = self._work, self._ledger.policies(self._ledger.saved)
        first = {} if work.run.restoring else originals(work.run)
        for queue in sorted(self._migration.passed_on):
            text, original = saved.get(queue), first.get(queue)
            if text and original and not same_policy(original, text):
                enforce(work, queue, text, partial(same_policy, text))

    def _let_go(
        self,
        label: str,
        old: Deployed,
        keeps: dict[str, Queues],
        desired: Desired,
        proceed: Proceed,
    ) -> Stack:
        ids = {name: old.resources[name].physical_id for name in keeps}
        released = self._migration.released
        template = rewriting.letting_go(_as_deployed(old, desired), keeps, ids, released)
        actions = ("retain",) if label == "release" else ("retain", "delete", "modify")
        allowed = dict.fromkeys(keeps, actions) | {PLACEHOLDER: ("add", "modify")}
        return self._phase(label, partial(proceed, intermediate(old, template, desired, allowed)))

    def _check_none_was_deleted(self, stack: Stack) -> None:
        """A clear can take a minute to show on the queue. The stack's events tell at once."""
        work, operation = self._work, self._work.record.operation
        if operation is None:
            return

        def look() -> set[str] | Pending:
            listed = work.stacks.events(stack.id, since=operation.started)
            events = events_of(operation.token, listed)
            if not (events and events[-1].ends_operation):
                return Pending("they do not show its end yet")
            return {event.logical_id for event in events if event.status == "DELETE_COMPLETE"}

        try:
            deleted = work.wait("the events of the release", look, timeout=PROPAGATION_SECONDS)
        except AwsError as error:
            work.warn(f"The stack's events could not confirm that Retain held. {error}")
            return
        if names := sorted(deleted & self._migration.release):
            raise Failure(f"CloudFormation deleted {', '.join(names)} in spite of Retain.")

    def _owners(self, stack: Stack) -> dict[Target, Policy]:
        """This stack's policies, as deployed now, for the queues that the migration concerns."""
        side = Deployed(Survey(self._work.run, None), self._work, stack)
        adopted = targets_of(
            one for one in side.policies.values() if one.name in self._migration.adopt
        )
        ledger = self._ledger
        # One that was to be passed on may have its heir's policy until the run ends.
        passed_on = set(map(ledger.queue, ledger.passed_on)) - self._repairs
        concerned = adopted | (ledger.policies(ledger.saved).keys() - passed_on)
        return {
            queue: policy
            for policy in side.queue_policies.values()
            for queue in policy.targets & concerned
        }

    @staticmethod
    def _checks(owners: dict[Target, Policy]) -> dict[Target, Callable[[str], bool]]:
        return {queue: partial(matches, policy.document) for queue, policy in owners.items()}

    def _read_back(self, stack: Stack, *, last: bool) -> None:
        work, owners = self._work, self._owners(stack)
        for queue in sorted(owners.keys() & (self._repairs | self._interrupted)):
            document = owners[queue].document
            if (text := render(document)) and enforce(
                work, queue, text, partial(matches, document)
            ):
                work.note(f"Repaired the policy of {queue}.")
        confirm(work, self._checks(owners), last=last)
        self._clear(self._migration.cleared)

    def _clear(self, queues: Collection[Target]) -> None:
        self._watch.forget(queues)
        clear(self._work, queues)
        ledger = self._ledger
        ledger.saved = {
            u: text for u, text in ledger.saved.items() if ledger.queue(u) not in queues
        }

    def _report_gaps(self) -> None:
        watch = self._watch
        for queue in sorted(watch.gaps):
            self._work.warn(
                f"Queue {queue.name} had no policy for up to {watch.gaps[queue]:.1f} s, measured "
                "between the reads that found one."
            )
        for queue in sorted(self._migration.exposed - watch.gaps.keys() - watch.bare):
            self._work.note(
                f"No read found {queue} without a policy. Any gap fell between two reads, at most "
                f"{watch.longest_blink:.1f} s apart."
            )


def _as_deployed(old: Deployed, desired: Desired | None) -> Template:
    return rewriting.respelled(old.template, desired.template) if desired else old.template
