"""What protects the queues during a migration: their saved policies, and a watch on them."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from phasegate.tasks.control.errors import Failure, Stopped
from phasegate.tasks.control.waits import tidying_up
from phasegate.tasks.queue_policies.documents import same_policy
from phasegate.tasks.queue_policies.move import Move
from phasegate.tasks.queue_policies.ownership import Target
from phasegate.tasks.queue_policies.ownership_index import unclaimed
from phasegate.tasks.queue_policies.saved_policies import SavedPolicies, all_saved
from phasegate.tasks.queue_policies.sqs import clear, enforce, put_back
from phasegate.tasks.queue_policies.watch import Watch


def save_policies(move: Move) -> "Safeguard":
    """Journal the live policy of every queue that the migration concerns."""
    step, index, migration, saved = move.step, move.index, move.migration, SavedPolicies(move.step)
    interrupted = frozenset(saved.before_migration)
    # The migration was planned before its subflow started, which can take seconds.
    index.forget_live()
    for queue in sorted(migration.guarded | move.repairs):
        live = index.live(step, queue)
        if queue in migration.left:
            # Nothing is written to it on purpose, so it need not be readable. Its heir may have
            # written since an interrupted attempt saved it.
            if index.is_foreign(step, queue, live):
                saved.notes.saved.pop(queue.address, None)
        elif error := index.unreadable.get(queue):
            raise Stopped(f"The policy of {queue} cannot be saved, so it was left alone. {error}")
        if live is not None:
            saved.remember(queue, live, may_be_secret=index.may_be_secret(step, queue))
    saved.notes.released = sorted(queue.address for queue in migration.released)
    for queue in sorted(migration.passed_on):
        saved.notes.passed_on[queue.address] = not index.hiding_places()
    saved.save()
    old = index.deployed(step)
    for name in sorted(migration.release):
        if old and old.policies[name].unsure:
            step.log.warn(
                f"Not all queues of {name} are known, so none of those is watched or cleared. "
                "Each keeps its policy until something writes another."
            )
    return Safeguard(move, saved, interrupted)


class Safeguard:
    def __init__(self, move: Move, saved: SavedPolicies, interrupted: frozenset[Target]) -> None:
        self.move, self.saved = move, saved
        # Queues that an interrupted attempt had saved. It may have put an old policy back on them.
        self.interrupted = interrupted
        self._adoption_unfinished = False
        self._step, self._migration = move.step, move.migration
        self._watch = self._new_watch()

    def _new_watch(self) -> Watch:
        step, policies = self._step, self.saved.before_migration
        bare = {queue for queue in policies if not self.move.index.live(step, queue)}
        bare_since = {
            other.queue(url): since
            for other in all_saved(step.peers)
            for url, since in other.notes.bare_since.items()
            if other.queue(url) in bare
        }
        # Under the classic strategies any queue may go bare, since the rollback of a failed update
        # also clears what it attached.
        may_be_bare = bare if self._migration.strategy == "handover" else set(policies)
        watch = Watch(step, policies, may_be_bare, bare_since)
        watch.forget(self._migration.dropped)
        return watch

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Watch the queues throughout. If the migration fails, put their saved policies back."""
        try:
            with self._watch.running():
                yield
            # The watch may have put an old policy back after the last read.
            self._check_none_went_bare("read back")
            self.keep_what_outsiders_wrote()
        except Failure as error:
            states = self._put_back(only_if_bare=False)
            raise Failure(" ".join([*states, str(error)])) from None
        except BaseException:
            self._protect_after_stop()
            raise
        self._report_gaps()
        notes = self.saved.notes
        notes.saved, notes.released = {}, []
        notes.bare_since = {queue.address: at for queue, at in self._watch.bare_since.items()}
        self.saved.save()

    @contextmanager
    def adopting(self) -> Iterator[None]:
        """Marks the update that creates the new policies, whose failure needs more clearing up."""
        self._adoption_unfinished = True
        yield
        self._adoption_unfinished = False

    def look(self) -> None:
        self._watch.look()

    def check_after(self, phase: str) -> None:
        self._watch.look()
        self._check_none_went_bare(phase)

    def _check_none_went_bare(self, phase: str) -> None:
        # A policy that cannot be pinned does clear a queue that is left to an outside heir. The
        # watch has put that back, and the gap is reported.
        surprises = [one for one in self._watch.surprises if one not in self._migration.left]
        if names := ", ".join(map(str, surprises)):
            raise Failure(
                f"During the phase '{phase}', {names} read as having no policy, which a "
                "handover should never cause. Look in CloudTrail for who called "
                "SetQueueAttributes before you deploy again."
            )

    def keep_what_outsiders_wrote(self) -> None:
        """A pin may write the old document again, and a policy that has no pin clears its queue."""
        step, index, saved = self._step, self.move.index, self.saved.before_migration
        index.forget_live()
        for queue in sorted(self._migration.left):
            text = saved.get(queue)
            # If the queue reads as its heir's, that may be a newer document than the saved one.
            live = index.live(step, queue) or ""
            if text and (same_policy(text, live) or not index.is_foreign(step, queue, live)):
                enforce(step, queue, text, partial(same_policy, text))

    def clear(self, queues: Collection[Target]) -> None:
        """Clear queues that are meant to end with no policy, and stop protecting them."""
        self._watch.forget(queues)
        clear(self._step, unclaimed(self._step, queues, self.saved.before_migration))
        notes = self.saved.notes
        notes.saved = {
            url: text for url, text in notes.saved.items() if self.saved.queue(url) not in queues
        }

    def _protect_after_stop(self) -> None:
        """What AWS has begun goes on and may yet end well, so only bare queues are written to."""
        with tidying_up():
            for state in self._put_back(only_if_bare=True):
                self._step.log.warn(state)
        exposed = sorted(self._migration.exposed)
        if exposed and self._step.record.in_flight:
            self._step.log.warn(
                f"The update in flight may still leave {', '.join(map(str, exposed))} with no "
                "policy, until you deploy again or roll back."
            )

    def _put_back(self, *, only_if_bare: bool) -> list[str]:
        """Returns the state of each queue, in words."""
        step, migration, policies = self._step, self._migration, self.saved.before_migration

        def restore(queue: Target) -> str:
            # A queue that is passed on may have its new owner's policy already.
            cautious = only_if_bare or queue in migration.passed_on or self._is_outsiders(queue)
            exposed = queue in migration.exposed
            return put_back(step, queue, policies[queue], only_if_bare=cautious, exposed=exposed)

        # A failed adoption leaves its retained policy on a queue that had none.
        fresh = migration.fresh if self._adoption_unfinished and not only_if_bare else frozenset()
        states = {queue: restore(queue) for queue in sorted(policies.keys() - fresh)}
        with suppress(Failure, Stopped):
            clear(step, unclaimed(step, fresh, {}))
        states |= {queue: restore(queue) for queue in sorted(policies.keys() & fresh)}
        self._watch.look()
        self._report_gaps()
        if not (only_if_bare or self._watch.bare):
            self.saved.notes.saved = {}
            self.saved.save()
        return [states[queue] for queue in sorted(states)]

    def _is_outsiders(self, queue: Target) -> bool:
        """Whether a queue that is left to an outside heir has a policy from that heir now."""
        index = self.move.index
        index.forget_live()
        with suppress(Stopped):
            is_left = queue in self._migration.left
            return is_left and index.is_foreign(self._step, queue, index.live(self._step, queue))
        return True

    def _report_gaps(self) -> None:
        watch = self._watch
        for queue in sorted(watch.gaps):
            self._step.log.warn(
                f"Queue {queue.name} had no policy for up to {watch.gaps[queue]:.1f} s, measured "
                "between the reads that found one."
            )
        for queue in sorted(self._migration.exposed - watch.gaps.keys() - watch.bare):
            self._step.log.info(
                f"No read found {queue} without a policy. Any gap fell between two reads, at most "
                f"{watch.longest_unseen:.1f} s apart."
            )
