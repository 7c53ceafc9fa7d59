"""How few instances of a group will serve, forward and on each way back, and words for it. Pure."""

from collections.abc import Iterator
from dataclasses import replace

from phasegate.blueprints.cfn.update_policy import DeclaredGroup
from phasegate.tasks.plan.model import CapacityPlan
from phasegate.tasks.rollouts import routes
from phasegate.tasks.rollouts.capacity import lowest_in_batches, size_after
from phasegate.tasks.rollouts.group_edits import GroupEdit, WrittenGroup
from phasegate.tasks.rollouts.routes import Passage
from phasegate.tasks.state.notes import SizeNote


def predict(
    name: str, passage: Passage, preparation: GroupEdit, *, forward: int | None, idle: int
) -> CapacityPlan:
    """`forward` supposes that the group is whole, and `idle` of its instances do not serve now."""
    live, size = passage.live.desired, passage.size
    if forward is None or passage.unknown_sizes:
        return CapacityPlan(name, live, size, None, None, None)
    lowest = min(live, size) - (size - forward)
    # An update can fail at its lowest point, so no way back is better than the way forward.
    return CapacityPlan(
        name,
        live,
        size,
        _least(idle, lowest),
        _least(idle, lowest, _in_cloudformations_rollback(passage, preparation)),
        _least(idle, lowest, _going_back(passage)),
    )


def predict_rollback(
    name: str, passage: Passage, preparation: GroupEdit, *, size: int, idle: int
) -> CapacityPlan:
    """`passage` leads to the earlier template in transit, and the group ends at `size`."""
    live, in_transit = passage.live.desired, passage.wanted
    if passage.unknown_sizes:
        return CapacityPlan(name, live, size, None, None, None)
    dip = passage.size - (_in_transit(passage, in_transit.sent, in_transit.edit) or 0)
    lowest = min(min(live, passage.size) - dip, size)
    undone = _least(idle, lowest, _in_cloudformations_rollback(passage, preparation))
    return CapacityPlan(name, live, size, _least(idle, lowest), undone, undone)


def _least(idle: int, *counts: int | None) -> int | None:
    known = [count for count in counts if count is not None]
    return max(0, min(known) - idle) if len(known) == len(counts) else None


def _in_cloudformations_rollback(passage: Passage, preparation: GroupEdit) -> int | None:
    returns_to = preparation.applied_to(passage.deployed.sent)
    size = size_after(returns_to, max(passage.live.desired, passage.size))
    # It replaces only the instances that the failed update has launched in the group.
    if passage.is_replaced or not (passage.moves and returns_to.policy):
        return size
    return _under(passage, returns_to, preparation, size)


def _going_back(passage: Passage) -> int | None:
    """The update has succeeded, and is then undone."""
    if not passage.is_editable:
        return _going_back_as_written(passage)
    sent = passage.wanted.sent
    minimum, maximum = sent.minimum or 0, sent.maximum or passage.live.maximum
    live = replace(passage.live, desired=passage.size, minimum=minimum, maximum=maximum)
    back = passage.reversed(live)
    run = SizeNote(found=passage.live.desired, target=passage.size, peak=passage.size)
    sizes = routes.sizes_going_back(back, run)
    earlier = WrittenGroup(sizes.applied_to(back.wanted.sent), back.wanted.own, sizes)
    back = replace(back, wanted=earlier)
    edit = routes.transit(back)
    lowest = _in_transit(back, edit.applied_to(earlier.sent), edit)
    return _least(0, lowest, back.size)


def _going_back_as_written(passage: Passage) -> int | None:
    earlier = passage.deployed.sent
    size = size_after(earlier, passage.size)
    if size < passage.size:
        return None  # Auto Scaling chooses which instances go, and they may be those that serve.
    if earlier.policy:
        return passage.lowest(earlier, size) if passage.moves else size
    return lowest_in_batches(passage.rollout, size, size)


