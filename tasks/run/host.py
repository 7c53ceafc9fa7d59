"""What a run executes inside: Prefect, or nothing at all."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ParamSpec, Protocol, TypeVar

from phasegate.blueprints.durations import timestamp
from phasegate.blueprints.gates.base import Verdict
from phasegate.tasks.control.events import Events
from phasegate.tasks.control.waits import Stop
from phasegate.tasks.plan.model import Plan
from phasegate.tasks.state.records import RunRecord, StepRecord

P = ParamSpec("P")
T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class Declaration(Protocol[P, T_co]):
    """A function under Prefect's `@task` or `@flow`. `fn` is the function itself."""

    @property
    def fn(self) -> Callable[P, T_co]: ...


@dataclass(frozen=True)
class Question:
    """An approval that a gate waits for."""

    step: str
    text: str
    timeout: float
    # Raises once the answer is no longer wanted. Call it while waiting.
    check_still_wanted: Callable[[], None]
    # What the approver should know, a line each. It reads nothing, and changes as the fleet does.
    facts: Callable[[], Sequence[str]] = tuple
    # In a promotion, the environment that asks.
    environment: str = ""

    def in_full(self, expires: float, facts: Sequence[str]) -> list[str]:
        """The lines that go under its text."""
        return [*facts, f"With no answer by {timestamp(expires)}, it counts as rejected."]


def changed_facts(before: Sequence[str], now: Sequence[str]) -> str:
    return "\n  ".join(["While the approval waits:", *(one for one in now if one not in before)])


@dataclass(frozen=True)
class HostedRun:
    """As much of a run as its host may see."""

    record: RunRecord
    steps: Sequence[StepRecord]
    # None for a sweep.
    plan: Plan | None
    # With secrets masked.
    inputs: Mapping[str, Any]
    scrub: Callable[[str], str]
    events: Events
    stop: Stop
    sandboxed: bool
    # The chosen entry under `environments`, if there is one.
    environment: str = ""


class Host:
    """This one calls straight through, and needs no Prefect server. `flows.hosting` has Prefect's.

    Each method does `work` exactly once, and returns or raises what `work` does.
    """

    def flow(self, run: HostedRun, command: str, work: Callable[[], RunRecord]) -> RunRecord:
        return work()

    def subflow(self, declared: Declaration[..., T], name: str, work: Callable[[], T]) -> T:
        return work()

    def task(self, declared: Declaration[..., T], name: str, work: Callable[[], T]) -> T:
        return work()

    def ask(self, question: Question) -> Verdict:
        return Verdict("failed", "there is nobody to ask")
