"""One run of a command: its record, and the services that all of its steps share."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

from phasegate.blueprints.language.blueprint import Blueprint, no_echo_values
from phasegate.blueprints.language.consent import HOW_TO_QUALIFY, is_misqualified
from phasegate.blueprints.problems import InputError, Problem
from phasegate.runtime import clock
from phasegate.runtime.threads import new_lock
from phasegate.tasks.control.errors import AwsError, Failure, Stopped
from phasegate.tasks.control.events import Event, Events
from phasegate.tasks.run.environment import Environment
from phasegate.tasks.run.fingerprint import fingerprint
from phasegate.tasks.run.lookups import look_up
from phasegate.tasks.run.options import Options
from phasegate.tasks.run.roster import Roster
from phasegate.tasks.run.secrets import Secrets
from phasegate.tasks.stacks.diff import CONSENT_FLAG
from phasegate.tasks.stacks.uploads import Uploads
from phasegate.tasks.state.environment_state import EnvironmentState
from phasegate.tasks.state.journal import Journal, new_run_id
from phasegate.tasks.state.lock import Lease, actor
from phasegate.tasks.state.records import Remark, RunKind, RunRecord, RunState, StepRecord
from phasegate.tasks.state.stack_record import Owner, StackRecord


class Run:
    """It knows its steps only by their records. `Steps` makes the objects that do their work."""

    def __init__(self, blueprint: Blueprint, options: Options, kind: RunKind = "deploy") -> None:
        for consent in filter(is_misqualified, options.allow_data_loss):
            message = f"'{consent}' is not a consent."
            raise InputError(Problem(CONSENT_FLAG, None, message, HOW_TO_QUALIFY))
        self.options, self.stop = options, options.stop
        self.environment = Environment(blueprint, options, is_copy=kind == "rehearse")
        self.blueprint, self.cloud = self.environment.blueprint, self.environment.cloud
        self.secrets = Secrets(make_up_missing=options.sandboxed)
        self._hide_secrets()
        self.events = Events(self.secrets.scrub, [self._remember, *options.listeners])
        self.uploads = Uploads()
        self.written_entries: dict[str, dict[str, str]] = defaultdict(dict)
        self.roster = Roster(self.environment)
        self.record = RunRecord(
            id=new_run_id(),
            kind=kind,
            blueprint=blueprint.name,
            environment=self.environment.identity,
            stacks=list(self.environment.stacks),
            actor=actor(),
            started=clock.now(),
            steps=list(self.roster.records.values()),
        )
        self.resumed = False
        self._lease: Lease | None = None
        self._recording = False
        self._saving = new_lock()

    def _hide_secrets(self) -> None:
        blueprint = self.blueprint
        given = no_echo_values(blueprint.steps, blueprint.templates)
        for value in (*given, *blueprint.skipped_secrets):
            self.secrets.hide(value)

    def look_up(self) -> None:
        """Read the lookups, and the templates in S3. Only what deploys the blueprint needs them."""
        cloud, options = self.cloud, self.options
        read = look_up(
            self.blueprint,
            cloud,
            options.only,
            make_up_missing=options.sandboxed,
            is_rehearsal=self.record.kind == "rehearse",
        )
        if read is not self.blueprint:
            located = read.located(cloud.own_account, cloud.default_region)
            self.blueprint = self.environment.blueprint = located
            self._hide_secrets()

    @property
    def withheld_inputs(self) -> set[str]:
        """An input that names the stacks is shown everywhere, whatever else it goes into."""
        return self.blueprint.withheld_inputs - self.environment.identity.inputs.keys()

    @property
    def shown_inputs(self) -> dict[str, Any]:
        return self.secrets.shown_inputs(self.blueprint.inputs, self.withheld_inputs)

    @property
    def state(self) -> EnvironmentState:
        return self.environment.state

    @property
    def journal(self) -> Journal:
        return self.state.history.journal_of(self.record.id)

    @cached_property
    def fingerprint(self) -> str:
        """That of today's blueprint. The record has that of the run's last attempt."""
        return fingerprint(self.blueprint, self.secrets)

    def take_up(self, earlier: RunRecord | None = None) -> None:
        """Add the stacks that are no longer named, and lock them too.

        With `earlier`, carry on in that run's record, so that a rollback still reaches its start.
        """
        state, unnamed = self.state, self.state.unnamed
        if self._lease and (more := {*unnamed, *(earlier.stacks if earlier else ())}):
            self._lease.take(more)
        if not state.is_new:  # A migration has read them, and has added to what it read.
            state.read_stacks(unnamed)
        self.roster.add_dropped(unnamed)
        if earlier:
            self.roster.resume(state.history.with_steps(earlier))
            self.record, self.resumed = earlier, True
        else:
            self.record.steps = list(self.roster.records.values())
        self.record.stacks = sorted({*self.record.stacks, *self.roster.names})

    def take_stacks(self) -> None:
        """Make the environment an owner of the blueprint's stacks, when the run is next saved."""
        environment, steps = self.environment, self.blueprint.steps
        owner = Owner(identity=environment.identity, step="", since=self.record.id)
        owners = {
            place: owner.model_copy(
                update={
                    "step": name,
                    "role_arn": steps[name].role_arn,
                    "protect": steps[name].protect,
                    "common": environment.is_common(name),
                }
            )
            for name, place in environment.places.items()
        }
        # A blueprint with no stack has a record under its own name, which leads to its history.
        nameless = owner.model_copy(update={"uses": False})
        dropped = [one for one in self.state.unnamed if (its := self.state.owner(one)) and its.uses]
        self.state.take_stacks(owners or dict.fromkeys(environment.stacks, nameless), dropped)

    def hold(self, lease: Lease) -> None:
        """From now on, no call that changes AWS is made once the lock is lost."""
        self._lease, self.cloud.guard = lease, lease.check

    def begin_recording(self) -> None:
        """Until this is called, nothing is written to the journal. It needs the lock."""
        assert self._lease
        self._recording = True

    @contextmanager
    def sanitised(self) -> Iterator[None]:
        """Mask the secrets in errors that reach the caller. A refused read becomes bad input."""
        scrub = self.secrets.scrub
        try:
            yield
        except InputError as error:
            problems = (replace(one, message=scrub(one.message)) for one in error.problems)
            raise InputError(*problems) from None
        except (Failure, AwsError) as error:
            raise InputError(Problem("", None, scrub(str(error)), "Nothing was changed.")) from None
        except Stopped as error:
            raise type(error)(scrub(str(error))) from None

    def _remember(self, event: Event) -> None:
        if event.kind in ("note", "warning", "approval"):
            kind = "warning" if event.kind == "warning" else "note"
            remark = Remark(time=event.time, kind=kind, step=event.step, text=event.text)
            self.record.remarks.append(remark)

    def enter(self, state: RunState, message: str = "") -> None:
        self.record.state, self.record.message = state, self.secrets.scrub(message)
        self.save()
        self.events.emit("run", "", message, state)

    def save(self) -> None:
        if self._may_write():
            with self._saving:
                self.record_environment()
                self.state.history.save(self.record)

    def record_environment(self) -> None:
        """Whichever command first records an environment, its stacks must lead back to it."""
        if not self.state.has_begun:
            if self.state.is_new:
                self.take_stacks()
            self.state.begin()

    def save_step(self, step: StepRecord) -> None:
        if self._may_write():
            self.journal.save_step(self.record, step)

    def save_stack(self, stack: StackRecord) -> None:
        if self._may_write():
            self.state.save_stack(stack)

    def _may_write(self) -> bool:
        if not (self._recording and self._lease):
            return False
        self._lease.check_time()
        return True
