"""Keeping the values in a stack's releases true."""

from phasegate.blueprints.cfn.template import Template
from phasegate.tasks.bootstrap.generations import Stamp, awaited_inside, is_replaceable
from phasegate.tasks.bootstrap.latch import Release, Wanted
from phasegate.tasks.bootstrap.latch_store import Store
from phasegate.tasks.bootstrap.variables import wanted
from phasegate.tasks.run.step_run import Work


class Publisher:
    """`settled` says that the stack's own resources are no longer changing."""

    def __init__(self, work: Work, template: Template, store: Store) -> None:
        self._work, self._template, self._store = work, template, store

    def is_open(self, stamp: Stamp) -> bool:
        return self._store.get(stamp.name, stamp.generation).state == "open"

    def open(self, stamp: Stamp) -> None:
        if stamp.model and self._store.model(stamp) is None:
            self._work.warn(
                f"The earlier values of {stamp.name} are gone from Parameter Store, or were never "
                "released. It gets those that the blueprint has now."
            )
        entries = {key: one for key, one in self._values(stamp, settled=True).items() if one}
        self._store.put(stamp.name, stamp.generation, Release("open", entries))

    def shut(self, stamp: Stamp, reason: str = "") -> None:
        """With a reason, its waiters give up. A gate that has opened stays open."""
        if not self.is_open(stamp):
            release = Release("failed", reason=reason) if reason else Release("closed")
            self._store.put(stamp.name, stamp.generation, release)

    def refresh(self, stamp: Stamp, *, settled: bool) -> None:
        """The old version may heal itself at any time, and needs addresses that exist."""
        values = None
        for generation in dict.fromkeys((stamp.generation, stamp.previous)):
            release = self._store.get(stamp.name, generation)
            if release.state == "open" and release.entries:
                values = values or self._values(stamp, settled=settled)
                release = release.refreshed(values, is_group=stamp.is_group)
                self._store.put(stamp.name, generation, release)

    def forget_held(self, stamp: Stamp) -> None:
        """For a single instance that is launched again from an open release."""
        release = self._store.get(stamp.name, stamp.generation)
        if release.state == "open":
            self._store.put(stamp.name, stamp.generation, release.held_as(""))

    def outdated(self, stamp: Stamp, *, settled: bool = True) -> tuple[str, ...]:
        if not self.is_open(stamp):
            return ()
        release = self._store.get(stamp.name, stamp.generation)
        return tuple(sorted(release.outdated(self._values(stamp, settled=settled))))

    def is_due(self, stamp: Stamp, *, settled: bool) -> bool:
        """Whether it holds outdated values, and is of a kind that is then launched anew."""
        is_renewable = stamp.is_group or is_replaceable(self._template, stamp.name)
        return is_renewable and bool(self.outdated(stamp, settled=settled))

    def _values(self, stamp: Stamp, *, settled: bool) -> Wanted:
        inside = None
        if settled:
            has_marker = awaited_inside(self._template, stamp.name)
            inside = self._store.inside(stamp.name)[1] if has_marker else {}
        return wanted(self._work, stamp.name, inside, self._store.model(stamp))
