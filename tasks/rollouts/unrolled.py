"""Warning of groups that get a new version which nothing is known to roll out."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from phasegate.blueprints.cfn.update_policy import GROUP
from phasegate.tasks.rollouts.targets import LAUNCH_PROPERTIES, subjects
from phasegate.tasks.run.step_run import Work
from phasegate.tasks.stacks.desired import Desired
from phasegate.tasks.stacks.diff import Change


def relaunches(change: Change) -> bool:
    """Whether a group that is kept may launch something else."""
    if change.action == "modify":
        return not LAUNCH_PROPERTIES.isdisjoint(change.properties)
    return change.action in ("may modify", "may replace")


def unrolled(work: Work, desired: Desired, changes: Iterable[Change]) -> Iterator[str]:
    names = [one.resource for one in changes if one.type == GROUP and relaunches(one)]
    known = {one.name: one for one in subjects(work, desired)} if names else {}
    for name in names:
        if (subject := known.get(name)) is None:
            yield (
                f"{name} comes from a nested stack or a macro, so phasegate neither rolls nor "
                "watches it. Unless it has an UpdatePolicy, its running instances stay on the old "
                "version."
            )
        elif not (subject.rollout or subject.declared.policy):
            yield (
                f"{name} has neither an UpdatePolicy nor a rollout entry, so its running instances "
                "stay on the old version. Only later launches get the new one."
            )


def with_warnings(work: Work, desired: Desired) -> Desired:
    """A plan cannot always have a change set, so the one to be executed is looked at too."""

    def vet(changes: list[Change]) -> list[Change]:
        announced = work.run.plan.steps[work.name].warnings if work.run.plan else []
        for warning in unrolled(work, desired, changes):
            if warning not in announced:
                work.warn(warning)
        return desired.vet(changes)

    return replace(desired, vet=vet)
