"""How to edit a group so that no update, and no way back from one, costs it capacity. Pure.

CloudFormation sets a group to its template's sizes with any change to it. When it rolls back, it
uses the earlier template's sizes and the earlier template's UpdatePolicy. Two rules follow:

- A size that nobody edited is not a wish. A group that has scaled to 9 stays at 9.
- A way back keeps the floor of the way forward, and shrinks the group only at its very end.

Take a group that has scaled to 9, whose template says 2 and has a careless UpdatePolicy. A deploy
removes that policy, adds a rollout, and brings a bad image:

                   image   DesiredCapacity   UpdatePolicy   serving
    before          old           2            careless        9
    preparation     old        left out          none          9    CloudFormation may return here
    update          bad        left out          none          9    The canary fails
    transit         old        left out          none          9    Batches replace what is bad
    at rest         old        left out        careless        9
"""

from dataclasses import dataclass, replace

from phasegate.blueprints.cfn.signals import LONGEST_PAUSE
from phasegate.blueprints.cfn.update_policy import DeclaredGroup
from phasegate.blueprints.durations import parse_duration
from phasegate.blueprints.language.rollout import Rollout
from phasegate.tasks.rollouts.capacity import (
    lowest_under_policy,
    peak_under_policy,
    size_after,
    size_when_new,
    waits_for_instances,
)
from phasegate.tasks.rollouts.facts import Group
from phasegate.tasks.rollouts.group_edits import GroupEdit, Rolling, WrittenGroup
from phasegate.tasks.state.notes import SizeNote


@dataclass(frozen=True)
class Passage:
    """One live group, on its way from the deployed template to another."""

    deployed: WrittenGroup
    wanted: WrittenGroup
    live: Group
    rollout: Rollout | None
    # Whether the update may give it other instances, and whether it may give it another name.
    moves: bool
    is_renamed: bool
    # Whether the instances of each template are known to signal CloudFormation.
    deployed_signals: bool
    wanted_signals: bool
    # False for a group in a nested stack, whose templates are sent as they are written.
    is_editable: bool = True

    @property
    def is_replaced(self) -> bool:
        return self.is_renamed or (self.moves and self.wanted.sent.policy == "replacing")

    @property
    def size(self) -> int:
        """The group's size after the update, if the wanted template is sent as it is."""
        sent = self.wanted.sent
        if self.is_replaced:
            return size_when_new(sent)
        if sent.ignores_unmodified_sizes:
            before = self.deployed.sent
            sent = replace(
                sent,
                minimum=None if sent.minimum == before.minimum else sent.minimum,
                maximum=None if sent.maximum == before.maximum else sent.maximum,
                desired=None if sent.desired == before.desired else sent.desired,
            )
        return size_after(sent, self.live.desired)

    @property
    def leaves_minimum(self) -> bool:
        """Whether the update leaves the live MinSize as it is. Its rollback never does."""
        before, sent = self.deployed.sent, self.wanted.sent
        is_unmodified = before.minimum == sent.minimum and not self.is_replaced
        return sent.ignores_unmodified_sizes and is_unmodified

    @property
    def unknown_sizes(self) -> list[str]:
        """Sizes that CloudFormation would send, forward or back, and that only it knows."""
        return sorted(self.deployed.sent.unknown_sizes | self.wanted.sent.unknown_sizes)

    @property
    def lets_aws_choose(self) -> bool:
        """Whether AWS will take some instances out, of its own choice, and leave others."""
        is_rolled = self.moves and self.wanted.sent.policy is not None
        return not self.is_replaced and (is_rolled or self.size < self.live.desired)

    @property
    def startup(self) -> float:
        """How many seconds a new instance is allowed."""
        return (self.rollout or Rollout()).timeout.total_seconds()

    def reversed(self, live: Group) -> "Passage":
        """The way back, once the group has become `live`."""
        return replace(
            self,
            deployed=self.wanted,
            wanted=self.deployed,
            live=live,
            deployed_signals=self.wanted_signals,
            wanted_signals=self.deployed_signals,
        )

    def unchanged(self, group: DeclaredGroup, live: Group) -> "Passage":
        """For a group that the update leaves alone, and so sets no size of."""
        as_it_is = replace(group, minimum=live.minimum, maximum=live.maximum, desired=None)
        written = WrittenGroup(as_it_is, as_it_is, GroupEdit())
        return replace(self, deployed=written, wanted=written, moves=False)

    def lowest(self, group: DeclaredGroup, size: int) -> int | None:
        """The fewest that serve while the group's UpdatePolicy replaces `size` instances."""
        return lowest_under_policy(group, size) if waits_for_instances(group, self.startup) else 0


