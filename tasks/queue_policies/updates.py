"""What each update of a migration sends, and what its change set may hold."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial

from phasegate.blueprints.cfn.template import Template
from phasegate.tasks.queue_policies.ownership import INLINE_POLICY, PLACEHOLDER, QUEUE_POLICY
from phasegate.tasks.queue_policies.stack_policies import Deployed
from phasegate.tasks.run.step_run import Work
from phasegate.tasks.runtime.errors import Failure
from phasegate.tasks.stacks.desired import Desired
from phasegate.tasks.stacks.diff import Change
from phasegate.tasks.stacks.facts import NESTED_STACK

# The actions that a change set may show, by logical id.
Allowed = Mapping[str, Collection[str]]


def intermediate(
    old: Deployed, template: Template, final: Desired | None, allowed: Allowed
) -> Desired:
    """The stack as it stands, NoEcho values included, but for its queue policies."""
    stack = old.stack
    return Desired(
        template,
        parameters=dict.fromkeys(stack.parameters),
        tags={},
        capabilities=tuple(sorted({*stack.capabilities, *old.work.step.capabilities})),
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
    def vet(changes: list[Change]) -> list[Change]:
        return desired.vet([change for change in changes if change.resource != PLACEHOLDER])

    return replace(desired, vet=vet)


def foreseen(work: Work, desired: Desired) -> Desired:
    """A change set is never stale. It must not delete a policy that the template read lacks."""

    def vet(changes: list[Change]) -> list[Change]:
        deleted = {
            change.resource
            for change in changes
            if change.type in (QUEUE_POLICY, INLINE_POLICY) and change.action == "delete"
            if "." not in change.resource
        }
        if deleted and (stack := work.look()):
            template = work.stacks.template(stack)
            if not template.has_macros and (unseen := sorted(deleted - template.resources.keys())):
                raise Failure(
                    f"The update would delete {', '.join(unseen)}, which the stack's template did "
                    "not show, so it was not executed. The stack may have changed a moment ago. "
                    "Run this again in a minute."
                )
        return desired.vet(changes)

    return replace(desired, vet=vet)
