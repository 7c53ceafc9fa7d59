"""One simulated world: a sandbox, a store, the commands that run there, and their judge."""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from traceback import format_exception
from typing import Literal

from phasegate.blueprints.gates.base import Verdict
from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.blueprints.problems import InputError
from phasegate.flows.commands.action import answer
from phasegate.flows.commands.deploy import deploy
from phasegate.flows.commands.destroy import destroy
from phasegate.flows.commands.plan import plan_to_save
from phasegate.flows.commands.rehearse import rehearse
from phasegate.flows.commands.rollback import rollback
from phasegate.flows.commands.runs import prune_runs
from phasegate.runtime import clock
from phasegate.runtime.threads import Future, in_background
from phasegate.runtime.virtual import EPOCH, VirtualRuntime
from phasegate.sandbox.judge.case import Violation
from phasegate.sandbox.judge.commands import Command, Kind
from phasegate.sandbox.judge.judge import Judge
from phasegate.sandbox.scenario import Scenario
from phasegate.sandbox.virtual import VirtualSandbox
from phasegate.simulator.interruptions import Interruption
from phasegate.simulator.processes import EngineProcess, Killed
from phasegate.simulator.stores import MemoryStore
from phasegate.tasks.aws.cloud import Cloud
from phasegate.tasks.control.errors import Locked, Stopped
from phasegate.tasks.control.waits import Stop
from phasegate.tasks.plan.model import Plan
from phasegate.tasks.run.host import Host, Question
from phasegate.tasks.run.lookups import look_up
from phasegate.tasks.run.options import Options
from phasegate.tasks.state.records import RunRecord
from phasegate.tasks.state.saved_plan import SavedPlan

# While commands run, the caller is asked this often, in virtual seconds, whether to go on.
_CHECK_SECONDS = 60.0
_ACTION_SECONDS = 2.0
_COMMANDS = {"deploy": deploy, "rollback": rollback, "destroy": destroy, "rehearse": rehearse}


@dataclass(frozen=True)
class Invocation:
    """A command line, with `--yes`, and what befalls its process."""

    kind: Kind
    blueprint: Blueprint
    environment: str = "this environment"
    consent: Sequence[str] = ()
    only: Sequence[str] = ()
    prune: bool = False
    force: bool = False
    on_failure: Literal["stop", "rollback"] | None = None
    interruption: Interruption | None = None
    # A dead holder's lock is free at once on its own machine, and elsewhere when its lease ends.
    machine: str = ""
    # Whether a deploy applies the environment's saved plan, if it has one.
    from_saved_plan: bool = False
    # Whether nothing is set to go wrong, so that a clean plan has to succeed.
    is_undisturbed: bool = False
    # Whether actions are shown to the judge, which knows only those of drawn projects.
    runs_actions: bool = False
    # The blueprint with the values that its lookups should give, for the judge.
    looked_up: Blueprint | None = None
    # After how many seconds a person pauses it, and for how long.
    pause: tuple[float, float] | None = None
    # If it is still running after so many seconds, it counts as hung.
    patience: float = 14 * 24 * 3600.0


@dataclass(frozen=True)
class Execution:
    command: Command
    process: EngineProcess[RunRecord]
    judged: Future[None]
    deadline: float

    @property
    def ending(self) -> str:
        """Such as `succeeded`, or `killed at execute_change_set`."""
        where, state = self.process.tripwire.tripped_at, self.command.reported.replace("_", " ")
        return f"{state} at {where}" if where else state


class _ApprovingHost(Host):
    def __init__(self, show: Callable[[str], None]) -> None:
        self._show = show

    def ask(self, question: Question) -> Verdict:
        self._show("\n".join(question.facts()))
        return Verdict("passed", "taken as approved in a simulation")