def size_asked_for(passage: Passage) -> int:
    """A size that its author did not edit is not a wish."""
    before, after = passage.deployed.own, passage.wanted.own
    asked = replace(
        after,
        desired=None if after.desired == before.desired else after.desired,
        maximum=None if after.maximum == before.maximum else after.maximum,
    )
    return size_after(asked, passage.live.desired)


def sizes_going_forward(passage: Passage) -> GroupEdit:
    before, after = passage.deployed.own, passage.wanted.own
    edit = _to_end_at(passage, size_asked_for(passage))
    # Something outside the template may scale the group while the update is on its way to it.
    has_batches = passage.rollout and passage.moves and not (after.policy or passage.is_replaced)
    is_unedited = after.desired in (None, before.desired) and after.maximum in (
        None,
        before.maximum,
    )
    if has_batches and is_unedited and after.desired == passage.live.desired:
        return replace(edit, omits_size=True)
    return edit


def sizes_going_back(passage: Passage, run: SizeNote | None) -> GroupEdit:
    """It undoes what the run did to the sizes, and nothing that others have done."""
    live, deployed, earlier = passage.live, passage.deployed, passage.wanted
    if run is None:
        target = size_when_new(deployed.own)
        run = SizeNote(found=size_when_new(earlier.own), target=target, peak=target)
    restored = size_after(earlier.sent, live.desired)
    # Whoever has set another MaxSize has chosen the size too, even one that the run reached.
    may_shrink = run.found <= restored and deployed.sent.maximum in (None, live.maximum)
    size = max(live.desired, earlier.sent.minimum or 0)
    if run.spans(live.desired):
        size = max(run.found, min(size, restored) if may_shrink else size)
    own_minimums = deployed.own.minimum, earlier.own.minimum
    is_raised = all(own is not None and live.minimum > own for own in own_minimums)
    if is_raised and not passage.leaves_minimum:
        return replace(_to_end_at(passage, max(size, live.minimum)), minimum=live.minimum)
    return _to_end_at(passage, size)


def _to_end_at(passage: Passage, size: int) -> GroupEdit:
    deployed, wanted = passage.deployed, passage.wanted
    edit = GroupEdit(maximum=_room_for(size, wanted.sent, passage.live.maximum))
    if "DesiredCapacity" in wanted.sent.unknown_sizes:
        return edit
    if passage.is_replaced:
        return replace(edit, size=size) if size > size_when_new(wanted.sent) else edit
    if size > max(passage.live.desired, size_when_new(wanted.sent)):
        return replace(edit, size=size)
    # A group that has scaled once will do so again, perhaps in the middle of the update.
    has_scaled = deployed.edit.omits_size and not deployed.edit.is_temporary
    is_unedited = deployed.own.desired == wanted.own.desired and size == passage.live.desired
    stays_out = is_unedited and (has_scaled or wanted.sent.scales_itself)
    is_fixed = wanted.sent.desired is not None
    return replace(edit, omits_size=is_fixed and (stays_out or wanted.sent.desired != size))


def _room_for(size: int, group: DeclaredGroup, maximum: int = 0) -> int | None:
    """A larger MaxSize, if the group's own is too small."""
    return max(size, maximum) if group.maximum is not None and group.maximum < size else None


def never_below(size: int, group: DeclaredGroup, live: Group) -> GroupEdit:
    return GroupEdit(
        omits_size=group.desired is not None and (group.desired < size or group.scales_itself),
        maximum=_room_for(size, group, live.maximum),
    )


