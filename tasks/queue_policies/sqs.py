"""Reading and writing the policies that queues really have."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from operator import not_

from phasegate.tasks.aws.client import Aws
from phasegate.tasks.aws.consistency import Lag
from phasegate.tasks.control.errors import AwsError, Failure, Stopped
from phasegate.tasks.control.waits import Pending
from phasegate.tasks.queue_policies.documents import same_policy
from phasegate.tasks.queue_policies.ownership import Target
from phasegate.tasks.run.step_run import StepRun

# One read may come from a server that is ahead of the others.
_AGREEING_READS = 3


def _aws(step: StepRun, queue: Target) -> Aws:
    same = queue.region == step.aws.region
    return step.aws if same else step.cloud.at(queue.region, step.spec.role_arn)


def read_policy(step: StepRun, queue: Target, attempts: int = 14) -> str | None:
    """A queue's policy. It is empty if the queue has none, and None if there is no such queue."""
    if not queue.exists:
        return None
    try:
        reply = replace(_aws(step, queue), attempts=attempts).call(
            "sqs", "get_queue_attributes", QueueUrl=queue.address, AttributeNames=["Policy"]
        )
    except AwsError as error:
        if "NonExistentQueue" in error.code or "QueueDoesNotExist" in error.code:
            return None
        raise
    return str(reply.get("Attributes", {}).get("Policy") or "")


def write_policy(step: StepRun, queue: Target, text: str) -> None:
    _aws(step, queue).call(
        "sqs", "set_queue_attributes", QueueUrl=queue.address, Attributes={"Policy": text}
    )


def enforce(step: StepRun, queue: Target, text: str, check: Callable[[str], bool]) -> bool:
    """Write a policy, even if the queue reads as passing `check`, since that read may be stale.

    Returns whether the read showed that the write was needed.
    """
    live = read_policy(step, queue)
    if live is None:
        return False
    needed = not check(live)
    try:
        write_policy(step, queue, text)
    except AwsError:
        if needed:
            raise
    return needed


def clear(step: StepRun, queues: Collection[Target]) -> None:
    for queue in sorted(queues):
        if enforce(step, queue, "", not_):
            step.log.info(f"Cleared the policy of {queue}, which has no owner any more.")
    confirm(step, dict.fromkeys(sorted(queues), not_))


def confirm(
    step: StepRun, checks: Mapping[Target, Callable[[str], bool]], *, last: bool = True
) -> None:
    """Read until each queue passes its check. The `last` check takes several reads in a row."""
    passes, needed = dict.fromkeys(checks, 0), _AGREEING_READS if last else 1

    def look() -> Pending | None:
        wrong = []
        for queue in [queue for queue, count in passes.items() if count < needed]:
            live = read_policy(step, queue)
            if live is None or checks[queue](live):
                passes[queue] += 1
            else:
                passes[queue] = 0
                wrong.append(f"{queue} has {'another' if live else 'no'} policy")
        if wrong:
            return Pending(", ".join(wrong), within=2.0)
        done = all(count >= needed for count in passes.values())
        return None if done else Pending("reading once more", within=0.05)

    step.wait("the queues' policies to read as intended", look, timeout=Lag.QUEUE_POLICY)


def put_back(
    step: StepRun, queue: Target, saved: str | None, *, only_if_bare: bool, exposed: bool = False
) -> str:
    """Give a queue its saved policy, and say in words how that left it.

    It never clears a queue, and never raises. A "bare" queue is one with no policy. One that is
    `exposed` to a gap may be bare although it still reads as before.
    """
    subject = f"Queue {queue.name}"
    live: str | None = ""
    state = "could not be read"
    try:
        try:
            live = read_policy(step, queue)
            state = "has a changed policy" if live else "HAS NO POLICY"
        except AwsError:
            # It may well have its new policy, and nothing says that it has lost one.
            if only_if_bare and not exposed:
                return f"{subject} could not be read, and was left as it is."
        if live is None:
            return f"{subject} no longer exists."
        if saved is None:
            if live:
                state = "has a policy"
            return f"{subject} {state}. Its earlier one held a secret, so it was not stored."
        if same_policy(saved, live):
            if saved and (exposed or not only_if_bare):
                # The read may be older than a clear that is still on its way.
                with suppress(AwsError):
                    write_policy(step, queue, saved)
            return (
                f"{subject} has its earlier policy."
                if saved
                else f"{subject} has no policy, as before."
            )
        if not saved or (live and only_if_bare):
            return f"{subject} has its new policy."
        write_policy(step, queue, saved)
    except (Failure, Stopped) as error:
        return (
            f"{subject} {state}, and its earlier one could not be put back: {error}. "
            f"It is saved in the journal of the run {step.journal.run_id}."
        )
    return f"{subject} has its earlier policy, which phasegate put back."
