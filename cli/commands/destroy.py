"""The `destroy` command."""

from typing import Annotated

from cyclopts import Parameter

from phasegate.cli.options import (
    DEFAULT_BLUEPRINT,
    AllowDataLoss,
    AsJson,
    BlueprintPath,
    Env,
    InputPairs,
    InputsFile,
    Prune,
    Yes,
    read_blueprint,
)


def destroy(
    blueprint: BlueprintPath = DEFAULT_BLUEPRINT,
    /,
    *,
    env: Env = None,
    input: InputPairs = None,
    inputs: InputsFile = None,
    yes: Yes = False,
    json: AsJson = False,
    allow_data_loss: AllowDataLoss = None,
    only: Annotated[list[str] | None, Parameter(negative=())] = None,
    prune: Prune = False,
) -> int:
    """Delete the blueprint's stacks, dependents first. Protected stacks are kept.

    Parameters
    ----------
    only
        Delete just this step's stack. Repeat it for more.
    """
    loaded = read_blueprint(blueprint, input, inputs, env, partial=True)
    from phasegate.cli.session import open_session

    with open_session(yes=yes, as_json=json) as session:
        from phasegate.flows.commands.destroy import destroy as run_destroy

        consent = allow_data_loss or ()
        record = session.run(
            run_destroy, loaded, allow_data_loss=consent, only=only or (), prune=prune
        )
        return session.finish(record, "destroy")
