"""Whether what a resource waits for is ready in this run."""

from phasegate.blueprints.bootstrap.machines import rolls_itself
from phasegate.blueprints.language.graph import Point, configure_waits
from phasegate.tasks.bootstrap.instance_reports import is_rolled_out
from phasegate.tasks.bootstrap.notes import memory_of, notes_of
from phasegate.tasks.run.step_run import Work
from phasegate.tasks.stacks.facts import StackEvent


def points_of(work: Work, name: str) -> list[Point]:
    """A rollback orders whole steps by itself."""
    bootstrap = work.step.bootstrap.get(name)
    if bootstrap is None or work.run.restoring:
        return []
    return list(dict.fromkeys(configure_waits(work.name, bootstrap)))


def is_rolled_by_phasegate(work: Work, name: str) -> bool:
    """Then its instances are replaced only after CloudFormation has called the group complete."""
    declared = work.run.blueprint.templates[work.name].resources.get(name, {})
    bootstrap = work.step.bootstrap.get(name)
    is_asked = name in work.step.rollout or bool(bootstrap and bootstrap.env)
    return is_asked and str(declared.get("Type")).endswith("Group") and not rolls_itself(declared)


def _is_refreshed(work: Work, name: str) -> bool:
    """An instance refresh waits for no signals, so its end does not say that a group is ready."""
    declared = work.run.blueprint.templates[work.name].resources[name]
    is_declared = "AutoScalingInstanceRefresh" in str(declared.get("UpdatePolicy"))
    return is_declared and not work.record.created


def watch_resources(work: Work) -> None:
    """Note each resource that completes, if anything waits for one."""
    works = work.run.works.values()
    points = (
        point for one in works for name in one.step.bootstrap for point in points_of(one, name)
    )
    if not any(point.step == work.name and point.resource for point in points):
        return
    memory, going_back = memory_of(work), False

    def hear(event: StackEvent) -> None:
        nonlocal going_back
        if event.of_stack_itself and event.status in ("CREATE_IN_PROGRESS", "UPDATE_IN_PROGRESS"):
            going_back = False
        elif "ROLLBACK" in event.status or event.status in ("CREATE_FAILED", "UPDATE_FAILED"):
            going_back = True
            memory.completed.clear()
        elif event.status in ("CREATE_COMPLETE", "UPDATE_COMPLETE") and not going_back:
            memory.completed.add(event.logical_id)

    work.stack_listeners.append(hear)


def is_ready(work: Work, point: Point) -> bool:
    """Of the waiter's own stack, it tells only what CloudFormation cannot."""
    source = work.run.works[point.step]
    memory, name = memory_of(source), point.resource
    if not name:
        return source.ready.is_set()
    if name in memory.waiting:
        return False
    # Where two steps wait for each other, the change under way may need this waiter to end.
    if (
        name in memory.again
        and source is not work
        and work.run.blueprint.waits.can_delay(point.step)
    ):
        return False
    if memory.changed:
        return True
    stamp = memory.stamps.get(name)
    untouched = memory.touched is not None and name not in memory.touched
    is_applied = untouched or name in memory.completed
    if not source.record.created and is_rolled_by_phasegate(source, name):
        if stamp is None:
            # Within one stack, the roll may come only after the waiter has signalled.
            return source is work
        # A resumed run finds the gate open and the stack unchanged, with the roll half done.
        is_resumed = notes_of(source).get(name, {}).get("generation") == stamp.generation
        if stamp.launches or stamp.opens or is_resumed:
            return is_rolled_out(source, stamp, is_applied=is_applied)
    if stamp and stamp.launches and _is_refreshed(source, name):
        return is_rolled_out(source, stamp, is_applied=is_applied)
    return source is work or is_applied


def describe(points: list[Point]) -> str:
    return ", ".join(f"{one.step}.{one.resource}".rstrip(".") for one in points)
