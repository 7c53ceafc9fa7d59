"""Finding a stack's live group, and what would stand in the way of rolling it."""

from contextlib import suppress
from functools import partial

from phasegate.blueprints.checks.rollout import unsafe_to_roll
from phasegate.blueprints.language.rollout import Rollout
from phasegate.runtime import clock
from phasegate.tasks.aws.consistency import Expectation, Lag, read_until
from phasegate.tasks.rollouts.balancers import left_out_warnings
from phasegate.tasks.rollouts.facts import Group
from phasegate.tasks.rollouts.group_reader import REFRESHING, GroupGone, GroupReader
from phasegate.tasks.rollouts.marks import marked_processes
from phasegate.tasks.rollouts.schedule import runs, spoken_action
from phasegate.tasks.rollouts.skipped_actions import unread_schedule_warning
from phasegate.tasks.run.step_run import StepRun

_NEEDED_PROCESSES = {"Launch", "Terminate", "AddToLoadBalancer"}


def find_group(step: StepRun, logical_id: str) -> tuple[GroupReader, Group] | None:
    """The live group, if the stack has one."""
    stack = step.stack.look()
    resource = step.stack.resource(logical_id) if stack and stack.deployed else None
    if resource and resource.physical_id:
        reader = GroupReader(step, logical_id, resource.physical_id)
        with suppress(GroupGone):
            return reader, reader.look()
    return None


def find_after_update(step: StepRun, logical_id: str) -> tuple[GroupReader, Group] | None:
    """Like `find_group`. A stale listing of the stack may name a group that has been replaced."""

    def names_missing_group(live: tuple[GroupReader, Group] | None) -> str:
        is_missing = live is None and step.stack.resource(logical_id) is not None
        return "the stack names a group that is gone" if is_missing else ""

    live = read_until(
        step.wait,
        logical_id,
        partial(find_group, step, logical_id),
        [Expectation(names_missing_group, Lag.GROUP)],
        timeout=step.spec.timeout.total_seconds(),
        forget=step.stack.forget,
    )
    if names_missing_group(live):
        step.log.warn(f"The stack lists the group {logical_id}, but it no longer exists.")
    return live


def obstacles(reader: GroupReader, group: Group) -> list[str]:
    """Why phasegate's own batches would not be safe in this group."""
    reasons = [
        f"{reason}. Give it an UpdatePolicy, so that CloudFormation replaces its instances"
        for reason in unsafe_to_roll(weighted=group.weighted, warm_pool=group.has_warm_pool)
    ]
    if stopped := sorted(_suspended_by_others(reader, group) & _NEEDED_PROCESSES):
        reasons.append(f"someone has suspended {' and '.join(stopped)}. Resume that first")
    if (refresh := reader.latest_refresh()).get("Status") in REFRESHING:
        reasons.append(
            f"the instance refresh {refresh['InstanceRefreshId']} is {refresh['Status']}. "
            "Wait for it, or cancel it"
        )
    return [f"phasegate cannot roll {reader.logical_id} safely: {reason}." for reason in reasons]


def _suspended_by_others(reader: GroupReader, group: Group) -> frozenset[str]:
    """What a killed batch left suspended is resumed before the next roll begins."""
    hold = reader.step.journal.stack.repairs.holds.get(reader.logical_id)
    return group.suspended - {*marked_processes(group), *(hold.suspended if hold else ())}


def cautions(reader: GroupReader, group: Group, seconds: float = 3600.0) -> list[str]:
    """A plan's warnings about a roll in phasegate's own batches that may last for `seconds`."""
    found = balancer_cautions(reader, group) + _schedule_cautions(reader, group, seconds)
    if retained := [one.id for one in group.instances if one.retained]:
        found.append(
            f"{reader.logical_id} retains {', '.join(retained)} after a failed termination hook. "
            "A roll does not wait for a retained instance, which runs until you terminate it."
        )
    return found


def balancer_cautions(reader: GroupReader, group: Group) -> list[str]:
    """The part of `cautions` that holds for any roll whose health phasegate checks."""
    return left_out_warnings(reader.logical_id, group, reader.left_out(group))


def _schedule_cautions(reader: GroupReader, group: Group, seconds: float) -> list[str]:
    if "ScheduledActions" in _suspended_by_others(reader, group):
        return []
    actions = reader.scheduled_actions()
    if actions is None:
        return [unread_schedule_warning(reader.logical_id)]
    first_runs: dict[str, str] = {}
    for time, action in runs(actions, clock.now() + seconds):
        first_runs.setdefault(action.name, spoken_action(time, action))
    return [
        f"The scheduled action {action} may fall in the roll of {reader.logical_id}. If it falls "
        "in a batch, its sizes are set when that batch ends."
        for action in first_runs.values()
    ]


def what_is_checked(group: Group, signal: bool) -> str:
    if not (signal or group.has_balancer):
        return "With no signal and no load balancer, only launch is being checked."
    checks = ["signal"] if signal else []
    if group.has_balancer:
        checks.append("be healthy in every load balancer")
    return f"Each new instance must {' and '.join(checks)}."


def waits_for_drains(reader: GroupReader, rollout: Rollout) -> bool:
    """Otherwise a batch's old instances drain while the roll goes on.

    A termination hook often moves work off its instance, which is safe for only so many at once.
    """
    return rollout.asks_for_drains or reader.may_have_termination_hook()
