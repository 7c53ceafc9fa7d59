"""The `rollback` command."""

from phasegate.cli.options import (
    DEFAULT_BLUEPRINT,
    AllowDataLoss,
    AsJson,
    BlueprintPath,
    Env,
    Flag,
    InputPairs,
    InputsFile,
    Yes,
    read_blueprint,
)


def rollback(
    blueprint: BlueprintPath = DEFAULT_BLUEPRINT,
    /,
    *,
    env: Env = None,
    input: InputPairs = None,
    inputs: InputsFile = None,
    yes: Yes = False,
    json: AsJson = False,
    allow_data_loss: AllowDataLoss = None,
    force: Flag = False,
) -> int:
    """Put back the stacks that the last deploy changed.

    Parameters
    ----------
    force
        Undo the run even where someone else has changed a stack since.
    """
    loaded = read_blueprint(blueprint, input, inputs, env, partial=True)
    from phasegate.cli.session import open_session

    with open_session(yes=yes, as_json=json) as session:
        from phasegate.flows.commands.rollback import rollback as run_rollback

        record = session.run(
            run_rollback, loaded, allow_data_loss=allow_data_loss or (), force=force
        )
        return session.finish(record, "rollback")
