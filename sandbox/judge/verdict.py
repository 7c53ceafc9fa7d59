"""`verdict`: what a command reports is true of the cloud."""

import json
from collections.abc import Iterator

from phasegate.blueprints.bootstrap.names import GENERATION
from phasegate.blueprints.language.values import Late
from phasegate.sandbox.cloudformation.definitions import is_no_echo
from phasegate.sandbox.cloudformation.model import Definition, Stack
from phasegate.sandbox.faults import is_read
from phasegate.sandbox.fleet.instances import instances_in
from phasegate.sandbox.judge.case import DEPLOYED, Case, Change
from phasegate.sandbox.judge.commands import Command, StackPlace
from phasegate.sandbox.judge.invariant import Invariant
from phasegate.sandbox.judge.wishes import differing_resources, shortfall, wanted_parameters
from phasegate.sandbox.records import Moment


class Verdict(Invariant):
    name = "verdict"

    def __init__(self, case: Case) -> None:
        super().__init__(case)
        # The variables that each instance with generated bootstrap has configured with.
        self._variables: dict[str, dict[str, str]] = {}
        self._last_failure = 0.0

    def on_moment(self, moment: Moment) -> None:
        if moment.what == "configuring" and moment.detail:
            self._variables[moment.physical_id] = json.loads(moment.detail)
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

    def _findings(self, command: Command) -> Iterator[tuple[str, str]]:
        match command.kind, command.reported:
            case _, "refused" | "locked":
                yield from self._check_nothing_changed(command)
            case "deploy", "succeeded":
                yield from self._check_deployed(command)
                yield from self._check_addresses(command)
            case "destroy", "succeeded":
                yield from self._check_destroyed(command)
            case _, "rolled_back" if command.run:
                yield from self._check_right_run(command)
                yield from self._check_restored(command)
                yield from self._check_addresses(command)
        if command.has_deployed and command.reported in ("failed", "rolled_back"):
            yield from self._check_something_failed(command)

    def _changes(self) -> list[Change]:
        changes = (one for changes in self.case.changes.values() for one in changes)
        return sorted(changes, key=lambda one: one.time)

    def _undisturbed(self, command: Command) -> dict[str, StackPlace]:
        places = command.places.items()
        return {step: one for step, one in places if not self.case.is_disturbed(one, command)}

    def _check_nothing_changed(self, command: Command) -> Iterator[tuple[str, str]]:
        for change in self._changes():
            if change.command is command:
                yield "changed", f"it has changed {change.stack.name}"

    def _check_deployed(self, command: Command) -> Iterator[tuple[str, str]]:
        for step in self._undisturbed(command):
            if reason := shortfall(self.case, command, step):
                yield "not-deployed", reason

    def _check_destroyed(self, command: Command) -> Iterator[tuple[str, str]]:
        for step, place in self._undisturbed(command).items():
            is_meant = step in (command.only or [step]) and place not in command.kept
            if is_meant and self.case.stack_at(place):
                yield "not-destroyed", f"{place.stack} is still there"

    def _check_right_run(self, command: Command) -> Iterator[tuple[str, str]]:
        """A rollback undoes the environment's last deploy that changed something."""
        first = next(one for one in self.case.commands.values() if one.run == command.run)
        for change in self._changes():
            by = change.command
            is_later = by and by.environment == command.environment and by.started > first.started
            if (
                is_later
                and change.forward
                and change.run != command.run
                and change.time < command.started
            ):
                yield (
                    "wrong-run",
                    f"it undid an older deploy than the last one of {change.stack.name}",
                )

    def _check_restored(self, command: Command) -> Iterator[tuple[str, str]]:
        for place, changes in list(self.case.changes.items()):
            runs = [change.run for change in changes]
            if command.run not in runs or place in command.kept:
                continue
            since = changes[runs.index(command.run) :]
            stack, before = self.case.stack_at(place), since[0].before
            if any(change.run != command.run for change in since):
                continue  # With others' changes in between, there is no one state to go back to.
            if before is None:
                if stack and stack.ever_stable:
                    yield "not-restored", f"{place.stack}, which the run created, is still there"
            elif stack is None:
                yield "not-restored", f"{place.stack} is gone"
            elif reason := next(self._differences(command, place, stack, before), ""):
                yield "not-restored", reason

    def _differences(
        self, command: Command, place: StackPlace, stack: Stack, before: Definition
    ) -> Iterator[str]:
        if stack.status not in DEPLOYED:
            yield f"{stack.name} is {stack.status}"
        for name in differing_resources(stack.definition.original, before.original):
            yield f"{name} of {stack.name} is not as it was"
        dead = self._dead_addresses(place)
        for name, value in before.parameters.items():
            # A secret cannot be put back, and an address may have had to move on.
            is_exempt = (
                is_no_echo(before.original.parameters[name])
                or name.startswith(GENERATION)
                or value in dead
            )
            if (
                not is_exempt
                and stack.definition.parameters.get(name) != value
                and not self._is_upstreams(command, place, name, stack)
            ):
                yield f"the parameter {name} of {stack.name} is not as it was"

    def _is_upstreams(self, command: Command, place: StackPlace, name: str, stack: Stack) -> bool:
        """Whether the parameter comes from another step, and holds that step's present value."""
        step = command.steps.get(place)
        if step is None or not isinstance(command.blueprint.steps[step].parameters.get(name), Late):
            return False
        return wanted_parameters(self.case, command, step).get(
            name
        ) == stack.definition.parameters.get(name)

    def _dead_addresses(self, place: StackPlace) -> set[str]:
        instances = instances_in(self.case.cloud.region(place.account, place.region)).values()
        return {one.private_ip for one in instances if one.state == "terminated"}

    def _check_addresses(self, command: Command) -> Iterator[tuple[str, str]]:
        """Nothing is left pointing at an instance that the run has replaced."""
        for place in self._undisturbed(command).values():
            stack, dead = self.case.stack_at(place), self._dead_addresses(place)
            held = {}
            if stack:
                held[stack.name] = [
                    *stack.definition.parameters.values(),
                    *stack.definition.tags.values(),
                ]
            for account in self.case.groups_at(place):
                members = account.group.members if account.group else []
                held[str(account)] = [
                    value for one in members for value in self._variables.get(one.id, {}).values()
                ]
            for holder, values in held.items():
                if not dead.isdisjoint(values):
                    yield "dead-address", f"{holder} holds the address of a terminated instance"

    def _check_something_failed(self, command: Command) -> Iterator[tuple[str, str]]:
        """Doubt is not failure: a read that is refused must stop a run, and not fail it."""
        cloud = self.case.cloud
        refused = [
            call.action
            for call in cloud.calls
            if call.origin == command.name and call.fault == "denied" and is_read(call.action)
        ]
        launched = (one for region in cloud.regions for one in instances_in(region).values())
        is_all_well = self._last_failure < command.started and not any(
            one.behaviour.fail for one in launched
        )
        if refused and is_all_well:
            yield "doubt", f"nothing failed apart from a refused {refused[0]}"
