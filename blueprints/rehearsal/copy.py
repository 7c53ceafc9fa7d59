"""The throwaway copy of a blueprint: its names, its tags and its place."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

from phasegate.blueprints.arns import account_in
from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.blueprints.language.model import Step
from phasegate.blueprints.language.stack_names import with_stack_names
from phasegate.blueprints.language.values import Late
from phasegate.blueprints.rehearsal.model import Rehearsal
from phasegate.runtime import chance

COPY_TAG = "phasegate:rehearsal"
ORIGIN_TAG = "phasegate:rehearsal-of"
# In an IAM policy, this stands for the id of every copy.
ANY_COPY = "??????"
# The suffix is short because templates build names from the stack's name, and a load balancer's
# name has at most 32 characters.
_SUFFIX = re.compile(r"-dr-([0-9a-f]{6})$")
_LONGEST_STEM = 128 - len("-dr-") - len(ANY_COPY)


@dataclass(frozen=True)
class Mark:
    """Says that a stack is one step of one copy of a blueprint."""

    blueprint: str
    copy: str
    step: str

    @property
    def tags(self) -> dict[str, str]:
        return {COPY_TAG: self.copy, ORIGIN_TAG: f"{self.blueprint}/{self.step}"}

    @classmethod
    def read(cls, stack: str, tags: Mapping[str, str]) -> Self | None:
        """The mark of a stack whose name and tags both say that it is a copy.

        Tags alone are no proof: nested stacks inherit them, and a person can paste them.
        """
        copy = copy_id_in(stack)
        blueprint, _, step = tags.get(ORIGIN_TAG, "").partition("/")
        if copy and step and tags.get(COPY_TAG) == copy:
            return cls(blueprint, copy, step)
        return None


def new_copy_id() -> str:
    return chance.token_hex(3)


def copy_id_in(stack: str) -> str | None:
    found = _SUFFIX.search(stack)
    return found[1] if found else None


def make_copy(blueprint: Blueprint, copy: str) -> Blueprint:
    """The same steps under other names, in the rehearsal's place, with no approvals."""
    rehearsal = blueprint.rehearsal or Rehearsal()
    names = _stack_names(blueprint, copy, rehearsal)
    copy_names = {step.stack: names[name] for name, step in blueprint.steps.items() if step.stack}
    steps = {}
    for name, step in blueprint.steps.items():
        changes = {
            "stack": names.get(name, ""),
            "tags": step.tags | Mark(blueprint.name, copy, name).tags,
            "protect": False,
            # A template that imports by stack name must find the copy, not the original.
            "parameters": {
                key: copy_names.get(value, value) if type(value) is str else value
                for key, value in step.parameters.items()
            },
            "after": sorted(blueprint.needs(name)),
            "ready": [entry for entry in step.ready if not entry.approval],
        }
        renamed = step.model_copy(update=changes | _place(step, rehearsal))
        steps[name] = with_stack_names(renamed, names)
    return replace(
        blueprint,
        steps=steps,
        on_failure="stop",
        # The rehearsal's own role names the account, which is rightly not the environment's.
        account=None if rehearsal.role_arn else blueprint.account,
        # A skipped step names a stack of the original.
        skipped={},
        naming={name: one for name, one in blueprint.naming.items() if name in steps},
    )


def _stack_names(blueprint: Blueprint, copy: str, rehearsal: Rehearsal) -> dict[str, str]:
    names: dict[str, str] = {}
    taken = set()
    for index, (name, step) in enumerate(blueprint.steps.items()):
        if step.stack:
            stem = step.stack[:_LONGEST_STEM]
            place = rehearsal.region or step.region, account_in(rehearsal.role_arn or step.role_arn)
            # Stacks of one name in several regions would collide in the rehearsal's one region.
            if (stem, place) in taken:
                stem = f"{stem[: _LONGEST_STEM - 6]}-{index}"
            taken.add((stem, place))
            names[name] = f"{stem}-dr-{copy}"
    return names


def _place(step: Step, rehearsal: Rehearsal) -> dict[str, str | None]:
    place = {
        "region": rehearsal.region or step.region,
        "role_arn": rehearsal.role_arn or step.role_arn,
    }
    if (place["region"], place["role_arn"]) != (step.region, step.role_arn):
        place["template_bucket"] = None
    # A role cannot be passed to CloudFormation in another account.
    fixed_role = step.service_role and not isinstance(step.service_role, Late)
    if fixed_role and account_in(rehearsal.role_arn) not in ("", account_in(step.service_role)):
        place["service_role"] = None
    return place


def skipped_approvals(blueprint: Blueprint) -> list[tuple[str, str]]:
    """The step and the question of each approval that a copy does not ask for.

    Those between batches count too: a copy is only ever created, so it rolls no batches.
    """
    return [
        (name, str(entry.approval.message))
        for name, step in blueprint.steps.items()
        for entry in step.gates
        if entry.approval
    ]
