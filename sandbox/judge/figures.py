"""`verdict`, for figures: the lowest capacity that a run records is the one that the cloud had.

A dip that is shorter than a poll may be missed. So with 3 serving, 1 for four seconds, and 2 for a
minute, a record may say 1 or 2, and neither 3 nor 0.
"""

from collections import defaultdict

from phasegate.sandbox.judge.case import Case, place_of
from phasegate.sandbox.judge.commands import Command, StackPlace
from phasegate.sandbox.judge.invariant import Invariant
from phasegate.sandbox.records import Moment

# The longest poll of any wait.
_POLL_SECONDS = 10.0
Counts = list[tuple[float, int]]


class Figures(Invariant):
    name = "verdict"

    def __init__(self, case: Case) -> None:
        super().__init__(case)
        self._serving: dict[tuple[StackPlace, str], dict[str, int]] = defaultdict(dict)
        self._counts: dict[tuple[StackPlace, str], Counts] = defaultdict(lambda: [(0.0, 0)])
        # When each command first made an instance of a group launch or go.
        self._began: dict[tuple[Command, StackPlace, str], float] = {}

    def on_moment(self, moment: Moment) -> None:
        stack = self.case.stack_of(moment)
        if stack is None or stack.parent:
            return
        group, actor = (place_of(stack), moment.resource), self.case.actor
        if moment.count is not None:
            self._serving[group][moment.physical_id] = moment.count
            self._counts[group].append((moment.time, sum(self._serving[group].values())))
        has_served = len(self._counts[group]) > 1  # A group that is being created has no dip.
        if actor and moment.what in ("launch", "terminating") and has_served and not actor.ended:
            self._began.setdefault((actor, *group), moment.time)

    def on_end(self, command: Command) -> None:
        if command.reported in ("killed", "hung", "crashed") or command.kind == "rehearse":
            return
        for (place, name), samples in command.samples.items():
            own = [(at, count) for at, count in samples if at >= command.started]
            if own and self.case.stack_at(place):
                self._compare(command, place, name, own)

    def _compare(self, command: Command, place: StackPlace, name: str, own: Counts) -> None:
        counts, said = self._counts[place, name], min(count for _, count in own)
        words = (
            f"The {command.kind} recorded that at least {said} of {name} in {place.stack} served"
        )
        if said < min(_during(counts, command.started - _POLL_SECONDS, command.ended or 0)):
            self.report("figure-too-low", f"{words}, but there were never so few.")
        if self._could_not_look(command):
            return
        # From its first look, or from the roll's start if that is earlier, to its step's end.
        start = min(own[0][0], self._began.get((command, place, name), own[0][0]))
        for at in (start, *(at for at, _ in counts if at > start)):
            most, until = max(_during(counts, at, at + _POLL_SECONDS)), at + _POLL_SECONDS
            is_at_work = any(one <= at and until < two for one, two in command.work[place])
            if most < said and is_at_work:
                self.report("figure-too-high", f"{words}, but for a while only {most} did.")

    def _could_not_look(self, command: Command) -> bool:
        """A read that is stale, refused or throttled can hide a dip."""
        calls = (call for call in self.case.cloud.calls if call.origin == command.name)
        return any(call.fault and call.service in ("autoscaling", "elb", "elbv2") for call in calls)


def _during(counts: Counts, start: float, end: float) -> list[int]:
    """Every count that held at some time between the two."""
    before = [count for at, count in counts if at <= start]
    return [*before[-1:], *(count for at, count in counts if start < at <= end)]
