"""A step's groups, as its template and its blueprint describe them."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from graphlib import TopologicalSorter

from phasegate.blueprints.bootstrap.model import Bootstrap
from phasegate.blueprints.cfn.intrinsics import Evaluator, IntrinsicError, expand_for_each
from phasegate.blueprints.cfn.update_policy import Declared, declared, groups_in
from phasegate.blueprints.language.graph import configure_waits
from phasegate.blueprints.language.rollout import Rollout
from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.stacks.desired import Desired


@dataclass(frozen=True)
class GroupSpec:
    """A group of the template that is about to be sent."""

    name: str
    declared: Declared
    rollout: Rollout | None
    bootstrap: Bootstrap | None

    @property
    def expects_signal(self) -> bool:
        asked = self.rollout.signal if self.rollout else None
        return self.bootstrap is not None if asked is None else asked

    @property
    def has_batches(self) -> bool:
        """Whether phasegate replaces instances: all, or those that a rolling update left undone."""
        return self.rollout is not None and self.declared.policy in (None, "rolling")


def group_specs(step: StepRun, desired: Desired) -> list[GroupSpec]:
    spec, template = step.spec, desired.template
    if not (spec.rollout or groups_in(template)):
        return []
    values = desired.values(step.stack.look())
    with suppress(IntrinsicError):
        template = expand_for_each(template, values)
    pseudo = {
        "AWS::Region": step.aws.region,
        "AWS::AccountId": step.aws.account,
        "AWS::StackName": step.stack.name,
    }
    evaluator = Evaluator(template, values, pseudo=pseudo)
    generated = step.blueprint.generated(step.name) if spec.bootstrap else {}
    found = []
    for name in _in_rolling_order(step.name, [*spec.rollout, *groups_in(template)], generated):
        with suppress(IntrinsicError):
            if name in template.resources and evaluator.exists(name) is False:
                continue
        group, bootstrap = declared(template, evaluator, name), generated.get(name)
        rollout = spec.rollout.get(name)
        # Or else its instances would keep outdated values, or nothing would hear their signals.
        if bootstrap and (
            rollout or (bootstrap.env and not group.policy) or group.policy == "refresh"
        ):
            rollout = bootstrap.rollout(rollout)
        found.append(GroupSpec(name, group, rollout, bootstrap))
    return found


def _in_rolling_order(step: str, names: list[str], generated: Mapping[str, Bootstrap]) -> list[str]:
    """Groups are rolled one at a time, so each comes after those that it configures after."""
    waits = {
        name: [one.resource for one in configure_waits(step, entry) if one.step == step]
        for name, entry in generated.items()
    }
    order = TopologicalSorter({name: [] for name in names} | waits).static_order()
    return [name for name in order if name in names]
