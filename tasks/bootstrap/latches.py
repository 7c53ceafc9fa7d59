"""Closing and opening a stack's latches, and keeping the variables in them true."""

from phasegate.blueprints.cfn.template import Template
from phasegate.tasks.bootstrap.generations import Stamp, awaited_inside, is_replaceable
from phasegate.tasks.bootstrap.latch import Latch, Variables
from phasegate.tasks.bootstrap.latch_store import LatchStore
from phasegate.tasks.bootstrap.variables import wanted_variables
from phasegate.tasks.run.step_run import StepRun


class Latches:
    """`settled` says that the stack's own resources are no longer changing."""

    def __init__(self, step: StepRun, template: Template, store: LatchStore) -> None:
        self._step, self._template, self.store = step, template, store

    def _latch(self, stamp: Stamp) -> Latch:
        return self.store.get(stamp.name, stamp.generation)

    def is_open(self, stamp: Stamp) -> bool:
        return self._latch(stamp).state == "open"

    def open(self, stamp: Stamp) -> None:
        if stamp.model and self.store.model(stamp) is None:
            self._step.log.warn(
                f"The earlier values of {stamp.name} are gone from Parameter Store, or were never "
                "released. It gets those of its step as that was last recorded."
            )
        known = {key: one for key, one in self._variables(stamp, settled=True).items() if one}
        self.store.put(stamp.name, stamp.generation, Latch("open", known))

    def close(self, stamp: Stamp) -> None:
        self._put_unless_open(stamp, Latch("closed"))

    def fail(self, stamp: Stamp, reason: str) -> None:
        """Have the instances that wait at the latch give up, and signal FAILURE."""
        self._put_unless_open(stamp, Latch("failed", reason=reason))

    def _put_unless_open(self, stamp: Stamp, latch: Latch) -> None:
        # A latch that has opened stays open, because a group may launch from it at any time.
        if not self.is_open(stamp):
            self.store.put(stamp.name, stamp.generation, latch)

    def refresh(self, stamp: Stamp, *, settled: bool) -> None:
        """Write the present values into the resource's open latches.

        The previous generation's is included: Auto Scaling may replace one of its instances at any
        time, and the new instance needs addresses that exist.
        """
        variables = None
        for generation in dict.fromkeys((stamp.generation, stamp.previous)):
            latch = self.store.get(stamp.name, generation)
            if latch.state == "open" and latch.variables:
                variables = variables or self._variables(stamp, settled=settled)
                latch = latch.refreshed(variables, is_group=stamp.is_group)
                self.store.put(stamp.name, generation, latch)

    def forget_held(self, stamp: Stamp) -> None:
        """A single instance that is launched again from an open latch gets its present values."""
        if self.is_open(stamp):
            self.store.put(stamp.name, stamp.generation, self._latch(stamp).held_as(""))

    def outdated(self, stamp: Stamp, *, settled: bool = True) -> tuple[str, ...]:
        """The variables in which the resource's running instances are out of date."""
        if not self.is_open(stamp):
            return ()
        return tuple(sorted(self._latch(stamp).outdated(self._variables(stamp, settled=settled))))

    def needs_relaunch(self, stamp: Stamp, *, settled: bool) -> bool:
        """Whether a resource holds outdated values, and is of a kind that is then launched anew."""
        return self._is_renewable(stamp) and bool(self.outdated(stamp, settled=settled))

    def may_need_relaunch(self, stamp: Stamp) -> bool:
        """The same, while the stack changes. Values from its own resources show only afterwards."""
        if self.needs_relaunch(stamp, settled=False):
            return True
        if not (stamp.unknown and self._is_renewable(stamp)):
            return False
        variables = self._variables(stamp, settled=False)
        return any(variables.get(key) is None for key in stamp.unknown)

    def _is_renewable(self, stamp: Stamp) -> bool:
        return stamp.is_group or is_replaceable(self._template, stamp.name)

    def _variables(self, stamp: Stamp, *, settled: bool) -> Variables:
        inside = None
        if settled and awaited_inside(self._template, stamp.name):
            _, inside = self.store.inside(stamp.name)
        elif settled:
            inside = {}
        return wanted_variables(self._step, stamp.name, inside, self.store.model(stamp))
