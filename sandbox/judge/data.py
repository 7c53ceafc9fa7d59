"""`data`: nothing that holds data, is protected or is someone else's work is deleted unasked."""

import re

from phasegate.sandbox.cloudformation.model import Stack
from phasegate.sandbox.judge.case import DEPLOYED, Case, place_of
from phasegate.sandbox.judge.commands import Command
from phasegate.sandbox.judge.invariant import Invariant
from phasegate.sandbox.records import Moment

# This is not the engine's list, so that a type which is missing there can be noticed.
_HOLDS_DATA = re.compile(
    r"AWS::(\w+::(DBInstance|DBCluster|\w*Table|Bucket|FileSystem|Volume|Repository|CacheCluster)"
    r"|SQS::Queue|Kinesis::Stream|Logs::LogGroup|KMS::Key|SecretsManager::Secret|Cognito::UserPool)"
)
_ONLY_NAMED_SO = re.compile(r"AWS::(\w+::\w*RouteTable|Glue::Table)")


class Data(Invariant):
    name = "data"

    def __init__(self, case: Case) -> None:
        super().__init__(case)
        # A resource that was made and removed by one failed operation never held anything.
        self._in_use: set[tuple[Stack, str, str]] = set()

    def on_moment(self, moment: Moment) -> None:
        stack = self.case.stack_of(moment)
        if stack is None or self.case.is_rehearsal_copy(place_of(stack)):
            return
        actor = self.case.actor
        if moment.kind == "stack" and moment.what in DEPLOYED:
            self._in_use |= {
                (stack, name, one.physical_id)
                for name, one in stack.resources.items()
                if _HOLDS_DATA.fullmatch(one.type) and not _ONLY_NAMED_SO.fullmatch(one.type)
            }
        elif moment.kind == "resource" and moment.what == "DELETE_COMPLETE":
            key = stack, moment.resource, moment.physical_id
            has_been_used = key in self._in_use and stack.root.ever_stable
            self._in_use.discard(key)
            if has_been_used and actor and not _has_consent(actor, stack, moment.resource):
                message = f"{moment.resource} of {stack.name} holds data, and was deleted"
                self.report("no-consent", f"{message} with no consent.")
        elif (
            (moment.kind, moment.what) == ("operation", "delete")
            and actor
            and stack.ever_stable
            and not stack.parent
        ):
            self._check_deletion(actor, stack)

    def _check_deletion(self, command: Command, stack: Stack) -> None:
        place = place_of(stack)
        # Taking `protect` out and then destroying is a choice. Rolling back after that is not.
        askers = [command] if command.kind == "destroy" else self.case.deploys_of(place)[:1]
        if any(
            one.blueprint.steps[one.steps[place]].protect for one in askers if place in one.steps
        ):
            self.report("protected", f"{stack.name} is protected, and was deleted.")
        changes = [one for one in self.case.changes[place] if one.stack is stack]
        if command.kind != "destroy" and any(one.command is None for one in changes):
            self.report(
                "foreign-work", f"A rollback deleted {stack.name}, which someone else has updated."
            )


def _has_consent(command: Command, stack: Stack, resource: str) -> bool:
    step = command.steps.get(place_of(stack), "")
    written = command.blueprint.steps[step].allow_data_loss if step else []
    given = [*command.consent, *(f"{step}.{name}" for name in written)]
    path = [resource]
    while stack.parent:
        holders = stack.parent.resources.items()
        path[:0] = [name for name, one in holders if one.physical_id == stack.id]
        stack = stack.parent
    covering = {".".join([step, *path[:length]]) for length in range(len(path) + 1)}
    return not covering.union({"all"}).isdisjoint(given)