class World:
    def __init__(
        self, runtime: VirtualRuntime, scenario: Scenario, region: str, check: Callable[[], None]
    ) -> None:
        self._runtime, self.region, self._check = runtime, region, check
        self.box = VirtualSandbox(runtime, scenario)
        self.store = MemoryStore()
        self.judge = Judge(self.box.cloud)
        self.executions: list[Execution] = []
        self._saved: dict[str, SavedPlan] = {}

    @property
    def violations(self) -> list[Violation]:
        return self.judge.case.violations

    def trace(self) -> str:
        """A digest of every call so far, with its time, parameters and outcome."""
        return hashlib.sha256(repr(self.box.calls).encode()).hexdigest()[:16]

    def start(self, asked: Invocation) -> Execution:
        judge = self.judge
        saved = self._saved.get(asked.environment) if asked.from_saved_plan else None
        if saved:
            asked = replace(asked, only=saved.only, prune=saved.prune)
        command = self.command_for(asked)
        options = replace(self.options_for(command, asked.on_failure), saved_plan=saved)
        process = self.process_for(command, options, asked.interruption)
        judge.start(command)
        if saved:
            judge.shown(command, saved.model_dump_json(), where="the saved plan")
        outcome = process.start(partial(_COMMANDS[asked.kind], asked.blueprint), asked.machine)
        if asked.pause:
            in_background("pause", partial(_pause, process.options.stop, *asked.pause))
        judged = in_background(command.name, lambda: judge.end(command, *report_of(outcome)))
        self.executions.append(Execution(command, process, judged, clock.now() + asked.patience))
        return self.executions[-1]

    def command_for(self, asked: Invocation) -> Command:
        return Command(
            f"command {len(self.executions) + 1}",
            asked.kind,
            asked.environment,
            asked.looked_up or asked.blueprint,
            self.box.account,
            self.region,
            asked.consent,
            asked.only,
            asked.prune,
            asked.force,
            asked.is_undisturbed,
            runs_actions=asked.runs_actions,
        )

    def options_for(
        self, command: Command, on_failure: Literal["stop", "rollback"] | None
    ) -> Options:
        return Options(
            _ApprovingHost(partial(self.judge.shown, command)),
            [lambda event: self.judge.shown(command, event.text)],
            confirm=partial(self._show_plan, command),
            allow_data_loss=command.consent,
            on_failure=on_failure,
            only=command.only,
            prune=command.prune,
            force=command.force,
            sandboxed=True,
            stand_in=partial(self._act, command) if command.runs_actions else None,
        )

    def process_for(
        self, command: Command, options: Options, interruption: Interruption | None
    ) -> EngineProcess[RunRecord]:
        return EngineProcess(
            self._runtime,
            self.box,
            self.store,
            options,
            name=command.name,
            region=self.region,
            interruption=interruption,
            witness=partial(self.judge.stored, command),
        )

    def _act(self, command: Command, arguments: Sequence[str]) -> None:
        self.judge.actions.on_program(command, arguments)
        clock.sleep(_ACTION_SECONDS)

    def answer(self, blueprint: Blueprint, step: str, *, is_done: bool) -> None:
        """`phasegate action`, which only later commands are judged by."""
        process: EngineProcess[list[str]] = EngineProcess(
            self._runtime, self.box, self.store, Options(sandboxed=True), region=self.region
        )
        with suppress(Locked, InputError):
            process.start(
                lambda one: answer(blueprint, one, step, is_done=is_done), "here"
            ).result()

    def look_up(self, blueprint: Blueprint) -> Blueprint:
        """With its lookups read, so that the judge knows the values too."""
        process: EngineProcess[Blueprint] = EngineProcess(
            self._runtime, self.box, self.store, Options(sandboxed=True), region=self.region
        )

        def read(options: Options) -> Blueprint:
            return look_up(blueprint, Cloud(options.endpoint, options.stop), make_up_missing=True)

        return process.start(read, "here").result()

    def _show_plan(self, command: Command, plan: Plan) -> None:
        document = plan.document()
        command.read_plan(document)
        self.judge.shown(command, json.dumps(document, default=str), where="the plan")

    def save_plan(self, asked: Invocation) -> None:
        """`plan --out`, which is a process of its own. A blocked plan leaves no file."""
        options = Options(
            allow_data_loss=asked.consent,
            only=asked.only,
            prune=asked.prune,
            sandboxed=True,
            stand_in=(lambda _: None) if asked.runs_actions else None,
        )
        process: EngineProcess[tuple[Plan, SavedPlan | None]] = EngineProcess(
            self._runtime, self.box, self.store, options, region=self.region
        )
        self._saved.pop(asked.environment, None)
        outcome = process.start(lambda options: plan_to_save(asked.blueprint, options, ""), "here")
        with suppress(InputError, Stopped):
            if saved := outcome.result()[1]:
                self._saved[asked.environment] = saved

    def run(self, asked: Invocation) -> Execution:
        execution = self.start(asked)
        self.wait()
        return execution

    def lose_state(self) -> None:
        self.wait()
        self.store.files.clear()
        self.judge.case.journal_since = clock.now()

    def prune_runs(self, blueprint: Blueprint, interruption: Interruption | None) -> None:
        """As many as may go. It changes nothing in the cloud, so only later commands are judged."""
        process: EngineProcess[list[str]] = EngineProcess(
            self._runtime, self.box, self.store, Options(sandboxed=True), interruption=interruption
        )
        outcome = process.start(
            lambda options: prune_runs(blueprint, options, 1, lambda _: None), "here"
        )
        with suppress(Killed, Locked, InputError):
            outcome.result()

    def wait(self) -> None:
        """Let time pass until every command has ended and been judged."""
        for execution in self.executions:
            while not execution.judged.wait(_CHECK_SECONDS):
                self._check()
                if clock.now() > execution.deadline:
                    execution.process.kill(_Hung())
            execution.judged.result()
        if self.judge.errors:
            raise self.judge.errors[0]


@contextmanager
def open_world(
    seed: int,
    scenario: Scenario,
    region: str = "us-east-1",
    check: Callable[[], None] = lambda: None,
    epoch: float = EPOCH,
) -> Iterator[World]:
    """`check` is called now and then, and may raise to give up. Its clock begins near `epoch`."""
    with VirtualRuntime(seed, epoch) as runtime:
        yield World(runtime, scenario, region, check)


def _pause(stop: Stop, after: float, seconds: float) -> None:
    clock.sleep(after)
    stop.paused = True
    clock.sleep(seconds)
    stop.paused = False


class _Hung(Killed):
    pass


def report_of(outcome: Future[RunRecord]) -> tuple[str, str]:
    """What the user would be told once the command has ended: a state, and a message."""
    error = outcome.exception()
    if error is None:
        return outcome.result().state, outcome.result().message
    words = {
        _Hung: "hung",
        Killed: "killed",
        InputError: "refused",
        Locked: "locked",
        Stopped: "stopped",
    }
    for kind, word in words.items():
        if isinstance(error, kind):
            return word, str(error)
    return "crashed", "".join(format_exception(error, limit=-1))
