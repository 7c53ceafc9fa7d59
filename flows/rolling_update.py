"""How rollouts take part in a run."""

from phasegate.blueprints.cfn.update_policy import groups_in
from phasegate.tasks.plan.model import Plan
from phasegate.tasks.rollouts.group_changes import Hold, left_behind
from phasegate.tasks.rollouts.group_reader import Fleet
from phasegate.tasks.rollouts.live_size import keep_live_sizes
from phasegate.tasks.rollouts.notes import Ledger, has_notes, notes_of
from phasegate.tasks.rollouts.plan import review_step
from phasegate.tasks.rollouts.stack_update import Update
from phasegate.tasks.rollouts.targets import find
from phasegate.tasks.rollouts.unrolled import unrolled, with_warnings
from phasegate.tasks.run.pattern import Pattern, Proceed
from phasegate.tasks.run.run import Run
from phasegate.tasks.run.step_run import Work
from phasegate.tasks.runtime.errors import Failure, Stopped
from phasegate.tasks.stacks.desired import Desired
from phasegate.tasks.stacks.facts import Stack


def _concerns(work: Work, desired: Desired) -> bool:
    return bool(work.step.rollout or has_notes(work.record) or groups_in(desired.template))


class Rolling(Pattern):
    def shape(self, work: Work, desired: Desired) -> Desired:
        rolls = work.step.rollout or work.step.bootstrap
        return keep_live_sizes(work, desired) if rolls else desired

    def review(self, run: Run, plan: Plan) -> None:
        for name, desired in plan.desired.items():
            if _concerns(run.works[name], desired):
                try:
                    review_step(run.works[name], plan.steps[name], desired)
                except Failure as error:
                    plan.steps[name].refusals.append(str(error))
            step = plan.steps[name]
            step.warnings += unrolled(run.works[name], desired, step.changes)

    def begin(self, run: Run) -> None:
        """A batch that was cut short is given up, before any stack update can resize its group."""
        for work in [*run.works.values(), *run.dropped_works()]:
            if not has_notes(work.record):
                continue
            ledger = Ledger(work)
            for name, entry in ledger.notes.groups.items():
                if entry.held:
                    work.note(f"{left_behind(name, entry)} Putting that back.")
                    try:
                        Hold(Fleet(work, name, entry.name), entry, ledger.save).release()
                    except Failure as error:  # The run stays unfinished, to be tried again.
                        raise Stopped(f"{left_behind(name, entry)} {error}") from None

    def apply(self, work: Work, desired: Desired, proceed: Proceed) -> Stack:
        desired = with_warnings(work, desired)
        if not _concerns(work, desired):
            return proceed(desired)
        update = Update(work, proceed)
        return update.backwards(desired) if work.run.restoring else update.forwards(desired)

    def inspect(self, work: Work, stack: Stack) -> list[str]:
        warnings = [
            f"{left_behind(name, entry)} Unless a run is at work on it, deploy or roll back to "
            "have that put back."
            for name, entry in notes_of(work.record).groups.items()
            if entry.held
        ]
        for name in work.step.rollout:
            if (live := find(work, name)) and (outdated := live[0].outdated(live[1])):
                warnings.append(
                    f"{len(outdated)} of {len(live[1].members)} instances of {name} are not on "
                    "the version that it launches."
                )
        return warnings
