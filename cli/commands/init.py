"""The `init` command."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from phasegate.blueprints.problems import InputError, Problem
from phasegate.cli.options import (
    DEFAULT_BLUEPRINT,
    AsJson,
    read_blueprint,
)
from phasegate.cli.output import counted, input_flags, print_json

if TYPE_CHECKING:
    pass


def init(
    *templates: Annotated[Path, Parameter(help="Templates, or folders. The default is this one.")],
    output: Annotated[
        Path, Parameter(name=["--output", "-o"], help="The file to write.")
    ] = DEFAULT_BLUEPRINT,
    name: Annotated[str | None, Parameter(help="The default is its folder's name.")] = None,
    as_json: AsJson = False,
) -> int:
    """Write a blueprint around your existing CloudFormation templates."""
    from phasegate.blueprints.cfn.discovery import find_templates
    from phasegate.blueprints.language.scaffold import Scaffold, slug

    output = output / DEFAULT_BLUEPRINT if output.is_dir() else output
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
    print(f"Wrote {output} with {counted(len(found), 'step')}.")
    for label, listed in (("Skipped", skipped), ("To mend:", problems)):
        for problem in listed:
            print(label, problem)
    print("To take over a stack that exists already, set its step's 'stack' to that name.")
    if scaffold.secrets:
        print(f"Set these secrets in the environment: {', '.join(scaffold.secrets)}.")
    arguments = "" if output == DEFAULT_BLUEPRINT else f" {shlex.quote(str(output))}"
    arguments += input_flags(list(scaffold.inputs))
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
