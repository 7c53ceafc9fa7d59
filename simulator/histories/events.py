"""A history: a project, and the events that befall it. Each event can say itself in words."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from phasegate.blueprints.durations import spoken
from phasegate.sandbox.judge.commands import Kind
from phasegate.simulator.conditions import Failing
from phasegate.simulator.histories.design import Design
from phasegate.simulator.interruptions import Interruption

Trouble = Literal[
    "a flaky API",
    "throttling",
    "a refused read",
    "a resource that fails",
    "a rollback that fails",
    "instances whose calls fail",
]
Meddling = Literal[
    "scales the group out",
    "doubles the group, and its MaxSize",
    "schedules a scale-out",
    "scales the group in",
    "raises the group's MinSize",
    "terminates an instance",
    "tags the stacks",
    "takes a name",
]


@dataclass(frozen=True)
class Run:
    """A user runs a command."""

    kind: Kind
    environment: str
    # It decides the image. Only a deploy and a rehearsal have one.
    release: int = 0
    failing: Failing | None = None
    only: str = ""
    consent: bool = False
    prune: bool = False
    force: bool = False
    # Whether a deploy applies a plan that it saves first, or the environment's last saved one.
    saved_plan: Literal["new", "last"] | None = None
    trouble: Trouble | None = None
    interruption: Interruption | None = None
    elsewhere: bool = False
    # If this is set, the next event happens after so many seconds, while the command still runs.
    overlap: float | None = None

    def __str__(self) -> str:
        words = [f"{self.kind.capitalize().replace('Rollback', 'Roll back')} {self.environment}"]
        details = {
            f"release {self.release}": self.release,
            f"only the step {self.only}": self.only,
            "with consent to lose data": self.consent,
            "with --prune": self.prune,
            f"from a {'new' if self.saved_plan == 'new' else 'former'} saved plan": self.saved_plan,
        } | _details(self)
        return ", ".join(words + [text for text, applies in details.items() if applies])


@dataclass(frozen=True)
class Promote:
    """A user promotes a release, or takes the last one back."""

    release: int
    failing: Failing | None = None
    is_undo: bool = False
    override: str = ""
    force: bool = False
    trouble: Trouble | None = None
    interruption: Interruption | None = None
    elsewhere: bool = False
    overlap: float | None = None

    def __str__(self) -> str:
        details = {
            "Undo the last promotion": self.is_undo,
            f"Promote release {self.release}": not self.is_undo,
            f"with --override {self.override}": self.override,
        }
        return ", ".join(text for text, applies in (details | _details(self)).items() if applies)


def _details(command: Run | Promote) -> dict[str, object]:
    """Words for what can befall any command, each with whether it does."""
    return {
        f"whose image fails ({command.failing})": command.failing,
        "with --force": command.force,
        f"under {command.trouble}": command.trouble,
        "from another machine": command.elsewhere,
        str(command.interruption): command.interruption,
        f"and {spoken(command.overlap or 0)} into it go on": command.overlap is not None,
    }


@dataclass(frozen=True)
class Alarm:
    environment: str
    after: float
    lasting: float

    def __str__(self) -> str:
        when = f"In {spoken(self.after)}" if self.after else "Now"
        return f"{when}, the alarm of {self.environment} fires for {spoken(self.lasting)}"


@dataclass(frozen=True)
class Edit:
    """A user changes one choice of the design."""

    key: str
    value: Any

    def apply(self, design: Design) -> Design:
        return replace(design, **{self.key: self.value})

    def __str__(self) -> str:
        return f"Edit the project: {self.key}={self.value}"


@dataclass(frozen=True)
class Revert:
    def __str__(self) -> str:
        return "Revert the last edit"


@dataclass(frozen=True)
class LostState:
    def __str__(self) -> str:
        return "The journal is lost"


@dataclass(frozen=True)
class PrunedRuns:
    environment: str
    interruption: Interruption | None = None

    def __str__(self) -> str:
        words = [f"Prune the old runs of {self.environment}", self.interruption]
        return ", ".join(map(str, filter(None, words)))


@dataclass(frozen=True)
class Rotation:
    def __str__(self) -> str:
        return "The password is rotated"


@dataclass(frozen=True)
class Outsider:
    environment: str
    meddling: Meddling

    def __str__(self) -> str:
        return f"In {self.environment}, someone else {self.meddling}"


@dataclass(frozen=True)
class Pause:
    seconds: float

    def __str__(self) -> str:
        return f"Wait {spoken(self.seconds)}"


Event = Run | Promote | Alarm | Edit | Revert | LostState | PrunedRuns | Rotation | Outsider | Pause


@dataclass(frozen=True)
class History:
    # It seeds the scheduler and the faults, so it stays the same while the history is shrunk.
    seed: int
    design: Design
    events: tuple[Event, ...]
