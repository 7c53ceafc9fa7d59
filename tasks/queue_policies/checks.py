"""What is checked between the phases of a migration."""

from collections.abc import Callable
from functools import partial

from phasegate.tasks.aws.consistency import Expectation, Lag, read_until
from phasegate.tasks.control.errors import AwsError, Failure
from phasegate.tasks.queue_policies.documents import matches, same_policy
from phasegate.tasks.queue_policies.move import Move
from phasegate.tasks.queue_policies.ownership import Policy, Target, targets_of
from phasegate.tasks.queue_policies.ownership_index import OwnershipIndex
from phasegate.tasks.queue_policies.safeguard import Safeguard
from phasegate.tasks.queue_policies.saved_policies import originals
from phasegate.tasks.queue_policies.sqs import confirm, enforce
from phasegate.tasks.queue_policies.stack_policies import DeployedPolicies
from phasegate.tasks.run.mode import Direction
from phasegate.tasks.stacks.events import events_of
from phasegate.tasks.stacks.facts import Stack, StackEvent


def keep_what_heirs_wrote(guard: Safeguard) -> None:
    """A pin may write the old document again, over that of a new owner which went first."""
    step, saved = guard.move.step, guard.saved.before_migration
    guard.keep_what_outsiders_wrote()
    if step.direction is Direction.BACK:
        return
    before_run = originals(step.peers)
    for queue in sorted(guard.move.migration.passed_on):
        text, original = saved.get(queue), before_run.get(queue)
        if text and original and not same_policy(original, text):
            enforce(step, queue, text, partial(same_policy, text))


def check_retain_held(move: Move, stack: Stack) -> None:
    """A cleared policy can take a minute to show on its queue. The stack's events tell at once."""
    step, operation = move.step, move.step.record.operation
    if operation is None:
        return

    def read() -> list[StackEvent]:
        return events_of(
            operation.token, step.stack.reader.events(stack.id, since=operation.started)
        )

    def lack_the_end(events: list[StackEvent]) -> str:
        return "" if events and events[-1].ends_operation else "they do not show its end yet"

    try:
        what, complete = "the events of the release", Expectation(lack_the_end)
        events = read_until(step.wait, what, read, [complete], timeout=Lag.QUEUE_POLICY)
    except AwsError as error:
        step.log.warn(f"The stack's events could not confirm that Retain held. {error}")
        return
    deleted = {event.logical_id for event in events if event.status == "DELETE_COMPLETE"}
    if names := sorted(deleted & move.migration.release):
        raise Failure(f"CloudFormation deleted {', '.join(names)} in spite of Retain.")


def new_owners(guard: Safeguard, stack: Stack) -> dict[Target, Policy]:
    """The stack's policies, as deployed now, for the queues that the migration concerns."""
    move, step = guard.move, guard.move.step
    side = DeployedPolicies(OwnershipIndex(step.peers), step, stack)
    adopted = targets_of(one for one in side.policies.values() if one.name in move.migration.adopt)
    # A queue that was to be passed on may have its heir's policy until the run ends.
    passed_on = set(guard.saved.passed_on) - move.repairs
    concerned = adopted | (guard.saved.before_migration.keys() - passed_on)
    return {
        queue: policy
        for policy in side.queue_policies.values()
        for queue in sorted(policy.targets & concerned)
    }


def confirm_owners(move: Move, owners: dict[Target, Policy], *, last: bool) -> None:
    """Read each queue until it has its owner's document."""
    checks: dict[Target, Callable[[str], bool]] = {
        queue: partial(matches, policy.document) for queue, policy in owners.items()
    }
    confirm(move.step, checks, last=last)
