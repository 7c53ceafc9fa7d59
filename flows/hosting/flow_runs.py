"""A command's flow run and its open subflows: noticing a cancel or a pause, and heartbeats."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import TracebackType
from typing import Self
from uuid import UUID

from prefect import get_run_logger
from prefect.client.schemas.filters import FlowRunFilter, FlowRunFilterId
from prefect.client.schemas.objects import StateType
from prefect.context import FlowRunContext
from prefect.events import emit_event

from phasegate.flows.hosting import names
from phasegate.flows.hosting.client import Api, ApiError, in_state, this_flow_run
from phasegate.flows.hosting.pauses import MESSAGE, follow_pause, keep_running_when_suspended
from phasegate.runtime import clock
from phasegate.runtime.threads import new_event, new_lock, start_thread
from phasegate.tasks.control.waits import Stop

_CANCEL_POLL_SECONDS = 2.0
_HEARTBEAT_SECONDS = 15.0
_CANCELLED = [StateType.CANCELLING, StateType.CANCELLED]
_PAUSED_OR_RESUMED = [StateType.PAUSED, StateType.SCHEDULED]


class FlowRuns:
    """Enter it inside the command's flow run."""

    def __init__(self, api: Api, stop: Stop) -> None:
        self._api, self._stop = api, stop
        self.top = this_flow_run()
        self._subflows: frozenset[UUID] = frozenset()
        self._changing = new_lock()
        self._over = new_event()
        # Only where deployments are registered is there an automation that ends silent runs.
        context = FlowRunContext.get()
        self._has_heartbeat = bool(context and context.flow_run and context.flow_run.deployment_id)

    def __enter__(self) -> Self:
        keep_running_when_suspended()
        # Prefect does not interrupt a subflow, or a flow that no worker runs, so we poll for that.
        self._repeat("cancel watch", self._api.paced(_CANCEL_POLL_SECONDS), self._look_for_requests)
        if self._has_heartbeat:
            self._repeat("heartbeat", _HEARTBEAT_SECONDS, self._beat)
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        # A heartbeat that came after a run's last state would have it marked as crashed.
        with self._changing:
            self._over.set()

    def _repeat(self, name: str, seconds: float, act: Callable[[], None]) -> None:
        def loop() -> None:
            while True:
                with suppress(Exception):
                    act()
                if self._over.wait(seconds):
                    return

        start_thread(name, loop)

    @contextmanager
    def including(self, subflow: UUID) -> Iterator[None]:
        """Watch a subflow as well, until the block ends."""
        with self._changing:
            self._subflows |= {subflow}
            if self._has_heartbeat:
                _emit_heartbeat(subflow)
        try:
            yield
        finally:
            with self._changing:
                self._subflows -= {subflow}

    def is_cancelled(self, flow_run: UUID) -> bool:
        """Ask Prefect now. A cancel of any of the flow runs stops the whole run."""
        with suppress(ApiError):
            if self._api.state_of(flow_run) in _CANCELLED:
                self._stop.cancel("The run was cancelled in Prefect.")
                return True
        return False

    def _look_for_requests(self) -> None:
        ours = FlowRunFilterId(any_=[self.top, *self._subflows])
        asked = FlowRunFilter(id=ours, state=in_state([*_CANCELLED, *_PAUSED_OR_RESUMED]))
        found = self._api.ask(lambda client: client.read_flow_runs(flow_run_filter=asked))
        if any(one.state_type in _CANCELLED for one in found):
            self._stop.cancel("The run was cancelled in Prefect.")
            return
        # Under the lock, so that no state is forced after a flow run's last one.
        with self._changing:
            if self._over.is_set():
                return
            still_open = [one for one in found if one.id in (self.top, *self._subflows)]
            is_paused = follow_pause(self._api, self.top, still_open)
        if is_paused != self._stop.paused:
            self._stop.paused = is_paused
            get_run_logger().info(MESSAGE if is_paused else "Resumed.")

    def _beat(self) -> None:
        with self._changing:
            if self._over.is_set():
                return
            for flow_run in (self.top, *self._subflows):
                _emit_heartbeat(flow_run)
        # The runs that are queued behind this one go by the time of its last update.
        self._api.label(self.top, {names.LAST_SEEN: clock.now()})


def _emit_heartbeat(flow_run: UUID) -> None:
    """Prefect has heartbeats too, but registered automations listen for this one."""
    with suppress(Exception):
        emit_event(names.HEARTBEAT, {"prefect.resource.id": f"prefect.flow-run.{flow_run}"})
