"""The `graph` command."""

from typing import TYPE_CHECKING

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

if TYPE_CHECKING:
    pass


def graph(
    blueprint: BlueprintPath = DEFAULT_BLUEPRINT,
    *,
    env: Env = None,
    pairs: InputPairs = None,
    inputs_file: InputsFile = None,
    as_json: AsJson = False,
) -> int:
    """Print what waits for what, as a Mermaid flowchart."""
    from phasegate.blueprints.language.graph import mermaid

    loaded = read_blueprint(blueprint, pairs, inputs_file, env, partial=True)
    needs = {name: loaded.needs(name) for name in loaded.steps}
    chart = mermaid(loaded.steps, needs)
    if as_json:
        steps = {
            name: {"needs": sorted(needs[name]), "upstream": sorted(loaded.upstream(name))}
            for name in loaded.steps
        }
        heading = {"name": loaded.name, "environment": loaded.environment}
        print_json(heading | {"steps": steps, "skipped": list(loaded.skipped), "mermaid": chart})
    else:
        print(chart)
    return 0
