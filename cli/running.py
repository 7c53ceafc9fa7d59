"""deploy, rollback, destroy and recover. The engine is imported late, to keep --help quick."""

import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from phasegate.cli.options import AsJson, BlueprintPath, InputPairs, InputsFile, Yes, read_blueprint
from phasegate.cli.sandboxing import InSandbox, ScenarioFile, private_sandbox

AllowDataLoss = Annotated[
    list[str] | None,
    Parameter(
        help="Consent to replace or delete what holds data: step.Resource, a step, or all.",
        negative=(),
    ),
]
HERE = Path("blueprint.yaml")


def deploy(
    blueprint: BlueprintPath = HERE,
    /,
    *,
    input: InputPairs = None,
    inputs: InputsFile = None,
    yes: Yes = False,
    json: AsJson = False,
    allow_data_loss: AllowDataLoss = None,
    on_failure: Literal["stop", "rollback"] | None = None,
    sandbox: InSandbox = False,
    scenario: ScenarioFile = None,
) -> int:
    """Plan, ask, and deploy a blueprint. Run it again to resume an interrupted run.

    Parameters
    ----------
    on_failure
        Overrides the blueprint's on_failure.
    """
    loaded = read_blueprint(blueprint, input, inputs)
    print(f"{loaded.name} is valid. Making the plan.", file=sys.stderr)
    from phasegate.cli.session import open_session
    from phasegate.flows.commands import deploy as deploying

    choices: dict[str, Any] = {"allow_data_loss": allow_data_loss or (), "on_failure": on_failure}
    private = sandbox or scenario is not None
    with open_session(yes=yes or private, as_json=json) as session, ExitStack() as cleanup:
        if private:
            choices |= cleanup.enter_context(private_sandbox(scenario)).choices
        return session.finish(session.run(deploying.deploy, loaded, **choices), "deploy")


def rollback(
    blueprint: BlueprintPath = HERE,
    /,
    *,
    input: InputPairs = None,
    inputs: InputsFile = None,
    yes: Yes = False,
    json: AsJson = False,
    allow_data_loss: AllowDataLoss = None,
) -> int:
    """Put back the stacks that the last deploy changed."""
    loaded = read_blueprint(blueprint, input, inputs, partial=True)
    from phasegate.cli.session import open_session
    from phasegate.flows.commands import rollback as rolling_back

    with open_session(yes=yes, as_json=json) as session:
        record = session.run(rolling_back.rollback, loaded, allow_data_loss=allow_data_loss or ())
        return session.finish(record, "rollback")


def destroy(
    blueprint: BlueprintPath = HERE,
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
    from phasegate.flows.commands import destroy as destroying

    engine = partial(destroying.destroy, only=only or ())
    with open_session(yes=yes, as_json=json) as session:
        record = session.run(engine, loaded, allow_data_loss=allow_data_loss or ())
        return session.finish(record, "destroy")


def recover(
    blueprint: BlueprintPath = HERE,
    /,
    *,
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
    loaded = read_blueprint(blueprint, input, inputs, partial=True)
    from phasegate.cli.session import open_session
    from phasegate.flows.commands import recover as recovering

    engine = partial(recovering.recover, skip=skip or ())
    with open_session(yes=yes, as_json=json) as session:
        return session.finish(session.run(engine, loaded), "recover")
