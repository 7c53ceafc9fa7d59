"""One promotion: its record, its lock and its events."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

from phasegate.blueprints.checks.every_environment import in_each
from phasegate.blueprints.language.blueprint import Blueprint, no_echo_values
from phasegate.blueprints.language.release import Release
from phasegate.runtime import clock
from phasegate.runtime.threads import new_reentrant_lock
from phasegate.tasks.aws.cloud import Connections
from phasegate.tasks.control.errors import Locked, Stopped
from phasegate.tasks.control.events import Event, Events
from phasegate.tasks.plan.model import Plan
from phasegate.tasks.promotions.precedence import name_of_release, newest_of_each
from phasegate.tasks.run.environment import Environment
from phasegate.tasks.run.fingerprint import fingerprint
from phasegate.tasks.run.lookups import read_hosted_templates
from phasegate.tasks.run.options import Options
from phasegate.tasks.run.secrets import Secrets
from phasegate.tasks.state.history import History
from phasegate.tasks.state.journal import digest, new_run_id
from phasegate.tasks.state.lock import Lease, actor
from phasegate.tasks.state.promotion_notes import PROMOTION_NOTES, PromotionNotes, ReleaseNote
from phasegate.tasks.state.records import Remark, RunRecord, RunState, Span, StepRecord, StepState


@dataclass(frozen=True)
class Wishes:
    """What a caller chooses about a promotion, beside the options of its deploys."""

    # Each is a kind of gate, or `environment.kind`.
    overrides: Sequence[str] = ()
    # When it was asked for, if that was before this process began.
    asked_at: float | None = None


class Promotion:
    """Its environments' threads all write through it."""

    def __init__(self, release: Release, options: Options, wishes: Wishes) -> None:
        self.release, self.wishes, self.stop = release, wishes, options.stop
        self.options = replace(options, connections=options.connections or Connections())
        self.secrets = Secrets(make_up_missing=options.sandboxed)
        self._hide_secrets()
        self.events = Events(self.secrets.scrub, options.listeners)
        # Its journal and its lock are beside those of the first environment.
        self.home = Environment(release.first, self.options)
        self.record = RunRecord(
            id=new_run_id(),
            kind="promote",
            blueprint=release.first.name,
            actor=actor(),
            started=clock.now(),
        )
        self.notes = PromotionNotes()
        self.steps: dict[str, StepRecord] = {}
        self.resumed = False
        # The plan that was shown, and the environments of the wave that is under way.
        self.plan: Plan | None = None
        self.wave = release.waves[0]
        # The same release's last promotion, if that came to its end.
        self.repeated: RunRecord | None = None
        self._definitions: dict[str, str] = {}
        self._history: History | None = None
        self._lease: Lease | None = None
        self._writing = new_reentrant_lock()

    def _hide_secrets(self) -> None:
        for blueprint in self.release.blueprints.values():
            hidden = no_echo_values(blueprint.steps, blueprint.templates)
            for value in (*hidden, *blueprint.skipped_secrets):
                self.secrets.hide(value)

    @property
    def shown_inputs(self) -> dict[str, Any]:
        """Those that the caller gave."""
        each = self.release.blueprints.values()
        withheld = {name for one in each for name in one.withheld_inputs - one.naming_inputs}
        return self.secrets.shown_inputs(self.release.inputs, withheld)

    def read_templates(self) -> None:
        """Those in S3 are part of the release, so they are read once, before the first wave."""

        def read(name: str) -> Blueprint:
            blueprint, sandboxed = self.release.blueprints[name], self.options.sandboxed
            return read_hosted_templates(blueprint, self.home.cloud, sandboxed=sandboxed)

        self.release = replace(self.release, blueprints=in_each(self.release.blueprints, read))
        self._hide_secrets()

    def name_release(self) -> None:
        """Call it once the release is fixed. Its waves are no part of the name."""
        for name, one in self.release.blueprints.items():
            programs = [each.pin() for each in map(one.files.program, one.step_commands) if each]
            parts = json.dumps([fingerprint(one, self.secrets), programs])
            self._definitions[name] = digest(parts)[:16]
        self.record.fingerprint = name_of_release(self._definitions, self.others())
        self.record.inputs = self.shown_inputs

    def others(self) -> list[RunRecord]:
        """The last promotion of each recent release as it is now, apart from this promotion."""
        recent = self.home.promotions().record.recent
        return [run for run in newest_of_each(recent) if run.id != self.record.id]

    @contextmanager
    def locked(self, release: str) -> Iterator[None]:
        """Only one process promotes a release. Another release may be on its way beside it."""
        self.record.stacks = [f"{self.home.scope}/(promote {self.record.blueprint} {release})"]
        self._lease = Lease(self.home.locks, "promote", self.stop, self.options.lease_seconds)
        try:
            self._lease.take(self.record.stacks)
        except Locked:
            holders = " and ".join(map(str, self.home.locks.holders(self.record.stacks)))
            raise Locked(
                f"The release {release} is being promoted by {holders or 'another process'}. Wait "
                "for that, or stop it. If it is dead, its lock ends within a minute."
            ) from None
        try:
            self._history = self.home.promotions()
            yield
        finally:
            self._lease.unlock()

    def take_up(self, earlier: RunRecord | None, since: float) -> None:
        """Go on in an earlier promotion's record, or begin one for a release of that age."""
        if self.repeated:
            known_before = PROMOTION_NOTES.read(self.repeated)
            self.notes.definitions = known_before.definitions
            self.notes.has_deployed = (
                self.repeated.state == "succeeded" and known_before.has_deployed
            )
        if earlier:
            assert self._history
            self.record, self.resumed = self._history.with_steps(earlier), True
            self.notes = PROMOTION_NOTES.read(earlier)
        self.notes.since, self.notes.waves = since, self.release.waves
        self.notes.definitions |= self._definitions
        known = {step.name: step for step in self.record.steps}
        before: list[str] = []
        for wave in self.notes.waves:
            for name in wave:
                self.steps[name] = known.get(name) or StepRecord(name=name)
                self.steps[name].upstream = before
            before = wave
        self.record.steps = list(self.steps.values())

    def rolls_back(self, names: Sequence[str]) -> bool:
        """Whether a failure in the wave of these environments takes it back."""
        chosen, blueprints = self.options.on_failure, self.release.blueprints
        return any((chosen or blueprints[name].on_failure) == "rollback" for name in names)

    def gate_key(self, environment: str, section: str, index: int) -> str:
        """What the notes call a gate of the environment's wave. An edited gate is another gate."""
        gate = getattr(self.release.wave_of(environment), section)[index].gate
        return f"{environment} {section} {index}-{digest(self.secrets.scrub(repr(gate)))[:8]}"

    def own_note(self, fingerprint: str) -> ReleaseNote:
        """What an environment's deploy says of the release, given its fingerprint there."""
        release, since = self.record.fingerprint, self.notes.since
        return ReleaseNote(release=release, since=since, fingerprint=fingerprint)

    @contextmanager
    def editing(self) -> Iterator[PromotionNotes]:
        """Change the notes, and store them. Do this before what they describe."""
        with self._writing:
            yield self.notes
            self.save()

    def save(self) -> None:
        with self._writing:
            PROMOTION_NOTES.write(self.record, self.notes)
            self._journal().save(self.record)

    def _journal(self) -> History:
        assert self._history and self._lease
        self._lease.check_time()
        return self._history

    def enter(self, state: RunState, message: str = "") -> None:
        self.record.state, self.record.message = state, self.secrets.scrub(message)
        self.save()
        self.events.emit("run", "", message, state)

    def enter_environment(self, name: str, state: StepState, message: str = "") -> None:
        step = self.steps[name]
        step.state = state
        if self.record.state == "rolling_back":
            step.undo_started = step.undo_started or clock.now()
            step.undo_finished = None if state == "running" else clock.now()
        elif state == "running":
            step.started, step.finished = step.started or clock.now(), None
        elif state != "pending":
            step.finished = step.finished or clock.now()
        if message or state != "pending":
            self.events.emit("state", name, message, state)
        self.keep_message(name, message)

    def keep_message(self, name: str, message: str) -> None:
        """For `status`, which shows it as what the environment is waiting for."""
        with self._writing, suppress(Stopped):
            self.steps[name].message = self.secrets.scrub(message)
            self._journal().home.save_step(self.record, self.steps[name])

    def tell(self, name: str, text: str, *, is_warning: bool = False) -> None:
        """Show it, and keep it in the record."""
        event = Event(clock.now(), "warning" if is_warning else "note", name, text)
        self.remember(event)
        self.events.emit(event.kind, name, text)

    def remember(self, event: Event) -> None:
        text = self.secrets.scrub(event.text)
        self.record.remarks.append(
            Remark(time=event.time, kind=event.kind, step=event.step, text=text)
        )

    def note_run(self, name: str, command: str, run: RunRecord, began: float) -> None:
        """Put an environment's deploy, or its rollback, on the promotion's timeline."""
        outcome = "done" if run.went_well(command) else "stopped" if run.unfinished else "failed"
        span = Span(kind="stack", label=f"{command} {run.id}", start=began, outcome=outcome)
        span.end = clock.now()
        self.steps[name].spans.append(span)
