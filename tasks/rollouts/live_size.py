"""Keeping a stack update from setting a group back to the size in its template."""

import copy
from dataclasses import replace

from phasegate.blueprints.cfn.data import Json
from phasegate.blueprints.cfn.template import Template
from phasegate.blueprints.cfn.update_policy import DeclaredGroup, read_group
from phasegate.blueprints.cfn.view import TemplateView
from phasegate.tasks.rollouts.group_specs import GroupSpec, group_specs
from phasegate.tasks.rollouts.live_groups import find_group
from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.stacks.desired import Desired, deployed_values, may_be_unchanged
from phasegate.tasks.stacks.facts import Stack

# In a group's Metadata: the DesiredCapacity that was left out of its properties.
OMITTED = "PhasegateOmittedDesiredCapacity"


def keep_live_sizes(step: StepRun, desired: Desired) -> Desired:
    """Leave out a DesiredCapacity that nobody edited, once the group has scaled away from it.

    CloudFormation would send it again with any change to the group, and 18 instances become 2.
    """
    fixed = [
        one
        for one in group_specs(step, desired)
        if one.rollout and one.declared.desired is not None
    ]
    stack = step.stack.look() if fixed else None
    if not (stack and stack.deployed):
        return desired
    if (
        may_be_unchanged(desired, stack)
        and step.stack.template(stack).text == desired.template.text
    ):
        return desired
    scaled = [
        one
        for one in fixed
        if one.name in desired.template.resources and _would_be_reset(step, stack, one)
    ]
    if not scaled:
        return desired
    data = copy.deepcopy(desired.template.data)
    for spec in scaled:
        group = own_copy(data, spec.name)
        del group["Properties"]["DesiredCapacity"]
        group["Metadata"] = (group.get("Metadata") or {}) | {OMITTED: str(spec.declared.desired)}
    return replace(desired, template=desired.template.rewritten(data))


def own_copy(data: Json, name: str) -> Json:
    """A group of a template's data, safe to edit. Groups can share a section by a YAML anchor."""
    group: Json = copy.deepcopy(data["Resources"][name])
    data["Resources"][name] = group
    return group


def deployed_group(deployed: Template, stack: Stack, name: str) -> DeclaredGroup:
    # The view has no place. With one, a size that depends on the region would start to be left
    # out, and so an upgrade of phasegate could update a stack.
    return read_group(TemplateView(deployed, deployed_values(deployed, stack)), name)


def omitted_size(desired: Desired, name: str) -> str | None:
    metadata = desired.template.resources.get(name, {}).get("Metadata")
    return metadata.get(OMITTED) if isinstance(metadata, dict) else None


def _would_be_reset(step: StepRun, stack: Stack, spec: GroupSpec) -> bool:
    deployed, size = step.stack.template(stack), spec.declared.desired
    metadata = deployed.resources.get(spec.name, {}).get("Metadata")
    if isinstance(metadata, dict) and OMITTED in metadata:
        return str(metadata[OMITTED]) == str(size)
    if deployed_group(deployed, stack, spec.name).desired != size:
        return False
    live = find_group(step, spec.name)
    if live is None:
        return False
    hold = step.journal.stack.repairs.holds.get(spec.name)
    # In the middle of a batch, the group's own size is the one from before the surge.
    live_size = hold.surge.size if hold and hold.surge else live[1].desired
    return live_size != size
