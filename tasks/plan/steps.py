"""What all plans share: going over the steps in parallel, and masking secrets."""

from collections.abc import Callable, Collection, Iterable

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


def check_only(only: Iterable[str], steps: Collection[str]) -> None:
    for name in only:
        if name not in steps:
            message = f"There is no step '{name}' in this environment."
            raise InputError(Problem("--only", None, message, suggest(name, steps)))


def scrub_plan(plan: Plan, secrets: Secrets) -> None:
    for step in plan.steps.values():
        for lines in (step.phases, step.gates, step.notes, step.warnings, step.refusals):
            lines[:] = map(secrets.scrub, lines)
