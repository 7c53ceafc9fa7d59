"""The `promote` command."""

import sys
from contextlib import ExitStack
from functools import partial
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from phasegate.blueprints.problems import InputError, Problem
from phasegate.cli.options import (
    DEFAULT_BLUEPRINT,
    AllowDataLoss,
    AsJson,
    BlueprintPath,
    Flag,
    InputPairs,
    InputsFile,
    Yes,
    read_inputs,
)
from phasegate.cli.private_sandbox import InSandbox, ScenarioFile, private_sandbox


def promote(
    blueprint: BlueprintPath = DEFAULT_BLUEPRINT,
    /,
    *,
    input: InputPairs = None,
    inputs: InputsFile = None,
    undo: Flag = False,
    override: Annotated[list[str] | None, Parameter(negative=())] = None,
    force: Flag = False,
    yes: Yes = False,
    json: AsJson = False,
    allow_data_loss: AllowDataLoss = None,
    on_failure: Literal["stop", "rollback"] | None = None,
    sandbox: InSandbox = False,
    scenario: ScenarioFile = None,
) -> int:
    """Take one release through the blueprint's waves. Run it again to go on where it was.

    Parameters
    ----------
    undo
        Roll the last release back wherever its promotion put it, last wave first.
    override
        Skip the waves' gates of this kind, such as window, or prod-eu.window. It is recorded.
    force
        Count the release as the newest, though a later one has been promoted or deployed.
    on_failure
        Overrides the blueprint's on_failure.
    """
    from phasegate.blueprints.language.release import load_release

    private = sandbox or scenario is not None
    if undo:
        _refuse_with_undo(override=override, force=force, on_failure=on_failure, sandbox=private)
    release = load_release(blueprint, read_inputs(input, inputs), partial=undo)
    print(f"{release.first.name} is valid. Planning every environment.", file=sys.stderr)
    choices: dict[str, Any] = {"allow_data_loss": allow_data_loss or (), "on_failure": on_failure}
    from phasegate.cli.session import open_session

    with open_session(yes=yes or private, as_json=json) as session, ExitStack() as cleanup:
        from phasegate.flows.commands import promote as engines
        from phasegate.tasks.promotions.promotion import Wishes
        from phasegate.tasks.state.records import UNDO

        if undo:
            return session.finish(session.promote(engines.undo, release, **choices), UNDO)
        if private:
            choices |= cleanup.enter_context(private_sandbox(scenario)).choices
        engine = partial(engines.promote, wishes=Wishes(override or ()))
        return session.finish(session.promote(engine, release, force=force, **choices), "promote")


def _refuse_with_undo(**flags: object) -> None:
    for name in (name for name, value in flags.items() if value):
        flag = f"--{name.replace('_', '-')}"
        raise InputError(Problem(flag, None, "It does not go with --undo.", "Leave it out."))
