"""A plan by itself. It takes no lock, and leaves nothing behind."""

from collections.abc import Iterator
from contextlib import contextmanager

from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.runtime import chance
from phasegate.tasks.plan.basis import read_basis
from phasegate.tasks.plan.deploy import planned_steps
from phasegate.tasks.plan.model import Plan
from phasegate.tasks.plan.steps import scrub_plan
from phasegate.tasks.run.options import Options
from phasegate.tasks.run.run import Run
from phasegate.tasks.run.steps import Steps
from phasegate.tasks.state.saved_plan import SavedPlan, ShownPlan


def plan(blueprint: Blueprint, options: Options) -> Plan:
    with _planned(blueprint, options) as steps:
        return steps.plan


def plan_to_save(
    blueprint: Blueprint, options: Options, path: str
) -> tuple[Plan, SavedPlan | None]:
    """`path` is where `deploy --plan` will look for the blueprint. A blocked plan is not saved."""
    with _planned(blueprint, options) as steps:
        if steps.plan.blocked:
            return steps.plan, None
        name = chance.token_hex(16)
        return steps.plan, SavedPlan(
            id=name,
            blueprint=path,
            environment=blueprint.environment,
            only=list(options.only),
            prune=options.prune,
            allow_data_loss=list(options.allow_data_loss),
            basis=read_basis(steps, name),
            plan=ShownPlan.model_validate(steps.plan.document()),
        )


@contextmanager
def _planned(blueprint: Blueprint, options: Options) -> Iterator[Steps]:
    run = Run(blueprint, options)
    with run.sanitised():
        run.take_up(run.state.history.unfinished("deploy"))
        run.look_up()
        try:
            steps = planned_steps(run)
        finally:
            run.uploads.remove_new_buckets()
        holders = run.environment.locks.holders(run.record.stacks)
        steps.plan.note("locked", *(f"Locked by {holder}." for holder in holders))
        scrub_plan(steps.plan, run.secrets)
        yield steps
