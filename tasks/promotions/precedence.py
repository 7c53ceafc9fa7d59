"""Which release an environment has, and which of two is the newer. Pure.

A release is as old as its first promotion, however often that is repeated. A plain deploy counts
as a release of its own, from the time that it began.
"""

from collections.abc import Iterable

from phasegate.tasks.state.environment_record import EnvironmentRecord
from phasegate.tasks.state.promotion_notes import (
    PROMOTION_NOTES,
    RELEASE_NOTE,
    Arrival,
    ReleaseNote,
)
from phasegate.tasks.state.records import RunRecord


def release_of(run: RunRecord) -> ReleaseNote:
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
    other = release_of(run)
    return run if other.release != own.release and other.since > own.since else None


def newer_promotion(
    promotions: Iterable[RunRecord], environment: str, own: ReleaseNote
) -> RunRecord | None:
    """A newer release leaves no deploy where it found nothing to change, and still counts there."""
    for run in promotions:
        notes = PROMOTION_NOTES.read(run)
        arrival = notes.arrivals.get(environment)
        is_newer = run.fingerprint != own.release and notes.since > own.since
        if is_newer and arrival and arrival.fingerprint != own.fingerprint:
            return run
    return None


def is_withdrawn(record: EnvironmentRecord, arrival: Arrival) -> bool:
    """Whether the deploy that brought a release has been rolled back or destroyed since."""
    later = [run for run in record.recent if run.id >= arrival.run]
    is_back = any(run.id == arrival.run and run.state.startswith("roll") for run in later)
    return is_back or any(run.kind == "destroy" for run in later)
