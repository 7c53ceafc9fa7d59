"""Which release an environment has, and which of two is the newer. Pure.

A release is as old as its first promotion, however often that is repeated. A plain deploy counts
as a release of its own, from the time that it began.
"""

import json
from collections.abc import Iterable, Mapping
from typing import Literal

from phasegate.tasks.state.environment_record import EnvironmentRecord
from phasegate.tasks.state.journal import digest
from phasegate.tasks.state.promotion_notes import (
    PROMOTION_NOTES,
    RELEASE_NOTE,
    Arrival,
    ReleaseNote,
)
from phasegate.tasks.state.records import RunRecord

# It is withdrawn by a rollback, a destroy, or a deploy of something that was there before it.
Fate = Literal["stands", "withdrawn", "replaced"]


def release_in(run: RunRecord) -> ReleaseNote:
    """For a plain deploy, one with no name."""
    note = RELEASE_NOTE.read(run)
    if note.release and note.fingerprint == run.fingerprint:
        return note
    # A resumed run may have begun long before, with other files.
    began = run.finished or run.started if run.attempts > 1 else run.started
    return ReleaseNote(since=began, fingerprint=run.fingerprint)


def standing_deploy(record: EnvironmentRecord) -> RunRecord | None:
    """The last deploy that has not been rolled back or destroyed."""
    for run in reversed(record.recent):
        if run.kind == "destroy":
            return None
        if run.kind == "deploy" and run.state not in ("planning", "rolled_back"):
            return run
    return None


def newer_deploy(record: EnvironmentRecord, own: ReleaseNote) -> RunRecord | None:
    """The standing deploy, if it is of something newer than `own`."""
    run = standing_deploy(record)
    if run is None or run.fingerprint == own.fingerprint:
        return None
    other = release_in(run)
    return run if other.release != own.release and other.since > own.since else None


def newer_promotion(
    promotions: Iterable[RunRecord], record: EnvironmentRecord, environment: str, own: ReleaseNote
) -> RunRecord | None:
    """A newer release leaves no deploy where it found nothing to change, and still counts there."""
    for run in promotions:
        notes = PROMOTION_NOTES.read(run)
        arrival = notes.arrivals.get(environment)
        is_newer = run.fingerprint != own.release and notes.since > own.since
        is_other = is_newer and arrival and arrival.fingerprint != own.fingerprint
        if is_other and arrival and fate_of(arrival, record) == "stands":
            return run
    return None


def fate_of(arrival: Arrival, record: EnvironmentRecord) -> Fate:
    """What has become of a release since it came to an environment."""
    standing = standing_deploy(record)
    later = [run for run in record.recent if run.id >= arrival.run]
    if any(run.id == arrival.run and run.state.startswith("roll") for run in later):
        return "withdrawn"
    if any(run.kind == "destroy" for run in later):
        return "withdrawn"
    if standing is None or standing.id < arrival.run:  # Its deploy may not have begun.
        return "withdrawn" if arrival.deployed else "stands"
    if standing.fingerprint == arrival.fingerprint:
        return "stands"
    earlier = {run.fingerprint for run in record.recent if run.id < arrival.run}
    return "withdrawn" if standing.fingerprint in earlier else "replaced"


def undisturbed_since(arrival: Arrival, record: EnvironmentRecord) -> float:
    """Another deploy may have come and gone since the release did."""
    later = (run for run in record.recent if run.id > arrival.run and run.kind == "deploy")
    ends = [run.finished or run.started for run in later if run.fingerprint != arrival.fingerprint]
    return max([arrival.deployed or 0.0, *ends])


def newest_of_each(promotions: Iterable[RunRecord]) -> list[RunRecord]:
    """From oldest first, the last record of each release, with the newest release first."""
    last = {run.fingerprint: run for run in promotions}
    return sorted(last.values(), key=lambda run: PROMOTION_NOTES.read(run).since, reverse=True)


def name_of_release(definitions: Mapping[str, str], promotions: Iterable[RunRecord]) -> str:
    """It keeps its name while environments come and go, as long as the others get the same."""
    for run in promotions:
        known = PROMOTION_NOTES.read(run).definitions
        common = known.keys() & definitions.keys()
        if common and all(known[name] == definitions[name] for name in common):
            return run.fingerprint
    return digest(json.dumps(definitions, sort_keys=True))[:12]
