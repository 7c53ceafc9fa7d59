"""The `plan` command."""

from contextlib import ExitStack
from typing import Any

from phasegate.cli.options import (
    DEFAULT_BLUEPRINT,
    AllowDataLoss,
    AsJson,
    BlueprintPath,
    Env,
    InputPairs,
    InputsFile,
    Only,
    Prune,
    read_blueprint,
)
from phasegate.cli.output import print_json
from phasegate.cli.private_sandbox import (
    InSandbox,
    ScenarioFile,
    private_sandbox,
)


def plan(
    blueprint: BlueprintPath = DEFAULT_BLUEPRINT,
    /,
    *,
    env: Env = None,
    input: InputPairs = None,
    inputs: InputsFile = None,
    json: AsJson = False,
    only: Only = None,
    prune: Prune = False,
    allow_data_loss: AllowDataLoss = None,
    sandbox: InSandbox = False,
    scenario: ScenarioFile = None,
) -> int:
    """Show what a deploy would change. It leaves nothing behind."""
    loaded = read_blueprint(blueprint, input, inputs, env)
    from phasegate.cli.display import show
    from phasegate.cli.signals import stopping_on_signals
    from phasegate.cli.suggestions import with_env_flag
    from phasegate.flows.commands.plan import plan as run_plan
    from phasegate.reports.text import plan_lines
    from phasegate.tasks.run.options import Options

    with stopping_on_signals() as stop, ExitStack() as cleanup:
        choices: dict[str, Any] = {"stop": stop, "allow_data_loss": allow_data_loss or ()}
        choices |= {"only": only or (), "prune": prune}
        if sandbox or scenario:
            choices |= cleanup.enter_context(private_sandbox(scenario)).choices
        planned = run_plan(loaded, Options(**choices))
    if json:
        print_json(planned.document())
    else:
        show(with_env_flag(plan_lines(planned), loaded))
    return 2 if planned.blocked else 0
