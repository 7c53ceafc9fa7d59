"""One run of a command: its record, and the services that all of its steps share."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from phasegate.blueprints.digraph import is_acyclic
from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.blueprints.language.model import Step
from phasegate.blueprints.language.values import Late
from phasegate.blueprints.problems import InputError, Problem
from phasegate.runtime import clock
from phasegate.runtime.threads import new_lock
from phasegate.tasks.aws.consistency import Lag
from phasegate.tasks.control.errors import Failure, Stopped
from phasegate.tasks.control.events import Event, Events
from phasegate.tasks.run.environment import Environment
from phasegate.tasks.run.options import Options
from phasegate.tasks.run.secrets import Secrets
from phasegate.tasks.stacks.reader import StackReader
from phasegate.tasks.stacks.uploads import Uploads
from phasegate.tasks.state.journal import digest, new_run_id
from phasegate.tasks.state.lock import Lease, actor
from phasegate.tasks.state.records import Remark, RunKind, RunRecord, RunState, StepRecord


class Run:
    """It knows its steps only by their records. `Steps` makes the objects that do their work."""

    def __init__(self, blueprint: Blueprint, options: Options, kind: RunKind = "deploy") -> None:
        self.blueprint, self.options, self.stop = blueprint, options, options.stop
        self.secrets = Secrets(make_up_missing=options.sandboxed)
        self._hide_no_echo_values()
        self.events = Events(self.secrets.scrub, [self._remember, *options.listeners])
        self.environment = Environment(blueprint, options)
        self.cloud, self.journal = self.environment.cloud, self.environment.journal
        self.uploads = Uploads()
        # The records of the steps that the blueprint names now.
        self.step_records = {name: self._new_record(name) for name in blueprint.steps}
        self.record = RunRecord(
            id=new_run_id(),
            kind=kind,
            blueprint=blueprint.name,
            stacks=list(self.environment.stacks),
            actor=actor(),
            started=clock.now(),
            steps=list(self.step_records.values()),
        )
        self.resumed = False
        self._readers: dict[tuple[str, str | None], StackReader] = {}
        self._just_changed: dict[str, StepRecord] = {}
        self._lease: Lease | None = None
        self._recording = False
        self._saving = new_lock()

    def _hide_no_echo_values(self) -> None:
        for name, template in self.blueprint.templates.items():
            for parameter in template.no_echo_parameters:
                value = self.blueprint.steps[name].parameters.get(parameter)
                if isinstance(value, str) and not isinstance(value, Late):
                    self.secrets.hide(value)

    def _new_record(self, name: str) -> StepRecord:
        step = self.blueprint.steps[name]
        aws = self.cloud.at(step.region, step.role_arn)
        return StepRecord(
            name=name,
            stack=step.stack,
            account=aws.account,
            region=aws.region,
            role_arn=step.role_arn,
            upstream=sorted(self.blueprint.upstream(name)),
        )

    def reader(self, step: Step) -> StackReader:
        """Steps with the same region and role share one, and so share its listings."""
        aws = self.cloud.at(step.region, step.role_arn)
        return self._readers.setdefault((aws.region, step.role_arn), StackReader(aws))

    def fingerprint(self) -> str:
        """A digest that changes with the blueprint, its templates or its inputs. It is stored."""
        blueprint = self.blueprint
        templates = [template.text for template in blueprint.templates.values()]
        described = json.dumps([repr(blueprint.steps), blueprint.inputs, templates], default=str)
        return digest(self.secrets.scrub(described))

    def read_latest(self) -> RunRecord | None:
        """The environment's last run. If it has only just ended, remember what it changed."""
        latest = self.environment.latest()
        if latest and clock.now() - (latest.finished or 0) < Lag.LAST_RUN:
            for step in self.journal.with_steps(latest).steps:
                if step.operation and step.left_at not in ("", step.operation.revision):
                    self._just_changed[step.place] = step
        return latest

    def just_changed(self, place: str) -> StepRecord | None:
        """The last run's record of a stack, if reads of that stack may not show its change yet."""
        return self._just_changed.get(place)

    def resume(self, earlier: RunRecord) -> None:
        """Carry on in an earlier run's record, so that a rollback still reaches its start."""
        self.journal.with_steps(earlier)
        stored = {_identity(step): step for step in earlier.steps}
        # A rollback must respect what the stacks depended on, even if the blueprint is reverted.
        upstream = {step.name: set(step.upstream) for step in earlier.steps}
        for name, fresh in self.step_records.items():
            upstream.setdefault(name, set()).update(fresh.upstream)
        keeps_order = earlier.kind == "deploy" and is_acyclic(upstream)
        for name, fresh in self.step_records.items():
            if found := stored.get(_identity(fresh)):
                found.name, found.role_arn = name, fresh.role_arn
                found.upstream = sorted(upstream[name]) if keeps_order else fresh.upstream
                self.step_records[name] = found
            else:
                earlier.steps.append(fresh)
        earlier.stacks = sorted({*earlier.stacks, *self.record.stacks})
        self.record, self.resumed = earlier, True
        if self._lease:
            self._lease.take(earlier.stacks)

    def dropped_records(self) -> list[StepRecord]:
        """The steps that this run worked on before the blueprint stopped naming them."""
        current = {id(record) for record in self.step_records.values()}
        return [
            record
            for record in self.record.steps
            if id(record) not in current and (record.changed or record.notes)
        ]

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
        except Failure as error:
            raise InputError(Problem("", None, scrub(str(error)), "Nothing was changed.")) from None
        except Stopped as error:
            raise Stopped(scrub(str(error))) from None

    def _remember(self, event: Event) -> None:
        if event.kind in ("note", "warning"):
            remark = Remark(time=event.time, kind=event.kind, step=event.step, text=event.text)
            self.record.remarks.append(remark)

    def enter(self, state: RunState, message: str = "") -> None:
        self.record.state, self.record.message = state, self.secrets.scrub(message)
        self.save()
        self.events.emit("run", "", message, state)

    def save(self) -> None:
        if self._may_write():
            with self._saving:
                self.journal.save_run(self.record)

    def save_step(self, step: StepRecord) -> None:
        if self._may_write():
            self.journal.save_step(self.record, step)

    def _may_write(self) -> bool:
        if not (self._recording and self._lease):
            return False
        self._lease.check_time()
        return True

    def forget(self) -> None:
        """Delete the record of a run that changed nothing, unless the lock has been lost."""
        with suppress(Stopped, InputError):
            self.cloud.guard()
            self.journal.forget(self.record)


def _identity(step: StepRecord) -> str:
    """A step that is renamed is still the same step, as long as its stack is."""
    return step.place if step.stack else step.name
