"""How bootstrap takes part in a run."""

from collections.abc import Callable
from dataclasses import replace

from phasegate.blueprints.bootstrap.names import GENERATION, generation_parameter, release_path
from phasegate.tasks.bootstrap import advice
from phasegate.tasks.bootstrap.applying import Applying
from phasegate.tasks.bootstrap.decision import decide
from phasegate.tasks.bootstrap.generations import NO_GENERATION, stamped_resources
from phasegate.tasks.bootstrap.latch import Release
from phasegate.tasks.bootstrap.latch_store import Store
from phasegate.tasks.bootstrap.notes import memory_of, note, notes_of
from phasegate.tasks.bootstrap.plan import review_stamps
from phasegate.tasks.bootstrap.readiness import watch_resources
from phasegate.tasks.bootstrap.variables import wanted
from phasegate.tasks.plan.model import Plan
from phasegate.tasks.run.pattern import Pattern, Proceed
from phasegate.tasks.run.run import Run
from phasegate.tasks.run.step_run import Work
from phasegate.tasks.runtime.errors import Failure
from phasegate.tasks.stacks.desired import Desired
from phasegate.tasks.stacks.diff import is_retained
from phasegate.tasks.stacks.facts import Stack


def is_released(work: Work, logical_id: str) -> bool:
    """Whether the instances that this resource now launches are free to configure."""
    return logical_id not in memory_of(work).shut


def _generations(stack: Stack | None) -> dict[str, str]:
    """By logical id."""
    parameters = stack.parameters.items() if stack else ()
    return {
        key.removeprefix(GENERATION): one for key, one in parameters if key.startswith(GENERATION)
    }


def _dismiss_waiters(work: Work, reason: str) -> None:
    """An interrupted operation would wait for hours at gates that nobody is going to open."""
    if (stack := work.look()) and stack.busy:
        store = Store(work)
        for name, generation in _generations(stack).items():
            if generation != NO_GENERATION and store.get(name, generation).state == "closed":
                store.put(name, generation, Release("failed", reason=reason))


class Bootstrapping(Pattern):
    def shape(self, work: Work, desired: Desired) -> Desired:
        if not (work.step.bootstrap and (names := stamped_resources(desired.template))):
            return desired
        current = _generations(stack := work.look())
        kept = {generation_parameter(name): current.get(name, NO_GENERATION) for name in names}
        desired = replace(desired, parameters={**desired.parameters, **kept})
        if work.run.plan is not None:
            return desired  # The choice is made in `apply`, once the stack is at rest.
        for name in names:
            wanted(work, name, None)  # Refuses a secret while nothing has been changed.
        decision, memory = decide(work, desired, stack, Store(work)), memory_of(work)
        memory.planned, memory.renewing = decision.stamps, decision.renewing
        return decision.desired

    def review(self, run: Run, plan: Plan) -> None:
        for name, desired in plan.desired.items():
            work, step = run.works[name], plan.steps[name]
            if stamps := memory_of(work).planned:
                try:
                    review_stamps(work, step, stamps)
                except Failure as error:
                    step.refusals.append(str(error))
            if step.action == "unchanged":
                continue
            step.notes += advice.serial_boots(run.blueprint, name)
            step.warnings += advice.update_warnings(desired.template, step)
            step.warnings += advice.offline_warnings(run.blueprint, name)
            if not work.step.bootstrap and _generations(work.look()):
                step.warnings.append(
                    f"Its releases under {release_path(work.step.stack)} in Parameter Store are "
                    "kept for a rollback. Delete them once you no longer need one."
                )

    def apply(self, work: Work, desired: Desired, proceed: Proceed) -> Stack:
        watch_resources(work)
        if stamped_resources(desired.template):
            return Applying(work, desired, proceed).run()
        if notes_of(work):
            _dismiss_waiters(work, "the stack no longer has bootstrap")
        stack = proceed(desired)
        memory_of(work).changed = True
        return stack

    def remove(self, work: Work, proceed: Callable[[], None]) -> None:
        stack = work.look()
        if stack and (names := _generations(stack)):
            template = work.stacks.template(stack)
            # Once the stack has gone, nothing else says that it had releases.
            for name in names:
                note(work, name, retained=is_retained(template, name))
            work.save()
            if not work.run.restoring:  # A rollback deletes a stack in the midst of its create.
                _dismiss_waiters(work, "the stack is being destroyed")
        proceed()
        if notes_of(work) or (work.step.bootstrap and work.run.blueprint.generated(work.name)):
            # A group that is retained can still launch.
            retained = [name for name, facts in notes_of(work).items() if facts.get("retained")]
            Store(work).remove_all(apart_from=retained)

    def inspect(self, work: Work, stack: Stack) -> list[str]:
        warnings, store = [], Store(work)
        for name, generation in _generations(stack).items():
            if generation == NO_GENERATION or not stack.deployed:
                continue
            release = store.get(name, generation)
            if release.state != "open":
                warnings.append(
                    f"The gate of {name} is {release.state}, so no instance of it can configure. "
                    "Unless a run is at work on it, deploy again."
                )
            elif held := sorted(key for key, entry in release.entries.items() if entry.held):
                warnings.append(f"{name} was configured with outdated values of {', '.join(held)}.")
        return warnings
