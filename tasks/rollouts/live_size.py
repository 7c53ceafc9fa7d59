"""Keeping a stack update from setting a group back to the size in its template."""

import copy
from dataclasses import replace

from phasegate.blueprints.cfn.update_policy import declared
from phasegate.tasks.rollouts.notes import notes_of
from phasegate.tasks.rollouts.targets import Subject, find, subjects
from phasegate.tasks.run.step_run import Work
from phasegate.tasks.stacks.desired import Desired, deployed_evaluator, may_be_unchanged
from phasegate.tasks.stacks.facts import Stack

# In a group's Metadata: the DesiredCapacity that was left out of its properties.
OMITTED = "PhasegateOmittedDesiredCapacity"


def keep_live_sizes(work: Work, desired: Desired) -> Desired:
    """Leave out a DesiredCapacity that nobody edited, once the group has scaled away from it.

    CloudFormation would send it again with any change to the group, and 18 instances become 2.
    """
    fixed = [s for s in subjects(work, desired) if s.rollout and s.declared.desired is not None]
    stack = work.look() if fixed else None
    if not (stack and stack.deployed):
        return desired
    if (
        may_be_unchanged(desired, stack)
        and work.stacks.template(stack).text == desired.template.text
    ):
        return desired
    scaled = [
        one
        for one in fixed
        if one.name in desired.template.resources and _would_be_reset(work, stack, one)
    ]
    if not scaled:
        return desired
    data = copy.deepcopy(desired.template.data)
    for subject in scaled:
        # Copied one by one, since groups can share a section through a YAML anchor.
        group = data["Resources"][subject.name] = copy.deepcopy(data["Resources"][subject.name])
        del group["Properties"]["DesiredCapacity"]
        group["Metadata"] = (group.get("Metadata") or {}) | {OMITTED: str(subject.declared.desired)}
    return replace(desired, template=desired.template.rewritten(data))


def omitted_size(desired: Desired, name: str) -> str | None:
    metadata = desired.template.resources.get(name, {}).get("Metadata")
    return metadata.get(OMITTED) if isinstance(metadata, dict) else None


def _would_be_reset(work: Work, stack: Stack, subject: Subject) -> bool:
    deployed, size = work.stacks.template(stack), subject.declared.desired
    metadata = deployed.resources.get(subject.name, {}).get("Metadata")
    if isinstance(metadata, dict) and OMITTED in metadata:
        return str(metadata[OMITTED]) == str(size)
    if declared(deployed, deployed_evaluator(deployed, stack), subject.name).desired != size:
        return False
    live = find(work, subject.name)
    if live is None:
        return False
    entry = notes_of(work.record).groups.get(subject.name)
    return (entry.surge.size if entry and entry.surge else live[1].desired) != size
