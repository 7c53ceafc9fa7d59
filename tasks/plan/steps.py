"""What all plans share: going over the steps in parallel, and masking secrets."""

from collections.abc import Callable, Collection

from phasegate.blueprints.problems import InputError, Problem, suggest
from phasegate.tasks.control.errors import Failure, RefusedRead
from phasegate.tasks.control.scheduler import Graph, run_graph
from phasegate.tasks.plan.model import Plan
from phasegate.tasks.run.secrets import Secrets
from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.run.steps import Steps


def each_step(steps: Steps, order: Graph, read: Callable[[StepRun], object]) -> dict[str, str]:
    """Call `read` for all steps in parallel. Returns what AWS refused, by step."""
    refused = {}

    def attempt(name: str) -> None:
        try:
            read(steps[name])
        except (Failure, InputError) as error:
            refused[name] = str(error)
        except RefusedRead as error:
            refused[name] = str(error)
            steps.plan.unread.add(name)

    everything = {name: order.get(name, ()) for name in steps}
    for error in run_graph(everything, attempt, steps.run.stop, lambda: True).values():
        raise error
    return refused


def plan_steps(steps: Steps, order: Graph, plan_step: Callable[[StepRun], None]) -> None:
    """What AWS refuses while a step is planned becomes a refusal of that step."""
    for name, reason in each_step(steps, order, plan_step).items():
        steps.plan.steps[name].refusals.append(reason)


def check_only(steps: Steps, allowed: Collection[str]) -> None:
    for name in steps.run.options.only:
        if name in allowed:
            continue
        message, remedy = f"There is no step '{name}' in this environment.", suggest(name, allowed)
        if name in steps.run.blueprint.skipped:
            remedy = "Its `when` is false here."
        if name in steps:
            remedy = "It has been dropped. Add --prune to delete its stack."
        raise InputError(Problem("--only", None, message, remedy))


def scrub_plan(plan: Plan, secrets: Secrets) -> None:
    for step in plan.steps.values():
        for lines in (step.phases, step.gates, step.notes, step.warnings, step.refusals):
            lines[:] = map(secrets.scrub, lines)
