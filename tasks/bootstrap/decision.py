"""Which generation each resource gets when its stack is updated. Pure.

A resource keeps its generation unless it is going to launch something else: other scripts, another
image, or other values of its variables. Replacing one instance changes its address, which can put
another resource's variables out of date, so the choice is repeated until nothing more follows.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from phasegate.tasks.bootstrap.generations import NO_GENERATION, BootPlan, Stamp
from phasegate.tasks.bootstrap.latch import Latch, Variables
from phasegate.tasks.run.mode import Direction
from phasegate.tasks.stacks.diff import Change
from phasegate.tasks.state.notes import LatchNote


@dataclass(frozen=True)
class Sources:
    """Where a variable whose value is not known yet will come from."""

    # The resources of the same stack that it uses.
    inside: frozenset[str] = frozenset()
    uses_other_steps: bool = False
    # Whether it is certain to change for a reason outside this stack.
    moves: bool = False


@dataclass(frozen=True)
class ResourceFacts:
    """One resource with generated bootstrap, before the update."""

    # Its stamp if nothing about it changes.
    kept: Stamp
    # The existing generation that it would go on with. In a rollback, that is the earlier one.
    generation: str
    # That generation's latch.
    latch: Latch
    # An unused generation, in case it needs a new one.
    fresh_generation: str
    # What its variables should be. They are read only if the latch is open.
    variables: Variables = field(default_factory=dict)
    sources: Mapping[str, Sources] = field(default_factory=dict)
    is_deployed: bool = True
    # For a group: whether the update changes what it launches, apart from the generation.
    relaunches: bool = False
    # For a single instance: whether its UserData differs from the deployed one, and whether a new
    # generation replaces it under the new template and under the deployed one.
    has_other_scripts: bool = False
    is_replaceable: bool = False
    was_replaceable: bool = False
    awaited_inside: frozenset[str] = frozenset()


def rollback_generation(stamp: Stamp, note: LatchNote | None) -> str:
    """The generation that a rollback leads to.

    That is the earlier one, unless an interrupted attempt at the rollback has deployed a new
    generation in its place.
    """
    is_own = note is not None and (note.model, note.generation) == (stamp.model, stamp.previous)
    return stamp.previous if is_own else stamp.model


def decide(
    resources: Sequence[ResourceFacts], changes: Mapping[str, Change], direction: Direction
) -> BootPlan:
    """`changes` are what the update would do if every resource kept its generation."""
    renewing = frozenset(name for name, one in changes.items() if one.action in ("add", "replace"))
    while True:
        stamps = {one.kept.name: _stamp(one, changes, renewing, direction) for one in resources}
        replaced = {name for name, one in stamps.items() if one.launches and not one.is_group}
        if replaced <= renewing:
            return BootPlan(stamps, renewing)
        renewing |= replaced


def _stamp(
    facts: ResourceFacts,
    changes: Mapping[str, Change],
    renewing: frozenset[str],
    direction: Direction,
) -> Stamp:
    kept, going_back = facts.kept, direction is Direction.BACK
    outdated, unknown = _compare_variables(facts, changes, renewing)
    stamp = replace(kept, outdated=outdated, unknown=unknown)
    never_opened = facts.generation != NO_GENERATION and facts.latch.state != "open"

    is_new = kept.name in renewing or not facts.is_deployed
    if not (is_new or _must_launch(facts, going_back=going_back, is_outdated=bool(outdated))):
        if not kept.is_group:
            change = changes.get(kept.name)
            in_doubt = change is not None and change.action == "may replace"
            stamp = replace(stamp, has_old_scripts=facts.has_other_scripts, in_doubt=in_doubt)
        return replace(stamp, opens=never_opened)

    stamp = replace(stamp, launches=True, pinned=False)
    # A rollback can launch from the earlier generation, whose latch is open already. That will not
    # do if the instances must wait for a resource that is made anew, or if going back to that
    # generation would leave the outdated ones running.
    must_wait = not renewing.isdisjoint(facts.awaited_inside)
    leaves_outdated = bool(outdated) and (kept.is_group or facts.generation == kept.previous)
    if going_back and not (must_wait or leaves_outdated):
        return replace(stamp, generation=facts.generation, opens=never_opened)
    return replace(stamp, generation=facts.fresh_generation, opens=True)


def _must_launch(facts: ResourceFacts, *, going_back: bool, is_outdated: bool) -> bool:
    """Whether a resource that CloudFormation would keep needs new instances all the same."""
    kept = facts.kept
    if kept.is_group:
        return kept.previous == NO_GENERATION or facts.relaunches or is_outdated
    differs = facts.has_other_scripts or facts.generation != kept.previous
    if facts.is_replaceable:
        return differs or is_outdated
    # Rolling back `on_change: replace` takes the launch template away, which replaces it too.
    return going_back and differs and facts.was_replaceable


def _compare_variables(
    facts: ResourceFacts, changes: Mapping[str, Change], renewing: frozenset[str]
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The variables that differ from what the instances hold, and those that may turn out to."""
    if facts.latch.state != "open":
        return (), ()
    outdated, unknown = facts.latch.outdated(facts.variables), set()
    for key, sources in facts.sources.items():
        is_at_rest = not sources.uses_other_steps and sources.inside.isdisjoint(changes)
        stored = facts.latch.variables.get(key)
        if sources.moves or not sources.inside.isdisjoint(renewing):
            outdated.add(key)
        elif not is_at_rest:
            unknown.add(key)
        elif stored and stored.held:
            # The value will not change now, but it has changed since the instances configured.
            outdated.add(key)
    return tuple(sorted(outdated)), tuple(sorted(unknown - outdated))
