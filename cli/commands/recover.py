"""The `recover` command."""

from functools import partial
from typing import Annotated

from cyclopts import Parameter

from phasegate.cli.options import (
    DEFAULT_BLUEPRINT,
    AsJson,
    BlueprintPath,
    Env,
    InputPairs,
    InputsFile,
    Yes,
    read_blueprint,
)


def recover(
    blueprint: BlueprintPath = DEFAULT_BLUEPRINT,
    /,
    *,
    env: Env = None,
    input: InputPairs = None,
    inputs: InputsFile = None,
    yes: Yes = False,
    json: AsJson = False,
    skip: Annotated[list[str] | None, Parameter(negative=())] = None,
) -> int:
    """Continue the rollback of stacks that are stuck in UPDATE_ROLLBACK_FAILED.

    Parameters
    ----------
    skip
        A step.Resource to leave as it is. It will no longer match its template.
    """
    loaded = read_blueprint(blueprint, input, inputs, env, partial=True)
    from phasegate.cli.session import open_session

    with open_session(yes=yes, as_json=json) as session:
        from phasegate.flows.commands.recover import recover as run_recover

        engine = partial(run_recover, skip=skip or ())
        return session.finish(session.run(engine, loaded), "recover")
