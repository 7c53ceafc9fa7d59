"""Whether what an instance configures after is ready in this run."""

from dataclasses import dataclass, replace
from enum import Enum, auto

from phasegate.blueprints.language.graph import Point, configure_waits
from phasegate.blueprints.language.roll_owner import RollOwner
from phasegate.tasks.bootstrap.deadlocks import StepWaits, would_deadlock
from phasegate.tasks.bootstrap.instance_reports import is_rolled_out
from phasegate.tasks.rollouts.group_specs import group_specs
from phasegate.tasks.run.bulletins import BootProgress
from phasegate.tasks.run.mode import Direction
from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.stacks.desired import Desired
from phasegate.tasks.stacks.facts import StackEvent
from phasegate.tasks.state.notes import BOOT_NOTES


class Readiness(Enum):
    READY = auto()
    WAITING = auto()
    # It is ready once all of the group's instances are of the new generation and have signalled.
    ASK_INSTANCES = auto()


@dataclass(frozen=True)
class Awaited:
    """A resource that an instance configures after."""

    name: str
    # What its step has published.
    progress: BootProgress
    is_in_waiters_stack: bool = False
    # Whether its step's change cannot end until the waiter has configured.
    waits_for_waiter: bool = False
    # Whether the run has created its stack, so that there is nothing to roll.
    is_new: bool = False
    # The generation whose latch the run has closed, perhaps before it was interrupted.
    noted_generation: str = ""

    @property
    def is_applied(self) -> bool:
        """Whether CloudFormation has nothing more to do to it in the change under way."""
        touched = self.progress.touched
        is_untouched = touched is not None and self.name not in touched
        return is_untouched or self.name in self.progress.completed


def judge(awaited: Awaited) -> Readiness:
    name, progress = awaited.name, awaited.progress
    if name in progress.waiting:
        return Readiness.WAITING
    # A resource that will be changed again is waited for, unless that would be a deadlock: the
    # change under way cannot end until this waiter has signalled.
    is_deadlock = awaited.is_in_waiters_stack or awaited.waits_for_waiter
    if name in progress.changing_again and not is_deadlock:
        return Readiness.WAITING
    if progress.finished:
        return Readiness.READY

    stamp = progress.stamps.get(name)
    # CloudFormation calls a group complete before phasegate's batches or an instance refresh end.
    owner = RollOwner() if awaited.is_new else progress.roll_owner(name)
    if owner.who == "phasegate":
        if stamp is None:
            # Its roll comes after the stack's update, which a waiter in that stack holds up.
            return Readiness.READY if awaited.is_in_waiters_stack else Readiness.WAITING
        # A resumed run finds the latch open and the stack unchanged, with the roll half done.
        if stamp.launches or stamp.opens or awaited.noted_generation == stamp.generation:
            return Readiness.ASK_INSTANCES
    if owner.policy == "refresh" and stamp and stamp.launches:
        return Readiness.ASK_INSTANCES
    # Within one stack, the template itself makes the waiter wait for CloudFormation's part.
    if awaited.is_in_waiters_stack or awaited.is_applied:
        return Readiness.READY
    return Readiness.WAITING


def is_ready(waiter: StepRun, point: Point, resource: str = "") -> bool:
    """`resource` is the one of `waiter` that waits. With none, the whole step waits to launch."""
    source, name = waiter.peers[point.step], point.resource
    if not name:
        return source.is_ready
    note = BOOT_NOTES.read(source.record).get(name)
    progress = source.boot.now
    gives_way = (
        name in progress.changing_again
        and source is not waiter
        and would_deadlock(_waits(waiter), Point(waiter.name, "configure", resource), source.name)
    )
    awaited = Awaited(
        name,
        progress,
        is_in_waiters_stack=source is waiter,
        waits_for_waiter=gives_way,
        is_new=source.record.created,
        noted_generation=note.generation if note else "",
    )
    answer = judge(awaited)
    if answer is Readiness.WAITING and not source.blueprint.waits.can_delay(source.name):
        # Its stack may not finish before the waiter has, so only its events can end this wait.
        source.stack.observers.check_events_arrive()
    if answer is Readiness.ASK_INSTANCES:
        ready = is_rolled_out(source, progress.stamps[name], is_applied=awaited.is_applied)
    else:
        ready = answer is Readiness.READY
    if ready and gives_way and resource in waiter.boot.now.latched:
        waiter.log.warn(
            f"{resource} configures now, although {describe([point])} may be launched anew "
            f"afterwards: that cannot begin until {resource} has configured. If the order "
            "matters, deploy the two changes one at a time."
        )
    return ready


def _waits(waiter: StepRun) -> dict[str, StepWaits]:
    """What each step of the blueprint that is not ready waits for at this moment."""
    blueprint, found = waiter.blueprint, {}
    for name, step in waiter.peers.items():
        if step.is_ready or name not in blueprint.steps:
            continue
        progress, template = step.boot.now, blueprint.templates.get(name)
        found[name] = StepWaits(
            progress,
            frozenset(blueprint.needs(name)),
            awaits={one: awaited_points(step, one) for one in step.spec.bootstrap},
            dependencies={one: template.dependencies(one) for one in template.resources}
            if template
            else {},
            rolled_afterwards=frozenset(
                group
                for group, owner in progress.roll_owners.items()
                if (owner.who == "phasegate" or owner.policy == "refresh")
                and not step.record.created
            ),
        )
    return found


def publish_roll_owners(step: StepRun, desired: Desired) -> None:
    owners = {spec.name: spec.owner for spec in group_specs(step, desired)}
    step.boot.publish(lambda now: replace(now, roll_owners=owners))


def awaited_points(step: StepRun, name: str) -> list[Point]:
    """What a resource configures after. In a rollback that is nothing: whole steps are ordered."""
    bootstrap = step.spec.bootstrap.get(name)
    if bootstrap is None or step.direction is Direction.BACK:
        return []
    return list(dict.fromkeys(configure_waits(step.name, bootstrap)))


def describe(points: list[Point]) -> str:
    return ", ".join(f"{one.step}.{one.resource}".rstrip(".") for one in points)


def publish_completions(step: StepRun) -> None:
    """Tell the other steps of each resource that CloudFormation completes, if any waits for one."""
    points = (
        point
        for peer in step.peers.values()
        for name in peer.spec.bootstrap
        for point in awaited_points(peer, name)
    )
    if not any(point.step == step.name and point.resource for point in points):
        return
    going_back = False

    def hear(event: StackEvent) -> None:
        nonlocal going_back
        if event.of_stack_itself and event.status in ("CREATE_IN_PROGRESS", "UPDATE_IN_PROGRESS"):
            going_back = False
        elif "ROLLBACK" in event.status or event.status in ("CREATE_FAILED", "UPDATE_FAILED"):
            going_back = True
            step.boot.publish(lambda now: replace(now, completed=frozenset()))
        elif event.status in ("CREATE_COMPLETE", "UPDATE_COMPLETE") and not going_back:
            step.boot.publish(
                lambda now: replace(now, completed=now.completed | {event.logical_id})
            )

    step.stack.observers.listeners.append(hear)
