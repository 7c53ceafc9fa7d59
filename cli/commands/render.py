"""The `render` command."""

import sys
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from phasegate.blueprints.problems import InputError, suggest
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
    from phasegate.blueprints.language.blueprint import Blueprint


def render(
    blueprint: BlueprintPath = DEFAULT_BLUEPRINT,
    step: Annotated[str | None, Parameter(help="Print only this step's template, exactly.")] = None,
    *,
    env: Env = None,
    pairs: InputPairs = None,
    inputs_file: InputsFile = None,
    as_json: AsJson = False,
) -> int:
    """Print the templates and parameters that would be sent to CloudFormation."""
    from phasegate.blueprints.checks.step import missing_step

    loaded = read_blueprint(blueprint, pairs, inputs_file, env, partial=True)
    if step is not None and step in loaded.skipped:
        message, _ = missing_step(loaded, step)
        remedy = "Choose an environment or inputs for which it is true."
        raise InputError(loaded.problem("steps", step, "when", message=message, remedy=remedy))
    for name in (one for one in loaded.unread_templates if step in (None, one)):
        message = f"The template of {name} is in S3, and this command does not call AWS."
        problem = loaded.problem("steps", name, "template", message=message, remedy="See `plan`.")
        if step:
            raise InputError(problem)
        print(problem, file=sys.stderr)
    if step is not None and step not in loaded.templates:
        message = f"There is no step '{step}' with a template."
        raise InputError(
            loaded.problem("steps", message=message, remedy=suggest(step, loaded.templates))
        )
    steps = {name: _to_send(loaded, name) for name in ([step] if step else loaded.templates)}
    if as_json:
        print_json({"name": loaded.name, "environment": loaded.environment, "steps": steps})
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
    from phasegate.blueprints.packaging.package import Bucket, default_bucket

    step = blueprint.steps[name]
    # Only a run knows the account, and it may be the one to know the region.
    region = step.region or "REGION"
    bucket = step.template_bucket or default_bucket("ACCOUNT", region)
    endpoint = f"https://s3.{region}.amazonaws.com"
    template = blueprint.sound_package(name).in_bucket(Bucket(bucket, endpoint)).template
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
            key: "****" if key in template.no_echo_parameters else value
            for key, value in (step.parameters | generations).items()
        },
        "template": template.text,
    }


def _print_exactly(text: str) -> None:
    """As UTF-8 with its own line ends, whatever the platform and the locale."""
    sys.stdout.flush()
    sys.stdout.buffer.write(text.encode())
    sys.stdout.buffer.flush()
