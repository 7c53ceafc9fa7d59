"""A Site in virtual time: the same engine and sandbox, on one thread, with no real waiting."""

import shutil
from contextlib import ExitStack
from functools import partial

from phasegate.blueprints.language.loader import load
from phasegate.runtime.current import CURRENT
from phasegate.runtime.virtual import VirtualRuntime
from phasegate.sandbox import Scenario
from phasegate.sandbox.virtual import VirtualSandbox
from phasegate.simulator.interruptions import Tripwire
from phasegate.simulator.processes import EngineProcess, Killed
from phasegate.simulator.sessions import DirectSession
from phasegate.tasks.aws.sessions import Endpoint
from phasegate.tasks.state.stores import FolderStore
from support.site import QUICK, Site, eventually
from support.victim import ENGINES


class VirtualSite(Site):
    """Make it in a `with` statement. Inside, use `phasegate.runtime` and not `time` or `threading`.

    One that is made inside another shares its runtime, and has a sandbox of its own.
    """

    # The caller's own.
    region = "us-east-1"

    def __init__(self, folder, **scenario):
        self._cleanup = ExitStack()
        self.runtime = CURRENT.get()
        if not isinstance(self.runtime, VirtualRuntime):
            self.runtime = self._cleanup.enter_context(VirtualRuntime(scenario.get("seed", 0)))
        box = VirtualSandbox(self.runtime, Scenario.model_validate(QUICK | scenario))
        super().__init__(folder, box)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._cleanup.__exit__(*error)

    def options(self, **choices):
        sessions = partial(DirectSession, self.box, self.region, "", Tripwire(None, print))
        return super().options(**{"endpoint": Endpoint(self.box.url, sessions=sessions)} | choices)

    def start(
        self, command="deploy", inputs=None, interruption=None, machine="owner", env=None, **choices
    ):
        """The command as a process. It has `kill()`, a future `outcome` and `tripwire.counts`.

        The test itself runs on the machine `owner`, and sees at once that a process there has died.
        The journal is kept in the site's folder, even if the blueprint names a bucket.
        """
        options = self.options(**choices)
        store = FolderStore(options.home)
        process = EngineProcess(self.runtime, self.box, store, options, interruption=interruption)
        blueprint = load(self.path, inputs, environment=env)
        process.start(partial(ENGINES[command], blueprint), machine)
        return process

    def kill_when(self, look, command="deploy", inputs=None, **choices):
        """Run a command until `look` gives a true value, and kill it there."""
        process = self.start(command, inputs, **choices)
        eventually(lambda: process.outcome.done() or look(), seconds=7200)
        assert not process.outcome.done(), f"It ended too soon: {process.outcome.result().message}"
        process.kill()

    def kill_in_update(self, step, **more):
        """Kill a deploy while CloudFormation updates that step's stack, which then goes on."""
        with self.box.hold("Thing", stack=f"app-{step}", during="update"):
            self.kill_when(lambda: self.state_of(step) == "UPDATE_IN_PROGRESS", **more)

    def lose_state(self):
        shutil.rmtree(self.home)

    def interrupt(self, interruption, command="deploy", inputs=None, env=None, **choices):
        """Run a command to its end or its death. False if it never came to the interruption."""
        process = self.start(command, inputs, interruption, env=env, **choices)
        if not isinstance(process.outcome.exception(), Killed):
            process.outcome.result()
        return bool(process.tripwire.tripped_at)
