"""The `destroy` command."""

from typing import Annotated

from cyclopts import Parameter

from phasegate.cli.options import (
    DEFAULT_BLUEPRINT,
    AllowDataLoss,
    AsJson,
    BlueprintPath,
    InputPairs,
    InputsFile,
    Yes,
    read_blueprint,
)


def destroy(
    blueprint: BlueprintPath = DEFAULT_BLUEPRINT,
    /,
    *,
    input: InputPairs = None,
    inputs: InputsFile = None,
    yes: Yes = False,
    json: AsJson = False,
    allow_data_loss: AllowDataLoss = None,
    only: Annotated[list[str] | None, Parameter(negative=())] = None,
) -> int:
    """Delete the blueprint's stacks, dependents first. Protected stacks are kept.

    Parameters
    ----------
    only
        Delete just this step's stack. Repeat it for more.
    """
    loaded = read_blueprint(blueprint, input, inputs, partial=True)
    from phasegate.cli.session import open_session

    with open_session(yes=yes, as_json=json) as session:
        from phasegate.flows.commands.destroy import destroy as run_destroy

        record = session.run(
            run_destroy, loaded, only=only or (), allow_data_loss=allow_data_loss or ()
        )
        return session.finish(record, "destroy")
