"""Finishing the moves of queues from one step to another, which only the end of a run can do."""

from collections.abc import Mapping
from functools import partial

from phasegate.tasks.control.errors import Failure
from phasegate.tasks.control.waits import tidying_up
from phasegate.tasks.queue_policies.documents import matches, render, same_policy
from phasegate.tasks.queue_policies.ownership import Policy, Target, targets_of
from phasegate.tasks.queue_policies.ownership_index import OwnershipIndex, unclaimed
from phasegate.tasks.queue_policies.recovery import protect_bare_queues
from phasegate.tasks.queue_policies.saved_policies import SavedPolicies, originals
from phasegate.tasks.queue_policies.sqs import clear, confirm, enforce, put_back
from phasegate.tasks.queue_policies.stack_policies import DeployedPolicies
from phasegate.tasks.run.mode import Direction
from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.stacks.settlement import settle


def leave_unfinished(giver: SavedPolicies) -> None:
    """A step did not become ready, so a queue that was passed on may never have been taken."""
    with tidying_up():
        protect_bare_queues(giver.step)
    for queue in giver.passed_on:
        giver.step.log.warn(f"The move of {queue} to another step may not be finished.")


class Heirs:
    """The queue policies that the run's stacks have ended with."""

    def __init__(self, steps: Mapping[str, StepRun]) -> None:
        index = OwnershipIndex(steps)
        planned = list(index.heirs())
        deployed = [
            (step, policy)
            for step in dict.fromkeys(step for step, _ in planned)
            if (stack := settle(step))
            for policy in DeployedPolicies(index, step, stack).queue_policies.values()
        ]
        self._policies = [policy for _, policy in deployed]
        self._planned_queues = targets_of(policy for _, policy in planned)
        self._any_unsure = any(policy.unsure and step.record.changed for step, policy in deployed)

    def of(self, queue: Target) -> list[Policy]:
        return [policy for policy in self._policies if queue in policy.targets]

    def may_want(self, queue: Target) -> bool:
        """Whatever a read says, such a queue is never cleared."""
        return self._any_unsure or queue in self._planned_queues


def hand_over(giver: SavedPolicies, heirs: Heirs) -> None:
    """Leave each queue that a step passed on with the policy that it should end with."""
    step = giver.step
    for url, was_safe_to_clear in giver.notes.passed_on.items():
        queue = giver.queue(url)
        original = originals(step.peers).get(queue, "")
        may_clear = was_safe_to_clear and not heirs.may_want(queue)
        try:
            _hand_over_one(step, queue, heirs.of(queue), original, may_clear)
        except Failure as error:
            state = put_back(step, queue, original, only_if_bare=True)
            raise Failure(f"{state} {error}") from None
    giver.notes.passed_on, giver.notes.bare_since = {}, {}
    giver.save()


def _hand_over_one(
    step: StepRun, queue: Target, heirs: list[Policy], original: str | None, may_clear: bool
) -> None:
    """The old owner's last update may have written over the new owner's first."""
    going_back = step.direction is Direction.BACK
    if going_back and original and all(matches(heir.document, original) for heir in heirs):
        check, text = partial(same_policy, original), original
    elif heirs:
        check, text = partial(matches, heirs[0].document), render(heirs[0].document) or ""
    elif may_clear and not (going_back and original is None):
        clear(step, unclaimed(step, [queue], {queue: original}))
        return
    else:
        step.log.warn(
            f"Whether anything now owns the policy of {queue} cannot be seen, so it was left in "
            "place. If it should have none, clear it yourself."
        )
        return
    if text and enforce(step, queue, text, check):
        step.log.info(f"Gave {queue} the policy that it should end with.")
    confirm(step, {queue: check})
