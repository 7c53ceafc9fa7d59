"""Whether waiting for a stack's next update would be a deadlock. Pure.

A blueprint's own waits never form a circle, which `validate` checks. But a resource whose values
turn out to change is launched anew only in a second update, and that cannot begin before all that
waits in the first has been released. So waiting for such a resource is waiting for its whole step,
and that can close a circle. The graph is drawn afresh at each look, from what still waits.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from phasegate.blueprints.language.graph import Point
from phasegate.tasks.run.bulletins import BootProgress


@dataclass(frozen=True)
class StepWaits:
    """What holds up a step that is not ready yet."""

    progress: BootProgress
    # The steps that must be ready before it launches.
    needs: frozenset[str]
    # What each resource with bootstrap configures after.
    awaits: Mapping[str, list[Point]]
    # What CloudFormation completes before it starts on each resource.
    dependencies: Mapping[str, set[str]]
    # The groups whose instances are replaced only once the stack's update is over.
    rolled_afterwards: frozenset[str]

    @property
    def waiting(self) -> frozenset[str]:
        """Until the step has begun its change, any of its resources may come to wait."""
        has_begun = self.progress.stamps or self.progress.finished
        return self.progress.waiting if has_begun else frozenset(self.awaits)


def would_deadlock(steps: Mapping[str, StepWaits], waiter: Point, awaited_step: str) -> bool:
    """Whether the change under way in `awaited_step` cannot end until `waiter` has configured."""
    launches = waiter.step in steps and waiter.resource in steps[waiter.step].progress.latched
    seen = {Point(awaited_step, "ready")}
    frontier = list(seen)
    while frontier:
        fresh = set(_held_up_by(steps, frontier.pop(), others_give_way=launches)) - seen
        seen |= fresh
        frontier += fresh
    return waiter in seen


def _held_up_by(
    steps: Mapping[str, StepWaits], point: Point, *, others_give_way: bool
) -> Iterator[Point]:
    """With `others_give_way`, a waiter that launches nothing is counted on to break a circle.

    It has no instance that could configure too early, so it is the better one to do that.
    """
    step, name = steps.get(point.step), point.resource
    if step is None:
        return
    yield from (Point(other, "ready") for other in step.needs)
    if not name:
        yield from (Point(point.step, "configure", one) for one in step.waiting)
        return
    if not step.progress.finished:
        yield from (Point(point.step, "configure", one) for one in step.dependencies.get(name, ()))
        if name in step.rolled_afterwards:
            yield Point(point.step, "ready")
    gives_way = others_give_way and name not in step.progress.latched
    for awaited in step.awaits.get(name, ()):
        is_inside = awaited.step == point.step
        # Within one stack the template holds a resource back, even once it has been released.
        if is_inside or name in step.waiting:
            yield awaited
        if name in step.waiting and not (is_inside or gives_way):
            source = steps.get(awaited.step)
            if source and awaited.resource in source.progress.changing_again:
                yield Point(awaited.step, "ready")
