"""`environment`: a command for one environment leaves every other one alone."""

from phasegate.sandbox.judge.case import place_of
from phasegate.sandbox.judge.commands import Command, StackPlace
from phasegate.sandbox.judge.invariant import Invariant
from phasegate.sandbox.records import Moment


class Environment(Invariant):
    name = "environment"

    def on_moment(self, moment: Moment) -> None:
        actor = self.case.actor if moment.kind == "operation" else None
        stack = self.case.stack_of(moment) if actor else None
        if not actor or not stack or stack.parent:
            return
        place, who = place_of(stack), _describe(actor)
        if actor.kind == "rehearse":
            is_its_own = self.case.is_rehearsal_copy(place) and place not in actor.steps
        else:
            # A step that has left the blueprint is still the environment's own.
            commands = self.case.commands.values()
            is_its_own = any(
                place in one.steps for one in commands if one.environment == actor.environment
            )
        if not is_its_own:
            self.report("foreign-stack", f"{who} began to {moment.what} {stack.name}.")
        elif (
            moment.what == "delete"
            and stack.ever_stable
            and (user := self._other_user(actor, place))
        ):
            self.report("shared-stack", f"{who} deleted {stack.name}, which {user} uses.")

    def _other_user(self, command: Command, shared: StackPlace) -> str:
        """Another environment with a live stack of its own that was deployed on top of this one."""
        for deploy in self.case.deploys_of(shared):
            for step, place in deploy.places.items():
                stack = self.case.stack_at(place)
                if (
                    deploy.environment != command.environment
                    and place not in command.steps
                    and stack
                    and stack.ever_stable
                    and self.case.deploys_of(place)[0] is deploy
                    and deploy.steps[shared] in deploy.blueprint.upstream(step)
                ):
                    return deploy.environment
        return ""

    def on_output(self, command: Command, where: str, text: str) -> None:
        owner = self.case.commands_of(command.run)[0]
        if command.run and owner.environment != command.environment:
            self.report(
                "foreign-run", f"{_describe(command)} took over a run of {owner.environment}."
            )


def _describe(command: Command) -> str:
    noun = "rehearsal" if command.kind == "rehearse" else command.kind
    return f"A {noun} of {command.environment}"
