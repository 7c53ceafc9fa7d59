"""What is stored about promotions. A field is never renamed or dropped.

A promotion is a run whose steps are environments. Its journal is apart from theirs.
"""

from pydantic import Field

from phasegate.blueprints.language.wave import wave_numbers
from phasegate.tasks.state.notes import Notes
from phasegate.tasks.state.records import Record


class Arrival(Record):
    """The release in one environment."""

    # The key of the environment's record, and the deploy there that brought the release.
    key: str
    run: str
    fingerprint: str
    # Whether this promotion made that deploy. It takes back no other.
    is_own: bool = False
    # When that deploy succeeded. None until it has.
    deployed: float | None = None
    # Whether it has passed its wave's `ready` gates.
    is_ready: bool = False
    # The stacks of that deploy which other environments use too.
    shared: list[str] = Field(default_factory=list)


class Override(Record):
    gate: str
    environment: str
    by: str
    time: float


class PromotionNotes(Record):
    # When the release was first promoted. Of two releases, the later one by this is the newer.
    since: float = 0.0
    waves: list[list[str]] = Field(default_factory=list)
    # By environment, a digest of what the release is there, before its lookups are read.
    definitions: dict[str, str] = Field(default_factory=dict)
    # By environment.
    arrivals: dict[str, Arrival] = Field(default_factory=dict)
    # Whether it has ever begun a deploy.
    has_deployed: bool = False
    # The gates that have passed, and when each bake began, by `environment section gate`.
    passed: list[str] = Field(default_factory=list)
    bakes: dict[str, float] = Field(default_factory=dict)
    overrides: list[Override] = Field(default_factory=list)
    # The waves that are being taken back, in that order, and whether `--undo` asked for it.
    going_back: list[list[str]] = Field(default_factory=list)
    is_undo: bool = False

    @property
    def numbers(self) -> dict[str, int]:
        """Each environment's wave, counted from 1."""
        return wave_numbers(self.waves)

    def forget(self, environment: str) -> None:
        """It is to go through its wave afresh."""
        self.arrivals.pop(environment, None)
        self.forget_gates(environment)

    def forget_gates(self, environment: str, section: str = "") -> None:
        start = f"{environment} {section}"
        self.passed = [one for one in self.passed if not one.startswith(start)]
        self.bakes = {key: at for key, at in self.bakes.items() if not key.startswith(start)}


class ReleaseNote(Record):
    """Which release a deploy brought, if a promotion made it."""

    release: str = ""
    since: float = 0.0
    # The deploy's own. A plain deploy may go on in the record, with another.
    fingerprint: str = ""


# In a promotion's record.
PROMOTION_NOTES = Notes("promotion", PromotionNotes)
# In a deploy's record.
RELEASE_NOTE = Notes("release", ReleaseNote)
