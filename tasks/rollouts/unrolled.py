"""Warning of groups that get a new version which nothing is known to roll out."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from phasegate.blueprints.cfn.types import GROUP
from phasegate.tasks.rollouts.group_specs import group_specs
from phasegate.tasks.rollouts.relaunch import relaunches
from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.stacks.desired import Desired
from phasegate.tasks.stacks.diff import Change


def unrolled(step: StepRun, desired: Desired, changes: Iterable[Change]) -> Iterator[str]:
    names = [one.resource for one in changes if one.type == GROUP and relaunches(one)]
    known = {one.name: one for one in group_specs(step, desired)} if names else {}
    for name in names:
        if (spec := known.get(name)) is None:
            yield (
                f"{name} comes from a nested stack or a macro, so phasegate neither rolls nor "
                "watches it. Unless it has an UpdatePolicy, its running instances stay on the old "
                "version."
            )
        elif spec.owner.who == "nobody":
            yield (
                f"{name} has neither an UpdatePolicy nor a rollout entry, so its running instances "
                "stay on the old version. Only later launches get the new one."
            )


def with_unrolled_warnings(step: StepRun, desired: Desired) -> Desired:
    """A plan cannot always have a change set, so the one to be executed is looked at too."""

    def vet(changes: list[Change]) -> list[Change]:
        for warning in unrolled(step, desired, changes):
            step.warn_unless_planned(warning)
        return desired.vet(changes)

    return replace(desired, vet=vet)
