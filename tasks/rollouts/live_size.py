"""Looking at a stack's live groups, to apply `routes` to the templates that are sent."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import cached_property

from phasegate.blueprints.cfn.data import dig
from phasegate.blueprints.cfn.signals import RESOURCE_SIGNAL
from phasegate.blueprints.cfn.template import Template
from phasegate.blueprints.cfn.types import GROUP
from phasegate.tasks.aws.consistency import Expectation, Lag, read_until
from phasegate.tasks.control.errors import AwsError, Failure
from phasegate.tasks.rollouts import routes
from phasegate.tasks.rollouts.capacity import size_after
from phasegate.tasks.rollouts.facts import Group
from phasegate.tasks.rollouts.group_edits import GroupEdit, WrittenGroup, edited, read_written
from phasegate.tasks.rollouts.group_reader import GroupReader
from phasegate.tasks.rollouts.group_specs import GroupSpec, group_specs, view_of, wanted_view
from phasegate.tasks.rollouts.launches import SIGNALS_STACK
from phasegate.tasks.rollouts.live_groups import find_group
from phasegate.tasks.rollouts.nested_groups import NestedGroup
from phasegate.tasks.rollouts.relaunch import launch_sources, may_change, may_move
from phasegate.tasks.rollouts.routes import Passage
from phasegate.tasks.rollouts.ssm_sizes import deployed_sizes, wanted_sizes
from phasegate.tasks.run.mode import Direction
from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.stacks.change_sets import discard, propose
from phasegate.tasks.stacks.desired import Desired, changed_parameters, deployed_values
from phasegate.tasks.stacks.facts import Stack
from phasegate.tasks.state.notes import ROLL_NOTES


class LiveGroups:
    """The groups that a stack has now and would still have after an update. Each is read once."""

    def __init__(
        self, step: StepRun, stack: Stack, desired: Desired, resized: Collection[str] = ()
    ) -> None:
        """The groups named in `resized` count as changed, whatever the two templates say."""
        self._step, self._stack, self._desired, self._resized = step, stack, desired, resized
        deployed = step.stack.template_as_sent(stack)
        had = deployed_values(deployed, stack) | deployed_sizes(deployed, stack)
        wanted = desired.values(stack) | dict(wanted_sizes(step, desired, stack))
        self._deployed = view_of(step, deployed, had)
        self._wanted = view_of(step, desired.template, wanted)
        self._moving = changed_parameters(desired, stack)
        self._names = [
            name
            for name in self._wanted.of_type(GROUP)
            if name in self._deployed.of_type(GROUP)
            if isinstance(dig(desired.template.resources, name, "Properties"), dict)
        ]

    @classmethod
    def of(
        cls, step: StepRun, desired: Desired, resized: Collection[str] = ()
    ) -> "LiveGroups | None":
        stack = step.stack.look() if desired.template.of_type(GROUP) else None
        return cls(step, stack, desired, resized) if stack and stack.deployed else None

    @cached_property
    def passages(self) -> dict[str, Passage]:
        """For the groups that the update may change."""
        touched = [name for name in self._names if self._is_touched(name)]
        specs = group_specs(self._step, self._desired) if touched else []
        found = {}
        for spec in (one for one in specs if one.name in touched):
            if live := find_group(self._step, spec.name):
                found[spec.name] = self._passage(spec, self._own_sizes(spec.name, *live))
        return found

    def passage(self, spec: GroupSpec, live: Group, *, is_changed: bool) -> Passage:
        """For a plan, which has a change set to say whether the update changes the group."""
        if is_changed and spec.name in self.passages:
            return self.passages[spec.name]
        passage = self._passage(spec, without_surge(self._step, spec.name, live))
        if is_changed:
            return passage
        return passage.unchanged(spec.declared, live)

    def _passage(self, spec: GroupSpec, live: Group) -> Passage:
        name, old, new = spec.name, self._deployed, self._wanted
        deployed, wanted = self._written(name)
        physical_name = name, "Properties", "AutoScalingGroupName"
        return Passage(
            deployed,
            wanted,
            live,
            spec.rollout,
            moves=may_move(old.template, new.template, self._moving, name, wanted.sent.policy),
            is_renamed=old.value_at(*physical_name) != new.value_at(*physical_name),
            deployed_signals=deployed.sent.waits_for_signals or _signals(old.template, name),
            wanted_signals=wanted.sent.waits_for_signals or _signals(new.template, name),
        )

    def sized(self, decide: Callable[[str, Passage], GroupEdit]) -> Desired:
        """A group that the update leaves alone keeps the edits that it has, and so stays alone."""
        kept = {name: self._written(name)[0].edit for name in self._names}
        edits = kept | {name: decide(name, passage) for name, passage in self.passages.items()}
        doubted = [
            name
            for name in edits
            if edits[name] != kept[name] and self._written(name)[1].edit == GroupEdit()
        ]
        spared = self._left_alone(doubted, edits | {name: kept[name] for name in doubted})
        return self.wanted_with(edits | {name: kept[name] for name in spared})

    def preparations(self, direction: Direction) -> dict[str, GroupEdit]:
        """The edits that the deployed template needs first, for the groups that need any."""
        going_forward = direction is Direction.FORWARD
        edits = {
            name: edit
            for name, passage in self.passages.items()
            if (edit := routes.preparation(passage, going_forward=going_forward)) != GroupEdit()
        }
        spared = self._left_alone(list(edits), {})
        return {name: edit for name, edit in edits.items() if name not in spared}

    def _left_alone(self, names: list[str], edits: Mapping[str, GroupEdit]) -> list[str]:
        """Which of these groups the update would not change after all, if it had these edits.

        Only a change set can tell where a value comes from SSM, a macro or another stack.
        """
        step, stack, desired = self._step, self._stack, self._desired
        names = [name for name in names if not self._is_edited(name)]
        if not names or stack.busy or desired.later or not _has_outside_values(desired.template):
            return []
        try:
            change_set = propose(step, self.wanted_with(edits), stack)
        except (Failure, AwsError):
            return []  # The update's own change set will say what is wrong.
        if change_set is None:
            return names
        discard(step, change_set.id)
        return [name for name in names if all(one.resource != name for one in change_set.changes)]

    def wanted_at_live_size(self, names: list[str]) -> Desired:
        passages = {name: self.passages[name] for name in names}
        return self.wanted_with(
            {
                name: routes.never_below(one.live.desired, one.wanted.sent, one.live)
                for name, one in passages.items()
            }
        )

    def wanted_with(self, edits: Mapping[str, GroupEdit]) -> Desired:
        return replace(self._desired, template=edited(self._wanted, edits))

    def deployed_with(self, edits: Mapping[str, GroupEdit]) -> Template:
        return edited(self._deployed, edits)

    def _written(self, name: str) -> tuple[WrittenGroup, WrittenGroup]:
        views = self._deployed.expanded, self._wanted.expanded
        return read_written(views[0], name), read_written(views[1], name)

    def _is_edited(self, name: str) -> bool:
        """Whether the update is sure to change the group's sizes or its notes."""
        deployed, wanted = self._written(name)
        return (
            deployed.own.sizes != wanted.own.sizes
            or name in self._resized
            or deployed.edit.is_temporary
            # A MinSize is kept only until the next deploy.
            or deployed.edit.minimum != wanted.edit.minimum
            or wanted.edit not in (GroupEdit(), deployed.edit)
        )

    def _is_touched(self, name: str) -> bool:
        return (
            self._is_edited(name)
            or self._desired.tags_over(self._stack) != self._stack.own_tags
            or may_change(self._deployed.template, self._wanted.template, self._moving, name)
        )

    def _own_sizes(self, name: str, reader: GroupReader, group: Group) -> Group:
        """The group with its own sizes, and not those of a batch, under way or just ended."""
        step, sent = self._step, self._written(name)[0].sent
        run = ROLL_NOTES.read(step.record).sizes.get(name)
        if (own := without_surge(step, name, group)) is not group:
            return own

        def is_raised(group: Group) -> str:
            expected = size_after(sent, run.found if run else group.desired)
            is_so = group.minimum > (sent.minimum or 0) or group.desired > expected
            return "checking that its sizes are not still those of a batch" if is_so else ""

        if step.record.operation and not self._stack.busy and is_raised(group):
            # The run has been at work on the group, and a stale read may still show that.
            timeout = step.spec.timeout.total_seconds()
            expected = [Expectation(is_raised, Lag.GROUP)]
            group = read_until(step.wait, name, reader.look, expected, timeout=timeout)
        return group


