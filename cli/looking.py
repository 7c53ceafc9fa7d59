"""plan, status, runs and unlock. None of them imports Prefect."""

import sys
from contextlib import ExitStack, suppress
from dataclasses import asdict
from typing import Annotated, Any

from cyclopts import Parameter, validators

from phasegate.blueprints.problems import InputError, Problem
from phasegate.cli.options import (
    AsJson,
    BlueprintPath,
    InputPairs,
    InputsFile,
    Yes,
    print_json,
    read_blueprint,
    read_inputs,
)
from phasegate.cli.running import HERE, AllowDataLoss
from phasegate.cli.sandboxing import InSandbox, ScenarioFile, private_sandbox


def plan(
    blueprint: BlueprintPath = HERE,
    /,
    *,
    input: InputPairs = None,
    inputs: InputsFile = None,
    json: AsJson = False,
    allow_data_loss: AllowDataLoss = None,
    sandbox: InSandbox = False,
    scenario: ScenarioFile = None,
) -> int:
    """Show what a deploy would change. It leaves nothing behind."""
    loaded = read_blueprint(blueprint, input, inputs)
    from phasegate.cli.display import show
    from phasegate.cli.session import stopping_on_signals
    from phasegate.flows.commands import plan as planning
    from phasegate.reports.text import plan_lines
    from phasegate.tasks.run.options import Options

    with stopping_on_signals() as stop, ExitStack() as cleanup:
        choices: dict[str, Any] = {"stop": stop, "allow_data_loss": allow_data_loss or ()}
        if sandbox or scenario:
            choices |= cleanup.enter_context(private_sandbox(scenario)).choices
        planned = planning.plan(loaded, Options(**choices))
    if json:
        print_json(planned.document())
    else:
        show(plan_lines(planned))
    return 2 if planned.blocked else 0


def status(
    blueprint: BlueprintPath = HERE,
    /,
    *,
    input: InputPairs = None,
    inputs: InputsFile = None,
    json: AsJson = False,
) -> int:
    """Show each stack's status and outputs, the lock, and anything left half done."""
    loaded = read_blueprint(blueprint, input, inputs, partial=True)
    from phasegate.cli.display import show
    from phasegate.flows.commands import status as inspecting
    from phasegate.reports.text import status_lines
    from phasegate.tasks.run.options import Options

    found = inspecting.status(loaded, Options())
    if json:
        last = found.last_run
        print_json(
            {
                "blueprint": found.blueprint,
                "steps": [asdict(step) for step in found.steps],
                "locked_by": [one.model_dump(exclude={"token"}) for one in found.holders],
                "last_run": last and last.model_dump(mode="json", exclude={"steps", "remarks"}),
            }
        )
    else:
        show(status_lines(found))
    return 0


def runs(
    blueprint: BlueprintPath = HERE,
    /,
    *,
    input: InputPairs = None,
    inputs: InputsFile = None,
    json: AsJson = False,
    limit: Annotated[int, Parameter(validator=validators.Number(gte=1))] = 20,
) -> int:
    """List this environment's runs and the blueprint's rehearsals, newest first.

    Parameters
    ----------
    limit
        How many to list.
    """
    from phasegate.blueprints.language.loader import load
    from phasegate.blueprints.rehearsal.loader import load_with_rehearsal_inputs

    given = read_inputs(input, inputs)
    deployed, rehearsed = load(blueprint, given, partial=True), None
    with suppress(InputError):  # a fault in the rehearsal's inputs must not hide the deploys
        rehearsed = load_with_rehearsal_inputs(blueprint, given, partial=True)
    from phasegate.cli.display import show
    from phasegate.reports.history import real_runs
    from phasegate.reports.text import history_lines
    from phasegate.tasks.run.options import Options

    history, alive = real_runs(deployed, rehearsed, Options(), limit)
    if json:
        print_json({"runs": [one.model_dump(mode="json", exclude={"steps"}) for one in history]})
    elif history:
        show(history_lines(history, alive))
    else:
        print("No runs are recorded for these stacks in this account and region.")
    return 0


def unlock(
    blueprint: BlueprintPath = HERE,
    /,
    *,
    input: InputPairs = None,
    inputs: InputsFile = None,
    yes: Yes = False,
    json: AsJson = False,
) -> int:
    """Take the lock away from its holder. A last resort: a dead run's lock ends by itself."""
    loaded = read_blueprint(blueprint, input, inputs, partial=True)
    from phasegate.cli.session import ask
    from phasegate.tasks.run.options import Options
    from phasegate.tasks.run.run import Run

    run = Run(loaded, Options())
    holders = run.locks.holders(run.record.stacks)
    names = "; ".join(map(str, holders))
    question = f"The lock is held by {names}. If that run is alive, it will stop. Unlock?"
    if holders and not yes and not (sys.stdin.isatty() and ask(question, lambda: None)):
        raise InputError(Problem("", None, f"Still locked by {names}.", "Pass --yes to unlock."))
    run.locks.evict(run.record.stacks, [holder.token for holder in holders])
    if json:
        print_json({"unlocked": [holder.model_dump(exclude={"token"}) for holder in holders]})
    else:
        print(f"Took the lock from {names}." if holders else "Nothing was locked.")
    return 0
