"""Draws a history from a seed. A new feature adds its choices to `Design` and its events here."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TypeVar, get_args

from phasegate.runtime.chance import Random, seeded
from phasegate.sandbox.judge.commands import Kind
from phasegate.simulator.conditions import Failing
from phasegate.simulator.histories.design import CHOICES, Design
from phasegate.simulator.histories.events import (
    Edit,
    Event,
    History,
    LostState,
    Meddling,
    Outsider,
    Pause,
    PrunedRuns,
    Revert,
    Rotation,
    Run,
    Trouble,
)
from phasegate.simulator.histories.wave_generator import draw_promotions
from phasegate.simulator.interruptions import Among, Interruption

T = TypeVar("T")

# From this seed on, a history is one of promotions.
FIRST_WITH_WAVES = 1_000_000
_ENVIRONMENTS = {("prod",): 5, ("prod", "staging"): 2, ("prod", "prod-test"): 2}
# How often a choice starts as something other than the plainest.
_UNUSUAL = {"name": 0, "roll": 0.7, "link": 0.5, "named": 0.15} | dict.fromkeys(
    ("web", "protect", "role", "strategy"), 0.15
)
_UNUSUAL |= dict.fromkeys(("schedule", "hook"), 0.2)
_USUAL_SHARE = 0.35
# Each of these has a generator of its own and is never edited, so it moves no other draw of a seed.
_APART = ("code", "image_in_ssm", "keep_failed", "between", "workers", "snapshot", "paused")
# The choices that mean nothing unless another is made.
_DEPENDS_ON = {
    "shared": ("shared_value",),
    "database": ("database_image", "table", "password"),
    "web": (
        "web_step",
        "size",
        "fixed_capacity",
        "roll",
        "schedule",
        "hook",
        "bootstrap",
        "gate",
        "protect",
    ),
    "queues": ("policies", "strategy"),
    "link": ("link_value", "link_is_address", "link_replaces", "named"),
}
# How much likelier an edit of these is than that of any other choice.
_OFTEN_EDITED = {
    "policies": 6,
    "link": 6,
    "link_value": 12,
    "named": 2,
    "shared_value": 3,
    "database_image": 3,
    "roll": 6,
    "size": 2,
    "extra": 3,
    "web": 2,
    "database": 2,
}
_COMMANDS: dict[Kind, float] = {"deploy": 12, "rollback": 5, "destroy": 2, "rehearse": 1}
_INTERRUPTED_AT: dict[Among, float] = {"change": 5, "write": 3, "read": 2}
# The average number of each kind of step after which a command is interrupted.
_INTERRUPTED_AFTER: dict[Among, float] = {"change": 6, "write": 10, "read": 250}


def draw_history(seed: int) -> History:
    if seed >= FIRST_WITH_WAVES:
        return draw_promotions(seed)
    draw = _Draw(seeded(f"history {seed}"))
    first = draw.design
    for key in _APART:
        if (random := seeded(f"{key} {seed}")).random() < _USUAL_SHARE:
            first = Edit(key, random.choice(CHOICES[key][1:])).apply(first)
    return History(seed, first, tuple(draw.events()))


class _Draw:
    def __init__(self, random: Random) -> None:
        self._random = random
        self._environments = self._weighted(_ENVIRONMENTS)
        self._release = 0
        self.design = Design()
        for key in (one for one in CHOICES if one not in (*_APART, "waves")):
            if self._chance(_UNUSUAL.get(key, _USUAL_SHARE)):
                self.design = self._another(key).apply(self.design)
        if len(self._environments) > 1 and self._chance(0.7):
            self.design = replace(self.design, shared=True)
        self._earlier: list[Design] = []

    def _chance(self, share: float) -> bool:
        return self._random.random() < share

    def _weighted(self, weights: Mapping[T, float]) -> T:
        return self._random.choices(list(weights), list(weights.values()))[0]

    def events(self) -> Iterator[Event]:
        """Each environment is deployed, and then anything can happen. It is about five commands."""
        for environment in self._environments:
            yield self._run("deploy", environment, risk=0.3)
        for _ in range(self._random.randint(4, 6) - len(self._environments)):
            yield from self._between()
            environment = self._random.choice(self._environments)
            run = self._run(self._weighted(_COMMANDS), environment, risk=1)
            yield run
            if run.overlap is not None and self._chance(0.6):
                yield self._outsider(environment)
            if run.saved_plan and self._chance(0.7 if run.interruption else 0.15):
                yield from self._between() if self._chance(0.3) else ()
                yield replace(run, saved_plan="last", interruption=None, overlap=None, trouble=None)

    def _run(self, kind: Kind, environment: str, risk: float) -> Run:
        """`risk` scales the chance of all that can go wrong."""
        run = Run(kind, environment, consent=self._chance(0.8 if kind == "destroy" else 0.3))
        if kind in ("deploy", "rehearse"):
            if not self._release or self._chance(0.7):
                self._release += 1
            run = replace(run, release=self._release)
            if self._chance(0.25 * risk):
                run = replace(run, failing=self._random.choice(get_args(Failing)))
        if self._chance({"destroy": 0.5, "deploy": 0.15 * risk}.get(kind, 0)):
            run = replace(
                run,
                only=self._random.choice(
                    ["extra", "giver", "taker", "db", "web", "source", "reader"]
                ),
            )
        if kind in ("deploy", "destroy"):
            run = replace(run, prune=self._chance(0.4 * risk))
        if kind == "deploy" and self._chance(0.25):
            run = replace(run, saved_plan="new")
        if kind == "rollback":
            run = replace(run, force=self._chance(0.2))
        if self._chance(0.35 * risk):
            others = self._random.choice(get_args(Trouble))
            run = replace(run, trouble="a flaky API" if self._chance(0.4) else others)
        if self._chance(0.4 * risk):
            run = replace(run, interruption=self._interruption())
        if risk == 1 and self._chance(0.15):
            run = replace(run, overlap=round(self._random.uniform(1, 400)))
        return replace(run, elsewhere=self._chance(0.15))

    def _interruption(self) -> Interruption:
        among = self._weighted(_INTERRUPTED_AT)
        return Interruption(
            "kill" if self._chance(0.8) else "stop",
            "before" if self._chance(0.5) else "after",
            among,
            int(self._random.triangular(0, 2.5, 0.5) * _INTERRUPTED_AFTER[among]),
        )

    def _between(self) -> Iterator[Event]:
        if self._chance(0.5):
            yield Pause(self._random.choice([20, 90, 600, 3 * 3600]))
        if self._earlier and self._chance(0.3):
            self.design = self._earlier.pop()
            yield Revert()
        elif self._chance(0.5):
            yield self._edit()
        if self._chance(0.08):
            yield LostState()
        if self._chance(0.08):
            interruption = Interruption("kill", "after", "write", self._random.randint(0, 12))
            yield PrunedRuns(self._random.choice(self._environments), interruption)
        if self._chance(0.2):
            yield self._outsider(self._random.choice(self._environments))
        if self.design.database and self.design.password != "none" and self._chance(0.4):
            yield Rotation()

    def _edit(self) -> Edit:
        idle = {
            key
            for on, keys in _DEPENDS_ON.items()
            if getattr(self.design, on) in (False, "none")
            for key in keys
        }
        fixed = {*idle, *_APART, "role", "waves"}
        weights = {key: _OFTEN_EDITED.get(key, 1) for key in CHOICES if key not in fixed}
        edit = self._another(self._weighted(weights))
        self._earlier.append(self.design)
        self.design = edit.apply(self.design)
        return edit

    def _another(self, key: str) -> Edit:
        others = [value for value in CHOICES[key] if value != getattr(self.design, key)]
        return Edit(key, self._random.choice(others))

    def _outsider(self, environment: str) -> Outsider:
        return Outsider(environment, self._random.choice(get_args(Meddling)))
