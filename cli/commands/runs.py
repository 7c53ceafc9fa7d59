"""The `runs` command."""

from contextlib import suppress
from typing import Annotated

from cyclopts import Parameter, validators

from phasegate.blueprints.problems import InputError
from phasegate.cli.options import (
    DEFAULT_BLUEPRINT,
    AsJson,
    BlueprintPath,
    Env,
    InputPairs,
    InputsFile,
    read_inputs,
)
from phasegate.cli.output import print_json


def runs(
    blueprint: BlueprintPath = DEFAULT_BLUEPRINT,
    /,
    *,
    env: Env = None,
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
    deployed, rehearsed = load(blueprint, given, environment=env, partial=True), None
    with suppress(InputError):  # a fault in the rehearsal's inputs must not hide the deploys
        rehearsed = load_with_rehearsal_inputs(blueprint, given, environment=env, partial=True)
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
