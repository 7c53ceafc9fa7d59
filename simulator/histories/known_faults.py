"""The faults of the engine that histories find, and that are not mended yet.

A violation counts as known only if its history has all that the fault needs. So the same rule,
broken in any other way, still fails. Remove an entry when its fault is mended.
"""

from collections.abc import Callable
from dataclasses import dataclass

from phasegate.simulator.histories.events import Edit, History, Outsider, Run
from phasegate.simulator.histories.player import Result

Trait = Callable[[History], bool]
_POLICIES = ("signalling policy", "supervised policy", "replacing policy", "refresh policy")


def _runs(history: History) -> list[Run]:
    return [event for event in history.events if isinstance(event, Run)]


def _ran(*kinds: str) -> Trait:
    return lambda history: any(run.kind in kinds for run in _runs(history))


def _edited(*keys: str) -> Trait:
    return lambda history: any(
        isinstance(event, Edit) and event.key in keys for event in history.events
    )


def _chose(key: str, *values: object) -> Trait:
    def trait(history: History) -> bool:
        edits = (one.value for one in history.events if isinstance(one, Edit) and one.key == key)
        return any(value in values for value in (getattr(history.design, key), *edits))

    return trait


def _either(*traits: Trait) -> Trait:
    return lambda history: any(trait(history) for trait in traits)


def _had_a_failing_image(history: History) -> bool:
    return any(run.failing for run in _runs(history))


def _resized_by_another(history: History) -> bool:
    resizing = ("scales the group out", "scales the group in", "raises the group's MinSize")
    return any(isinstance(one, Outsider) and one.meddling in resizing for one in history.events)


@dataclass(frozen=True)
class KnownFault:
    summary: str
    # Each is an invariant and one of its codes.
    rules: tuple[str, ...]
    needs: tuple[Trait, ...]

    def explains(self, rule: str, history: History) -> bool:
        return rule in self.rules and all(trait(history) for trait in self.needs)


KNOWN_FAULTS = [
    KnownFault(
        "The way back loses capacity if the sizes or the UpdatePolicy were edited",
        ("capacity/below-floor",),
        (_edited("roll", "size"), _either(_had_a_failing_image, _ran("rollback"))),
    ),
    KnownFault(
        "CloudFormation sets a group that someone has resized back to its template's size",
        ("capacity/below-floor",),
        (
            _resized_by_another,
            _either(_chose("roll", *_POLICIES), _chose("fixed_capacity", True), _edited("size")),
        ),
    ),
    KnownFault(
        "A roll by CloudFormation that follows a failed one loses capacity",
        ("capacity/below-floor",),
        (_had_a_failing_image, _chose("roll", *_POLICIES)),
    ),
]


def known_fault(result: Result) -> KnownFault | None:
    """The fault behind the first violation. Those after it may only follow from that."""
    rule = result.violations[0].rule
    return next((one for one in KNOWN_FAULTS if one.explains(rule, result.history)), None)
