"""A wave's gates in one environment. They pass through the same task as a step's."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Literal

from phasegate.blueprints.durations import spoken
from phasegate.blueprints.gates.bake import Bake
from phasegate.blueprints.gates.base import Gate, Verdict
from phasegate.blueprints.gates.entry import GateEntry
from phasegate.blueprints.language.values import fill, references
from phasegate.runtime import clock
from phasegate.tasks.control.errors import AwsError
from phasegate.tasks.control.events import Event
from phasegate.tasks.control.waits import Stop
from phasegate.tasks.gate import pass_gate
from phasegate.tasks.plan.model import Plan
from phasegate.tasks.promotions.alarm_history import disquiet
from phasegate.tasks.promotions.host import EnvironmentHost
from phasegate.tasks.promotions.plan import is_overridden
from phasegate.tasks.promotions.promotion import Promotion
from phasegate.tasks.run.host import Question
from phasegate.tasks.run.mode import Direction, Goal
from phasegate.tasks.run.run import Run
from phasegate.tasks.run.step_journal import StepJournal
from phasegate.tasks.run.step_log import StepLog
from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.run.steps import Steps
from phasegate.tasks.run.surroundings import CannotLook, StepSurroundings
from phasegate.tasks.stacks.secrecy import hide_secrets
from phasegate.tasks.stacks.view import StackView
from phasegate.tasks.state.lock import actor
from phasegate.tasks.state.promotion_notes import Override

Section = Literal["before", "ready"]
_COUNTDOWN = re.compile(r",? [\d.]+ (?:s|min|h)\b[^,]* left$")


class WaveGates:
    def __init__(
        self, promotion: Promotion, name: str, stop: Stop, briefing: Callable[[], Sequence[str]]
    ) -> None:
        """`briefing` gives what an approver is told."""
        self._promotion, self._name, self._stop, self._briefing = promotion, name, stop, briefing
        self._blueprint = promotion.release.blueprints[name]
        self._wave = promotion.release.wave_of(name)
        self._number = self._blueprint.waves.index(self._wave) + 1
        self._awaited = ""

    @cached_property
    def _run(self) -> Run:
        """It takes no lock and stores nothing. It gives the gates their way to AWS."""
        options = EnvironmentHost(self._promotion, self._name).options(self._stop)
        return Run(self._blueprint, replace(options, listeners=[*options.listeners, self._hear]))

    def _hear(self, event: Event) -> None:
        awaited = _COUNTDOWN.sub("", event.text)
        if event.kind == "progress" and awaited != self._awaited:
            self._awaited = awaited
            self._promotion.keep_message(self._name, awaited)

    def entries(self, section: Section) -> list[GateEntry]:
        return self._wave.before if section == "before" else self._wave.ready

    def _key(self, section: Section, index: int) -> str:
        return self._promotion.gate_key(self._name, section, index)

    def is_due(self, section: Section, index: int) -> bool:
        """Whether it is still to be passed. Asking about one that is overridden records that."""
        promotion, entry = self._promotion, self.entries(section)[index]
        if self._key(section, index) in promotion.notes.passed:
            return False
        if not is_overridden(promotion.wishes.overrides, self._name, entry):
            return True
        title = f"{entry.gate.title()} ({section})"
        promotion.tell(self._name, f"{actor()} overrode the gate {title}.", is_warning=True)
        with promotion.editing() as notes:
            override = Override(gate=title, environment=self._name, by=actor(), time=clock.now())
            notes.overrides.append(override)
        return False

    def note_passed(self, section: Section, index: int) -> None:
        """A condition is never done with, since it may cease to hold."""
        if section == "ready" or not self.entries(section)[index].gate.is_condition:
            with self._promotion.editing() as notes:
                notes.passed.append(self._key(section, index))

    def pass_one(self, section: Section, index: int, since: float | None = None) -> None:
        """Raises Failure or Stopped. A bake may have begun at `since`, with nobody watching."""
        gate = self.entries(section)[index].gate
        step = self._step_for(gate)
        if section == "before":
            left, lacking = self._as_far_as_deployed(step, gate)
            if lacking:
                fate = "goes without" if left else "is skipped, since it needs"
                step.log.warn(f"The gate {gate.title()} {fate} {lacking}, which is not there yet.")
            if left is None:
                return
            gate = left
        began = clock.now()
        if isinstance(gate, Bake):
            began = self._bake_began(
                step, fill(gate, step.lookup), self._key(section, index), since
            )
        around = partial(_WaveSurroundings, began=began, briefing=self._briefing)
        pass_gate(step, gate, surroundings=around)

    def _bake_began(self, step: StepRun, bake: Bake, key: str, since: float | None) -> float:
        began, now = self._promotion.notes.bakes.get(key, since), clock.now()
        if began is not None:
            world = _WaveSurroundings(step, 0.0, began=began, briefing=tuple)
            if why := disquiet(step.aws, [world.physical_id(one) for one in bake.alarms], began):
                step.log.warn(f"The bake starts afresh, since {why}.")
                began = None
            else:
                quiet = ", with no alarm in the history" if bake.alarms else ""
                step.log.info(f"It has baked for {spoken(now - began)} already{quiet}.")
        with self._promotion.editing() as notes:
            notes.bakes[key] = now if began is None else began
        return notes.bakes[key]

    def unmet_condition(self) -> int | None:
        """Which `before` gate does not hold at this moment, of those that can cease to."""
        for index, entry in enumerate(self._wave.before):
            is_waived = is_overridden(self._promotion.wishes.overrides, self._name, entry)
            if entry.gate.is_condition and not is_waived and not self._holds(entry.gate):
                return index
        return None

    def _holds(self, gate: Gate) -> bool:
        step = self._step_for(gate)
        world = _WaveSurroundings(step, 0.0, began=clock.now(), briefing=tuple)
        try:
            left, _ = self._as_far_as_deployed(step, gate)
            return left is None or fill(left, step.lookup).look(world).state == "passed"
        except (AwsError, CannotLook):
            return False  # Waiting at the gate will say why.

    def _step_for(self, gate: Gate) -> StepRun:
        """It stands for the wave, in the place of the stack that the gate looks into, if any."""
        run, name = self._run, f"wave-{self._number}"
        steps = Steps.for_acting(run, Goal.DEPLOY, Plan("promote", run.blueprint.name, {}))
        for source in (steps[one] for one in self._sources(gate)):
            if stack := source.stack.look():
                source.learn_secrets()
                hide_secrets(source, stack)
                source.publish_outputs(stack.outputs)
        holder = self._blueprint.host_of(gate)
        place = steps[holder].spec if holder else self._blueprint.wave_place
        journal = StepJournal(run, name, self._promotion.steps[self._name], Direction.FORWARD)
        log = StepLog("", run.events, run.stop)
        view = StackView("", run.roster.reader(place), run.uploads, journal, log.wait)
        base = steps[next(iter(run.blueprint.steps))]
        return replace(base, name=name, spec=place, stack=view, journal=journal, log=log)

    def _sources(self, gate: Gate) -> list[str]:
        """The steps whose stacks the gate reads."""
        named = (self._blueprint.holders_of(one) for one, _ in gate.named_resources())
        holders = {step for found in named for step, _ in found}
        return sorted(holders | {one.step for one in references(gate)})

    def _as_far_as_deployed(self, step: StepRun, gate: Gate) -> tuple[Gate | None, str]:
        """Before a deploy: what is left of a gate without what that will make, and the latter."""

        def lacks_output(value: object) -> bool:
            stacks = (step.peers[one.step].stack.look() for one in references(value))
            return not all(stack and stack.deployed for stack in stacks)

        def is_lacking(name: str) -> bool:
            for holder, path in self._blueprint.holders_of(name):
                view = step.peers[holder].stack
                return not ((stack := view.look()) and stack.deployed and view.resource(path))
            return lacks_output(name)

        lacking = [name for name, _ in gate.named_resources() if is_lacking(name)]
        left = gate.without(lacking) if lacking else gate
        if left and lacks_output(left):
            return None, "an output"
        return left, ", ".join(lacking)


class _WaveSurroundings(StepSurroundings):
    """A logical id may be of any step, and time counts from before this process began."""

    def __init__(
        self, step: StepRun, timeout: float, *, began: float, briefing: Callable[[], Sequence[str]]
    ) -> None:
        super().__init__(step, timeout)
        self._started -= clock.now() - began
        self._briefing = briefing

    def _inside(self, name: str) -> tuple[StepSurroundings, str] | None:
        for step, path in self._step.blueprint.holders_of(name):
            return StepSurroundings(self._step.peers[step], self._timeout), path
        return None

    def physical_id(self, name: str) -> str:
        inside = self._inside(name)
        return inside[0].physical_id(inside[1]) if inside else name

    def resource(self, logical_id: str) -> Mapping[str, Any]:
        if not (inside := self._inside(logical_id)):
            raise CannotLook(f"no step has {logical_id}. Write it like STEP.{logical_id}")
        return inside[0].resource(inside[1])

    def ask(self, question: str) -> Verdict:
        step, text = self._step, self._step.secrets.scrub(question)
        step.log.progress(f"awaiting approval: {text}")
        asked = Question(step.name, text, self._timeout, step.halt.check, self._briefing)
        return step.options.host.ask(asked)
