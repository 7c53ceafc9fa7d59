"""What a caller chooses about a run, apart from the blueprint."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeVar

from phasegate.blueprints.gates.base import Verdict
from phasegate.tasks.aws.sessions import Endpoint
from phasegate.tasks.plan.model import Plan
from phasegate.tasks.runtime.events import Listener
from phasegate.tasks.runtime.waits import Stop
from phasegate.tasks.state.lock import LEASE_SECONDS
from phasegate.tasks.state.records import RunRecord

if TYPE_CHECKING:
    from phasegate.tasks.run.run import Run

T = TypeVar("T")


@dataclass(frozen=True)
class Question:
    """An approval that a gate waits for."""

    step: str
    text: str
    timeout: float
    # Raises once the answer is no longer wanted. Call it while waiting.
    check_still_wanted: Callable[[], None]


class Host:
    """What a run executes inside. This one calls straight through; `flows` has Prefect's."""

    def flow(self, run: "Run", command: str, work: Callable[[], RunRecord]) -> RunRecord:
        return work()

    def task(self, name: str, work: Callable[[], T]) -> T:
        return work()

    def ask(self, question: Question) -> Verdict:
        return Verdict("failed", "there is nobody to ask")


@dataclass(frozen=True)
class Options:
    host: Host = field(default_factory=Host)
    listeners: Sequence[Listener] = ()
    stop: Stop = field(default_factory=Stop)
    # Sees the plan before anything changes, and raises InputError to decline it.
    confirm: Callable[[Plan], None] = lambda plan: None
    # `step.Resource`, `step` or `all`.
    allow_data_loss: Sequence[str] = ()
    # Overrides the blueprint's.
    on_failure: Literal["stop", "rollback"] | None = None
    endpoint: Endpoint | None = None
    # The cloud is a private sandbox: state stays local, missing secrets are made up,
    # and gates that would reach outside it are skipped.
    sandboxed: bool = False
    # Overrides PHASEGATE_HOME.
    home: Path | None = None
    wait_for_lock: float = 0.0
    lease_seconds: float = LEASE_SECONDS
