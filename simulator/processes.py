"""One command of the engine, as a process in virtual time."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Generic, TypeVar

from phasegate.runtime.threads import Future
from phasegate.runtime.virtual import VirtualRuntime
from phasegate.sandbox.virtual import VirtualSandbox
from phasegate.simulator.interruptions import Interruption, Tripwire
from phasegate.simulator.sessions import DirectSession
from phasegate.simulator.stores import WatchedStore
from phasegate.tasks.aws.cloud import Connections
from phasegate.tasks.aws.sessions import Endpoint
from phasegate.tasks.run.options import Options
from phasegate.tasks.state.stores import Store

T = TypeVar("T")


class Killed(Exception):
    """The outcome of a command that was killed. The command itself never sees it."""


class EngineProcess(Generic[T]):
    def __init__(
        self,
        runtime: VirtualRuntime,
        box: VirtualSandbox,
        store: Store,
        options: Options,
        *,
        name: str = "",
        region: str = "us-east-1",
        interruption: Interruption | None = None,
        witness: Callable[[str, bytes], None] = lambda key, data: None,
    ) -> None:
        """`name` is the origin of its calls, and `witness` sees all that it stores."""
        self._runtime = runtime
        self.tripwire = Tripwire(interruption, self._interrupt)
        self._box, self._store, self._region = box, store, region
        self.options = self.as_part(options, name, witness)
        self.outcome: Future[T] = Future()

    def as_part(
        self, options: Options, name: str, witness: Callable[[str, bytes], None]
    ) -> Options:
        """For a run within the process whose calls and writes are told apart from the rest."""
        sessions = partial(DirectSession, self._box, self._region, name, self.tripwire)
        shared = options.connections
        return replace(
            options,
            endpoint=Endpoint(self._box.url, self._region, sessions=sessions),
            connections=shared and Connections(shared.budgets),
            store=WatchedStore(self._store, self.tripwire, witness),
        )

    def start(self, command: Callable[[Options], T], machine: str = "") -> Future[T]:
        def run() -> None:
            self.outcome.fulfil(partial(command, self.options))
            self._runtime.kill(self._process)  # When a process exits, its other threads end too.

        self._process = self._runtime.start_process(run, machine)
        return self.outcome

    def kill(self, outcome: Killed | None = None) -> None:
        if not self.outcome.done():
            self.outcome.set_exception(outcome or Killed())
        self._runtime.kill(self._process)

    def _interrupt(self, interruption: Interruption) -> None:
        if interruption.how == "kill":
            self.kill()
        else:
            self.options.stop.cancel("The run was stopped by SIGINT.")
