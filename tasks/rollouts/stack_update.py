"""Changing a stack that has groups, and keeping the notes that its rolls rely on."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from phasegate.tasks.control.errors import Failure
from phasegate.tasks.launch import StackChange
from phasegate.tasks.rollouts.capacity import peak_under_policy
from phasegate.tasks.rollouts.capacity_watch import watch_group
from phasegate.tasks.rollouts.facts import Group
from phasegate.tasks.rollouts.group_reader import GroupReader
from phasegate.tasks.rollouts.group_specs import GroupSpec, group_specs, wanted_view
from phasegate.tasks.rollouts.live_groups import find_after_update, find_group
from phasegate.tasks.rollouts.live_size import LiveGroups, nested_passage
from phasegate.tasks.rollouts.native.events import RollEvents
from phasegate.tasks.rollouts.native.held_schedule import hold_schedule
from phasegate.tasks.rollouts.native.refresh import await_rest, follow_refresh, latest_refresh_id
from phasegate.tasks.rollouts.native.supervisor import Supervisor, warning_of_stops
from phasegate.tasks.rollouts.nested_groups import NestedGroup
from phasegate.tasks.rollouts.prediction import describe_preparation
from phasegate.tasks.rollouts.quiet_updates import finish_failed_quiet_update, update_quietly
from phasegate.tasks.rollouts.refusals import refusals, size_refusals
from phasegate.tasks.rollouts.relaunch import may_relaunch
from phasegate.tasks.rollouts.roll import Roll
from phasegate.tasks.rollouts.routes import Passage
from phasegate.tasks.rollouts.starting_instances import await_starting_instances
from phasegate.tasks.run.mode import Direction
from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.stacks.convergence import is_unchanged
from phasegate.tasks.stacks.desired import Desired, changed_parameters
from phasegate.tasks.stacks.facts import Stack
from phasegate.tasks.stacks.settlement import settle
from phasegate.tasks.state.notes import ROLL_NOTES, GroupNote, RefreshNote, SizeNote, UndoNote
from phasegate.tasks.watch import watch_roll


class StackUpdate:
    def __init__(self, step: StepRun, change_stack: StackChange) -> None:
        self.step, self._change_stack = step, change_stack
        self.notes = ROLL_NOTES.read(step.record)
        # Why a supervisor wanted the last stack operation undone. Empty if none did.
        self.objection = ""

    def save(self) -> None:
        self.step.journal.save_notes(ROLL_NOTES, self.notes)
        with self.step.journal.editing_stack() as stack:
            stack.note_launches(self.notes)

    def expects_roll(self) -> bool:
        """Whether instances are likely to be replaced. It reads nothing from AWS."""
        step, notes = self.step, self.notes
        if step.record.created:
            return False
        stamps = step.boot.now.stamps.values()
        has_new_generation = any(one.is_group and one.launches and one.outdated for one in stamps)
        has_begun = notes.undoing or any(
            one.batches or one.brought for one in notes.groups.values()
        )
        return step.name in step.plan.rolling or has_new_generation or bool(has_begun)

    def watch_groups(self, desired: Desired) -> None:
        """Have their capacity on record from before anything changes."""
        if self.expects_roll():
            for spec in group_specs(self.step, desired):
                if spec.owner.who != "nobody":
                    watch_group(self.step, spec.name)

    def ended_as(self, outcome: str) -> bool:
        operation = self.step.record.operation
        return operation is not None and operation.outcome == outcome

    def await_other_operation(
        self, desired: Desired, specs: Sequence[GroupSpec], direction: Direction
    ) -> None:
        """Let an operation end that does not lead to `desired`. It may still resize a group."""
        step, stack, operation = self.step, self.step.stack.look(), self.step.record.operation
        if not (stack and (stack.busy or step.record.in_flight)):
            return
        is_wanted = operation and step.record.in_flight and operation.aim == desired.aim
        if is_wanted and "ROLLBACK" not in stack.status:
            return
        for spec in specs if step.record.in_flight else ():
            if spec.rollout and spec.name not in self.notes.groups:
                self._note_in_mid_update(spec, direction)
        with self.supervised(specs, direction):
            settle(step)

    def prepared(self, state: Callable[[], Desired], direction: Direction) -> Desired:
        """Make the stack safe for CloudFormation to return to, should the update to `state` fail.

        The state depends on the groups' live sizes, so it is asked for again after any wait.
        """
        step = self.step
        if step.record.in_flight:
            return state()  # The stack was prepared before the interrupted update began.
        has_changed_stack = step.record.changed
        finish_failed_quiet_update(step)
        desired, stack = state(), step.stack.look()
        groups = LiveGroups.of(step, desired)
        going_forward = direction is Direction.FORWARD
        self._prepare_nested_groups(desired, going_forward=going_forward)
        if not (groups and stack) or is_unchanged(step, desired, stack):
            return desired
        if going_forward:
            self._refuse(groups.passages, group_specs(step, desired))
        has_waited = going_forward and self._await_starting_instances(groups.passages)
        held = {
            name: one for name, one in groups.passages.items() if hold_schedule(step, name, one)
        }
        # An action may have run just before its schedule was held.
        if (going_forward and self._await_starting_instances(held)) or has_waited:
            desired = state()
            groups = LiveGroups(step, stack, desired)
        if edits := groups.preparations(direction):
            for name, edit in edits.items():
                step.log.info(describe_preparation(name, groups.passages[name], edit))
            update_quietly(step, "prepare the groups", groups.deployed_with(edits))
            desired = state()
        if going_forward:
            self._note_sizes(groups.passages, is_resumed=has_changed_stack)
        return desired

    def _prepare_nested_groups(self, desired: Desired, *, going_forward: bool) -> None:
        """As far as that takes no edit of their templates."""
        step = self.step
        paths = [
            name for name in step.spec.rollout if "." in name and step.name in step.plan.rolling
        ]
        passages = {path: one for path in paths if (one := nested_passage(step, desired, path))}
        for path, passage in passages.items():
            hold_schedule(step, path, passage)
        if going_forward and passages:
            self._refuse(passages, group_specs(step, desired))
            self._await_starting_instances(passages)

    def _await_starting_instances(self, passages: Mapping[str, Passage]) -> bool:
        waited = [
            await_starting_instances(self.step, name, passage.startup)
            for name, passage in passages.items()
            if passage.lets_aws_choose
        ]
        return any(waited)

    def _refuse(self, passages: Mapping[str, Passage], specs: Sequence[GroupSpec]) -> None:
        """The plan may not have known every value, so the update is judged afresh."""
        for spec in (one for one in specs if one.name in passages):
            # A group with no rollout entry is left to CloudFormation's own checks, as this update
            # may not touch it.
            live = find_group(self.step, spec.name) if spec.rollout or spec.bootstrap else None
            passage = passages[spec.name]
            reasons = refusals(spec, live, moves=passage.moves) if live else []
            # With SSM parameters any group may seem to move, and then only the plan can tell.
            if passage.moves and self.step.name in self.step.plan.rolling:
                reasons += size_refusals(spec.name, passage)
            if reasons:
                raise Failure(f"The stack {self.step.stack.name} was left as it is. {reasons[0]}")

    def _note_sizes(self, passages: Mapping[str, Passage], *, is_resumed: bool) -> None:
        """Write down how far the update resizes each group, so that a way back undoes only that."""
        for name, passage in passages.items():
            found, known = passage.live.desired, self.notes.sizes.get(name)
            if known and is_resumed and known.spans(found):
                found = known.found
            peak = peak_under_policy(passage.wanted.sent, passage.size)
            self.notes.sizes[name] = SizeNote(found=found, target=passage.size, peak=peak)
        if passages:
            self.step.journal.save_notes(ROLL_NOTES, self.notes)

    def change_stack(
        self, desired: Desired, specs: Sequence[GroupSpec], direction: Direction
    ) -> Stack:
        """Note each group as it is, then change the stack and watch CloudFormation's rolls."""
        step, stack = self.step, self.step.stack.look()
        operation, was_in_flight = step.record.operation, step.record.in_flight
        if stack and stack.deployed and not stack.busy and is_unchanged(step, desired, stack):
            return self._change_stack(desired)
        for spec in specs if stack else ():
            if not was_in_flight:
                assert stack
                self._note_before_update(spec, stack, desired, direction)
            elif spec.rollout and spec.name not in self.notes.groups:
                self._note_in_mid_update(spec, direction)
        with self.supervised(specs, direction):
            stack = self._change_stack(desired)
        if step.record.operation is operation and not was_in_flight:
            self.expect_no_change()  # The change set turned out to be empty.
        return stack

    def _note_before_update(
        self, spec: GroupSpec, stack: Stack, desired: Desired, direction: Direction
    ) -> None:
        """Write down what tells the update's instances and refreshes from those already there."""
        step, is_refreshed = self.step, spec.owner.policy == "refresh"
        live = find_group(step, spec.name) if spec.rollout or is_refreshed else None
        if live is None:
            return
        reader, group = live
        going_forward = direction is Direction.FORWARD
        if spec.is_nested:
            nested = NestedGroup.find(step, wanted_view(step, desired), spec.name)
            moves = bool(nested and nested.may_relaunch)
        else:
            moving = changed_parameters(desired, stack)
            moves = may_relaunch(step.stack.template(stack), desired.template, moving, spec.name)
        if is_refreshed:
            owed = RefreshNote(
                after=latest_refresh_id(reader), expected=moves and bool(group.members)
            )
            self.notes.refreshes.setdefault(spec.name, owed)
        if spec.rollout:
            note = self._note_of(spec, reader, group)
            note.settled = sorted(one.id for one in group.instances)
            note.superseded = sorted(reader.target(group)) if moves else []
            note.gates_owed = bool(spec.owner.policy) and going_forward
            if going_forward:
                note.brought = None
        self.save()

    def _note_in_mid_update(self, spec: GroupSpec, direction: Direction) -> None:
        """The update is another run's. Only outdated instances are sure to be from before it."""
        if live := find_group(self.step, spec.name):
            reader, group = live
            note, outdated = self._note_of(spec, reader, group), reader.outdated(group)
            if spec.owner.policy and outdated:
                note.originals = {one: note.originals[one] for one in sorted(outdated)}
                note.settled, note.gates_owed = sorted(outdated), direction is Direction.FORWARD
            self.save()

    def expect_no_change(self) -> None:
        """The groups launch what they did before, so a read that says so is not stale."""
        for note in self.notes.groups.values():
            note.superseded = []
        for refresh in self.notes.refreshes.values():
            refresh.expected = False
        if self.notes.groups or self.notes.refreshes:
            self.save()

    def note_versions_brought(self, specs: Sequence[GroupSpec]) -> None:
        """Catch up on this for a run that ended between its stack's update and its first look."""
        for spec in specs:
            note = self.notes.groups.get(spec.name)
            if note and note.brought is None and (live := find_group(self.step, spec.name)):
                reader, group = live
                note.note_version(reader.version_digests(group))
                self.save()

    def _note_of(self, spec: GroupSpec, reader: GroupReader, group: Group) -> GroupNote:
        """A group's note. The first one records the instances as the run found them."""
        known = self.notes.groups.get(spec.name)
        if known and known.name == group.name:
            return known
        if known:  # The group was replaced, so all of its instances are new.
            note = known.model_copy(update={"name": group.name, "originals": {}, "target": []})
        else:
            note = GroupNote(
                name=group.name,
                originals={one.id: reader.content(one) for one in group.members},
                originals_signalled=spec.expects_signal and bool(reader.signals(group.member_ids)),
                originals_in_use=reader.is_in_use(group),
                earlier=sorted(reader.version_digests(group)),
            )
        self.notes.groups[spec.name] = note
        return note

    def _needs_supervisor(self, spec: GroupSpec) -> bool:
        """A group that is taken over still waits for signals while it is created."""
        is_waiting = spec.rollout and spec.rollout.take_over and spec.declared.creation_waits
        return bool(spec.owner.policy or (is_waiting and not find_group(self.step, spec.name)))

    @contextmanager
    def supervised(self, specs: Sequence[GroupSpec], direction: Direction) -> Iterator[None]:
        step, supervisors, listeners = self.step, {}, []
        for spec in filter(self._needs_supervisor, specs):
            watch_group(step, spec.name)
            note, events = self.notes.groups.get(spec.name), RollEvents(step, spec.name)
            settled = set(note.settled if note else ())
            supervisors[spec.name] = Supervisor(step, spec, events, settled, direction)
            listeners.append(events.hear)

        def first_objection() -> str:
            return next((one.objection for one in supervisors.values() if one.objection), "")

        with (
            step.stack.observers.listening(listeners, supervisors),
            warning_of_stops(step, supervisors.values()),
        ):
            watches = {
                name: step.task_alongside(f"watch {name}", watch_roll, supervisor)
                for name, supervisor in supervisors.items()
            }
            try:
                yield
            finally:
                for name, supervisor in supervisors.items():
                    supervisor.over.set()
                    watches[name].exception()  # This waits for it, and raises nothing.
                self.objection = first_objection()
        for name, supervisor in supervisors.items():
            watches[name].result()
            supervisor.await_gates()
            if supervisor.passed_gates and name in self.notes.groups:
                self.notes.groups[name].gates_owed = False
        self.objection = first_objection()

    def rolls(self, specs: Sequence[GroupSpec], direction: Direction) -> Iterator[Roll]:
        """One for each live group that has a rollout."""
        for spec in specs:
            if spec.rollout and (live := find_after_update(self.step, spec.name)):
                reader, group = live
                note = self._note_of(spec, reader, group)
                yield Roll(reader, spec, note, self.save, direction, self.notes)

    def note_failure(self, cause: str) -> UndoNote:
        """Journal that the roll has failed. The first cause stands."""
        if not self.notes.undoing:
            scrubbed, fingerprint = self.step.secrets.scrub(cause), self.step.journal.fingerprint
            self.notes.undoing = UndoNote(cause=scrubbed, fingerprint=fingerprint)
            self.save()
        return self.notes.undoing

    def follow_refreshes(self) -> None:
        """An instance refresh can outlast the stack operation that started it."""
        for name, owed in list(self.notes.refreshes.items()):
            if live := find_group(self.step, name):
                follow_refresh(live[0], owed)
            del self.notes.refreshes[name]
            self.save()

    def drop_refreshes(self) -> None:
        """Their outcome no longer matters, but no other can start until they have ended."""
        for name in self.notes.refreshes:
            if live := find_group(self.step, name):
                await_rest(live[0])
        self.notes.refreshes = {}

    def targets(self) -> dict[str, list[str]]:
        """What each group is being rolled to, where its instances had been something else."""
        return {
            name: note.target
            for name, note in self.notes.groups.items()
            if note.target and not set(note.originals.values()) <= set(note.target)
        }
