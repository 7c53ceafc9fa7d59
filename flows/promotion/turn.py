"""What happens to one environment in a promotion: its deploy, and then its gates."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial

from phasegate.blueprints.problems import InputError
from phasegate.flows.commands.deploy import deploy_under_lock
from phasegate.flows.commands.rollback import finish_rollback
from phasegate.flows.locks import locked
from phasegate.flows.promotion.environment_run import (
    Launcher,
    SubflowHost,
    await_turn,
    raise_unless,
)
from phasegate.tasks.control.errors import Failure, Locked, Stopped
from phasegate.tasks.control.events import Event
from phasegate.tasks.plan.model import Plan
from phasegate.tasks.promotions.briefing import wave_briefing
from phasegate.tasks.promotions.gates import WaveGates
from phasegate.tasks.promotions.precedence import fate_of, undisturbed_since
from phasegate.tasks.promotions.promotion import Promotion
from phasegate.tasks.promotions.survey import (
    Prospect,
    Superseded,
    Withdrawn,
    check_against,
    check_not_withdrawn,
    check_precedence,
    resumable,
)
from phasegate.tasks.run.environment import Environment
from phasegate.tasks.run.options import Options
from phasegate.tasks.run.run import Run
from phasegate.tasks.state.lock import Lease
from phasegate.tasks.state.promotion_notes import RELEASE_NOTE, Arrival
from phasegate.tasks.state.records import RunRecord


class _NotYet(Stopped):
    """The deploy did not begin, and is tried again."""


class Turn:
    def __init__(
        self,
        promotion: Promotion,
        name: str,
        prospects: Mapping[str, Prospect],
        launcher: Launcher,
        on_failure: Callable[[str], None],
    ) -> None:
        """`on_failure` is told the cause the moment that the release is known to be bad there."""
        self._promotion, self._name, self._prospect = promotion, name, prospects[name]
        self._prospects = prospects
        self._launcher, self._on_failure = launcher, on_failure
        self._blueprint = promotion.release.blueprints[name]
        self.stop = promotion.stop.child()
        self.gates = self._new_gates()
        self.has_failed = False

    def _new_gates(self) -> WaveGates:
        briefing = partial(wave_briefing, self._promotion, self._name)
        return WaveGates(self._promotion, self._name, self.stop, briefing)

    @property
    def has_begun(self) -> bool:
        return self._name in self._promotion.notes.arrivals

    def take(self) -> None:
        """Raises Failure if the release is bad there, and Stopped if it cannot go on."""
        try:
            if self._prospect.plan:
                self._deploy()
            self._pass_ready_gates()
        except Failure as error:
            if self.has_begun:
                self._fail(str(error))
            raise
        except InputError as error:  # It was refused at its turn, so nothing is known to be bad.
            raise Stopped(str(error)) from None
        self._promotion.enter_environment(self._name, "ready")

    def _fail(self, cause: str) -> None:
        self.has_failed = True
        self._on_failure(cause)

    def _deploy(self) -> None:
        options = SubflowHost(self._promotion, self._name).options(self.stop)
        options = replace(options, listeners=[*options.listeners, self._hear])
        while True:
            await_turn(self._promotion, self._name, self._prospect.environment, self.stop)
            while not self.has_begun and (index := self.gates.unmet_condition()) is not None:
                self.gates.pass_one("before", index)
            with suppress(Locked, _NotYet):
                record = self._launcher("deploy", self._blueprint, options, self._deploy_with)
                if self.has_begun and record.id == self._arrival.run:
                    break  # Otherwise it has only finished another run's rollback.
            self.stop.sleep(1.0)
        raise_unless(record, "succeeded", self.stop)
        with self._promotion.editing():
            self._arrival.deployed = record.finished

    @property
    def _arrival(self) -> Arrival:
        return self._promotion.notes.arrivals[self._name]

    def _hear(self, event: Event) -> None:
        if (event.kind, event.state) == ("state", "failed") and self.has_begun:
            self._fail(f"{event.step}: {event.text}")

    def _deploy_with(self, options: Options) -> RunRecord:
        promotion = self._promotion
        with locked(self._blueprint, options, "deploy", "promote") as run:
            run.take_up(resumable(promotion, run))
            run.look_up()
            check_precedence(promotion, run, None, promotion.others())
            if run.record.state != "rolling_back":
                return deploy_under_lock(run, partial(self._admit, run))
            record = finish_rollback(run)
        if record is None:
            raise _NotYet("An interrupted rollback was given up.")
        raise_unless(record, "rolled_back", self.stop, as_failure=False)
        with promotion.editing() as notes:
            notes.arrivals.pop(self._name, None)
        return record

    def _admit(self, run: Run, plan: Plan) -> None:
        """The last look before anything changes. The plan is made afresh, and is not refused."""
        promotion = self._promotion
        check_precedence(promotion, run, plan, promotion.others())
        check_against(self._prospect, run, plan)
        check_not_withdrawn(promotion, self._prospects)
        environment = run.environment
        shared = [one for step, one in environment.places.items() if environment.is_common(step)]
        if not self.has_begun and self.gates.unmet_condition() is not None:
            raise _NotYet("A gate before the wave has ceased to hold.")
        with promotion.editing() as notes:
            self.stop.check()
            notes.has_deployed = True
            notes.forget_gates(self._name, "ready")
            notes.arrivals.pop(self._name, None)  # They are kept in the order of their deploys.
            notes.arrivals[self._name] = Arrival(
                key=run.state.key,
                run=run.record.id,
                fingerprint=run.fingerprint,
                is_own=True,
                shared=shared,
            )
        RELEASE_NOTE.write(run.record, promotion.own_note(run.fingerprint))
        promotion.enter_environment(self._name, "running", "its deploy")

    def _pass_ready_gates(self) -> None:
        """Its own stacks are locked meanwhile, so that what bakes is this release."""
        promotion, name, environment = self._promotion, self._name, self._prospect.environment
        gates = self._new_gates()
        indices = range(len(gates.entries("ready")))
        if due := [at for at in indices if gates.is_due("ready", at)]:
            lease = self._lock_own_stacks(environment)
            try:
                if self._was_disturbed(environment):
                    due = [at for at in indices if at in due or gates.is_due("ready", at)]
                for index in due:
                    title = gates.entries("ready")[index].gate.title()
                    promotion.enter_environment(name, "running", title)
                    # A release that was there before this command has been baking unwatched.
                    is_old = index == 0 and not self._prospect.plan
                    gates.pass_one("ready", index, self._arrival.deployed if is_old else None)
                    gates.note_passed("ready", index)
            except Failure as error:
                self._fail(str(error))
                with promotion.editing() as notes:
                    notes.forget_gates(name, "ready")
                raise
            finally:
                lease.unlock()
        with promotion.editing():
            self._arrival.is_ready = True

    def _lock_own_stacks(self, environment: Environment) -> Lease:
        """Not those that it shares, or the other environments could not deploy meanwhile."""
        own = [one for step, one in environment.places.items() if not environment.is_common(step)]
        stacks, seconds = own or environment.stacks, self._promotion.options.lease_seconds
        while True:
            await_turn(self._promotion, self._name, environment, self.stop, stacks)
            with suppress(Locked):
                lease = Lease(environment.locks, "promote", self.stop, seconds)
                lease.take(stacks)
                return lease

    def _was_disturbed(self, environment: Environment) -> bool:
        """If so, its gates start afresh. Raises Stopped if it no longer has the release."""
        if not (record := environment.record_at(self._arrival.key)):
            raise Stopped("Its journal is gone, so it is not known which release it has.")
        if (fate := fate_of(self._arrival, record)) != "stands":
            with self._promotion.editing() as notes:
                notes.forget(self._name)
            if fate == "withdrawn":
                raise Withdrawn(f"Someone has taken the release out of {self._name}.")
            raise Superseded(f"{self._name} has a newer deploy.")
        if (since := undisturbed_since(self._arrival, record)) == self._arrival.deployed:
            return False
        with self._promotion.editing() as notes:
            self._arrival.deployed = since
            notes.forget_gates(self._name, "ready")
        return True
