"""Keeping a way back from undoing a MinSize that someone else has raised.

CloudFormation sends every size again with any change to a group. Going back is meant to undo the
run, and nothing else.
"""

import copy
from dataclasses import replace

from phasegate.blueprints.cfn.data import dig
from phasegate.blueprints.cfn.template import Template
from phasegate.tasks.aws.consistency import Expectation, Lag, read_until
from phasegate.tasks.rollouts.facts import Group
from phasegate.tasks.rollouts.group_specs import GroupSpec, group_specs
from phasegate.tasks.rollouts.live_groups import find_group
from phasegate.tasks.rollouts.live_size import deployed_group, own_copy
from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.stacks.desired import Desired
from phasegate.tasks.stacks.facts import Stack

# In a group's Metadata: the template's own MinSize and MaxSize, which live ones have replaced.
_REPLACED = "PhasegateReplacedLimits"
_LIMITS = ("MinSize", "MaxSize")


def keep_raised_minimums(step: StepRun, earlier: Desired) -> Desired:
    # CloudFormation raises MinSize itself during a roll, so only phasegate's own groups are judged.
    specs = [one for one in group_specs(step, earlier) if one.rollout and not one.owner.policy]
    stack = step.stack.look() if specs else None
    if not (stack and stack.deployed):
        return earlier
    for spec in specs:
        if group := _group_with_raised_minimum(step, stack, spec):
            step.log.warn_once(
                f"Someone has raised the MinSize of {spec.name} to {group.minimum}. It is kept, "
                f"until the next deploy sets the template's {spec.declared.minimum} again."
            )
            earlier = replace(earlier, template=_with_limits(earlier.template, spec, group))
    return earlier


def _group_with_raised_minimum(step: StepRun, stack: Stack, spec: GroupSpec) -> Group | None:
    deployed, own = step.stack.template(stack), spec.declared.minimum
    if own is None or spec.name not in deployed.resources:
        return None
    declared = deployed_group(deployed, stack, spec.name)
    # A MinSize that the run itself has edited is the run's to undo.
    was_kept = dig(deployed.resources, spec.name, "Metadata", _REPLACED) is not None
    live = find_group(step, spec.name) if was_kept or declared.minimum == own else None
    if live is None or declared.policy or live[1].minimum <= own:
        return None

    def is_raised(group: Group) -> str:
        # A stale read may still show the MinSize of a batch.
        return "its MinSize is above the template's" if group.minimum > own else ""

    timeout = step.spec.timeout.total_seconds()
    expected = [Expectation(is_raised, Lag.GROUP)]
    group = read_until(step.wait, spec.name, live[0].look, expected, timeout=timeout)
    return group if is_raised(group) else None


def _with_limits(template: Template, spec: GroupSpec, live: Group) -> Template:
    data = copy.deepcopy(template.data)
    group = own_copy(data, spec.name)
    properties = group["Properties"]
    own = {key: properties[key] for key in _LIMITS if key in properties}
    group["Metadata"] = {_REPLACED: own} | (group.get("Metadata") or {})
    properties["MinSize"] = str(live.minimum)
    if (spec.declared.maximum or 0) < live.desired:
        properties["MaxSize"] = str(live.maximum)
    return template.rewritten(data)
