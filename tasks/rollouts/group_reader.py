"""Reading one Auto Scaling group. A look costs a call for each page, not one for each instance."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from phasegate.blueprints.bootstrap.names import SIGNAL_TAG
from phasegate.tasks.aws.client import Aws
from phasegate.tasks.control.errors import AwsError, Failure
from phasegate.tasks.evidence.instances import failed_launches, find_instances, group_named
from phasegate.tasks.rollouts.balancers import Balancer, is_cut_off, read_balancers
from phasegate.tasks.rollouts.facts import Group, Health, Instance, LaunchHook
from phasegate.tasks.rollouts.launches import Launches
from phasegate.tasks.rollouts.schedule import action_from_reply
from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.state.notes import ROLL_NOTES, GroupNote
from phasegate.tasks.state.stack_record import ScheduledAction

REFRESHING = ("Pending", "InProgress", "Baking", "Cancelling", "RollbackInProgress")
# EC2 allows 200 filter values in a whole request. This leaves room for the other filters.
_IDS_IN_A_FILTER = 190


class GroupGone(Failure):
    pass


def chunks(ids: Sequence[str], size: int) -> Iterator[list[str]]:
    return (list(ids[start : start + size]) for start in range(0, len(ids), size))


class GroupReader:
    def __init__(self, step: StepRun, logical_id: str, name: str, aws: Aws | None = None) -> None:
        self.step, self.logical_id, self.name = step, logical_id, name
        self._aws = aws or step.aws
        self.launches = Launches(self._aws)
        self._signals: dict[str, str] = {}

    def look(self) -> Group:
        if group := group_named(self._aws, self.name):
            return group
        raise GroupGone(f"The group {self.name} ({self.logical_id}) no longer exists.")

    def target(self, group: Group) -> set[str]:
        """The launch content of the instances that the group launches now."""
        return {self.launches.content(source).digest for source in group.sources}

    def version_digests(self, group: Group) -> set[str]:
        """Digests of what the group launches, and of its image alone.

        The image counts by itself because one from SSM stays as it is when the rest is rolled back.
        """
        contents = [self.launches.content(source) for source in group.sources]
        return {digest for one in contents for digest in (one.digest, one.image) if digest}

    def content(self, instance: Instance) -> str:
        """A digest of what an instance was launched from.

        CloudFormation deletes a launch configuration that it replaces, so the journal is asked too.
        """
        return (
            self.launches.content(instance.source).digest
            or self._noted.get(instance.id)
            or self.step.journal.stack.launched.get(self.logical_id, {}).get(instance.id, "")
        )

    def outdated(self, group: Group) -> set[str]:
        target = self.target(group)
        return {
            one.id
            for one in group.members
            if self.content(one) not in target or (group.types and one.type not in group.types)
        }

    @cached_property
    def _noted(self) -> dict[str, str]:
        return self._read_note().originals

    def _read_note(self) -> GroupNote:
        note = ROLL_NOTES.read(self.step.record).groups.get(self.logical_id)
        return note or GroupNote(name=self.name)

    def health(self, group: Group) -> Health:
        """Serving means healthy in every balancer. InService only means registered with them."""
        reasons = {one.id: one.lifecycle for one in group.members if one.lifecycle != "InService"}
        reasons |= {one.id: "marked Unhealthy" for one in group.members if one.marked_unhealthy}
        balancers = read_balancers(self._aws, group)
        left_out = self._left_out(balancers)
        checking = [one for one in balancers if one.name not in left_out]
        for balancer in checking:
            reasons = balancer.unwell(group.member_ids) | reasons
        serving = group.member_ids - reasons.keys()
        healthy = [{one.id for one in each.members if one.serving} for each in checking]
        restarting = {one.id for one in group.members if one.is_restarting}
        given_traffic = set.intersection(*healthy or [serving]) - restarting
        health = Health(serving, reasons, left_out, given_traffic)
        self.step.sightings.note(self.logical_id, group, health)
        return health

    def _left_out(self, balancers: Sequence[Balancer]) -> dict[str, str]:
        if is_cut_off(balancers) and self._read_note().originals_in_use:
            return {}  # An update that leaves the group with no traffic must not pass.
        return {one.name: one.unchecked for one in balancers if one.unchecked}

    def left_out(self, group: Group) -> dict[str, str]:
        """Like `Health.left_out`, for a plan. It is empty if the balancers may not be read."""
        with suppress(AwsError):
            return self._left_out(read_balancers(self._aws, group))
        return {}

    def is_in_use(self, group: Group) -> bool:
        """Whether it is known that some load balancer sends traffic to the group's instances."""
        with suppress(AwsError):
            registered = [one for one in read_balancers(self._aws, group) if one.members]
            return bool(registered) and not is_cut_off(registered)
        return False

    def known_to_serve(self, group: Group) -> set[str]:
        """For giving up a batch, which must work even if the balancers may not be read."""
        with suppress(AwsError):
            return self.health(group).serving
        return set()

    def scheduled_actions(self) -> list[ScheduledAction] | None:
        """Those that have yet to run, or that recur.

        None if AWS refuses. A policy from an earlier `phasegate iam` lacks this read.
        """
        with suppress(AwsError):
            listed = self._aws.items(
                "autoscaling",
                "describe_scheduled_actions",
                "ScheduledUpdateGroupActions",
                AutoScalingGroupName=self.name,
            )
            return [action_from_reply(one) for one in listed if "StartTime" in one]
        return None

    def launch_hooks(self) -> list[LaunchHook] | None:
        """The lifecycle hooks that hold a new instance. None if AWS refuses, likewise."""
        if (hooks := self._hooks("LAUNCHING")) is None:
            return None
        return [LaunchHook(one["LifecycleHookName"], one["HeartbeatTimeout"]) for one in hooks]

    def may_have_termination_hook(self) -> bool:
        return self._hooks("TERMINATING") != []

    def _hooks(self, when: str) -> list[dict[str, Any]] | None:
        with suppress(AwsError):
            reply = self._aws.call(
                "autoscaling", "describe_lifecycle_hooks", AutoScalingGroupName=self.name
            )
            transition = f"autoscaling:EC2_INSTANCE_{when}"
            return [
                one for one in reply["LifecycleHooks"] if one["LifecycleTransition"] == transition
            ]
        return None

    def signals(self, ids: Collection[str]) -> Mapping[str, str]:
        """SUCCESS or FAILURE, for each of the instances that has put its signal in a tag."""
        for silent in chunks(sorted(set(ids) - self._signals.keys()), _IDS_IN_A_FILTER):
            filters = [
                {"Name": "key", "Values": [SIGNAL_TAG]},
                {"Name": "resource-id", "Values": silent},
            ]
            for tag in self._aws.items("ec2", "describe_tags", "Tags", Filters=filters):
                if tag["Value"].upper() in ("SUCCESS", "FAILURE"):
                    self._signals[tag["ResourceId"]] = tag["Value"].upper()
        return {one: self._signals[one] for one in ids if one in self._signals}

    def dead(self, ids: Collection[str]) -> list[str]:
        """The instances among these that EC2 has stopped or terminated."""
        found = self._instances(ids, "shutting-down", "terminated", "stopping", "stopped")
        return [one["InstanceId"] for one in found]

    def launch_times(self, ids: Collection[str]) -> dict[str, float]:
        return {one["InstanceId"]: one["LaunchTime"].timestamp() for one in self._instances(ids)}

    def oldest_first(self, ids: Collection[str]) -> list[str]:
        """An instance that EC2 does not list yet is among the newest."""
        listed = sorted((time, one) for one, time in self.launch_times(ids).items())
        return list(dict.fromkeys([*(instance for _, instance in listed), *sorted(ids)]))

    def _instances(self, ids: Collection[str], *states: str) -> Iterator[dict[str, Any]]:
        in_state = {"instance-state-name": states} if states else {}
        for some in chunks(sorted(ids), _IDS_IN_A_FILTER):
            yield from find_instances(self._aws, {**in_state, "instance-id": some})

    def failed_launches(self, since: float) -> list[str]:
        with suppress(AwsError):
            return failed_launches(self._aws, self.name, since)
        return []

    def latest_refresh(self) -> dict[str, Any]:
        """The latest instance refresh. Empty if there has been none."""
        refreshes = self._aws.call(
            "autoscaling",
            "describe_instance_refreshes",
            AutoScalingGroupName=self.name,
            MaxRecords=1,
        )["InstanceRefreshes"]
        return dict(refreshes[0]) if refreshes else {}
