"""Reading, writing and watching the policies that queues really have."""

import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from operator import not_

from phasegate.tasks.aws.client import Aws
from phasegate.tasks.queue_policies.documents import same_policy
from phasegate.tasks.queue_policies.ownership import Target
from phasegate.tasks.run.step_run import Work
from phasegate.tasks.runtime.errors import AwsError, Failure, Stopped
from phasegate.tasks.runtime.waits import Pending, start_thread

# SQS may take 60 seconds to show a change everywhere.
PROPAGATION_SECONDS = 75.0
# One read may come from a server that is ahead of the others.
_AGREEING_READS = 3
_WATCH_SECONDS = 1.0
_MEASURE_SECONDS = 0.1


def _aws(work: Work, queue: Target) -> Aws:
    same = queue.region == work.aws.region
    return work.aws if same else work.run.cloud.at(queue.region, work.step.role_arn)


def read_policy(work: Work, queue: Target, attempts: int = 14) -> str | None:
    """Empty if the queue has none, and None if there is no such queue."""
    if not queue.exists:
        return None
    try:
        reply = replace(_aws(work, queue), attempts=attempts).call(
            "sqs", "get_queue_attributes", QueueUrl=queue.address, AttributeNames=["Policy"]
        )
    except AwsError as error:
        if "NonExistentQueue" in error.code or "QueueDoesNotExist" in error.code:
            return None
        raise
    return str(reply.get("Attributes", {}).get("Policy") or "")


def write_policy(work: Work, queue: Target, text: str) -> None:
    _aws(work, queue).call(
        "sqs", "set_queue_attributes", QueueUrl=queue.address, Attributes={"Policy": text}
    )


def enforce(work: Work, queue: Target, text: str, check: Callable[[str], bool]) -> bool:
    """Write it even if the queue reads as passing `check`, since that read may be stale.

    Returns whether the read showed a need to.
    """
    live = read_policy(work, queue)
    if live is None:
        return False
    needed = not check(live)
    try:
        write_policy(work, queue, text)
    except AwsError:
        if needed:
            raise
    return needed


def clear(work: Work, queues: Collection[Target]) -> None:
    for queue in sorted(queues):
        if enforce(work, queue, "", not_):
            work.note(f"Cleared the policy of {queue}, which has no owner any more.")
    confirm(work, dict.fromkeys(queues, not_))


def confirm(
    work: Work, checks: Mapping[Target, Callable[[str], bool]], *, last: bool = True
) -> None:
    """Read until each queue passes its check: several times running, if this is the `last`."""
    passes, needed = dict.fromkeys(checks, 0), _AGREEING_READS if last else 1

    def look() -> Pending | None:
        wrong = []
        for queue in [queue for queue, count in passes.items() if count < needed]:
            live = read_policy(work, queue)
            if live is None or checks[queue](live):
                passes[queue] += 1
            else:
                passes[queue] = 0
                wrong.append(f"{queue} has {'another' if live else 'no'} policy")
        if wrong:
            return Pending(", ".join(wrong), within=2.0)
        done = all(count >= needed for count in passes.values())
        return None if done else Pending("reading once more", within=0.05)

    work.wait("the queues' policies to read as intended", look, timeout=PROPAGATION_SECONDS)


def put_back(
    work: Work, queue: Target, saved: str | None, *, only_if_bare: bool, exposed: bool = False
) -> str:
    """Returns the queue's state, in words. It never clears a queue, and never raises.

    A queue that is `exposed` to a gap may be bare although it still reads as before.
    """
    subject = f"Queue {queue.name}"
    live: str | None = ""
    state = "could not be read"
    try:
        with suppress(AwsError):
            live = read_policy(work, queue)
            state = "has a changed policy" if live else "HAS NO POLICY"
        if live is None:
            return f"{subject} no longer exists."
        if saved is None:
            state = "has a policy" if live else state
            return f"{subject} {state}. Its earlier one held a secret, so it was not stored."
        if same_policy(saved, live):
            if saved and (exposed or not only_if_bare):
                # The read may be older than a clear that is still on its way.
                with suppress(AwsError):
                    write_policy(work, queue, saved)
            return (
                f"{subject} has its earlier policy."
                if saved
                else f"{subject} has no policy, as before."
            )
        if not saved or (live and only_if_bare):
            return f"{subject} has its new policy."
        write_policy(work, queue, saved)
    except (Failure, Stopped) as error:
        return (
            f"{subject} {state}, and its earlier one could not be put back: {error}. "
            f"It is saved in the journal of the run {work.run.record.id}."
        )
    return f"{subject} has its earlier policy, which phasegate put back."


class Watch:
    """Reads the queues while the stack changes. A gap that nobody chose is closed at once."""

    def __init__(
        self,
        work: Work,
        saved: Mapping[Target, str | None],
        exposed: Collection[Target],
        bare_since: Mapping[Target, float],
    ) -> None:
        self._work, self._exposed = work, exposed
        self._saved = {queue: text for queue, text in saved.items() if text != ""}
        self._turn = threading.Lock()
        self._looked_at = time.monotonic()
        self._last_seen = dict.fromkeys(self._saved, time.time()) | dict(bare_since)
        self.bare = set(bare_since)
        # For each queue, the seconds between the reads that found a policy either side of a gap.
        self.gaps: dict[Target, float] = {}
        self.longest_blink = 0.0
        self.surprises: list[Target] = []

    @property
    def bare_since(self) -> dict[Target, float]:
        return {queue: self._last_seen[queue] for queue in self.bare}

    @contextmanager
    def running(self) -> Iterator[None]:
        over = threading.Event()

        def keep_looking() -> None:
            pause = _MEASURE_SECONDS if self._exposed else _WATCH_SECONDS
            while not over.wait(self._looked_at + pause - time.monotonic()):
                if time.monotonic() >= self._looked_at + pause:
                    self.look()

        thread = start_thread(f"{self._work.name}: queue policies", keep_looking)
        try:
            yield
        finally:
            over.set()
            thread.join()

    def forget(self, queues: Collection[Target]) -> None:
        with self._turn:
            self._saved = {one: text for one, text in self._saved.items() if one not in queues}

    def look(self) -> None:
        with self._turn:
            for queue in self._saved:
                # A read that fails proves nothing. The read-back at the end has to succeed.
                with suppress(Failure, Stopped):
                    self._look_at(queue)
            self._looked_at = time.monotonic()

    def _look_at(self, queue: Target) -> None:
        live, now = read_policy(self._work, queue, attempts=2), time.time()
        if live == "":
            self.bare.add(queue)
            if queue not in self._exposed:
                if queue not in self.surprises:
                    self.surprises.append(queue)
                if saved := self._saved[queue]:
                    write_policy(self._work, queue, saved)
            return
        elapsed, self._last_seen[queue] = now - self._last_seen[queue], now
        if queue in self.bare:
            self.bare.remove(queue)
            self.gaps[queue] = self.gaps.get(queue, 0.0) + elapsed
        else:
            self.longest_blink = max(self.longest_blink, elapsed)
