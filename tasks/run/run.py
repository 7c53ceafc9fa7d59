"""What the steps of one run share."""

import copy
import re
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Self

from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.blueprints.language.model import Step
from phasegate.blueprints.language.values import Late, Reference, references
from phasegate.blueprints.problems import InputError
from phasegate.tasks.aws.client import Aws
from phasegate.tasks.aws.cloud import Cloud
from phasegate.tasks.plan.model import Plan
from phasegate.tasks.run.options import Options
from phasegate.tasks.run.secrets import Secrets
from phasegate.tasks.run.step_run import Work
from phasegate.tasks.runtime.errors import Halted, Stopped
from phasegate.tasks.runtime.events import Event, Events
from phasegate.tasks.runtime.scheduler import is_acyclic
from phasegate.tasks.stacks.desired import no_echo
from phasegate.tasks.stacks.reader import StackReader
from phasegate.tasks.stacks.uploads import Uploads
from phasegate.tasks.state.journal import Journal, new_run_id
from phasegate.tasks.state.lock import Lease, LockTable, actor
from phasegate.tasks.state.records import Remark, RunKind, RunRecord, RunState, StepRecord
from phasegate.tasks.state.stores import FolderStore, S3Store, Store, home

_STALE_READS_LAST = 60.0


def _words(texts: Iterable[object]) -> set[str]:
    return {word for text in texts for word in re.findall(r"[a-z0-9]+", str(text).lower())}


