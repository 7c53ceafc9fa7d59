"""The `bake` gate."""

from collections.abc import Collection

from pydantic import Field

from phasegate.blueprints.cfn.types import ALARM
from phasegate.blueprints.durations import Duration, spoken
from phasegate.blueprints.gates.alarms import judge_alarms
from phasegate.blueprints.gates.base import Gate, Surroundings, Verdict
from phasegate.blueprints.language.values import Text


class Bake(Gate):
    """Lets time pass, and fails as soon as an alarm goes off."""

    shorthand = "duration"
    actions = ("cloudwatch:DescribeAlarms",)

    duration: Duration
    alarms: list[Text] = Field(default_factory=list, max_length=100)
    """CloudWatch alarms, by logical id or name."""

    def title(self) -> str:
        return f"bake for {spoken(self.expected_seconds())}"

    def named_resources(self) -> list[tuple[str, str | None]]:
        return [(alarm, ALARM) for alarm in self.alarms]

    def without(self, names: Collection[str]) -> Gate:
        return self.model_copy(update={"alarms": [one for one in self.alarms if one not in names]})

    def expected_seconds(self) -> float:
        return self.duration.total_seconds()

    def look(self, world: Surroundings) -> Verdict:
        # The clock is read first, so that the gate passes only on alarms read after the bake ended.
        left = self.expected_seconds() - world.elapsed()
        alarms = self.look_at_alarms(world)
        if alarms.state == "failed" or left <= 0:
            return alarms
        return Verdict("waiting", f"{alarms.seen}, {spoken(left)} left")

    def look_at_alarms(self, world: Surroundings) -> Verdict:
        if not self.alarms:
            return Verdict("passed", "no alarms to watch")
        return judge_alarms(world, self.alarms, is_fatal=True)
