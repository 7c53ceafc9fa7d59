"""The `status` command."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from phasegate.cli.options import (
    DEFAULT_BLUEPRINT,
    AsJson,
    BlueprintPath,
    Env,
    Flag,
    InputPairs,
    InputsFile,
    read_blueprint,
    read_inputs,
)
from phasegate.cli.output import print_json, say_aside


def status(
    blueprint: BlueprintPath = DEFAULT_BLUEPRINT,
    /,
    *,
    env: Env = None,
    input: InputPairs = None,
    inputs: InputsFile = None,
    drift: Flag = False,
    json: AsJson = False,
) -> int:
    """Show each stack's status and outputs, the lock, and anything left half done.

    With several environments and no --env, show which release each has, and what it waits for.

    Parameters
    ----------
    drift
        Also run CloudFormation's drift detection. Drift exits 4, and an incomplete check 1.
    """
    from phasegate.blueprints.language.loader import environment_names

    if env is None and not drift and len(names := environment_names(blueprint)) > 1:
        return _show_environments(blueprint, names, read_inputs(input, inputs), as_json=json)
    loaded = read_blueprint(blueprint, input, inputs, env, partial=True)
    from phasegate.cli.display import show
    from phasegate.cli.suggestions import with_env_flag
    from phasegate.flows.commands.status import status as run_status
    from phasegate.reports.drift import drift_lines
    from phasegate.reports.text import status_lines
    from phasegate.tasks.drift.model import EXIT_STATUS
    from phasegate.tasks.run.options import Options

    if drift:
        say_aside("Detecting drift. That can take a few minutes.")
    found = run_status(loaded, Options(), with_drift=drift)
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
            | ({"drift": asdict(found.drift)} if found.drift else {})
        )
    else:
        show(with_env_flag(status_lines(found), loaded))
        if found.drift:
            show(with_env_flag(drift_lines(found.drift), loaded))
    return EXIT_STATUS.get(found.drift.state, 0) if found.drift else 0


def _show_environments(
    path: Path, names: Sequence[str], given: dict[str, object], *, as_json: bool
) -> int:
    from phasegate.blueprints.checks.every_environment import in_each
    from phasegate.blueprints.language.loader import load
    from phasegate.cli.display import show
    from phasegate.reports.overview import overview_lines
    from phasegate.tasks.promotions.overview import overview
    from phasegate.tasks.run.options import Options

    loaded = in_each(names, lambda name: load(path, given, environment=name, partial=True))
    name, standings = loaded[names[0]].name, overview(loaded, Options())
    if as_json:
        print_json({"blueprint": name, "environments": list(map(asdict, standings))})
    else:
        show(overview_lines(name, standings))
    return 1 if any(one.error for one in standings) else 0
