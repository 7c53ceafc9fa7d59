"""The Host that shows a run in Prefect: its subflows, task runs, logs, approvals and artifacts.

Prefect only displays the work. Trouble with Prefect never fails a change, repeats it, or holds it
up for long.
"""

import logging
from collections.abc import Callable
from contextlib import closing, suppress
from typing import TypeVar

from prefect.client.schemas.objects import State
from prefect.exceptions import Pause
from prefect.states import Cancelled

from phasegate.blueprints.durations import spoken
from phasegate.blueprints.gates.base import Verdict
from phasegate.flows.hosting.approvals import Approvals
from phasegate.flows.hosting.client import Api, this_flow_run
from phasegate.flows.hosting.flow_runs import FlowRuns
from phasegate.flows.hosting.logs import RunLog
from phasegate.flows.hosting.publisher import Publisher
from phasegate.flows.hosting.stand_ins import Once, Subflows, run_task, state_after
from phasegate.reports.fleets import fleet_lines
from phasegate.runtime import clock
from phasegate.runtime.interface import Thread
from phasegate.runtime.threads import new_event, start_thread
from phasegate.tasks.run.host import Declaration, Host, HostedRun, Question
from phasegate.tasks.state.records import RunRecord

T = TypeVar("T")

# A subflow that Prefect has not started by then is done without it.
_SUBFLOW_START_SECONDS = 15.0
# At the end of a run, how long its subflows have to report their last states.
_SUBFLOW_END_SECONDS = 30.0
_SUBFLOW_END_SECONDS_AFTER_STOP = 5.0


class PrefectHost(Host):
    """For an engine that is called within a flow run."""

    def __init__(self, api: Api, flow_runs: FlowRuns, link: str) -> None:
        self._api, self._flow_runs, self._link = api, flow_runs, link
        self._log = RunLog(flow_runs.top)
        self._subflows = Subflows()
        self._subflow_threads: list[Thread] = []

    def flow(self, run: HostedRun, command: str, work: Callable[[], RunRecord]) -> RunRecord:
        self._run = run
        run.record.link = self._link
        run.events.listeners.append(self._log.hear)
        try:
            with closing(Publisher(self._api, run, command)) as publisher:
                self._approvals = Approvals(self._api, self._flow_runs.top, run, publisher.announce)
                with closing(self._approvals):
                    record = work()
                for line in fleet_lines(record):
                    self._log.write(logging.INFO, line)
                publisher.finish(record)
                return record
        finally:
            run.events.listeners.remove(self._log.hear)
            self._wait_for_subflows()

    def ask(self, question: Question) -> Verdict:
        return self._approvals.ask(question)

    def task(self, declared: Declaration[..., T], name: str, work: Callable[[], T]) -> T:
        once = Once(work)

        def body() -> State[None]:
            began = clock.monotonic()
            state = state_after(once.attempt(), self._run.scrub)
            took = spoken(clock.monotonic() - began)
            level = logging.WARNING if state.is_failed() else logging.INFO
            self._log.write(level, f"{name}: {str(state.name).lower()} after {took}.")
            return state

        with suppress(Exception, Pause):  # The second comes if a parent flow is suspended.
            run_task(declared, name, body)
        return once.result()

    def subflow(self, declared: Declaration[..., T], name: str, work: Callable[[], T]) -> T:
        """Prefect's calls are made in a thread of their own, since they retry for minutes."""
        once, begun_or_failed = Once(work), new_event()

        def body() -> State[None]:
            subflow = this_flow_run()
            with self._flow_runs.including(subflow):
                error = once.attempt(on_begin=begun_or_failed.set)
            # From Cancelling, Prefect accepts no state but Cancelled.
            if self._flow_runs.is_cancelled(subflow):
                return Cancelled(message=self._run.stop.reason)
            return state_after(error, self._run.scrub)

        def run_in_prefect() -> None:
            try:
                with suppress(BaseException):  # Prefect's own signals are not Exceptions.
                    self._subflows.run(declared, name, body)
            finally:
                begun_or_failed.set()

        self._subflow_threads.append(start_thread(name, run_in_prefect))
        give_up_at = clock.monotonic() + _SUBFLOW_START_SECONDS
        while clock.monotonic() < give_up_at and not self._run.stop.requested:
            if begun_or_failed.wait(0.2):
                break
        return once.result()

    def _wait_for_subflows(self) -> None:
        stopped = self._run.stop.requested
        seconds = _SUBFLOW_END_SECONDS_AFTER_STOP if stopped else _SUBFLOW_END_SECONDS
        give_up_at = clock.monotonic() + seconds
        for thread in self._subflow_threads:
            thread.join(max(0.0, give_up_at - clock.monotonic()))
