"""`repairs`: a command that finishes leaves nothing raised, suspended or lying about.

That includes what an earlier command left on the same stacks when it was killed.
"""

from phasegate.blueprints.bootstrap.names import latch_path
from phasegate.sandbox.fleet.instances import instances_in
from phasegate.sandbox.judge.case import Case
from phasegate.sandbox.judge.commands import Command, StackPlace
from phasegate.sandbox.judge.groups import GroupAccount
from phasegate.sandbox.judge.invariant import Invariant
from phasegate.sandbox.records import Call

# A command that died on another machine counts as running until its lock has expired.
_LONGEST_LEASE = 60.0
_HOLD_TAG = "phasegate:held"


class Repairs(Invariant):
    name = "repairs"

    def __init__(self, case: Case) -> None:
        super().__init__(case)
        self._latches: dict[tuple[str, str, str], float] = {}

    def on_call(self, call: Call) -> None:
        if call.service != "ssm" or call.caller != "client":
            return
        for name in call.params.get("Names") or [call.params.get("Name", "")]:
            if call.action == "PutParameter":
                self._latches[call.account, call.region, name] = call.time
            elif call.action.startswith("DeleteParameter"):
                self._latches.pop((call.account, call.region, name), None)

    def on_end(self, command: Command) -> None:
        if not command.finished or not command.states:
            return
        if command.kind == "rehearse":
            self._check_copies(command)
            return
        for place in [*command.places.values(), *self.case.dropped_by(command)]:
            is_destroyed = (command.kind, command.reported) == ("destroy", "succeeded")
            if is_destroyed and command.chooses(command.steps.get(place, "")):
                self._check_latches(place, self._knows_latches_since(command, place))
            if command.reported == "succeeded" and command.chooses(command.steps.get(place, "")):
                self._check_kept_instances(command, place)
            if not self.case.is_disturbed(place, command):
                self._check_change_sets(place)
                for account in self.case.groups_at(place):
                    self._check_group(account)

    def _check_kept_instances(self, command: Command, place: StackPlace) -> None:
        """Once a step has lost its `keep_failed`, only the journal says that it had some."""
        step = command.blueprint.steps.get(command.steps.get(place, ""))
        is_told = step and any(one.keep_failed for one in step.rollout.values())
        for one in instances_in(self.case.cloud.region(place.account, place.region)).values():
            is_left = one.lifecycle.startswith("Detach") and one.state == "running"
            is_known = is_told or one.launched.timestamp() >= self.case.journal_since
            is_own = command.run in one.tags.get("phasegate:kept", "")
            if is_left and is_known and one.stack == place.stack and not is_own:
                self.report("kept", f"A failed instance of {place.stack} was left running.")

    def _check_group(self, account: GroupAccount) -> None:
        assert account.group
        if suspended := sorted(account.suspended & account.group.suspended):
            self.report("suspended", f"{account} was left with {', '.join(suspended)} suspended.")
        if _HOLD_TAG in account.group.tags:
            self.report("mark", f"{account} was left with the tag {_HOLD_TAG}.")
        live = account.live
        for key, own in account.limits.items():
            # Someone may raise MinSize past the group's own MaxSize, while a surge has made room.
            needed = max(own, account.size) if key == "MaxSize" else own
            if live[key] not in (own, needed, account.declared.get(key)):
                self.report("resized", f"{account} was left with {key} {live[key]}, not {own}.")
        desired = live["DesiredCapacity"]
        if desired < account.owed:
            self.report("schedule", f"{account} lost a scheduled action's size of {account.owed}.")
        wishes = account.size, account.asked, live["MinSize"], *account.found.values()
        if account.surge > 0 and desired > max(wishes):
            self.report(
                "resized", f"{account} was left at a size of {desired}, not {account.size}."
            )

    def _check_change_sets(self, place: StackPlace) -> None:
        stack = self.case.stack_at(place)
        for change_set in stack.change_sets.values() if stack else ():
            if not change_set.execution.startswith("EXECUTE"):
                self.report("change-set", f"A change set was left on {place.stack}.")

    def _knows_latches_since(self, command: Command, place: StackPlace) -> float:
        """Once a step has lost its bootstrap, only the journal says that it had latches."""
        step = command.blueprint.steps.get(command.steps.get(place, ""))
        return 0.0 if step and step.bootstrap else self.case.journal_since

    def _check_latches(self, place: StackPlace, since: float = 0.0) -> None:
        folder = latch_path(place.stack, "")
        written = (key for key, time in self._latches.items() if time >= since)
        is_left = any(key[:2] == place[:2] and key[2].startswith(folder) for key in written)
        if is_left and self.case.stack_at(place) is None:
            self.report(
                "latch", f"{place.stack} is gone, but its SSM parameters in {folder} are not."
            )

    def _check_copies(self, command: Command) -> None:
        """A rehearsal tears its own copy down, and sweeps those of dead rehearsals like it."""
        for place, changes in list(self.case.changes.items()):
            maker = changes[0].command if self.case.is_rehearsal_copy(place) else None
            if maker is None or command.reported != "succeeded":
                continue
            is_due = maker is command or (
                maker.ended is not None
                and maker.ended + _LONGEST_LEASE < command.started
                and maker.places == command.places
                and maker.blueprint.name == command.blueprint.name
            )
            if is_due and self.case.stack_at(place):
                self.report("copy", f"The rehearsal's stack {place.stack} was left behind.")
            elif is_due:
                self._check_latches(place)