def preparation(passage: Passage, *, going_forward: bool) -> GroupEdit:
    """The edit of the deployed template that makes it safe for CloudFormation to return to."""
    live, deployed, run = passage.live, passage.deployed.sent, passage.wanted.sent
    # A rollback removes a new group, and leaves the one that it was to replace at its size.
    largest = live.desired if passage.is_replaced else max(live.desired, passage.size)
    edit = never_below(largest, deployed, live)
    if going_forward and passage.moves and not passage.is_replaced:
        # Back at a MaxSize below the roll's peak, Auto Scaling would choose which instances go.
        peak = min(peak_under_policy(run, passage.size), run.maximum or largest)
        edit = replace(edit, maximum=_room_for(max(largest, peak), deployed, live.maximum))
        # Only a rolling update or a refresh takes out the instances of a failed one.
        is_usable = deployed.policy in ("rolling", "refresh")
        if not (is_usable and run.policy and _keeps_floor(passage, deployed, run, largest)):
            edit = _with_policy_like(passage, run, edit, deployed, passage.deployed_signals)
    if edit.applied_to(deployed) == deployed:
        return GroupEdit()
    is_lasting = replace(edit, drops_policy=False, rolling=None) == edit
    is_lasting = is_lasting and edit == never_below(live.desired, deployed, live)
    # This update too would send the template's MinSize again.
    keeps_minimum = live.minimum != deployed.minimum and not deployed.ignores_unmodified_sizes
    return replace(
        edit,
        minimum=live.minimum if keeps_minimum else None,
        is_temporary=going_forward and not is_lasting,
    )


def transit(passage: Passage) -> GroupEdit:
    """The edit of an earlier template under which its instances come back safely."""
    live, run, earlier = passage.live, passage.deployed.sent, passage.wanted.sent
    # Auto Scaling would choose which instances go, and may well keep the failed ones.
    edit = never_below(live.desired, earlier, live)
    can_batch = passage.rollout and not (earlier.weighted or earlier.has_warm_pool)
    size = max(live.desired, passage.size)
    if passage.deployed.edit.drops_policy:
        # An interrupted run has chosen the policy for the way back already.
        edit = _with_policy(passage.deployed.edit.rolling, edit, earlier)
    elif run.policy and earlier.policy and _keeps_floor(passage, earlier, run, size):
        edit = GroupEdit() if passage.is_replaced else edit
    elif can_batch:
        edit = replace(edit, drops_policy=earlier.policy is not None)
    else:
        edit = _with_policy_like(passage, run, edit, earlier, passage.wanted_signals)
    return replace(edit, is_temporary=edit != GroupEdit())


def _floor(passage: Passage, run: DeclaredGroup, size: int) -> int:
    """What the run's own policy keeps serving, but no more than the group has at either end."""
    return min(passage.lowest(run, size) or 0, passage.live.desired, passage.size)


def _keeps_floor(passage: Passage, other: DeclaredGroup, run: DeclaredGroup, size: int) -> bool:
    with_room = replace(other, maximum=max(size, other.maximum or 0) or None)
    return (passage.lowest(with_room, size) or 0) >= _floor(passage, run, size)


def _with_policy_like(
    passage: Passage, run: DeclaredGroup, edit: GroupEdit, group: DeclaredGroup, signals: bool
) -> GroupEdit:
    """`edit` of `group`, with a policy that keeps as many serving as the run's does."""
    if run.policy is None:
        return replace(edit, drops_policy=group.policy is not None)
    floor = _floor(passage, run, max(passage.live.desired, passage.size))
    if not floor:
        return edit
    batch = run.batch if run.policy == "rolling" and run.batch else max(1, floor // 4)
    allowed = parse_duration(run.pause).total_seconds() if run.pause else passage.startup
    # With a rollout, phasegate signals. If nobody does, each batch waits out its whole pause.
    is_heard = signals or passage.rollout is not None
    rolling = Rolling(floor, batch, f"PT{min(int(allowed), LONGEST_PAUSE)}S", is_heard)
    return _with_policy(rolling, edit, group)


def _with_policy(rolling: Rolling | None, edit: GroupEdit, group: DeclaredGroup) -> GroupEdit:
    peak = rolling.kept_in_service + rolling.batch if rolling else 0
    maximum = _room_for(peak, edit.applied_to(group)) or edit.maximum
    return replace(edit, drops_policy=True, rolling=rolling, maximum=maximum)
