"""What each update of a migration sends, and what its change set may hold."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial

from phasegate.blueprints.cfn.template import Template
from phasegate.blueprints.cfn.types import NESTED_STACK, QUEUE_INLINE_POLICY, QUEUE_POLICY
from phasegate.tasks.control.errors import Failure
from phasegate.tasks.queue_policies.ownership import PLACEHOLDER
from phasegate.tasks.queue_policies.stack_policies import DeployedPolicies
from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.stacks.desired import Desired
from phasegate.tasks.stacks.diff import Change

# The actions that a change set may show, by logical id.
Allowed = Mapping[str, Collection[str]]


def intermediate(
    old: DeployedPolicies, template: Template, final: Desired | None, allowed: Allowed
) -> Desired:
    """An update that changes only queue policies. Every parameter keeps its present value."""
    stack = old.stack
    return Desired(
        template,
        parameters=dict.fromkeys(stack.parameters),
        tags={},
        capabilities=tuple(sorted({*stack.capabilities, *old.step.spec.capabilities})),
        service_role=final.service_role if final else None,
        vet=partial(_only, allowed),
    )


def _only(allowed: Allowed, changes: list[Change]) -> list[Change]:
    for change in changes:
        if change.resource in allowed and change.action not in allowed[change.resource]:
            raise Failure(
                f"The change set would {change.action} {change.resource}, which could clear its "
                "queues, so it was not executed. Check the resource's DeletionPolicy in the stack."
            )
    # A nested stack is listed even if nothing in it changes. What does change is listed too.
    strays = [
        change.resource
        for change in changes
        if change.resource not in allowed
        and (change.type, change.action) != (NESTED_STACK, "modify")
    ]
    if strays:
        raise Failure(
            f"An update that should touch only queue policies would also change "
            f"{', '.join(strays)}, so it was not executed. An SSM value, a nested template or a "
            "Transform may have changed since the last deploy. Deploy once with the policies as "
            "they were, then move them."
        )
    return []


def adoption(desired: Desired) -> Desired:
    """The placeholder's removal is expected, and is not compared with the plan."""

    def vet(changes: list[Change]) -> list[Change]:
        return desired.vet([change for change in changes if change.resource != PLACEHOLDER])

    return replace(desired, vet=vet)


def with_deletion_guard(step: StepRun, desired: Desired) -> Desired:
    """Refuse a change set that deletes a policy which the stack's template did not show.

    That template was a stale read, so no migration was planned. A change set is never stale.
    """

    def vet(changes: list[Change]) -> list[Change]:
        deleted = {
            change.resource
            for change in changes
            if change.type in (QUEUE_POLICY, QUEUE_INLINE_POLICY) and change.action == "delete"
            if "." not in change.resource
        }
        if deleted and (stack := step.stack.look()):
            template = step.stack.template(stack)
            if not template.has_macros and (unseen := sorted(deleted - template.resources.keys())):
                raise Failure(
                    f"The update would delete {', '.join(unseen)}, which the stack's template did "
                    "not show, so it was not executed. The stack may have changed a moment ago. "
                    "Run this again in a minute."
                )
        return desired.vet(changes)

    return replace(desired, vet=vet)
