"""Warning of groups that get a new version which nothing rolls out, or that lose size."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

from phasegate.blueprints.cfn.types import GROUP
from phasegate.tasks.control.errors import AwsError, Failure
from phasegate.tasks.rollouts.group_specs import group_specs
from phasegate.tasks.rollouts.live_size import nested_passage
from phasegate.tasks.rollouts.nested_groups import (
    UnreadTemplate,
    shrinking_by_unknown_size,
    unasked_shrinking,
)
from phasegate.tasks.rollouts.relaunch import relaunches
from phasegate.tasks.run.mode import Direction
from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.stacks.desired import Desired
from phasegate.tasks.stacks.diff import Change


def unrolled(step: StepRun, desired: Desired, changes: Iterable[Change]) -> Iterator[str]:
    names = [one.resource for one in changes if one.type == GROUP and relaunches(one)]
    known = {one.name: one for one in group_specs(step, desired)} if names else {}
    for name in names:
        if (spec := known.get(name)) is None:
            yield (
                f"{name} comes from a nested stack or a macro and has no rollout entry, so "
                "phasegate neither rolls nor watches it. Unless it has an UpdatePolicy, its "
                "running instances stay on the old version."
            )
        elif spec.owner.who == "nobody":
            yield (
                f"{name} has neither an UpdatePolicy nor a rollout entry, so its running instances "
                "stay on the old version. Only later launches get the new one."
            )


def shrinking_nested_groups(
    step: StepRun, desired: Desired, changes: Iterable[Change]
) -> Iterator[tuple[str, str]]:
    """Each group in a nested stack that the update would shrink unasked, with words for that."""
    for path in (one.resource for one in changes if one.type == GROUP and "." in one.resource):
        # A group with no rollout entry needs no permissions, so it is judged only if it can be.
        with suppress(*(() if path in step.spec.rollout else (UnreadTemplate, AwsError))):
            if passage := nested_passage(step, desired, path):
                yield from ((path, text) for text in unasked_shrinking(path, passage))
                # A value from another step is known, and judged, by the time that this one runs.
                if not desired.later:
                    yield from ((path, text) for text in shrinking_by_unknown_size(path, passage))


def with_unrolled_warnings(step: StepRun, desired: Desired) -> Desired:
    """A plan cannot always have a change set, so the one to be executed is looked at too."""

    def vet(changes: list[Change]) -> list[Change]:
        for warning in unrolled(step, desired, changes):
            step.warn_unless_planned(warning)
        going_forward = step.direction is Direction.FORWARD
        for path, text in shrinking_nested_groups(step, desired, changes if going_forward else ()):
            if path in step.spec.rollout:
                raise Failure(f"The stack {step.stack.name} was left as it is. {text}")
            step.warn_unless_planned(text)
        return desired.vet(changes)

    return replace(desired, vet=vet)
