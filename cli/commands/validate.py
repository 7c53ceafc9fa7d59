"""The `validate` command."""

from typing import TYPE_CHECKING

from phasegate.cli.options import (
    DEFAULT_BLUEPRINT,
    AsJson,
    BlueprintPath,
    InputPairs,
    InputsFile,
    read_blueprint,
)
from phasegate.cli.output import counted, input_flags, print_json

if TYPE_CHECKING:
    pass


def validate(
    blueprint: BlueprintPath = DEFAULT_BLUEPRINT,
    *,
    pairs: InputPairs = None,
    inputs_file: InputsFile = None,
    as_json: AsJson = False,
) -> int:
    """List every problem in a blueprint and its templates, without calling AWS."""
    loaded = read_blueprint(blueprint, pairs, inputs_file, partial=True)
    absent = [name for name in loaded.declared_inputs if name not in loaded.inputs]
    if as_json:
        print_json({"problems": [], "name": loaded.name, "missing_inputs": absent})
        return 0
    steps, stacks = counted(len(loaded.steps), "step"), counted(len(loaded.templates), "stack")
    print(f"{loaded.source.file} is valid: {steps}, {stacks}.")
    if absent:
        print(f"To deploy it, add{input_flags(absent)}. Those values were not checked.")
    return 0
