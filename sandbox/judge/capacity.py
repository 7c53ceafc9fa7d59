"""`capacity`: a deployment never takes a group below the floor that its settings allow.

With 10 instances, the floor is 10 under a `rollout`, 8 with `max_unavailable: 2`, and 6 under a
rolling update with MinInstancesInService 6. What outsiders terminate is not held against anyone.
"""

import math
from itertools import takewhile

from phasegate.blueprints.cfn.data import Json, as_count, dig, is_true
from phasegate.blueprints.cfn.update_policy import policy_kind
from phasegate.blueprints.language.rollout import count_of
from phasegate.sandbox.cloudformation.resolver import Resolver
from phasegate.sandbox.judge.case import place_of
from phasegate.sandbox.judge.commands import Command
from phasegate.sandbox.judge.groups import GroupAccount
from phasegate.sandbox.judge.invariant import Invariant
from phasegate.sandbox.records import Moment


class Capacity(Invariant):
    name = "capacity"

    def on_moment(self, moment: Moment) -> None:
        stack = self.case.stack_of(moment) if moment.count is not None else None
        account = self.case.groups.get((stack, moment.resource)) if stack else None
        if account is None or moment.count is None:
            return
        lost = account.serving.get(moment.physical_id, 0) - moment.count
        account.serving[moment.physical_id] = moment.count
        serving = sum(account.serving.values())
        if lost < 0:
            if serving >= account.size:
                account.excused = 0
            return
        if _is_being_deleted(account):
            return
        account.lowest = min(account.lowest, serving)
        if self.case.actor is None:
            account.excused += lost
            return
        floor, source = self._floor(account)
        if serving < floor - account.excused:
            message = f"{account} fell to {serving} serving of {account.size}."
            self.report("below-floor", f"{message} Its floor is {floor}, {source}.")

    def _floor(self, account: GroupAccount) -> tuple[int, str]:
        """The last deploy's promise holds on the way back too, and while its work is unfinished."""
        deploys = self.case.deploys_of(place_of(account.stack))
        in_force = [*deploys[:1], *takewhile(lambda one: not one.finished, deploys[1:])]
        by_policy = _floor_of_policy(
            account.size, account.stack.resources[account.resource].policies.get("UpdatePolicy")
        )
        floors = [_floor_of_rollout(account, one) or by_policy for one in in_force]
        return min(floors, default=by_policy)


def _is_being_deleted(account: GroupAccount) -> bool:
    """Whether the whole stack is going, or the template no longer has the group."""
    stack = account.stack
    if stack.status in ("DELETE_IN_PROGRESS", "ROLLBACK_IN_PROGRESS"):
        return True
    return not Resolver(stack, stack.definition).evaluator.exists(account.resource)


def _floor_of_rollout(account: GroupAccount, deploy: Command) -> tuple[int, str] | None:
    """None unless the deploy asked phasegate itself to roll the group."""
    step = deploy.steps[place_of(account.stack)]
    rollout = deploy.blueprint.steps[step].rollout.get(account.resource)
    if (
        account.stack.parent
        or not rollout
        or policy_kind(deploy.blueprint.view(step), account.resource)
    ):
        return None
    unavailable = count_of(rollout.max_unavailable, account.size) if rollout.max_unavailable else 0
    return account.size - unavailable, "by its rollout"


def _floor_of_policy(size: int, policy: Json | None) -> tuple[int, str]:
    if is_true(dig(policy, "AutoScalingReplacingUpdate", "WillReplace")):
        return size, "by its replacing update"
    if (rolling := dig(policy, "AutoScalingRollingUpdate")) is not None:
        kept = as_count(rolling.get("MinInstancesInService")) or 0
        return min(size, kept), "by its MinInstancesInService"
    if (refresh := dig(policy, "AutoScalingInstanceRefresh")) is not None:
        preferences = refresh.get("Preferences") or {}
        kept = math.ceil(size * int(preferences.get("MinHealthyPercentage", 90)) / 100)
        may_grow = int(preferences.get("MaxHealthyPercentage", 100)) > 100
        # A refresh that may not grow the group has to terminate one instance first.
        return kept if may_grow else min(kept, size - 1), "by its MinHealthyPercentage"
    return size, "since nothing is meant to replace its instances"
