"""Protecting the queues that a kill has left in the middle of a migration."""

from phasegate.tasks.control.errors import Failure
from phasegate.tasks.queue_policies.ownership import Target
from phasegate.tasks.queue_policies.saved_policies import SavedPolicies, all_saved
from phasegate.tasks.queue_policies.sqs import put_back, read_policy
from phasegate.tasks.queue_policies.watch import Watch
from phasegate.tasks.run.mode import Direction
from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.stacks.desired import Desired
from phasegate.tasks.stacks.facts import Stack
from phasegate.tasks.stacks.settlement import settle


def protect_bare_queues(step: StepRun) -> None:
    """Give its saved policy back to each queue that an unfinished migration has left with none."""
    saved = SavedPolicies(step)
    passed_on = {queue: saved.before_run.get(queue, "") for queue in saved.passed_on}
    at_risk = passed_on | saved.before_migration
    if not at_risk:
        return
    stack = step.stack.reader.describe(step.stack.name)
    if stack and stack.busy:
        return  # The update in flight is about to write. Its step picks it up.
    detached = _detached(saved)
    for queue, policy in at_risk.items():
        if policy != "" and read_policy(step, queue) == "":
            state = put_back(step, queue, policy, only_if_bare=True)
            step.log.warn(f"An unfinished migration had left {queue} with no policy. {state}")
        elif policy and queue in detached:
            step.log.info(put_back(step, queue, policy, only_if_bare=True, exposed=True))


def _detached(saved: SavedPolicies) -> set[Target]:
    """The queues that wait for another step to attach a policy. Their clear may not show yet."""
    step = saved.step
    if step.spec.queue_policies != "detach-attach":
        return set()
    others = (one for one in all_saved(step.peers) if one.step.name != step.name)
    begun = {queue for one in others for queue in one.before_run}
    return {
        saved.queue(url) for url, may_clear in saved.notes.passed_on.items() if may_clear
    } - begun


def settle_under_watch(step: StepRun, desired: Desired) -> Stack | None:
    """The stack at rest. An update that a kill interrupted is watched like any other."""
    policies = SavedPolicies(step).before_migration
    if not policies:
        return settle(step, desired)
    gapless = step.direction is Direction.BACK or step.spec.queue_policies == "handover"
    watch = Watch(step, policies, () if gapless else policies, {})
    try:
        with watch.running():
            stack = settle(step, desired)
    except Failure as error:
        states = [
            put_back(step, one, policies[one], only_if_bare=False) for one in sorted(policies)
        ]
        raise Failure(" ".join([*states, str(error)])) from None
    for queue in watch.surprises:
        step.log.warn(f"Queue {queue.name} had no policy while the interrupted update went on.")
    protect_bare_queues(step)
    return stack