def nested_passage(step: StepRun, desired: Desired, path: str) -> Passage | None:
    """None unless the group is live, and would stay."""
    live = find_group(step, path)
    nested = NestedGroup.find(step, wanted_view(step, desired), path) if live else None
    return (
        nested.passage(without_surge(step, path, live[1]), step, path) if nested and live else None
    )


def without_surge(step: StepRun, name: str, group: Group) -> Group:
    hold = step.journal.stack.repairs.holds.get(name)
    if hold and (surge := hold.surge):
        return replace(group, minimum=surge.minimum, maximum=surge.maximum, desired=surge.size)
    return group


def _has_outside_values(template: Template) -> bool:
    return bool(
        template.ssm_parameters
        or template.has_macros
        or template.has_dynamic_references
        or template.reads_stack_outputs
        or not template.text.isascii()
    )


def _signals(template: Template, name: str) -> bool:
    is_awaited = dig(template.resources, name, *RESOURCE_SIGNAL) is not None
    return is_awaited or bool(SIGNALS_STACK.search(str(launch_sources(template, name)).encode()))


def keep_live_sizes(step: StepRun, desired: Desired) -> Desired:
    """The state to deploy, edited so that it resizes a group only as its author asks."""
    groups = LiveGroups.of(step, desired)
    return groups.sized(lambda _, one: routes.sizes_going_forward(one)) if groups else desired


def undo_own_sizes(step: StepRun, earlier: Desired) -> Desired:
    """The state to go back to, edited so that it undoes no resizing but the run's own."""
    notes = ROLL_NOTES.read(step.record).sizes

    def decide(name: str, passage: Passage) -> GroupEdit:
        edit = routes.sizes_going_back(passage, notes.get(name))
        if edit.minimum is not None:
            step.log.warn_once(
                f"Someone has raised the MinSize of {name} to {edit.minimum}. It is kept, until "
                f"the next deploy sets the template's {passage.wanted.own.minimum} again."
            )
        return edit

    groups = LiveGroups.of(step, earlier, shrunk_groups(step))
    return groups.sized(decide) if groups else earlier


def shrunk_groups(step: StepRun) -> list[str]:
    """The groups that are still smaller than the run found them, by its own doing."""
    return [
        name
        for name, note in ROLL_NOTES.read(step.record).sizes.items()
        if note.target < note.found and (live := find_group(step, name))
        if note.target <= live[1].desired < note.found
    ]


def in_transit(step: StepRun, earlier: Desired) -> Desired:
    """An earlier state, edited for as long as its instances are being brought back."""
    groups = LiveGroups.of(step, earlier)
    if groups is None:
        return earlier
    return groups.wanted_with({name: routes.transit(one) for name, one in groups.passages.items()})
