"""The `rehearse` command. The engine is imported late, to keep --help quick."""

from contextlib import ExitStack
from typing import Annotated, Any

from cyclopts import Parameter

from phasegate.cli.options import (
    DEFAULT_BLUEPRINT,
    AsJson,
    BlueprintPath,
    InputPairs,
    InputsFile,
    Yes,
    read_inputs,
)
from phasegate.cli.private_sandbox import InSandbox, ScenarioFile, private_sandbox


def rehearse(
    blueprint: BlueprintPath = DEFAULT_BLUEPRINT,
    /,
    *,
    env: str | None = None,
    input: InputPairs = None,
    inputs: InputsFile = None,
    yes: Yes = False,
    json: AsJson = False,
    sweep: Annotated[bool, Parameter(negative=())] = False,
    sandbox: InSandbox = False,
    scenario: ScenarioFile = None,
) -> int:
    """Build a throwaway copy, time it against the RTO, and tear it down.

    Parameters
    ----------
    env
        The environment to copy. The default is rehearsal.environment.
    sweep
        Only delete what earlier rehearsals left. One that is still running is spared.
    """
    from phasegate.blueprints.rehearsal.loader import load_with_rehearsal_inputs

    given = read_inputs(input, inputs)
    loaded = load_with_rehearsal_inputs(blueprint, given, environment=env, partial=sweep)
    from phasegate.cli.session import open_session

    private = sandbox or scenario is not None
    with open_session(yes=yes or private, as_json=json) as session, ExitStack() as cleanup:
        from phasegate.flows.commands.rehearse import rehearse as run_rehearsal
        from phasegate.flows.commands.rehearse import sweep as run_sweep

        engine = run_sweep if sweep else run_rehearsal
        choices: dict[str, Any] = {}
        if private:
            choices = cleanup.enter_context(private_sandbox(scenario)).choices
        return session.finish(session.run(engine, loaded, **choices), "rehearse")
