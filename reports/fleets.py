"""What state a run has left each fleet in, in words."""

from phasegate.blueprints.durations import timestamp
from phasegate.tasks.run.sightings import LONGEST_GAP
from phasegate.tasks.state.records import Fleet, RunRecord


def ending_text(run: RunRecord) -> str:
    """The run's message, and then its fleets."""
    return "\n".join(filter(None, [run.message, *fleet_lines(run)]))


def fleet_lines(run: RunRecord) -> list[str]:
    return [
        f"{step.name}.{fleet.group}: {_state(fleet, run.finished)}"
        for step in run.steps
        for fleet in step.fleets
    ]


def _state(fleet: Fleet, ended: float | None) -> str:
    words = f"{fleet.serving} of {fleet.size} serving{_versions(fleet)}."
    if fleet.suspended:
        words += f" Suspended: {', '.join(fleet.suspended)}."
    if ended is None or ended - fleet.time > LONGEST_GAP:
        words += f" That was at {timestamp(fleet.time)}, and is not known since."
    return words


def _versions(fleet: Fleet) -> str:
    outdated, launched = fleet.outdated, fleet.launches
    if not fleet.instances:
        return ""
    if not launched:
        return f", {f'{outdated} not' if outdated else 'all'} on the version that it launches"
    other = "old" if launched == "new" else "new"
    if not outdated:
        return f", all on the {launched} version"
    if outdated == fleet.instances:
        return f", all on the {other} version, but it launches the {launched} one"
    return f", {fleet.instances - outdated} on the {launched} version and {outdated} on the {other}"
