"""The tasks that are the phases of a queue policy migration, through CloudFormation and SQS."""

from collections.abc import Mapping
from functools import partial

from prefect import task

from phasegate.blueprints.cfn.template import Template
from phasegate.tasks.launch import StackChange
from phasegate.tasks.queue_policies import handover, templates
from phasegate.tasks.queue_policies.checks import confirm_owners, new_owners
from phasegate.tasks.queue_policies.documents import matches, render
from phasegate.tasks.queue_policies.move import Move
from phasegate.tasks.queue_policies.ownership import PLACEHOLDER
from phasegate.tasks.queue_policies.safeguard import Safeguard
from phasegate.tasks.queue_policies.saved_policies import SavedPolicies
from phasegate.tasks.queue_policies.sqs import enforce
from phasegate.tasks.queue_policies.stack_policies import DeployedPolicies
from phasegate.tasks.queue_policies.strategy import Queues
from phasegate.tasks.queue_policies.updates import adoption, intermediate
from phasegate.tasks.stacks.desired import Desired
from phasegate.tasks.stacks.facts import Stack


@task(name="phasegate-phase-pin")
def pin(
    move: Move, old: DeployedPolicies, final: Desired | None, change_stack: StackChange
) -> Stack:
    """Give the old policies `DeletionPolicy: Retain`, and change nothing else."""
    names = move.migration.pin
    template = templates.pinned(_as_deployed(old, final), names)
    return change_stack(intermediate(old, template, final, dict.fromkeys(names, ("modify",))))


@task(name="phasegate-phase-release")
def release(move: Move, old: DeployedPolicies, final: Desired, change_stack: StackChange) -> Stack:
    """Drop the retained policies from the stack. Their queues keep the documents."""
    keeps: dict[str, Queues] = dict.fromkeys(sorted(move.migration.release), frozenset())
    return change_stack(_letting_go(move, old, final, keeps, ("retain",)))


@task(name="phasegate-phase-detach")
def detach(move: Move, old: DeployedPolicies, final: Desired, change_stack: StackChange) -> Stack:
    """Take the moving queues from their old policies. CloudFormation clears those queues."""
    allowed = ("retain", "delete", "modify")
    return change_stack(_letting_go(move, old, final, move.migration.detach, allowed))


@task(name="phasegate-phase-adopt")
def adopt(desired: Desired, change_stack: StackChange) -> Stack:
    """Deploy the new template. Each new policy writes over the document on its queues."""
    return change_stack(adoption(desired))


@task(name="phasegate-phase-read-back")
def read_back(guard: Safeguard, stack: Stack, *, last: bool) -> None:
    """Read each queue until it has its new policy, and clear those that have no owner left."""
    move, owners = guard.move, new_owners(guard, stack)
    for queue in sorted(owners.keys() & (move.repairs | guard.interrupted)):
        document = owners[queue].document
        text = render(document)
        if text and enforce(move.step, queue, text, partial(matches, document)):
            move.step.log.info(f"Repaired the policy of {queue}.")
    confirm_owners(move, owners, last=last)
    guard.clear(move.migration.cleared)


@task(name="phasegate-phase-unpin")
def unpin(desired: Desired, change_stack: StackChange) -> Stack:
    """Deploy the user's own template, without what phasegate had added to it."""
    return change_stack(desired)


@task(name="phasegate-phase-hand-over")
def hand_over(giver: SavedPolicies, heirs: handover.Heirs) -> None:
    """Make sure that each queue which moved to another stack has its new owner's policy."""
    handover.hand_over(giver, heirs)


def _letting_go(
    move: Move,
    old: DeployedPolicies,
    final: Desired,
    keeps: Mapping[str, Queues],
    actions: tuple[str, ...],
) -> Desired:
    """The update that leaves each policy with the queues that it `keeps`, by only these actions."""
    ids = {name: old.resources[name].physical_id for name in keeps}
    template = templates.letting_go(_as_deployed(old, final), keeps, ids, move.migration.released)
    allowed = dict.fromkeys(keeps, actions) | {PLACEHOLDER: ("add", "modify")}
    return intermediate(old, template, final, allowed)


def _as_deployed(old: DeployedPolicies, final: Desired | None) -> Template:
    return templates.respelled(old.template, final.template) if final else old.template
