"""The waves of a drawn project, and the rules that its promotions are held to.

The rules read the cloud's own timeline: what each stack held when, and when each alarm fired.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise

from phasegate.blueprints.cfn.data import Json
from phasegate.runtime import clock
from phasegate.sandbox.judge.case import DEPLOYED, Case
from phasegate.sandbox.judge.commands import Command
from phasegate.sandbox.records import Call, Moment
from phasegate.simulator.histories.design import Design
from phasegate.simulator.promotions import SimulatedPromotion

BAKE_SECONDS = 2 * 3600
# The window is shut between these hours of each day. A world begins at 10:46.
_SHUT = (12.5, 14)
_WINDOW = {"from": "14:00", "to": "12:30"}
_SHAPES = {
    "one by one": [["staging"], ["prod-test"], ["prod"]],
    "two at once": [["staging"], ["prod-test", "prod"]],
    "two in turn": [["staging"], ["prod-test", "prod"]],
}
# The parameter that holds the release, by the last word of a stack's name.
_MARKERS = {"extra": "Value", "web": "Image"}


def alarm_of(environment: str) -> str:
    return f"app-{environment}-errors"


def waves_of(design: Design) -> list[Json]:
    """The first wave only bakes. The later ones also wait for a window and for quiet."""
    alarms = [alarm_of("${{ environment.name }}")]
    baked: Json = {"ready": [{"bake": {"duration": BAKE_SECONDS, "alarms": alarms}}]}
    careful = baked | {"before": [{"window": _WINDOW}, {"alarms": alarms}]}
    if design.waves == "two in turn":
        careful["max_parallel"] = 1
    first, *later = _SHAPES[design.waves]
    return [{"environments": first, **baked}, *({"environments": one, **careful} for one in later)]


@dataclass
class _Promotion:
    process: SimulatedPromotion
    release: str
    # The runs that have been seen to begin their changes.
    checked: set[Command] = field(default_factory=set)


class WaveRules:
    def __init__(self, case: Case, design: Design) -> None:
        self._case, self._waves = case, _SHAPES[design.waves]
        self._markers = [name for name in _MARKERS if name != "web" or design.web]
        self._promotions: list[_Promotion] = []
        # By environment, each change of the release that it holds whole and with its alarm quiet.
        self._sound: dict[str, list[tuple[float, str]]] = {}
        self._held: dict[tuple[str, str], str] = {}
        # By environment, when its alarm began and ceased to fire.
        self._alarms: dict[str, list[tuple[float, bool]]] = {}
        case.cloud.witnesses.append(self._witness)

    def follow(self, process: SimulatedPromotion, release: str) -> None:
        self._promotions.append(own := _Promotion(process, release))
        process.on_end = partial(self._check_ending, own)

    def _report(self, code: str, message: str) -> None:
        self._case.report("verdict" if code.startswith("claims") else "order", code, message, 0, 0)

    def _witness(self, moment: Call | Moment) -> None:
        if not isinstance(moment, Moment):
            return
        name = moment.physical_id if moment.kind == "alarm" else moment.stack
        environment, _, part = name.removeprefix("app-").rpartition("-")
        if moment.kind == "alarm":
            self._alarms.setdefault(environment, []).append((moment.time, moment.what == "ALARM"))
        elif moment.kind == "operation" and part in self._markers:
            self._check_change(environment, self._held.get((environment, part), ""), moment)
            return
        elif moment.kind == "stack" and part in self._markers:
            stack = self._case.stack_of(moment)
            if stack and moment.what in DEPLOYED:
                self._held[environment, part] = stack.definition.parameters[_MARKERS[part]]
            elif moment.what == "DELETE_COMPLETE":
                self._held.pop((environment, part), None)
        else:
            return
        is_firing = self._alarms.get(environment, [(0, False)])[-1][1]
        sound, changes = "" if is_firing else self._holds(environment), self._sound
        if sound != changes.setdefault(environment, [(0, "")])[-1][1]:
            changes[environment].append((moment.time, sound))

    def _holds(self, environment: str) -> str:
        releases = {self._held.get((environment, part), "") for part in self._markers}
        return releases.pop() if len(releases) == 1 else ""

    def _check_change(self, environment: str, replaced: str, moment: Moment) -> None:
        command = self._case.actor
        own = next((one for one in self._promotions if command in one.process.runs), None)
        if not (own and command and command.going_forward):
            return
        self._check_precedence(own, moment, replaced)
        if command in own.checked:
            return
        own.checked.add(command)
        for earlier in self._earlier_than(environment):
            if not self._has_baked(own, earlier):
                self._report(
                    "wave", f"{environment} got {own.release} before {earlier} had passed."
                )
        for gate, holds in (("window", _was_open), ("alarms", self._was_quiet)):
            is_due = self._earlier_than(environment) and gate not in self._overrides(own.release)
            if is_due and not any(map(holds, self._attempts(own.release, environment))):
                self._report(gate, f"{environment} got {own.release} in spite of its {gate} gate.")

    def _earlier_than(self, environment: str) -> list[str]:
        number = next(at for at, wave in enumerate(self._waves) if environment in wave)
        return [name for wave in self._waves[:number] for name in wave]

    def _of(self, release: str) -> list[SimulatedPromotion]:
        return [one.process for one in self._promotions if one.release == release]

    def _overrides(self, release: str) -> set[str]:
        """One that was given to an earlier attempt counts, since it has let a deploy begin."""
        return {name for one in self._of(release) for name in one.asked.overrides}

    def _attempts(self, release: str, environment: str) -> Iterator[Command]:
        """The deploys of the release there since it last went back. A resumed one is not held."""
        runs = [run for one in self._of(release) for run in one.runs]
        for run in reversed([one for one in runs if one.environment == environment]):
            if run.reported == "rolled_back":
                return
            if run.kind == "deploy":
                yield run

    def _was_quiet(self, run: Command) -> bool:
        changes = [(0.0, False), *self._alarms.get(run.environment, ())]
        at_start = [is_firing for time, is_firing in changes if time <= run.started][-1]
        later = (one for time, one in changes if run.started < time <= (run.ended or clock.now()))
        return not (at_start and all(later))

    def _has_baked(self, own: _Promotion, environment: str) -> bool:
        changes = [*self._sound.get(environment, ()), (clock.now(), "")]
        spans = pairwise(changes)
        lengths = [end - start for (start, held), (end, _) in spans if held == own.release]
        return max(lengths, default=-1) >= BAKE_SECONDS

    def _age(self, release: str) -> float:
        """When its first promotion that the journal knows of began, or its last forced one."""
        known = [
            one
            for one in self._of(release)
            if one.execution.command.states
            and one.execution.command.started >= self._case.journal_since
        ]
        chosen = [one for one in known if one.asked.force][-1:] or known[:1]
        return chosen[0].execution.command.started if chosen else 0.0

    def _check_precedence(self, own: _Promotion, moment: Moment, replaced: str) -> None:
        brought = [
            one
            for one in self._case.all_changes()
            if one.stack.name == moment.stack and one.forward
            if one.command and one.command.blueprint.inputs["image"] == replaced
        ]
        if replaced == own.release or not (brought and (last := brought[-1]).command):
            return
        is_promoted = any(last.command in one.runs for one in self._of(replaced))
        age = self._age(replaced) if is_promoted else last.command.started
        is_known = last.time >= self._case.journal_since
        if is_known and age > self._age(own.release) and last.command.reported != "rolled_back":
            self._report("overwritten", f"{own.release} replaced the newer {replaced}.")

    def _check_ending(self, own: _Promotion) -> None:
        process, command = own.process, own.process.execution.command
        for environment in (name for wave in self._waves for name in wave):
            if command.reported == "succeeded" and not self._has_baked(own, environment):
                self._report("claims-success", f"{environment} never baked {own.release}.")
        went_back = {one.environment for one in process.runs if one.kind == "rollback"}
        if not (process.asked.is_undo or _within_one(went_back, self._waves) or self._was_undone()):
            self._report("too-far-back", f"A failure rolled back {', '.join(sorted(went_back))}.")

    def _was_undone(self) -> bool:
        """A promotion finishes an undo that was interrupted."""
        return any(one.process.asked.is_undo for one in self._promotions)


def _within_one(names: set[str], waves: Sequence[Sequence[str]]) -> bool:
    return any(names <= set(wave) for wave in waves)


def _was_open(run: Command) -> bool:
    """At some time in the run."""
    start, end = run.started, run.ended or clock.now()
    shuts, opens = (start - start % 86400 + hour * 3600 for hour in _SHUT)
    return not shuts <= start <= end < opens
