"""The `validate` command."""

from typing import TYPE_CHECKING

from phasegate.blueprints.problems import InputError, Problem
from phasegate.cli.options import (
    DEFAULT_BLUEPRINT,
    AsJson,
    BlueprintPath,
    EnvOrAll,
    InputPairs,
    InputsFile,
    read_inputs,
)
from phasegate.cli.output import counted, input_flags, print_json

if TYPE_CHECKING:
    from phasegate.blueprints.language.blueprint import Blueprint


def validate(
    blueprint: BlueprintPath = DEFAULT_BLUEPRINT,
    *,
    env: EnvOrAll = None,
    pairs: InputPairs = None,
    inputs_file: InputsFile = None,
    as_json: AsJson = False,
) -> int:
    """List every problem in a blueprint and its templates, without calling AWS."""
    from phasegate.blueprints.checks.every_environment import load_each

    each = load_each(blueprint, read_inputs(pairs, inputs_file), env, _check_packages)
    if as_json:
        absent = list(dict.fromkeys(name for one in each for name in _absent_inputs(one)))
        environments = {
            one.environment: {"missing_inputs": _absent_inputs(one), "skipped": list(one.skipped)}
            for one in each
            if one.environment
        }
        document = {"problems": [], "name": each[0].name, "missing_inputs": absent}
        unread = list(dict.fromkeys(name for one in each for name in one.unread_templates))
        print_json(document | {"environments": environments, "unread_templates": unread})
        return 0
    for loaded in each:
        steps, stacks = (
            counted(len(loaded.steps), "step"),
            counted(len(loaded.naming.keys() & loaded.steps), "stack"),
        )
        where = f" in {loaded.environment}" if loaded.environment else ""
        skipped = f" Skipped: {', '.join(loaded.skipped)}." if loaded.skipped else ""
        print(f"{loaded.source.file} is valid{where}: {steps}, {stacks}.{skipped}")
        if absent := _absent_inputs(loaded):
            print(f"To deploy it, add{input_flags(absent)}. Those values were not checked.")
        for name in loaded.unread_templates:
            print(f"The template of {name} is in S3, and was not checked. A plan reads it.")
        for name in loaded.templates:
            if kept := ", ".join(loaded.kept_secrets(name)):
                print(f"The step {name} leaves out {kept}, so its stack must exist already.")
    return 0


def _check_packages(blueprint: "Blueprint") -> None:
    problems: list[Problem] = []
    for name in blueprint.templates:
        try:
            blueprint.sound_package(name)
        except InputError as error:
            problems += error.problems
    if problems:
        raise InputError(*dict.fromkeys(problems))


def _absent_inputs(blueprint: "Blueprint") -> list[str]:
    return [name for name in blueprint.declared_inputs if name not in blueprint.inputs]
