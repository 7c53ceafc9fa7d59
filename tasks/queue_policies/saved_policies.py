"""The policies that a step saves before it moves them, so that a migration survives a kill."""

from collections.abc import Mapping

from phasegate.tasks.queue_policies.ownership import Target, target_at
from phasegate.tasks.run.mode import Direction
from phasegate.tasks.run.secrets import is_withheld
from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.state.notes import MIGRATION_NOTES


class SavedPolicies:
    """A working copy of one step's migration notes. `save` puts it in the journal."""

    def __init__(self, step: StepRun) -> None:
        self.step, self.notes = step, MIGRATION_NOTES.read(step.record)

    def save(self) -> None:
        self.step.journal.save_notes(MIGRATION_NOTES, self.notes)
        with self.step.journal.editing_stack() as stack:
            stack.repairs.queues = self.notes.unsettled()

    def queue(self, address: str) -> Target:
        return target_at("queue", address, self.step.aws.account, self.step.aws.region)

    @property
    def before_migration(self) -> dict[Target, str | None]:
        """What a failure of the migration that is under way puts back."""
        return self._recall(self.notes.saved)

    @property
    def before_run(self) -> dict[Target, str | None]:
        return self._recall(self.notes.original)

    @property
    def passed_on(self) -> list[Target]:
        return [self.queue(url) for url in self.notes.passed_on]

    def _recall(self, stored: Mapping[str, str]) -> dict[Target, str | None]:
        """None stands for a policy that held a secret, and that only an earlier process knew."""
        return {self.queue(url): self.step.secrets.recall(text) for url, text in stored.items()}

    def remember(self, queue: Target, live: str, *, may_be_secret: bool) -> None:
        """Only the first reading counts: a later one may be of a migration that is half done."""
        if queue in self.before_migration:
            return
        secrets = self.step.secrets
        stored_originals = {
            other.queue(url): text
            for other in all_saved(self.step.peers)
            for url, text in other.notes.original.items()
        }
        was_secret = is_withheld(stored_originals.get(queue, ""))
        is_secret = may_be_secret or was_secret or secrets.scrub(live) != live
        stored = secrets.withhold(live) if live and is_secret else live
        original = stored_originals.get(queue, stored)
        # A queue that another step has just left with no policy gets back the one it began with.
        self.notes.saved[queue.address] = stored or original
        if self.step.direction is Direction.FORWARD:
            self.notes.original.setdefault(queue.address, original)


def all_saved(steps: Mapping[str, StepRun]) -> list[SavedPolicies]:
    return [SavedPolicies(step) for step in steps.values() if MIGRATION_NOTES.are_in(step.record)]


def originals(steps: Mapping[str, StepRun]) -> dict[Target, str | None]:
    """Each migrated queue's policy as it was before the run, whichever step saved it."""
    return {queue: text for saved in all_saved(steps) for queue, text in saved.before_run.items()}
