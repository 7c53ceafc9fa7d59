"""Plays a history in a world of its own."""

import re
import tempfile
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, get_args

from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.blueprints.language.loader import load, with_lookups, with_rehearsal_parameters
from phasegate.blueprints.language.lookups import LookedUp
from phasegate.blueprints.language.release import load_release
from phasegate.runtime import clock
from phasegate.runtime.threads import start_thread
from phasegate.sandbox.judge.case import Violation
from phasegate.sandbox.judge.commands import Command
from phasegate.sandbox.scenario import Behaviour, Existing, Fault, Scenario, Snapshot
from phasegate.simulator.conditions import FLAKY_API, Failing, realistic
from phasegate.simulator.histories.events import (
    Alarm,
    Edit,
    Event,
    History,
    LostState,
    Outsider,
    Pause,
    Promote,
    PrunedRuns,
    Revert,
    Rotation,
    Run,
    Trouble,
)
from phasegate.simulator.histories.outsiders import meddle
from phasegate.simulator.histories.project import (
    ENVIRONMENTS,
    OTHER_ACCOUNT,
    PASSWORD_PARAMETER,
    image_parameter,
    write_project,
)
from phasegate.simulator.histories.waves import WaveRules, alarm_of
from phasegate.simulator.promotions import Promoting, SimulatedPromotion
from phasegate.simulator.unmodelled import make_alarm
from phasegate.simulator.world import Execution, Invocation, World, open_world

# No timeout in a drawn project comes near this.
_PATIENCE = 12 * 3600.0
# Of the locks that a promotion holds between deploys. The usual one would double a seed's cost.
_WAITING_LEASE = 600.0
# Those of the deploys and of the rehearsals.
_REGIONS = ("us-east-1", "us-west-2")
_INTERRUPTED = re.compile(r"'(undo )?migration \(for (\S+)\)' was interrupted.*--step (\w+)")
_BAD_IMAGES = {
    f"ami-bad-{how}": Behaviour(fail=how, console=f"cannot {how}") for how in get_args(Failing)
}
_SNAPSHOT_HOURS = {"fresh": (9, 1), "stale": (9,)}
_PAUSE = (30.0, 600.0)
_TROUBLES: dict[Trouble | None, dict[str, Any]] = {
    None: {},
    "a flaky API": {"faults": FLAKY_API},
    "throttling": {"throttle": {"cloudformation": 1, "autoscaling": 1, "ssm": 2}},
    "a refused read": {"faults": [Fault(kind="denied", action=["Describe*"], rate=0.01, count=1)]},
    "a resource that fails": {"faults": [Fault(kind="resource", rate=0.5, count=1)]},
    "a rollback that fails": {
        "faults": [
            Fault(kind="resource", rate=0.5, count=1),
            Fault(kind="resource", during=["rollback", "delete"], count=1),
        ]
    },
    "instances whose calls fail": {"faults": [Fault(kind="error", caller="instance", rate=0.3)]},
}


@dataclass(frozen=True)
class Result:
    # As far as it was played. That ends with the first event after which there is a violation.
    history: History
    violations: list[Violation]
    trace: str
    commands: int
    # The virtual time in which a command was running, which leaves out idle hours.
    seconds: float
    # The history in words, with what each command reported.
    story: list[str]

    def __str__(self) -> str:
        found = [
            f"Violation of {one.invariant} ({one.code}): {one.message}" for one in self.violations
        ]
        return "\n  ".join([f"Seed {self.history.seed}, trace {self.trace}", *self.story, *found])


def play(history: History) -> Result:
    hours = _SNAPSHOT_HOURS.get(history.design.snapshot, ())
    account = OTHER_ACCOUNT if history.design.role else None
    snapshots = [
        Snapshot(id=f"app-{age}", of="app", age=timedelta(hours=age), account=account)
        for age in hours
    ]
    existing = Existing(snapshots=snapshots)
    calm = realistic(Scenario(seed=history.seed, instances=_BAD_IMAGES, existing=existing))
    with tempfile.TemporaryDirectory() as folder, open_world(history.seed, calm) as world:
        player = _Player(history, world, Path(folder))
        played = []
        for event in history.events:
            played.append((event, player.play(event)))
            if world.violations:
                break
        world.wait()
        commands = [one.command for one in world.executions]
        return Result(
            replace(history, events=history.events[: len(played)]),
            list(world.violations),
            world.trace(),
            len(commands),
            _busy_seconds(commands),
            [f"The project: {history.design}.", *(_tell(*one) for one in played)],
        )


def _busy_seconds(commands: list[Command]) -> float:
    """Time in which two commands overlap counts once."""
    total = counted_until = 0.0
    for command in commands:
        ended = max(command.ended or command.started, counted_until)
        total += ended - max(command.started, counted_until)
        counted_until = ended
    return total


def _tell(event: Event, execution: Execution | None) -> str:
    return f"{event}: {execution.ending}." if execution else f"{event}."


