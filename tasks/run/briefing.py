"""What an approver is told: what changes, how the fleet is now, and what rejecting does."""

from collections.abc import Iterator

from phasegate.blueprints.bootstrap.names import GENERATION
from phasegate.blueprints.durations import timestamp
from phasegate.tasks.plan.supposition import KNOWN_LATER
from phasegate.tasks.run.sightings import Sighting
from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.stacks.snapshot import shown_parameters
from phasegate.tasks.state.notes import ROLL_NOTES

_MOST_CHANGES = 8
_MOST_INSTANCES = 5
_LONGEST_VALUE = 80


class Briefing:
    """Make it in the step's own thread. `lines` then reads nothing from AWS."""

    def __init__(self, step: StepRun, *, in_roll: str) -> None:
        self._step = step
        self._changes = _changes(step)
        self._rejection = _rejection(step, in_roll=bool(in_roll))
        # With one group, its line says as much.
        is_unclear = in_roll and len(step.spec.rollout) > 1
        self._changes += [f"This is asked {in_roll}."] if is_unclear else []
        groups = ROLL_NOTES.read(step.record).groups
        self._originals = {name: set(note.originals) for name, note in groups.items()}

    def lines(self) -> list[str]:
        fleets = (
            line
            for name, seen in sorted(self._step.sightings.latest.items())
            for line in (self._fleet(name, seen[-1]) if seen else ())
        )
        return [*map(self._step.secrets.scrub, [*self._changes, *fleets, self._rejection])]

    def _fleet(self, name: str, seen: Sighting) -> Iterator[str]:
        if not seen.is_current:
            yield f"{name}: its health is not known. It was last read at {timestamp(seen.time)}."
            return
        group, health = seen.group, seen.health
        new = group.member_ids - self._originals.get(name, set())
        yield (
            f"{name}: {len(health.serving)} of {group.desired} serving. "
            f"{len(new)} new, and {len(group.members) - len(new)} from before the run."
        )
        well = "healthy" if group.has_balancer else "in service, with no load balancer to check it"
        worst_first = sorted(new, key=lambda one: (one in health.serving, one))
        for one in worst_first[:_MOST_INSTANCES]:
            state = well if one in health.serving else f"NOT SERVING: {health.reasons[one]}"
            yield f"New instance {one} is {state}."
        lost = self._step.sightings.lost(group) - self._originals.get(name, set())
        for one in sorted(lost)[:_MOST_INSTANCES]:
            yield f"New instance {one} HAS GONE, and phasegate did not remove it."


def _changes(step: StepRun) -> list[str]:
    """The step's own first. Those of the other steps are as the plan had them."""
    found = [f"{step.name}: {one}" for one in _own_changes(step)]
    for name, planned in step.plan.steps.items():
        if name != step.name and planned.changes_something:
            values = [_change(one.path, one.before, one.after) for one in planned.parameters]
            is_update = planned.action in ("update", "may update")
            found += [f"{name}: {one}" for one in (is_update and values) or [planned.action]]
    more = len(found) - _MOST_CHANGES
    return [*found[:_MOST_CHANGES], *([f"And {more} more changes."] if more > 0 else [])]


def _own_changes(step: StepRun) -> list[str]:
    """A resumed run's plan no longer shows what the run has changed, so the record is asked too."""
    planned, before = step.planned, step.record.before
    if step.record.created:
        return [f"{step.stack.name} is new"]
    values = {one.path: (one.before, one.after) for one in planned.parameters}
    if before and (stack := step.stack.look()):
        now = shown_parameters(step, stack)
        values |= {
            name: (old, now[name])
            for name, old in before.parameters.items()
            if None not in (old, now.get(name)) and old != now[name]
        }
    shown = set(values.values())
    values |= {
        f"{change.resource} {one.path}": (one.before, one.after)
        for change in planned.changes
        for one in change.values
        if (one.before, one.after) not in shown and change.action != "add"
        if one.after != KNOWN_LATER
    }
    return [
        _change(name, *pair) for name, pair in values.items() if not name.startswith(GENERATION)
    ]


def _change(name: str, before: str | None, after: str | None) -> str:
    if any("\n" in one or len(one) > _LONGEST_VALUE for one in (before or "", after or "")):
        return f"{name} changes"
    return f"{name} {before or '(none)'} -> {after or '(none)'}"


def _rejection(step: StepRun, *, in_roll: bool) -> str:
    rolls_back = (step.options.on_failure or step.blueprint.on_failure) == "rollback"
    if rolls_back:
        return "Rejecting fails the run, and rolls back all that it has changed."
    if in_roll and step.record.before:
        back = f"{step.stack.name} and its instances go back to the old version"
        return f"Rejecting fails the run: {back}, and other steps stay as they are."
    return "Rejecting fails the run. What it has changed stays, until you roll back."
