"""Supervising a roll that CloudFormation makes.

CloudFormation waits for a signal from each new instance, and knows nothing of load balancers or
gates. The supervisor signals for an instance once it is healthy, and has the update cancelled if an
instance or a gate fails. If it may not look, it stops the step and leaves the update as it is.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from phasegate.blueprints.durations import spoken
from phasegate.blueprints.language.values import fill
from phasegate.runtime import clock
from phasegate.runtime.threads import Future, in_background, new_event
from phasegate.tasks.control.errors import (
    AwsError,
    Failure,
    Halted,
    RefusedRead,
    Stopped,
    Unreachable,
)
from phasegate.tasks.control.waits import poll_interval
from phasegate.tasks.evidence.collection import collect
from phasegate.tasks.gate import pass_gate
from phasegate.tasks.rollouts.batch_check import leaving, name_some
from phasegate.tasks.rollouts.facts import Group, Instance
from phasegate.tasks.rollouts.group_reader import REFRESHING, GroupGone, GroupReader
from phasegate.tasks.rollouts.group_specs import GroupSpec
from phasegate.tasks.rollouts.native.events import RollEvents
from phasegate.tasks.rollouts.native.held_schedule import held_group
from phasegate.tasks.rollouts.native.refresh import describe_refresh
from phasegate.tasks.rollouts.nested_groups import own_name
from phasegate.tasks.run.mode import Direction
from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.run.stops import stop_step, with_warning
from phasegate.tasks.run.surroundings import StepSurroundings


class Supervisor:
    """The `watch` task drives it, in a thread of its own, while the stack operation lasts."""

    def __init__(
        self,
        step: StepRun,
        spec: GroupSpec,
        events: RollEvents,
        settled: set[str],
        direction: Direction,
    ) -> None:
        self._direction = direction
        self._step, self._spec, self._events, self._settled = step, spec, events, settled
        self._reader: GroupReader | None = None
        self._held = held_group(step, spec.name)
        self._sent: set[str] = set()
        self._waiting_since: dict[str, float] = {}
        self._told: set[str] = set()
        self._gates: Future[None] | None = None
        self._gated_batches = 1
        self._progressed = clock.monotonic()
        self.over = new_event()
        # Why the update should be undone. Empty if nothing speaks against it.
        self.objection = ""
        self.passed_gates = False

    def wait_for_next_look(self) -> bool:
        """Returns False once the stack operation is over."""
        return not self.over.wait(poll_interval(clock.monotonic() - self._progressed))

    @contextmanager
    def indispensable(self) -> Iterator[None]:
        """Around the work of a thread without which the roll would go on unjudged."""
        try:
            yield
        except Exception as error:
            # Once the operation is over, the step's thread collects the error itself.
            if not self.over.is_set():
                stop_step(self._step, error)
            raise

    def look(self) -> None:
        if self._sends_signals:
            self._step.stack.observers.check_events_arrive()
        if self._held:
            with suppress(Unreachable):
                self._held.follow_schedule()
        name = self._events.group
        if not name:  # CloudFormation is not at work on the group now.
            self._progressed = clock.monotonic()
            return
        if not self._reader or self._reader.name != name:
            self._reader = GroupReader(self._step, self._spec.name, name)
        try:
            self._look_at(self._reader)
        except (GroupGone, Unreachable):
            return
        except RefusedRead as error:
            if self._judges:
                raise
            self._warn_once(str(error))
        except Failure as error:
            self._object(str(error))

    def await_gates(self) -> None:
        """Call it once the update has succeeded, which may have been quicker than its gates."""
        if self._gates:
            self._gates.result()
        if self._spec.rollout and self._going_forward and self._gates_are_due():
            self._pass_gates()

    def _gates_are_due(self) -> bool:
        due = self._events.batches > self._gated_batches and not self.objection
        self._gated_batches = max(self._gated_batches, self._events.batches)
        return due

    @property
    def _going_forward(self) -> bool:
        return self._direction is Direction.FORWARD and not self._events.rolling_back

    @property
    def _judges(self) -> bool:
        """Otherwise it looks only for the display and the reports."""
        return bool(self._spec.rollout) and not (self.objection and self._going_forward)

    @property
    def _sends_signals(self) -> bool:
        return self._judges and self._spec.declared.waits_for_signals

    def left_waiting(self) -> str:
        """What a stop of the step means for this roll."""
        if not (self._spec.rollout and self._step.record.in_flight):
            return ""
        name = self._spec.name
        if not self._spec.declared.waits_for_signals:
            return f"Until the run is resumed, nothing checks CloudFormation's roll of {name}."
        return (
            f"CloudFormation waits for phasegate's signals for {name}, unless the instances send "
            "their own. It rolls back if the run is not resumed before they time out."
        )

    def _object(self, reason: str) -> None:
        if self._spec.rollout and self._going_forward and not self.objection:
            self.objection = reason
            if not self.over.is_set():
                self._step.stack.observers.request_cancel(reason)
        elif reason != self.objection:
            self._warn_once(reason)

    def _warn_once(self, text: str) -> None:
        if text not in self._told:
            self._told.add(text)
            self._step.log.warn(text)

    def _look_at(self, reader: GroupReader) -> None:
        group, name = reader.look(), self._spec.name
        if len(group.members) < group.desired and (held := _held_by_hooks(group)):
            self._warn_once(f"{name} is short of instances while {name_some(held)}.")
        refresh = reader.latest_refresh() if self._spec.owner.policy == "refresh" else {}
        if refresh.get("Status") in REFRESHING:
            self._step.log.progress(f"{name}: {describe_refresh(refresh)}")
        if not self._judges:
            reader.health(group)
            return
        if self._going_forward and self._settled:
            self._watch_gates()
        self._judge_instances(reader, group)

    def _judge_instances(self, reader: GroupReader, group: Group) -> None:
        assert self._spec.rollout
        timeout, now = self._spec.rollout.timeout.total_seconds(), clock.monotonic()
        # In a rollback, instances of the failed version are outdated, and get no signal.
        new = group.member_ids - self._settled - reader.outdated(group)
        reasons = reader.health(group).reasons
        tags = reader.signals(new) if self._spec.expects_signal else {}
        # Time spent at a closed latch is upstream's, and does not count against an instance.
        is_latched = self._spec.name in self._step.boot.now.latched
        for one in (one for one in group.members if one.id in new):
            if one.id not in self._waiting_since or is_latched:
                self._waiting_since[one.id] = self._progressed = now
            overdue = now - self._waiting_since[one.id] > timeout
            # The earlier version may be one that sets no tag.
            untagged = self._spec.expects_signal and one.id not in tags and self._going_forward
            failed = tags.get(one.id) == "FAILURE"
            # Under a policy that waits for no signals, nobody else would hear of a failure.
            unheard = failed and not self._spec.declared.waits_for_signals
            if self._signals_itself(reader, one) and not unheard:
                if overdue and one.id in reasons and not self._tolerant:
                    self._time_out(one, f"is {reasons[one.id]}", timeout)
            elif failed:
                self._fail(one, "signalled FAILURE")
            elif not (untagged or one.id in reasons):
                self._waiting_since[one.id] = now
                self._signal(one, "SUCCESS")
            elif overdue:
                why = "has not signalled" if untagged else f"is {reasons[one.id]}"
                self._time_out(one, why, timeout)

    def _signals_itself(self, reader: GroupReader, instance: Instance) -> bool:
        """Whether the instance's own UserData signals CloudFormation."""
        if self._spec.rollout and self._spec.rollout.signal is False:
            return False
        return reader.launches.content(instance.source).signals_stack

    @property
    def _tolerant(self) -> bool:
        """Whether the UpdatePolicy lets some instances fail."""
        group = self._spec.declared
        return group.waits_for_signals and group.successful_percent < 100

    def _time_out(self, instance: Instance, why: str, timeout: float) -> None:
        self._fail(instance, why, f"After {spoken(timeout)}, ")

    def _fail(self, instance: Instance, why: str, when: str = "") -> None:
        step, name = self._step, self._spec.name
        operation, reason = step.record.operation, f"{when}{instance.id} of {name} {why}."
        # A create cannot be cancelled, and a tolerant policy counts the failures itself.
        if self._going_forward and (self._tolerant or (operation and operation.kind == "CREATE")):
            self._warn_once(reason)
            collect(step, name, {instance.id: why}, tolerated=self._tolerant)
            self._signal(instance, "FAILURE")
        else:
            is_first = not self.objection
            self._object(reason)  # The cancel does not wait for the evidence.
            if is_first:
                collect(step, name, {instance.id: why})

    def _signal(self, instance: Instance, status: str) -> None:
        if instance.id in self._sent or instance.id in self._events.signalled:
            return
        try:
            self._step.aws.call(
                "cloudformation",
                "signal_resource",
                StackName=self._events.stack_id if self._spec.is_nested else self._step.stack.name,
                LogicalResourceId=own_name(self._spec.name),
                UniqueId=instance.id,
                Status=status,
            )
        except AwsError as error:
            if error.code != "ValidationError":
                raise
            if "already exists" not in error.message:
                return  # It is too late, or just before a rollback. The next look tries again.
        self._sent.add(instance.id)

    def _watch_gates(self) -> None:
        assert self._spec.rollout
        for entry in self._spec.rollout.between:
            # The roll does not pause for a bake, so its alarms count all the way through.
            if entry.bake:
                bake = fill(entry.bake, self._step.lookup)
                verdict = bake.look_at_alarms(
                    StepSurroundings(self._step, bake.timeout.total_seconds())
                )
                if verdict.state == "failed":
                    raise Failure(f"The gate '{bake.title()}' failed: {verdict.seen.rstrip('.')}.")
        idle = self._gates is None or self._gates.done()
        if idle and self._gates_are_due():
            self._gates = in_background(f"{self._spec.name} gates", self._pass_gates)

    def _pass_gates(self) -> None:
        assert self._spec.rollout
        label = f"after batch {self._gated_batches - 1} of {self._spec.name}"
        self.passed_gates = False
        with self.indispensable(), suppress(Halted):
            try:
                for entry in self._spec.rollout.between:
                    pass_gate(self._step, entry.gate, in_roll=label)
                self.passed_gates = True
            except Failure as error:
                self._object(str(error))


@contextmanager
def warning_of_stops(step: StepRun, supervisors: Iterable[Supervisor]) -> Iterator[None]:
    """Around a supervised stack operation: a stop says what CloudFormation is left waiting for."""
    try:
        yield
    except Stopped as error:
        warning = " ".join(filter(None, (one.left_waiting() for one in supervisors)))
        raise with_warning(step, error, warning) from None


def _held_by_hooks(group: Group) -> dict[str, str]:
    return {one: state for one, state in leaving(group).items() if "hook" in state}
