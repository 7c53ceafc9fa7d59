"""`verdict`: what a command reports is true of the cloud."""

import json
from collections.abc import Iterator
from itertools import dropwhile

from phasegate.blueprints.bootstrap.names import GENERATION
from phasegate.blueprints.language.values import references
from phasegate.sandbox.cloudformation.definitions import is_no_echo
from phasegate.sandbox.cloudformation.model import Definition, Stack
from phasegate.sandbox.faults import is_read
from phasegate.sandbox.fleet.groups import groups_in
from phasegate.sandbox.fleet.instances import instances_in
from phasegate.sandbox.judge.case import DEPLOYED, Case, place_of
from phasegate.sandbox.judge.commands import Command, StackPlace
from phasegate.sandbox.judge.invariant import Invariant
from phasegate.sandbox.judge.wishes import differing_resources, shortfall, wanted_parameters
from phasegate.sandbox.records import Moment

# The code of a rule, and how the cloud contradicts the report.
Finding = tuple[str, str]


class Verdict(Invariant):
    name = "verdict"

    def __init__(self, case: Case) -> None:
        super().__init__(case)
        # The variables that each instance with generated bootstrap has configured with.
        self._variables: dict[str, dict[str, str]] = {}
        self._last_failure = 0.0
        self._terminated_at: dict[str, float] = {}

    def on_moment(self, moment: Moment) -> None:
        if moment.what == "configuring" and moment.detail:
            self._variables[moment.physical_id] = json.loads(moment.detail)
        if moment.what == "terminated":
            self._terminated_at[moment.physical_id] = moment.time
        if moment.what.endswith("_FAILED") and not moment.detail.endswith("cancelled"):
            self._last_failure = moment.time

    def on_end(self, command: Command) -> None:
        claim = f"The {command.kind} reported `{command.reported}`"
        if command.reported in ("crashed", "hung"):
            self.report(
                command.reported,
                f"The {command.kind} {command.reported}. {command.message}".strip(),
            )
        for code, finding in self._findings(command):
            self.report(code, f"{claim}, but {finding}.")

    def _findings(self, command: Command) -> Iterator[Finding]:
        match command.kind, command.reported:
            case _, "refused" | "locked":
                yield from self._check_nothing_changed(command)
            case "deploy", "succeeded":
                yield from self._check_deployed(command)
                yield from self._check_dropped(command)
                yield from self._check_addresses(command)
            case "destroy", "succeeded":
                yield from self._check_destroyed(command)
                yield from self._check_dropped(command)
            case "rehearse", "succeeded":
                yield from self._check_rpo(command)
            case _, "rolled_back" if command.run:
                yield from self._check_right_run(command)
                yield from self._check_restored(command)
                # Going back cannot mend an address that was dead before the run.
                yield from self._check_addresses(command, since=self._run_began(command))
        if command.has_deployed and command.reported in ("failed", "rolled_back"):
            yield from self._check_something_failed(command)

    def _run_began(self, command: Command) -> float:
        return self.case.commands_of(command.run)[0].started

    def _undisturbed(self, command: Command) -> dict[str, StackPlace]:
        """The steps that the command was asked to work on, and that nobody else has touched."""
        places = ((step, one) for step, one in command.places.items() if command.chooses(step))
        return {step: one for step, one in places if not self.case.is_disturbed(one, command)}

    def _check_nothing_changed(self, command: Command) -> Iterator[Finding]:
        for change in self.case.all_changes():
            if change.command is command:
                yield "changed", f"it has changed {change.stack.name}"

    def _check_deployed(self, command: Command) -> Iterator[Finding]:
        for step in self._undisturbed(command):
            if reason := shortfall(self.case, command, step):
                yield "not-deployed", reason

    def _check_destroyed(self, command: Command) -> Iterator[Finding]:
        for place in self._undisturbed(command).values():
            if place not in command.kept and self.case.stack_at(place):
                yield "not-destroyed", f"{place.stack} is still there"

    def _check_rpo(self, command: Command) -> Iterator[Finding]:
        """With no snapshot at all, a private sandbox makes one up."""
        rehearsal, snapshots = (
            command.blueprint.rehearsal,
            self.case.cloud.scenario.existing.snapshots,
        )
        rpo = rehearsal.rpo if rehearsal else None
        if rpo and snapshots and min(one.age for one in snapshots) > rpo:
            yield "rpo", "no snapshot is within the RPO"

    def _check_dropped(self, command: Command) -> Iterator[Finding]:
        for place in self.case.dropped_by(command):
            if place not in command.kept:
                yield "forgotten", f"it says nothing of {place.stack}, which is no longer named"

    def _check_right_run(self, command: Command) -> Iterator[Finding]:
        """A rollback undoes the environment's last deploy that changed something."""
        began = self._run_began(command)
        for change in self.case.all_changes():
            if change.kind == "delete" and change.before is None:
                continue  # Clearing away a failed create leaves nothing to undo.
            deploy = change.command if change.forward and change.run != command.run else None
            is_ours = deploy and deploy.environment == command.environment
            # A blueprint of another name may be another blueprint, whose stacks are then kept.
            is_spared = (
                place_of(change.stack) in command.kept
                and deploy
                and deploy.blueprint.name != command.blueprint.name
            )
            if deploy and is_ours and not is_spared and began < deploy.started < command.started:
                yield "wrong-run", f"it undid an older deploy than the last of {change.stack.name}"

    def _check_restored(self, command: Command) -> Iterator[Finding]:
        for place, changes in list(self.case.changes.items()):
            since = list(dropwhile(lambda change: change.run != command.run, changes))
            # With others' changes in between, there is no one state to go back to.
            if {change.run for change in since} != {command.run} or place in command.kept:
                continue
            stack, before = self.case.stack_at(place), since[0].before
            if before and any(change.forward and change.kind == "delete" for change in since):
                continue  # What is pruned is not made again.
            if before is None:
                if stack and stack.ever_stable:
                    yield "not-restored", f"{place.stack}, which the run created, is still there"
            elif stack is None:
                yield "not-restored", f"{place.stack} is gone"
            elif reason := next(self._differences(command, stack, before), ""):
                yield "not-restored", reason
            for account in self.case.groups_at(place) if before else ():
                if account.live["DesiredCapacity"] < (found := account.found.get(command.run, 0)):
                    yield "shrunk", f"{account} is left below the {found} that the run found"

    def _differences(self, command: Command, stack: Stack, before: Definition) -> Iterator[str]:
        if stack.status not in DEPLOYED:
            yield f"{stack.name} is {stack.status}"
        for name in differing_resources(stack.definition.original, before.original):
            yield f"{name} of {stack.name} is not as it was"
        addresses = set(self._present_addresses(command.run, place_of(stack)))
        for name, old in before.parameters.items():
            # A secret cannot be put back, and a generation is phasegate's own to choose.
            if is_no_echo(before.original.parameters[name]) or name.startswith(GENERATION):
                continue
            value = stack.definition.parameters.get(name)
            if value != old and (name, value) not in addresses:
                yield f"the parameter {name} of {stack.name} is not as it was"

    def _present_addresses(self, run: str, place: StackPlace) -> Iterator[tuple[str, str]]:
        """The parameters that come from other steps, with the values that those have now.

        Going back makes a replaced resource yet again, so its old address cannot be restored.
        """
        for deploy in self.case.commands_of(run):
            if deploy.has_deployed and (step := deploy.steps.get(place)):
                written = deploy.blueprint.steps[step].parameters
                wanted = wanted_parameters(self.case, deploy, step).items()
                yield from (
                    (name, value) for name, value in wanted if any(references(written[name]))
                )

    def _check_addresses(self, command: Command, since: float = 0.0) -> Iterator[Finding]:
        """Nothing is left pointing at an instance that has been replaced."""
        for place in self._undisturbed(command).values():
            instances = instances_in(self.case.cloud.region(place.account, place.region)).values()
            ended = self._terminated_at
            dead = {one.private_ip for one in instances if ended.get(one.id, -1.0) >= since}
            for holder, value in self._values_in_use(command, place):
                if value in dead:
                    yield "dead-address", f"{holder} holds the address of a terminated instance"

    def _values_in_use(self, command: Command, place: StackPlace) -> Iterator[tuple[str, str]]:
        """Each with its holder. A literal is left out: it could equal an address by chance."""
        step, stack = command.blueprint.steps[command.steps[place]], self.case.stack_at(place)
        if stack is None:
            return
        held = (step.parameters, stack.definition.parameters), (step.tags, stack.definition.tags)
        for written, live in held:
            yield from (
                (stack.name, live[key]) for key in live if any(references(written.get(key)))
            )
        for account in self.case.groups_at(place):
            for instance in account.group.members if account.group else ():
                variables = self._variables.get(instance.id, {})
                yield from ((str(account), value) for value in variables.values())

    def _check_something_failed(self, command: Command) -> Iterator[Finding]:
        """Doubt is not failure: a read that is refused must stop a run, and not fail it."""
        cloud = self.case.cloud
        instances = (one for region in cloud.regions for one in instances_in(region).values())
        if self._last_failure >= command.started or any(one.behaviour.fail for one in instances):
            return
        groups = (one for region in cloud.regions for one in groups_in(region).values())
        for activity in (one for group in groups for one in group.activities):
            is_recent = activity["StartTime"].timestamp() >= command.started
            if is_recent and activity["StatusCode"] == "Failed":
                return
        for call in cloud.calls:
            if call.origin == command.name and call.fault == "denied" and is_read(call.action):
                yield "doubt", f"nothing failed apart from a refused {call.action}"
