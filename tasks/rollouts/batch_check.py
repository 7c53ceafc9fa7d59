"""Waiting for a batch's instances to have signalled and to be healthy."""

import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from phasegate.blueprints.durations import spoken
from phasegate.blueprints.language.rollout import Rollout
from phasegate.flows.boot_then_gate import is_released
from phasegate.tasks.rollouts import arithmetic as planner
from phasegate.tasks.rollouts.facts import Group
from phasegate.tasks.rollouts.group_changes import Hold
from phasegate.tasks.rollouts.group_reader import Fleet
from phasegate.tasks.rollouts.notes import Entry
from phasegate.tasks.runtime.errors import Failure
from phasegate.tasks.runtime.waits import Pending

# A group retries a failed launch, perhaps in another zone, so one failure proves nothing.
_FAILED_LAUNCHES = 3
_NAMED = 3


@dataclass(frozen=True)
class Standing:
    """The group at one look."""

    group: Group
    old: set[str]
    serving: set[str]
    # Why each new instance that is not ready is not.
    unready: dict[str, str]
    failed: set[str]
    # Instances that the group has yet to launch.
    missing: int


def name_some(reasons: Mapping[str, str], first: Collection[str] = ()) -> str:
    named = sorted(reasons, key=lambda one: (one not in first, one))[:_NAMED]
    more = f"; and {len(reasons) - _NAMED} more" if len(reasons) > _NAMED else ""
    return "; ".join(f"{one} {reasons[one]}" for one in named) + more


def leaving(group: Group) -> dict[str, str]:
    hooked = {"Terminating:Wait": ", held by a lifecycle hook"}
    return {
        one.id: f"is {one.lifecycle}{hooked.get(one.lifecycle, '')}"
        for one in group.instances
        if one.leaving
    }


@dataclass(frozen=True)
class Readiness:
    fleet: Fleet
    hold: Hold
    entry: Entry
    rollout: Rollout
    expects_signal: bool
    # The members that are still to be replaced.
    old: Callable[[Group], set[str]]

    def standing(self) -> Standing:
        group = self.hold.look()
        old, health = self.old(group), self.fleet.health(group)
        # Earlier batches stay under watch, since an instance can pass and then fall over.
        new = group.member_ids - old - self.entry.originals.keys()
        unready = {one: f"is {health.reasons[one]}" for one in new - health.serving}
        failed = set()
        if self.expects_signal:
            signals = self.fleet.signals(new)
            failed = {one for one, signal in signals.items() if signal == "FAILURE"}
            unready |= dict.fromkeys(new - signals.keys(), "has not signalled")
            unready |= dict.fromkeys(failed, "signalled FAILURE")
        wanted = max(group.desired, self.entry.surge.raised_to if self.entry.surge else 0)
        missing = max(0, wanted - len(group.members))
        return Standing(group, old, health.serving, unready, failed, missing)

    def wait(self, label: str, batch: int, percent: int) -> Standing:
        """Until enough of the batch is ready. Raises Failure once that can no longer be."""
        work, timeout = self.fleet.work, self.rollout.timeout.total_seconds()
        began, deadline = time.time(), time.monotonic() + timeout

        def look() -> Standing | Pending:
            nonlocal deadline
            if not is_released(work, self.fleet.logical_id):
                deadline = time.monotonic() + timeout
            overdue = time.monotonic() >= deadline
            now = self.standing()
            unready = len(now.unready) + now.missing
            outcome = planner.judge(
                batch=batch,
                unready=unready,
                failed=len(now.failed),
                percent=percent,
                overdue=overdue,
            )
            if self.entry.surge:
                self._check_launches(label, now, set(self.entry.surge.present))
                self.hold.keep_surge(now.group, self.entry.surge)
            if outcome == "passed":
                return now
            launches = self.fleet.failed_launches(began) if now.missing else []
            seen = _describe(now, batch, launches)
            hopeless = len(launches) >= _FAILED_LAUNCHES and now.missing >= batch
            if outcome == "failed" or hopeless:
                how = f"timed out after {spoken(timeout)}" if overdue else "failed"
                raise Failure(f"{label} {how}: {seen}.")
            self.hold.replace_dead(set(now.unready) - now.serving)
            return Pending(seen, within=deadline - time.monotonic())

        return work.wait(label, look, timeout=timeout + work.step.timeout.total_seconds())

    def _check_launches(self, label: str, now: Standing, present: set[str]) -> None:
        if strays := now.old - present:
            raise Failure(
                f"{label} failed: {min(strays)} was launched from another version than the roll's. "
                "Check whether someone changed the group, or moved $Latest or $Default."
            )


def _describe(now: Standing, batch: int, failed_launches: list[str]) -> str:
    parts = [f"{max(0, batch - len(now.unready) - now.missing)} of {batch} ready"]
    parts.append(name_some(now.unready, now.failed))
    if now.missing:
        parts += [f"{now.missing} not launched", name_some(leaving(now.group))]
    if failed_launches:
        parts.append(f"a launch failed: {failed_launches[0]}")
    return "; ".join(filter(None, parts))