def _in_transit(back: Passage, group: DeclaredGroup, edit: GroupEdit) -> int | None:
    size = size_after(group, back.live.desired)
    if group.policy:
        return _under(back, group, edit, size) if back.moves else size
    return lowest_in_batches(back.rollout, size, size)


def _under(passage: Passage, group: DeclaredGroup, edit: GroupEdit, size: int) -> int | None:
    # A policy of phasegate's own gives each batch its whole pause, if it gets no signals.
    return passage.lowest(replace(group, waits_for_signals=True) if edit.rolling else group, size)


def describe_ways_back(capacity: CapacityPlan) -> str:
    if capacity.back is None or capacity.cloudformation_back is None:
        return f"How many of {capacity.group} serve on a way back is known only later."
    if capacity.back == capacity.cloudformation_back:
        return f"On either way back, at least {capacity.back} of {capacity.group} serve."
    return (
        f"At least {capacity.cloudformation_back} of {capacity.group} serve if CloudFormation "
        f"rolls back, and {capacity.back} if phasegate does."
    )


def describe_preparation(name: str, passage: Passage, edit: GroupEdit) -> str:
    parts = ["leaves out its DesiredCapacity"] if edit.omits_size else []
    if edit.maximum is not None:
        parts.append(f"raises its MaxSize to {edit.maximum}")
    if edit.rolling:
        parts.append(f"gives it a policy that keeps {edit.rolling.kept_in_service} in service")
    elif edit.drops_policy:
        parts.append("removes its UpdatePolicy")
    return (
        f"A rollback by CloudFormation could take {name} below its {passage.live.desired} "
        f"instances. So an update of its own comes first, which only {' and '.join(parts)}."
    )


def size_warnings(name: str, passage: Passage) -> Iterator[str]:
    """What the update does to the group's sizes, and what phasegate keeps it from doing."""
    live, size, wanted = passage.live, passage.size, passage.wanted
    own, edit, before = wanted.own, wanted.edit, passage.deployed
    if unknown := " and ".join(passage.unknown_sizes):
        yield (
            f"{name} runs {live.desired} instances, and phasegate cannot work out its {unknown} "
            "beforehand. The update or its rollback may shrink it to that. To be sure of its size, "
            "give the value as a plain or an SSM parameter."
        )
    if edit.omits_size and own.desired not in (None, size):
        yield (
            f"{name} runs {live.desired} instances, and its template fixes DesiredCapacity at "
            f"{own.desired}. That property is left out of what is sent, so the group keeps its "
            "size."
        )
    if edit.size is not None:
        yield (
            f"{name} runs {live.desired} instances, and a new group would start with "
            f"{size_after(own, 0)}. It is sent with a DesiredCapacity of {edit.size}, and waits "
            "for as large a share of signals as its template asks."
        )
    if edit.maximum is not None:
        yield (
            f"{name} runs {live.desired} instances, and its template's MaxSize is {own.maximum}. "
            f"It is sent with a MaxSize of {edit.maximum}, so the group keeps its size."
        )
    if size < live.desired:
        key = "MaxSize" if wanted.sent.desired is None else "DesiredCapacity"
        yield (
            f"The update shrinks {name} from {live.desired} instances to {size}, since its "
            f"{key} was edited. To keep its size, undo that edit."
        )
    minimum = wanted.sent.minimum
    if minimum is not None and minimum == before.own.minimum != live.minimum:
        reset = f"sets the MinSize of {name} from {live.minimum} back to its template's {minimum}"
        if passage.leaves_minimum:
            yield f"If CloudFormation rolls the update back, that {reset}."
        elif own.ignores_unmodified_sizes:
            yield f"The update {reset}."
        else:
            yield (
                f"The update {reset}. To keep what a scheduled action has set, give its "
                "UpdatePolicy AutoScalingScheduledAction: "
                "{IgnoreUnmodifiedGroupSizeProperties: true}."
            )
