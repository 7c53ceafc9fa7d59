"""A step's groups, as its template and its blueprint describe them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from phasegate.blueprints.bootstrap.generator import generated_entries
from phasegate.blueprints.bootstrap.model import Bootstrap
from phasegate.blueprints.cfn.template import Template
from phasegate.blueprints.cfn.types import GROUP
from phasegate.blueprints.cfn.update_policy import DeclaredGroup, read_group
from phasegate.blueprints.cfn.view import TemplateView
from phasegate.blueprints.digraph import reachable
from phasegate.blueprints.language.graph import configure_waits
from phasegate.blueprints.language.roll_owner import RollOwner, roll_owner
from phasegate.blueprints.language.rollout import Rollout
from phasegate.tasks.rollouts.nested_groups import holder_view, own_name
from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.stacks.desired import Desired


@dataclass(frozen=True)
class GroupSpec:
    """A group of the template that is about to be sent."""

    name: str
    declared: DeclaredGroup
    owner: RollOwner
    # Its entry under `bootstrap`, if its UserData is generated.
    bootstrap: Bootstrap | None
    # The resources of the step's own template that it depends on or configures after.
    needs: frozenset[str] = frozenset()

    def is_tied_to(self, other: "GroupSpec") -> bool:
        """Whether either depends on the other. Two in one nested stack are taken to."""
        return self.holder == other.holder or self.follows(other) or other.follows(self)

    def follows(self, other: "GroupSpec") -> bool:
        return other.holder != self.holder and other.holder in self.needs

    @property
    def holder(self) -> str:
        """The resource of the step's own template that is the group, or that nests it."""
        return self.name.partition(".")[0]

    @property
    def rollout(self) -> Rollout | None:
        return self.owner.rollout

    @property
    def is_nested(self) -> bool:
        return "." in self.name

    @property
    def expects_signal(self) -> bool:
        if self.rollout and self.rollout.signal is not None:
            return self.rollout.signal
        return self.bootstrap is not None

    @property
    def startup(self) -> float:
        """How many seconds a new instance is allowed."""
        return (self.rollout or Rollout()).timeout.total_seconds()

    @property
    def has_batches(self) -> bool:
        """Whether phasegate replaces instances: all, or those that a rolling update left undone."""
        return self.rollout is not None and self.owner.policy in (None, "rolling")


def view_of(step: StepRun, template: Template, values: Mapping[str, Any]) -> TemplateView:
    # An UpdatePolicy under a condition on the partition counts as possible. Deciding it would
    # hand some groups from CloudFormation to phasegate, and an upgrade alone would roll them.
    return TemplateView(template, values, replace(step.place, partition=None))


def wanted_view(step: StepRun, desired: Desired) -> TemplateView:
    return view_of(step, desired.template, desired.values(step.stack.look())).expanded


def group_specs(step: StepRun, desired: Desired) -> list[GroupSpec]:
    """Each comes after those that it depends on."""
    rollouts = step.spec.rollout
    if not (rollouts or desired.template.of_type(GROUP)):
        return []
    whole = wanted_view(step, desired)
    generated = generated_entries(step.spec.bootstrap, desired.template)
    waits = {
        name: [one.resource for one in configure_waits(step.name, entry) if one.step == step.name]
        for name, entry in generated.items()
    }
    template, found = whole.template, []
    names = list(dict.fromkeys([*rollouts, *template.of_type(GROUP)]))
    graph = {
        one: {*template.dependencies(one), *waits.get(one, ())}
        for one in (template.resources if len(names) > 1 else ())
    }
    for name in names:
        view, own = holder_view(step, whole, name), own_name(name)
        # A group that the template does not show may come from a macro.
        if view and (own not in view.template.resources or view.may_exist(own)):
            owner = roll_owner(view, own, rollouts.get(name), generated.get(name))
            needs = frozenset(reachable(graph, {name.partition(".")[0]}))
            found.append(GroupSpec(name, read_group(view, own), owner, generated.get(name), needs))
    # A group follows all that its own predecessors follow, and so more than any of them does.
    return sorted(found, key=lambda one: sum(map(one.follows, found)))
