"""A promotion in a simulated world. The judge sees each environment's run as a command."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.blueprints.language.release import Release
from phasegate.flows.commands.promote import promote, undo
from phasegate.runtime import clock
from phasegate.runtime.threads import Future, in_background
from phasegate.sandbox.judge.commands import Command
from phasegate.simulator.interruptions import Interruption
from phasegate.simulator.world import Execution, Invocation, World, report_of
from phasegate.tasks.promotions.promotion import Wishes
from phasegate.tasks.run.options import Options
from phasegate.tasks.state.records import RunRecord


@dataclass(frozen=True)
class Promoting:
    """A `promote` command line, with `--yes`, and what befalls its process."""

    release: Release
    is_undo: bool = False
    consent: Sequence[str] = ()
    overrides: Sequence[str] = ()
    force: bool = False
    on_failure: Literal["stop", "rollback"] | None = None
    interruption: Interruption | None = None
    machine: str = ""
    runs_actions: bool = False
    # Of the locks that it holds while it waits. Renewing them is most of the work of an idle day.
    lease_seconds: float = Options.lease_seconds
    # If it is still running after so many seconds, it counts as hung.
    patience: float = 366 * 24 * 3600.0


class SimulatedPromotion:
    def __init__(self, world: World, asked: Promoting) -> None:
        """It starts at once."""
        self._world, self.asked = world, asked
        # The deploys and rollbacks that it has begun.
        self.runs: list[Command] = []
        self.on_end: Callable[[], None] = lambda: None
        # The judge only reads this one's output. The stacks are changed by the runs.
        own = world.command_for(self._invocation("deploy", asked.release.first))
        own.started = clock.now()
        options = world.options_for(own, asked.on_failure)
        options = replace(options, force=asked.force, lease_seconds=asked.lease_seconds)
        self._process = world.process_for(own, options, asked.interruption)
        engine = partial(promote, wishes=Wishes(asked.overrides))
        work = partial(undo if asked.is_undo else engine, asked.release, launcher=self._launch)
        self._process.start(work, asked.machine)
        judged = in_background(own.name, self._end)
        self.execution = Execution(own, self._process, judged, clock.now() + asked.patience)
        world.executions.append(self.execution)

    def _invocation(self, kind: Literal["deploy", "rollback"], blueprint: Blueprint) -> Invocation:
        consent, runs_actions = self.asked.consent, self.asked.runs_actions
        return Invocation(
            kind, blueprint, blueprint.environment, consent, runs_actions=runs_actions
        )

    def _launch(
        self,
        kind: Literal["deploy", "rollback"],
        blueprint: Blueprint,
        options: Options,
        engine: Callable[[Options], RunRecord],
    ) -> RunRecord:
        world = self._world
        command = world.command_for(self._invocation(kind, blueprint))
        command.name = f"{self.execution.command.name}.{len(self.runs) + 1}"
        self.runs.append(command)
        own = world.options_for(command, self.asked.on_failure)
        options = replace(
            options, confirm=own.confirm, stand_in=own.stand_in, lease_seconds=own.lease_seconds
        )
        options = self._process.as_part(options, command.name, partial(world.judge.stored, command))
        world.judge.start(command)
        outcome: Future[RunRecord] = Future()
        outcome.fulfil(partial(engine, options))
        world.judge.end(command, *report_of(outcome))
        return outcome.result()

    def _end(self) -> None:
        reported, message = report_of(self._process.outcome)
        for command in (one for one in self.runs if one.ended is None):
            self._world.judge.end(command, "killed", "")
        own = self.execution.command
        own.ended, own.reported, own.message = clock.now(), reported, message
        self._world.judge.shown(own, message)
        if reported in ("crashed", "hung"):
            text = f"The promotion {reported}. {message}".strip()
            self._world.judge.case.report("verdict", reported, text, own, 0)
        self.on_end()
