"""What only the whole run can settle: queues left by a kill, or passed from step to step."""

from functools import partial

from phasegate.tasks.queue_policies.documents import matches, render, same_policy
from phasegate.tasks.queue_policies.notes import Ledger, ledgers, originals
from phasegate.tasks.queue_policies.ownership import Policy, Target, targets_of
from phasegate.tasks.queue_policies.ownership_index import Survey
from phasegate.tasks.queue_policies.sqs import Watch, clear, confirm, enforce, put_back, read_policy
from phasegate.tasks.queue_policies.stack_policies import Deployed
from phasegate.tasks.run.run import Run
from phasegate.tasks.run.step_run import Work
from phasegate.tasks.runtime.errors import Failure
from phasegate.tasks.runtime.waits import tidying_up
from phasegate.tasks.stacks.desired import Desired
from phasegate.tasks.stacks.facts import Stack
from phasegate.tasks.stacks.settle import settle


def protect(work: Work) -> None:
    """Give its saved policy back to each queue that an unfinished migration has left bare."""
    ledger = Ledger.of(work)
    first = ledger.policies(ledger.original)
    passed_on = {queue: first.get(queue, "") for queue in map(ledger.queue, ledger.passed_on)}
    at_risk = passed_on | ledger.policies(ledger.saved)
    stack = work.stacks.describe(work.step.stack) if at_risk else None
    if stack and stack.busy:
        return  # The update in flight is about to write. Its step picks it up.
    detached = _detached(ledger)
    for queue, saved in at_risk.items():
        if saved != "" and read_policy(work, queue) == "":
            state = put_back(work, queue, saved, only_if_bare=True)
            work.warn(f"An unfinished migration had left {queue} with no policy. {state}")
        elif saved and queue in detached:
            work.note(put_back(work, queue, saved, only_if_bare=True, exposed=True))


def _detached(ledger: Ledger) -> set[Target]:
    """The queues that wait for another step to attach a policy. Their clear may not show yet."""
    if ledger.work.step.queue_policies != "detach-attach":
        return set()
    others = (one for one in ledgers(ledger.work.run) if one.work.name != ledger.work.name)
    begun = {one.queue(url) for one in others for url in one.original}
    return {ledger.queue(url) for url, seen in ledger.passed_on.items() if seen} - begun


def pick_up(work: Work, desired: Desired) -> Stack | None:
    """The stack at rest. An update that a kill interrupted is watched like any other."""
    ledger = Ledger.of(work)
    saved = ledger.policies(ledger.saved)
    if not saved:
        return settle(work, desired)
    gapless = work.run.restoring or work.step.queue_policies == "handover"
    watch = Watch(work, saved, () if gapless else saved, {})
    try:
        with watch.running():
            stack = settle(work, desired)
    except Failure as error:
        states = (
            put_back(work, queue, saved[queue], only_if_bare=False) for queue in sorted(saved)
        )
        raise Failure(" ".join([*states, str(error)])) from None
    for queue in watch.surprises:
        work.warn(f"Queue {queue.name} had no policy while the interrupted update went on.")
    protect(work)
    return stack


def conclude(run: Run) -> None:
    waiting = [ledger for ledger in ledgers(run) if ledger.passed_on]
    if not waiting:
        return
    if not all(work.ready.is_set() for work in run.works.values()):
        for ledger in waiting:
            with tidying_up():
                protect(ledger.work)
            for queue in map(ledger.queue, ledger.passed_on):
                ledger.work.warn(f"The move of {queue} to another step may not be finished.")
        return
    survey = Survey(run, run.plan)
    planned = list(survey.heirs())
    # Whatever a read says, these are never cleared.
    wanted = targets_of(policy for _, policy in planned)
    owners = [
        (work, policy)
        for work in dict.fromkeys(work for work, _ in planned)
        if (stack := settle(work))
        for policy in Deployed(survey, work, stack).queue_policies.values()
    ]
    unsure = any(policy.unsure and work.record.changed for work, policy in owners)
    for ledger in waiting:
        for url, seen in ledger.passed_on.items():
            queue = ledger.queue(url)
            may_clear = seen and not unsure and queue not in wanted
            heirs = [policy for _, policy in owners if queue in policy.targets]
            original = originals(run).get(queue, "")
            try:
                _hand_over(ledger.work, queue, heirs, original, may_clear)
            except Failure as error:
                state = put_back(ledger.work, queue, original, only_if_bare=True)
                raise Failure(f"{state} {error}") from None
        ledger.passed_on, ledger.bare_since = {}, {}
        ledger.save()


def _hand_over(
    work: Work, queue: Target, heirs: list[Policy], original: str | None, may_clear: bool
) -> None:
    """The old owner's last update may have written over the new owner's first."""
    restoring = work.run.restoring
    if restoring and original and all(matches(heir.document, original) for heir in heirs):
        check, text = partial(same_policy, original), original
    elif heirs:
        check, text = partial(matches, heirs[0].document), render(heirs[0].document) or ""
    elif may_clear and not (restoring and original is None):
        clear(work, [queue])
        return
    else:
        work.warn(
            f"Whether anything now owns the policy of {queue} cannot be seen, so it was left in "
            "place. If it should have none, clear it yourself."
        )
        return
    if text and enforce(work, queue, text, check):
        work.note(f"Gave {queue} the policy that it should end with.")
    confirm(work, {queue: check})
