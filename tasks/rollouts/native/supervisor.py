"""Standing beside a roll that CloudFormation makes: signalling for instances, and cancelling."""

import threading
import time
from concurrent.futures import Future
from contextlib import suppress

from phasegate.blueprints.durations import spoken
from phasegate.blueprints.language.values import fill
from phasegate.flows.boot_then_gate import is_released
from phasegate.tasks.gate import World, pass_gate
from phasegate.tasks.rollouts.batch_check import leaving, name_some
from phasegate.tasks.rollouts.facts import Group, Instance
from phasegate.tasks.rollouts.group_reader import REFRESHING, Fleet, GroupGone
from phasegate.tasks.rollouts.native.events import Story
from phasegate.tasks.rollouts.native.refresh import describe_refresh
from phasegate.tasks.rollouts.targets import Subject
from phasegate.tasks.run.step_run import Work
from phasegate.tasks.runtime.errors import AwsError, Failure, Halted, Unreachable
from phasegate.tasks.runtime.waits import in_background, poll_interval


class Supervisor:
    """`watch` runs in a thread of its own for as long as the stack operation lasts."""

    def __init__(
        self, work: Work, subject: Subject, story: Story, settled: set[str], *, back: bool
    ) -> None:
        self._back = back
        self._work, self._subject, self._story, self._settled = work, subject, story, settled
        self._fleet: Fleet | None = None
        self._sent: set[str] = set()
        self._waiting_since: dict[str, float] = {}
        self._told: set[str] = set()
        self._gates: Future[None] | None = None
        self._gated_batches = 1
        self._progressed = time.monotonic()
        self.over = threading.Event()
        # Why the update should not stand.
        self.objection = ""
        self.passed_gates = False

    def watch(self) -> None:
        while not self.over.wait(poll_interval(time.monotonic() - self._progressed)):
            if not (name := self._story.group):
                self._progressed = time.monotonic()
                continue
            if not self._fleet or self._fleet.name != name:
                self._fleet = Fleet(self._work, self._subject.name, name)
            try:
                self._look(self._fleet)
            except (GroupGone, Unreachable):
                continue
            except Failure as error:
                self._object(str(error))

    def await_gates(self) -> None:
        """Once the update has succeeded. It may have outrun its gates."""
        if self._gates:
            self._gates.result()
        if self._subject.rollout and self._going_forward and self._gates_are_due():
            self._pass_gates()

    def _gates_are_due(self) -> bool:
        due = self._story.batches > self._gated_batches and not self.objection
        self._gated_batches = max(self._gated_batches, self._story.batches)
        return due

    @property
    def _going_forward(self) -> bool:
        return not (self._story.rolling_back or self._back)

    def _object(self, reason: str) -> None:
        if self._subject.rollout and self._going_forward and not self.objection:
            self.objection = reason
            if not self.over.is_set():
                self._work.cancel_because = reason
        elif reason != self.objection:
            self._warn_once(reason)

    def _warn_once(self, text: str) -> None:
        if text not in self._told:
            self._told.add(text)
            self._work.warn(text)

    def _look(self, fleet: Fleet) -> None:
        group, name = fleet.look(), self._subject.name
        if len(group.members) < group.desired and (held := _held_by_hooks(group)):
            self._warn_once(f"{name} is short of instances while {name_some(held)}.")
        refresh = fleet.refresh() if self._subject.declared.policy == "refresh" else {}
        if refresh.get("Status") in REFRESHING:
            self._work.progress(f"{name}: {describe_refresh(refresh)}")
        if not self._subject.rollout or (self.objection and self._going_forward):
            fleet.health(group)
            return
        if self._going_forward and self._settled:
            self._mind_gates()
        self._judge_instances(fleet, group)

    def _judge_instances(self, fleet: Fleet, group: Group) -> None:
        assert self._subject.rollout
        timeout, now = self._subject.rollout.timeout.total_seconds(), time.monotonic()
        # In a rollback, instances of the failed version are outdated, and nobody vouches for them.
        new = group.member_ids - self._settled - fleet.outdated(group)
        reasons = fleet.health(group).reasons
        tags = fleet.signals(new) if self._subject.expects_signal else {}
        released = is_released(self._work, self._subject.name)
        for one in (one for one in group.members if one.id in new):
            if one.id not in self._waiting_since or not released:
                self._waiting_since[one.id] = self._progressed = now
            overdue = now - self._waiting_since[one.id] > timeout
            # The earlier version may be one that sets no tag.
            untagged = self._subject.expects_signal and one.id not in tags and self._going_forward
            failed = tags.get(one.id) == "FAILURE"
            # Under a policy that waits for no signals, nobody else would hear of a failure.
            unheard = failed and not self._subject.declared.waits_for_signals
            if self._signals_itself(fleet, one) and not unheard:
                if overdue and one.id in reasons and not self._tolerant:
                    self._time_out(one, f"is {reasons[one.id]}", timeout)
            elif failed:
                self._fail(one, f"{one.id} of {self._subject.name} signalled FAILURE.")
            elif not (untagged or one.id in reasons):
                self._waiting_since[one.id] = now
                self._signal(one, "SUCCESS")
            elif overdue:
                why = "has not signalled" if untagged else f"is {reasons[one.id]}"
                self._time_out(one, why, timeout)

    def _signals_itself(self, fleet: Fleet, instance: Instance) -> bool:
        if self._subject.rollout and self._subject.rollout.signal is False:
            return False
        return fleet.launches.content(instance.source).signals_stack

    @property
    def _tolerant(self) -> bool:
        group = self._subject.declared
        return group.waits_for_signals and group.successful_percent < 100

    def _time_out(self, instance: Instance, why: str, timeout: float) -> None:
        self._fail(
            instance, f"After {spoken(timeout)}, {instance.id} of {self._subject.name} {why}."
        )

    def _fail(self, instance: Instance, reason: str) -> None:
        operation = self._work.record.operation
        # A create cannot be cancelled, and a tolerant policy is CloudFormation's to apply.
        if self._going_forward and (self._tolerant or (operation and operation.kind == "CREATE")):
            self._warn_once(reason)
            self._signal(instance, "FAILURE")
        else:
            self._object(reason)

    def _signal(self, instance: Instance, status: str) -> None:
        if instance.id in self._sent or instance.id in self._story.signalled:
            return
        try:
            self._work.aws.call(
                "cloudformation",
                "signal_resource",
                StackName=self._work.step.stack,
                LogicalResourceId=self._subject.name,
                UniqueId=instance.id,
                Status=status,
            )
        except AwsError as error:
            if "cannot be signaled" in error.message:  # too late, or just before a rollback
                return
            if "already exists" not in error.message:
                raise
        self._sent.add(instance.id)

    def _mind_gates(self) -> None:
        assert self._subject.rollout
        for entry in self._subject.rollout.between:
            # The roll does not pause for a bake, so its alarms count all the way through.
            if entry.bake:
                bake = fill(entry.bake, self._work.run.lookup)
                verdict = bake.look_at_alarms(World(self._work, bake.timeout.total_seconds()))
                if verdict.state == "failed":
                    raise Failure(f"The gate '{bake.title()}' failed: {verdict.seen.rstrip('.')}.")
        idle = self._gates is None or self._gates.done()
        if idle and self._gates_are_due():
            self._gates = in_background(f"{self._subject.name} gates", self._pass_gates)

    def _pass_gates(self) -> None:
        assert self._subject.rollout
        label = f"after batch {self._gated_batches - 1} of {self._subject.name}"
        self.passed_gates = False
        try:
            with suppress(Halted):
                for entry in self._subject.rollout.between:
                    pass_gate(self._work, entry.gate, label=label)
                self.passed_gates = True
        except Failure as error:
            self._object(str(error))


def _held_by_hooks(group: Group) -> dict[str, str]:
    return {one: state for one, state in leaving(group).items() if "hook" in state}
