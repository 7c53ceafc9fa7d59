"""How the stacks stand, who holds their lock, and how the last run ended. It only reads."""

from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.tasks.plan.status import Status, step_statuses
from phasegate.tasks.run.options import Options
from phasegate.tasks.run.run import Run


def status(blueprint: Blueprint, options: Options) -> Status:
    run = Run(blueprint, options)
    with run.sanitised():
        # The last run's notes say what it has left raised or suspended.
        if last := run.read_latest():
            run.resume(last)
        steps = step_statuses(run)
        holders = run.environment.locks.holders(run.record.stacks)
    return Status(blueprint.name, steps, holders, last)
