"""What a caller chooses about a run, apart from the blueprint."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from phasegate.tasks.aws.cloud import Connections
from phasegate.tasks.aws.sessions import Endpoint
from phasegate.tasks.control.events import Listener
from phasegate.tasks.control.waits import Stop
from phasegate.tasks.plan.model import Plan
from phasegate.tasks.run.host import Host
from phasegate.tasks.state.lock import LEASE_SECONDS
from phasegate.tasks.state.saved_plan import SavedPlan
from phasegate.tasks.state.stores import Store


@dataclass(frozen=True)
class Options:
    host: Host = field(default_factory=Host)
    listeners: Sequence[Listener] = ()
    stop: Stop = field(default_factory=Stop)
    # Sees the plan before anything changes, and raises InputError to decline it.
    confirm: Callable[[Plan], None] = lambda plan: None
    # What may lose its data: `step.Resource`, `step` or `all`.
    allow_data_loss: Sequence[str] = ()
    # The steps to deploy or destroy. Empty for all of them.
    only: Sequence[str] = ()
    # Whether to delete the stacks that the blueprint no longer names.
    prune: bool = False
    # Whether a rollback may undo what someone else has changed since the run, and a promotion may
    # replace a newer release.
    force: bool = False
    # Overrides the blueprint's `on_failure`.
    on_failure: Literal["stop", "rollback"] | None = None
    # The plan that a deploy must keep to.
    saved_plan: SavedPlan | None = None
    # The name of the deployments in Prefect, if the run is one of theirs. Its advice names them.
    deployment: str = ""
    endpoint: Endpoint | None = None
    # Sessions and rate budgets that other runs use too.
    connections: Connections | None = None
    # The cloud is a private sandbox: state stays local, missing secrets are made up,
    # and gates that would reach outside it are skipped.
    sandboxed: bool = False
    # Overrides PHASEGATE_HOME.
    home: Path | None = None
    # Keeps the state, in place of the folder or the blueprint's bucket.
    store: Store | None = None
    wait_for_lock: float = 0.0
    lease_seconds: float = LEASE_SECONDS
    # In simulated histories, it is called in place of an action's program.
    stand_in: Callable[[Sequence[str]], None] | None = None

    @property
    def skips_actions(self) -> bool:
        return self.sandboxed and not self.stand_in
