"""Judging a rehearsal's recovery points against its recovery point objective (RPO)."""

from collections.abc import Iterator

from phasegate.blueprints.durations import spoken
from phasegate.blueprints.language.lookups import LookedUp
from phasegate.runtime import clock
from phasegate.tasks.run.run import Run
from phasegate.tasks.state.notes import RecoveryPointNote


def recovery_points(run: Run) -> Iterator[RecoveryPointNote]:
    """Call it once the lookups have been read. One that is still unread has found nothing."""
    for name, step in run.blueprint.steps.items():
        missing = [LookedUp(keys, lookup, "") for keys, lookup in step.unread()]
        record = run.roster.records[name]
        for one in (*run.blueprint.looked_up.get(name, ()), *missing):
            if source := one.lookup.latest_snapshot:
                yield RecoveryPointNote(
                    step=name,
                    name=one.name,
                    source=run.secrets.scrub(str(source)),
                    account=record.account,
                    region=record.region,
                    snapshot=run.secrets.scrub(one.value),
                    taken=one.taken,
                    age=None if one.taken is None else round(max(0.0, clock.now() - one.taken)),
                    doubt=one.doubt,
                )


def misses(points: list[RecoveryPointNote], rpo: float | None) -> list[str]:
    """A sentence for each that is missing or too old."""
    if rpo and not points:
        return [
            "No recovery point: there is an RPO, but no step of the copy has `latest_snapshot`."
        ]
    found = []
    for one in points:
        where = f"in {one.region} of the account {one.account}"
        if not one.snapshot:
            found.append(f"No recovery point: there is no usable {one.source} {where}.")
        elif rpo and one.age and one.age > rpo:
            found.append(
                f"RPO missed: the latest {one.source} {where} is {one.snapshot}. It is "
                f"{spoken(one.age)} old, and the RPO is {spoken(rpo)}."
            )
    return [*found, "Check what takes the snapshots, and what copies them there."] if found else []


def restored(points: list[RecoveryPointNote], rpo: float | None) -> list[str]:
    """A sentence for each, for a rehearsal in which none was missed."""
    within = f", within the RPO of {spoken(rpo)}" if rpo else ""
    return [
        f"{one.step} was given {one.snapshot}, {spoken(one.age)} old{within}. {one.doubt}".strip()
        for one in points
        if one.age is not None
    ]
