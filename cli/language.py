"""The commands that need only files: validate, schema, render, graph and init.

Each imports what it needs when it is called, so that --help stays quick.
"""

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from phasegate.blueprints.problems import InputError, Problem, suggest
from phasegate.cli.options import (
    AsJson,
    BlueprintPath,
    InputPairs,
    InputsFile,
    print_json,
    read_blueprint,
)

if TYPE_CHECKING:
    from phasegate.blueprints.language.blueprint import Blueprint

_DEFAULT = Path("blueprint.yaml")


def validate(
    blueprint: BlueprintPath = _DEFAULT,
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
    steps, stacks = _counted(len(loaded.steps), "step"), _counted(len(loaded.templates), "stack")
    print(f"{loaded.source.file} is valid: {steps}, {stacks}.")
    if absent:
        print(f"To deploy it, add{_input_flags(absent)}. Those values were not checked.")
    return 0


def schema(*, as_json: AsJson = False) -> int:
    """Print the JSON Schema of a blueprint, for completion and checks in an editor."""
    from phasegate.blueprints.language.schema import json_schema

    print_json(json_schema())
    return 0


def render(
    blueprint: BlueprintPath = _DEFAULT,
    step: Annotated[str | None, Parameter(help="Print only this step's template, exactly.")] = None,
    *,
    pairs: InputPairs = None,
    inputs_file: InputsFile = None,
    as_json: AsJson = False,
) -> int:
    """Print the templates and parameters that would be sent to CloudFormation."""
    loaded = read_blueprint(blueprint, pairs, inputs_file, partial=True)
    if step is not None and step not in loaded.templates:
        message = f"There is no step '{step}' with a template."
        raise InputError(
            loaded.problem("steps", message=message, remedy=suggest(step, loaded.templates))
        )
    steps = {name: _to_send(loaded, name) for name in ([step] if step else loaded.templates)}
    if as_json:
        print_json({"name": loaded.name, "steps": steps})
    elif step:
        _print_exactly(steps[step]["template"])
    else:
        for name, sent in steps.items():
            heading = [f"Step {name}: stack {sent['stack']}, from {loaded.templates[name].file}"]
            for key, value in sent["parameters"].items():
                heading += f"  {key} = {value}".splitlines()
            comments = "".join(f"# {line}\n" for line in heading)
            body = sent["template"].removeprefix("---\n").rstrip("\r\n")
            _print_exactly(f"---\n{comments}{body}\n")
    return 0


def _to_send(blueprint: "Blueprint", name: str) -> dict[str, Any]:
    from phasegate.blueprints.bootstrap.names import generation_parameter
    from phasegate.blueprints.checks.template import is_hidden

    step, template = blueprint.steps[name], blueprint.template_to_send(name)
    generations = {
        generation_parameter(resource): "(chosen when it is deployed)"
        for resource in blueprint.generated(name)
    }
    return {
        "stack": step.stack,
        "region": step.region,
        "capabilities": step.capabilities,
        "tags": step.tags,
        "parameters": {
            key: "****" if is_hidden(template.parameters.get(key)) else value
            for key, value in (step.parameters | generations).items()
        },
        "template": template.text,
    }


def _print_exactly(text: str) -> None:
    """As UTF-8 with its own line ends, whatever the platform and the locale."""
    sys.stdout.flush()
    sys.stdout.buffer.write(text.encode())
    sys.stdout.buffer.flush()


def graph(
    blueprint: BlueprintPath = _DEFAULT,
    *,
    pairs: InputPairs = None,
    inputs_file: InputsFile = None,
    as_json: AsJson = False,
) -> int:
    """Print what waits for what, as a Mermaid flowchart."""
    from phasegate.blueprints.language.graph import mermaid

    loaded = read_blueprint(blueprint, pairs, inputs_file, partial=True)
    needs = {name: loaded.needs(name) for name in loaded.steps}
    chart = mermaid(loaded.steps, needs)
    if as_json:
        steps = {
            name: {"needs": sorted(needs[name]), "upstream": sorted(loaded.upstream(name))}
            for name in loaded.steps
        }
        print_json({"name": loaded.name, "steps": steps, "mermaid": chart})
    else:
        print(chart)
    return 0


def init(
    *templates: Annotated[Path, Parameter(help="Templates, or folders. The default is this one.")],
    output: Annotated[
        Path, Parameter(name=["--output", "-o"], help="The file to write.")
    ] = _DEFAULT,
    name: Annotated[str | None, Parameter(help="The default is its folder's name.")] = None,
    as_json: AsJson = False,
) -> int:
    """Write a blueprint around your existing CloudFormation templates."""
    from phasegate.blueprints.cfn.discovery import find_templates
    from phasegate.blueprints.language.scaffold import Scaffold, slug

    output = output / _DEFAULT if output.is_dir() else output
    found, skipped = find_templates(templates or [Path()])
    if not found:
        place = ", ".join(map(str, templates or [Path.cwd()]))
        remedy = "Name your templates, or run `phasegate demo` to see an example."
        raise InputError(
            *skipped, Problem(place, None, "Found no CloudFormation template.", remedy)
        )
    folder = output.resolve().parent
    scaffold = Scaffold(name or slug(folder.name, "app"), found, folder)
    _write_new(output, scaffold.text)
    problems: tuple[Problem, ...] = ()
    try:
        read_blueprint(output, None, None, partial=True)
    except InputError as error:
        problems = error.problems
    if as_json:
        print_json(
            {
                "blueprint": output,
                "inputs": list(scaffold.inputs),
                "secrets": scaffold.secrets,
                "skipped": [vars(problem) for problem in skipped],
                "problems": [vars(problem) for problem in problems],
            }
        )
        return 0
    print(f"Wrote {output} with {_counted(len(found), 'step')}.")
    for label, listed in (("Skipped", skipped), ("To mend:", problems)):
        for problem in listed:
            print(label, problem)
    print("To take over a stack that exists already, set its step's 'stack' to that name.")
    if scaffold.secrets:
        print(f"Set these secrets in the environment: {', '.join(scaffold.secrets)}.")
    arguments = "" if output == _DEFAULT else f" {shlex.quote(str(output))}"
    arguments += _input_flags(list(scaffold.inputs))
    print(f"Next, try it without an AWS account:\n  phasegate deploy{arguments} --sandbox")
    print(f"Then see what it would change in yours:\n  phasegate plan{arguments}")
    return 0


def _write_new(file: Path, text: str) -> None:
    try:
        with file.open("x", encoding="utf-8") as stream:
            stream.write(text)
    except OSError as error:
        exists = isinstance(error, FileExistsError)
        message = "It exists already." if exists else f"It cannot be written: {error.strerror}."
        raise InputError(
            Problem(str(file), None, message, "Choose another with --output.")
        ) from None


def _counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _input_flags(names: list[str]) -> str:
    return "".join(f" -i {name}=VALUE" for name in names)