class Run:
    def __init__(self, blueprint: Blueprint, options: Options, kind: RunKind = "deploy") -> None:
        self.blueprint, self.options, self.stop = blueprint, options, options.stop
        self.secrets = Secrets(make_up_missing=options.sandboxed)
        self._hide_no_echo_values()
        self.events = Events(self.secrets.scrub, [self._remember, *options.listeners])
        self.cloud = Cloud(options.endpoint, options.stop)
        self.uploads = Uploads()
        self._readers: dict[tuple[str, str | None], StackReader] = {}
        self._saving = threading.Lock()
        self.works = {name: Work(self, name, step) for name, step in blueprint.steps.items()}

        base = self._home_place()
        store = self._open_store(base)
        endpoint = self.cloud.endpoint_name(base)
        self.journal = Journal(store, f"{endpoint}/{base.account}/{base.region}", blueprint.name)
        self.locks = LockTable(store, endpoint)
        stacks = [work.record.place for work in self.works.values() if work.step.stack]
        self.record = RunRecord(
            id=new_run_id(),
            kind=kind,
            blueprint=blueprint.name,
            stacks=stacks or [f"{base.account}/{base.region}/({blueprint.name})"],
            actor=actor(),
            started=time.time(),
            steps=[work.record for work in self.works.values()],
        )
        # Only a run that holds the lock writes to the journal.
        self.lease: Lease | None = None
        # None while planning.
        self.plan: Plan | None = None
        self.resumed = False
        # The steps, by place, of a run that ended so recently that reads may not show it yet.
        self.just_before: dict[str, StepRecord] = {}
        # Whether stacks are going back to an earlier state.
        self.restoring = False
        # Whether unrelated steps go on after a failure.
        self.keeps_going = False
        self.halted = threading.Event()

    def _hide_no_echo_values(self) -> None:
        for name, template in self.blueprint.templates.items():
            for parameter in no_echo(template):
                value = self.blueprint.steps[name].parameters.get(parameter)
                if isinstance(value, str) and not isinstance(value, Late):
                    self.secrets.hide(value)

    def _home_place(self) -> Aws:
        """Whose journal holds the run. It depends on neither step order nor the caller's region."""
        works = [work for work in self.works.values() if work.step.stack] or self.works.values()
        return min((work.aws for work in works), key=lambda aws: (aws.account, aws.region))

    def _open_store(self, base: Aws) -> Store:
        if self.blueprint.state and not self.options.sandboxed:
            return S3Store(self.blueprint.state, self.cloud.at(base.region))
        return FolderStore(self.options.home or home())

    def reader(self, step: Step) -> StackReader:
        aws = self.cloud.at(step.region, step.role_arn)
        return self._readers.setdefault((aws.region, step.role_arn), StackReader(aws))

    def history(self) -> Iterator[RunRecord]:
        """Newest first. Another environment's run counts only if it changed a stack of this one."""
        for earlier in self.journal.runs(self.record.stacks):
            if not self.other_environment(earlier) or any(
                step.changed or (step.notes and earlier.unfinished)
                for step in self.journal.with_steps(earlier).steps
                if step.place in self.record.stacks
            ):
                yield earlier

    def other_environment(self, earlier: RunRecord) -> str:
        """The inputs, if any, by which a run that shares a stack named its other stacks apart."""
        theirs, ours = set(earlier.stacks), set(self.record.stacks)
        apart = _words(theirs - ours) - _words(ours - theirs) if ours - theirs else set()
        return ", ".join(
            f"{name}={value}"
            for name, value in earlier.inputs.items()
            if value != self.blueprint.inputs.get(name, value) and _words([value]) & apart
        )

    def latest(self) -> RunRecord | None:
        """The last run in this environment. Recovering a stack does not end what was under way."""
        latest = next((run for run in self.history() if run.kind != "recover"), None)
        if latest and time.time() - (latest.finished or 0) < _STALE_READS_LAST:
            for step in self.journal.with_steps(latest).steps:
                if (last := step.operation) and step.left_at not in ("", last.revision):
                    self.just_before[step.place] = step
        return latest

    def take_over(self, earlier: RunRecord) -> None:
        """Carry on in an earlier run's record, so that a rollback still reaches its start."""
        self.journal.with_steps(earlier)
        stored = {step.place if step.stack else step.name: step for step in earlier.steps}
        # A rollback must respect what the stacks depended on, though the blueprint is reverted.
        upstream = {step.name: set(step.upstream) for step in earlier.steps}
        for name, work in self.works.items():
            upstream.setdefault(name, set()).update(work.record.upstream)
        keeps_order = earlier.kind == "deploy" and is_acyclic(upstream)
        for work in self.works.values():
            fresh = work.record
            if found := stored.get(fresh.place if fresh.stack else fresh.name):
                found.name = fresh.name
                found.upstream = sorted(upstream[fresh.name]) if keeps_order else fresh.upstream
                found.role_arn = fresh.role_arn
                work.record = found
            else:
                earlier.steps.append(fresh)
        earlier.stacks = sorted({*earlier.stacks, *self.record.stacks})
        self.record, self.resumed = earlier, True

    def dropped_works(self) -> list[Work]:
        """For stacks that this run changed before the blueprint stopped naming them."""
        current = {id(work.record) for work in self.works.values()}
        works = []
        for record in self.record.steps:
            if id(record) not in current and (record.changed or record.notes):
                step = Step(stack=record.stack, region=record.region, role_arn=record.role_arn)
                name = (
                    f"{record.name} ({record.stack})" if record.name in self.works else record.name
                )
                works.append(Work(self, name, step, record))
        return works

    def for_rollback(self) -> Self:
        """The same run, going backwards, with nothing cached from the way forward."""
        back = copy.copy(self)
        back.restoring = back.keeps_going = True
        back.halted = threading.Event()
        works = [*self.works.values(), *self.dropped_works()]
        back.works = {work.name: Work(back, work.name, work.step, work.record) for work in works}
        return back

    @cached_property
    def id_references(self) -> list[Reference]:
        """Those of all steps' parameters that name a resource's physical id."""
        used = references([step.parameters for step in self.blueprint.steps.values()])
        return [one for one in used if not one.output]

    def lookup(self, reference: Reference) -> str:
        return self.works[reference.step].value_of(reference)

    def halt(self) -> None:
        """Let nothing new start."""
        if not self.keeps_going:
            self.halted.set()

    def check_not_halted(self) -> None:
        self.stop.check()
        if self.halted.is_set():
            raise Halted("another step failed")

    def _remember(self, event: Event) -> None:
        if event.kind in ("note", "warning"):
            remark = Remark(time=event.time, kind=event.kind, step=event.step, text=event.text)
            self.record.remarks.append(remark)

    def enter(self, state: RunState, message: str = "") -> None:
        self.record.state, self.record.message = state, self.secrets.scrub(message)
        self.save()
        self.events.emit("run", "", message, state)

    def forget(self) -> None:
        """For a run that changed nothing. Once its lock is lost, the record may be another's."""
        with suppress(Stopped, InputError):
            self.cloud.guard()
            self.journal.forget(self.record)

    def save(self, step: StepRecord | None = None) -> None:
        if not self.lease:
            return
        self.lease.check_time()
        if step:
            self.journal.save_step(self.record, step)
        else:
            with self._saving:
                self.journal.save_run(self.record)
