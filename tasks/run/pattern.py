"""How bootstrap, rollouts and policy migrations take part in a run."""

from collections.abc import Callable

from phasegate.tasks.plan.model import Plan
from phasegate.tasks.run.run import Run
from phasegate.tasks.run.step_run import Work
from phasegate.tasks.stacks.desired import Desired
from phasegate.tasks.stacks.facts import Stack

Proceed = Callable[[Desired], Stack]


class Pattern:
    """It keeps no state of its own: what must survive a kill goes in `work.record.notes`."""

    def shape(self, work: Work, desired: Desired) -> Desired:
        """Adjust what will be sent. It only reads, since a plan calls it too."""
        return desired

    def review(self, run: Run, plan: Plan) -> None:
        """Add phases, warnings and refusals to a deploy's finished plan. It only reads."""

    def review_rollback(self, run: Run, plan: Plan) -> None:
        """The same for a rollback's plan, when it is about to be shown."""

    def begin(self, run: Run) -> None:
        """Before any step of a deploy, rollback or destroy: make half-done work safe."""

    def apply(self, work: Work, desired: Desired, proceed: Proceed) -> Stack:
        """Wraps the change to a stack, going forwards or, if `run.restoring`, backwards.

        `proceed` brings the stack to a state, and may be called several times.
        """
        return proceed(desired)

    def remove(self, work: Work, proceed: Callable[[], None]) -> None:
        """Wraps the deletion of a stack. It is also called if the stack is already gone."""
        proceed()

    def end(self, run: Run) -> None:
        """After the last step of a deploy or rollback, also when it failed or was stopped."""

    def inspect(self, work: Work, stack: Stack) -> list[str]:
        """Warnings for `status`. It only reads."""
        return []