class _Player:
    def __init__(self, history: History, world: World, folder: Path) -> None:
        self._world, self._folder, self._calm = world, folder, world.box.scenario
        self._designs = [history.design]
        self._account = OTHER_ACCOUNT if history.design.role else world.box.account
        self._passwords, self._checkouts = 0, count()
        if history.design.waves != "none":
            self._rules = WaveRules(world.judge.case, history.design)
            for name in ENVIRONMENTS:
                make_alarm(world.box, alarm_of(name), world.region, self._account)

    def play(self, event: Event) -> Execution | None:
        match event:
            case Run():
                return self._run(event)
            case Promote():
                return self._promote(event)
            case Alarm():
                start_thread("alarm", partial(self._sound, event))
            case Edit():
                self._designs.append(event.apply(self._designs[-1]))
            case Revert():
                self._designs = self._designs[:-1] or self._designs
            case LostState():
                self._world.lose_state()
            case PrunedRuns():
                self._world.prune_runs(self._load(event.environment), event.interruption)
            case Rotation():
                self._new_password()
            case Outsider():
                meddle(self._world.box, self._account, event)
                self._world.wait()
            case Pause():
                clock.sleep(event.seconds)
        return None

    def _new_password(self) -> None:
        self._passwords += 1
        password, box = f"correct-horse-{self._passwords}", self._world.box
        box.cloud.secrets.add(password)
        for region in _REGIONS:
            box.client("ssm", region, self._account).put_parameter(
                Name=PASSWORD_PARAMETER, Value=password, Type="SecureString", Overwrite=True
            )

    def _sound(self, alarm: Alarm) -> None:
        cloudwatch = self._world.box.client("cloudwatch", self._world.region, self._account)
        for pause, state in ((alarm.after, "ALARM"), (alarm.lasting, "OK")):
            clock.sleep(pause)
            name = alarm_of(alarm.environment)
            cloudwatch.set_alarm_state(AlarmName=name, StateValue=state, StateReason="a history")

    def _checkout(self, image: str) -> Path:
        """Each command has one of its own, since an earlier one may still be running."""
        folder = self._folder / str(next(self._checkouts)) / "app"
        return write_project(self._designs[-1], folder, image)

    def _load(self, environment: str, image: str = "") -> Blueprint:
        path, inputs = self._checkout(image), {"image": image} if image else {}
        if self._designs[-1].named_environments:
            return load(path, inputs, environment=environment, partial=not image)
        return load(path, inputs | {"env": environment}, partial=not image)

    def _publish(self, blueprint: Blueprint, environment: str, image: str) -> Blueprint:
        """Put an image where `web` looks it up. Returns the blueprint as it should then be read."""
        for execution in self._world.executions:  # Each must have read its own.
            while not (execution.command.states or execution.judged.wait(1)):
                pass
        for region in _REGIONS:
            self._world.box.client("ssm", region, self._account).put_parameter(
                Name=image_parameter(environment), Value=image, Type="String", Overwrite=True
            )
        found = {
            name: [LookedUp(keys, lookup, image) for keys, lookup in step.unread()]
            for name, step in blueprint.steps.items()
        }
        return with_lookups(blueprint, found)

    def _answer(self, command: Command) -> None:
        """A user who is told of an interrupted action looks, and says truly how it ended."""
        if asked := _INTERRUPTED.search(command.message):
            is_undo, value, step = asked.groups()
            program, stack, _ = command.blueprint.steps[step].run[0].command
            stands = self._world.judge.actions.is_done(command, [program, stack, value])
            self._world.answer(command.blueprint, step, is_done=stands != bool(is_undo))

    def _run(self, run: Run) -> Execution:
        world, design = self._world, self._designs[-1]
        if design.password != "none" and not self._passwords:
            self._new_password()
        image = _image(run)
        blueprint = self._load(run.environment, image if run.release else "")
        is_published = design.image_in_ssm and run.release
        looked_up = self._publish(blueprint, run.environment, image) if is_published else None
        if run.kind == "rehearse":
            blueprint = with_rehearsal_parameters(blueprint)
        is_alone = all(one.judged.done() for one in world.executions)
        is_calm = not (run.trouble or run.failing or run.interruption or run.overlap)
        asked = Invocation(
            run.kind,
            blueprint,
            run.environment,
            consent=["all"] if run.consent else [],
            only=[run.only] if run.only in blueprint.steps else [],
            prune=run.prune,
            force=run.force,
            from_saved_plan=run.saved_plan is not None,
            is_undisturbed=is_alone and is_calm,
            interruption=run.interruption,
            machine="elsewhere" if run.elsewhere else "here",
            runs_actions=True,
            pause=_PAUSE if design.paused else None,
            looked_up=looked_up,
            patience=_PATIENCE,
        )
        if run.saved_plan == "new":
            world.save_plan(asked)
        world.box.scenario = self._calm.model_copy(update=_TROUBLES[run.trouble])
        execution = world.start(asked)
        self._await(execution, run.overlap)
        return execution

    def _await(self, execution: Execution, overlap: float | None) -> None:
        if overlap is None:
            self._world.wait()
            self._world.box.scenario = self._calm
            self._answer(execution.command)
        else:
            execution.judged.wait(overlap)

    def _promote(self, event: Promote) -> Execution:
        image = _image(event)
        inputs = {} if event.is_undo else {"image": image}
        asked = Promoting(
            load_release(self._checkout(image), inputs, partial=event.is_undo),
            event.is_undo,
            overrides=[event.override] if event.override else (),
            force=event.force,
            interruption=event.interruption,
            machine="elsewhere" if event.elsewhere else "here",
            runs_actions=True,
            lease_seconds=_WAITING_LEASE,
            patience=_PATIENCE * 8,
        )
        self._world.box.scenario = self._calm.model_copy(update=_TROUBLES[event.trouble])
        promotion = SimulatedPromotion(self._world, asked)
        self._rules.follow(promotion, "" if event.is_undo else image)
        self._await(promotion.execution, event.overlap)
        return promotion.execution


def _image(command: Run | Promote) -> str:
    return f"ami-bad-{command.failing}" if command.failing else f"ami-{command.release}"
