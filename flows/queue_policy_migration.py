"""How the migration of queue policies takes part in a run."""

from collections.abc import Callable
from functools import partial

from phasegate.tasks.plan.model import Plan
from phasegate.tasks.queue_policies.drift import status_warnings, with_repairs
from phasegate.tasks.queue_policies.migrator import Migrator
from phasegate.tasks.queue_policies.notes import KEY, Ledger
from phasegate.tasks.queue_policies.ownership import has_queue_policies, targets_of
from phasegate.tasks.queue_policies.ownership_index import Survey
from phasegate.tasks.queue_policies.plan import conflict, review, review_rollback
from phasegate.tasks.queue_policies.recovery import conclude, pick_up, protect
from phasegate.tasks.queue_policies.stack_policies import Deployed
from phasegate.tasks.queue_policies.strategy import Situation, plan_migration, plan_removal
from phasegate.tasks.queue_policies.updates import foreseen
from phasegate.tasks.run.pattern import Pattern, Proceed
from phasegate.tasks.run.run import Run
from phasegate.tasks.run.step_run import Work
from phasegate.tasks.runtime.errors import Failure
from phasegate.tasks.stacks.converge import converge
from phasegate.tasks.stacks.desired import Desired
from phasegate.tasks.stacks.facts import Stack, next_move
from phasegate.tasks.stacks.settle import settle


class Migrating(Pattern):
    def review(self, run: Run, plan: Plan) -> None:
        review(run, plan)

    def review_rollback(self, run: Run, plan: Plan) -> None:
        review_rollback(run, plan)

    def begin(self, run: Run) -> None:
        for work in [*run.works.values(), *run.dropped_works()]:
            protect(work)

    def apply(self, work: Work, desired: Desired, proceed: Proceed) -> Stack:
        run, ledger = work.run, Ledger.of(work)
        planned = run.plan.steps[work.name] if run.plan else None
        idle = planned is not None and planned.action == "unchanged" and not planned.phases
        desired = foreseen(work, desired)
        if KEY not in work.record.notes and (idle or not _may_concern(work, desired)):
            return proceed(desired)

        repairs = frozenset(map(ledger.queue, planned.repairs if planned else ()))
        survey = Survey(run, run.plan).knowing(work, pick_up(work, desired), desired)
        now = survey.situation(work)
        # Nobody chose a gap for the way back.
        strategy = "handover" if run.restoring else work.step.queue_policies
        migration = plan_migration(with_repairs(now, repairs), strategy)
        if not run.restoring:
            _refuse_second_owners(survey, work, now)
        if migration.refusal:
            raise Failure(migration.refusal)
        if not (migration.staged or repairs or ledger.saved):
            return proceed(desired)
        return Migrator(work, survey, migration, repairs).update(desired, proceed)

    def remove(self, work: Work, proceed: Callable[[], None]) -> None:
        run, stack = work.run, work.look()
        if not (stack and _has_queue_policies(work, stack)):
            return proceed()
        survey = Survey(run, run.plan).knowing(work, stack, None)
        migration = plan_removal(survey.situation(work))
        if not migration.staged:
            return proceed()
        can_pin = next_move(stack) == "update" and not migration.refusal
        migrator = Migrator(work, survey, migration, frozenset())
        return migrator.remove(partial(converge, work) if can_pin else None, proceed)

    def end(self, run: Run) -> None:
        conclude(run)

    def inspect(self, work: Work, stack: Stack) -> list[str]:
        if not _has_queue_policies(work, stack):
            return []
        return status_warnings(Deployed(Survey(work.run, None), work, stack))


def _has_queue_policies(work: Work, stack: Stack | None) -> bool:
    return bool(stack and stack.deployed and has_queue_policies(work.stacks.template(stack)))


def _may_concern(work: Work, desired: Desired) -> bool:
    if has_queue_policies(desired.template):
        return True
    stack = work.look()
    return _has_queue_policies(work, settle(work, desired) if stack and stack.busy else stack)


def _refuse_second_owners(survey: Survey, work: Work, now: Situation) -> None:
    """The plan may not have known every queue. An owner that went first has left its policy."""
    own = [(work, policy) for policy in now.after.values()]
    heirs = list(survey.heirs()) if now.occupied - targets_of(now.before.values()) else own
    for queue in sorted({queue for policy in now.after.values() for queue in now.gained(policy)}):
        rivals = [(other, policy) for other, policy in heirs if queue in policy.targets]
        if len(rivals) > 1:
            raise Failure(conflict(queue, rivals))
