"""Draws a history of promotions from a seed."""

from collections.abc import Iterator
from dataclasses import replace
from typing import get_args

from phasegate.runtime.chance import Random, seeded
from phasegate.simulator.conditions import Failing
from phasegate.simulator.histories.design import CHOICES, Design
from phasegate.simulator.histories.events import (
    Alarm,
    Edit,
    Event,
    History,
    LostState,
    Pause,
    Promote,
    Run,
    Trouble,
)
from phasegate.simulator.histories.project import ENVIRONMENTS
from phasegate.simulator.interruptions import Among, Interruption

# How often each choice is something other than the plainest. Fleets are slow to simulate.
_UNUSUAL = {"waves": 1, "on_failure": 0.7, "shared": 0.25, "role": 0.2, "code": 0.1}
_WITH_A_FLEET = 0.12
# About as many of each as a whole promotion makes.
_STEPS: dict[Among, int] = {"change": 12, "write": 90, "read": 900}
_TROUBLES: list[Trouble] = ["a flaky API", "a resource that fails", "a refused read", "throttling"]
_HOURS = 3600


def draw_promotions(seed: int) -> History:
    random = seeded(f"promotions {seed}")
    design = Design(named_environments=True, extra="here", web=random.random() < _WITH_A_FLEET)
    for key, share in _UNUSUAL.items():
        if random.random() < share:
            design = Edit(key, random.choice(CHOICES[key][1:])).apply(design)
    return History(seed, design, tuple(_Draw(random, design).events()))


class _Draw:
    def __init__(self, random: Random, design: Design) -> None:
        self._random, self._design = random, design
        self._release = 1

    def _chance(self, share: float) -> bool:
        return self._random.random() < share

    def events(self) -> Iterator[Event]:
        if self._chance(0.8):
            yield from (Run("deploy", name, 1) for name in ENVIRONMENTS)
        earlier: list[Promote] = []
        for _ in range(self._random.randint(2, 4)):
            yield from self._between()
            earlier.append(promote := self._promote(earlier))
            yield promote

    def _promote(self, earlier: list[Promote]) -> Promote:
        random, last = self._random, earlier[-1] if earlier else None
        if last and self._chance(0.7 if last.interruption else 0.1):
            promote = Promote(last.release, last.failing, is_undo=last.is_undo)
        elif last and self._chance(0.2):
            promote = Promote(last.release, last.failing, is_undo=True)
        elif last and self._chance(0.2):
            first = random.choice(earlier)
            promote = Promote(first.release, first.failing, force=self._chance(0.3))
        else:
            self._release += 1
            is_bad = self._design.web and self._chance(0.3)
            promote = Promote(self._release, random.choice(get_args(Failing)) if is_bad else None)
        if self._chance(0.1) and not promote.is_undo:
            promote = replace(promote, override=random.choice(["window", "alarms"]))
        if self._chance(0.25):
            promote = replace(promote, trouble=random.choice(_TROUBLES))
        if self._chance(0.45):
            among = random.choice(list(_STEPS))
            number = random.randrange(_STEPS[among] // (3 if promote.is_undo else 1))
            interruption = Interruption(
                "kill" if self._chance(0.8) else "stop",
                "before" if self._chance(0.5) else "after",
                among,
                number,
            )
            promote = replace(promote, interruption=interruption)
        if self._chance(0.3):
            promote = replace(promote, overlap=random.randint(1, 5 * _HOURS))
        return replace(promote, elsewhere=self._chance(0.2))

    def _between(self) -> Iterator[Event]:
        random = self._random
        if self._chance(0.35):
            after, lasting = random.randint(0, 5 * _HOURS), random.choice([300, 1800, _HOURS])
            yield Alarm(random.choice(ENVIRONMENTS), random.choice([0, after]), lasting)
        if self._chance(0.5):
            yield Pause(random.choice([90, 1800, 3 * _HOURS, 20 * _HOURS]))
        if self._chance(0.12):
            yield LostState()
        if self._chance(0.1):
            self._release += 1
            yield Run("deploy", random.choice(ENVIRONMENTS), self._release)
        if self._chance(0.06):
            yield Run("rollback", random.choice(ENVIRONMENTS))
