"""The `status` command."""

from dataclasses import asdict

from phasegate.cli.options import (
    DEFAULT_BLUEPRINT,
    AsJson,
    BlueprintPath,
    Env,
    InputPairs,
    InputsFile,
    read_blueprint,
)
from phasegate.cli.output import print_json


def status(
    blueprint: BlueprintPath = DEFAULT_BLUEPRINT,
    /,
    *,
    env: Env = None,
    input: InputPairs = None,
    inputs: InputsFile = None,
    json: AsJson = False,
) -> int:
    """Show each stack's status and outputs, the lock, and anything left half done."""
    loaded = read_blueprint(blueprint, input, inputs, env, partial=True)
    from phasegate.cli.display import show
    from phasegate.cli.suggestions import with_env_flag
    from phasegate.flows.commands.status import status as run_status
    from phasegate.reports.text import status_lines
    from phasegate.tasks.run.options import Options

    found = run_status(loaded, Options())
    if json:
        last = found.last_run
        print_json(
            {
                "blueprint": found.blueprint,
                "environment": found.environment,
                "notes": found.notes,
                "steps": [asdict(step) for step in found.steps],
                "locked_by": [one.model_dump(exclude={"token"}) for one in found.holders],
                "last_run": last and last.model_dump(mode="json", exclude={"steps", "remarks"}),
            }
        )
    else:
        show(with_env_flag(status_lines(found), loaded))
    return 0
