"""What a step writes down about its queues, so that a migration survives a kill."""

import uuid
from dataclasses import dataclass, field, fields
from typing import Any, Self
from weakref import WeakKeyDictionary

from phasegate.tasks.queue_policies.ownership import Target, target_at
from phasegate.tasks.run.run import Run
from phasegate.tasks.run.secrets import Secrets
from phasegate.tasks.run.step_run import Work

KEY = "queue_policies"
_WITHHELD = "withheld:"
# A policy that holds a secret stays in memory, for as long as the run's other secrets do.
_IN_MEMORY: WeakKeyDictionary[Secrets, dict[str, str]] = WeakKeyDictionary()


@dataclass
class Ledger:
    """Each entry is by queue URL."""

    work: Work
    # Policies as they were before the run. A rollback ends on these.
    original: dict[str, str] = field(default_factory=dict)
    # Policies as they were before the migration that is under way. A failure puts these back.
    saved: dict[str, str] = field(default_factory=dict)
    # Let go of, and not yet adopted, cleared or passed on.
    released: list[str] = field(default_factory=list)
    # Left to another step, each with whether it may be cleared if none takes it.
    passed_on: dict[str, bool] = field(default_factory=dict)
    # When a queue that has no policy was last seen with one.
    bare_since: dict[str, float] = field(default_factory=dict)

    @classmethod
    def of(cls, work: Work) -> Self:
        stored = work.record.notes.get(KEY, {})
        return cls(work, **{name: stored[name].copy() for name in _ENTRIES if name in stored})

    def save(self) -> None:
        # Replaced whole, since other steps read it.
        entries: dict[str, Any] = {name: getattr(self, name).copy() for name in _ENTRIES}
        self.work.record.notes[KEY] = self.work.record.notes.get(KEY, {}) | entries
        self.work.save()

    def queue(self, address: str) -> Target:
        return target_at("queue", address, self.work.aws.account, self.work.aws.region)

    def remember(self, queue: Target, live: str, *, secret: bool) -> None:
        """The first reading counts: a later one may be of a migration half done."""
        if queue in self.policies(self.saved):
            return
        secrets, entry, known = self.work.run.secrets, live, _first_entries(self.work.run)
        secret = secret or known.get(queue, "").startswith(_WITHHELD)
        if live and (secret or secrets.scrub(live) != live):
            entry = _WITHHELD + uuid.uuid4().hex
            _IN_MEMORY.setdefault(secrets, {})[entry] = live
        first = known.get(queue, entry)
        self.saved[queue.address] = entry or first
        if not self.work.run.restoring:
            self.original.setdefault(queue.address, first)

    def policies(self, entries: dict[str, str]) -> dict[Target, str | None]:
        """None for one that held a secret, and that only an earlier process knew."""
        return {self.queue(url): _recall(self.work.run, entry) for url, entry in entries.items()}


_ENTRIES = [one.name for one in fields(Ledger) if one.name != "work"]


def ledgers(run: Run) -> list[Ledger]:
    return [Ledger.of(work) for work in run.works.values() if KEY in work.record.notes]


def originals(run: Run) -> dict[Target, str | None]:
    return {queue: _recall(run, entry) for queue, entry in _first_entries(run).items()}


def _first_entries(run: Run) -> dict[Target, str]:
    return {one.queue(url): entry for one in ledgers(run) for url, entry in one.original.items()}


def _recall(run: Run, entry: str) -> str | None:
    return _IN_MEMORY.get(run.secrets, {}).get(entry) if entry.startswith(_WITHHELD) else entry
