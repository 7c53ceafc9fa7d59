"""The `report` command."""

import json as json_text
import sys
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

from phasegate.blueprints.problems import InputError, Problem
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
from phasegate.cli.private_sandbox import (
    PRIVATE_PREFIX,
)

if TYPE_CHECKING:
    from phasegate.blueprints.language.blueprint import Blueprint
    from phasegate.reports.report import Report

Format = Literal["html", "markdown", "json"]
_BY_SUFFIX: dict[str, Format] = {".md": "markdown", ".markdown": "markdown", ".json": "json"}


def report(
    blueprint: BlueprintPath = DEFAULT_BLUEPRINT,
    /,
    *,
    env: Env = None,
    input: InputPairs = None,
    inputs: InputsFile = None,
    run: str | None = None,
    format: Format | None = None,
    output: Annotated[Path | None, Parameter(name=["--output", "-o"])] = None,
    json: AsJson = False,
    sandbox: Annotated[bool, Parameter(negative=())] = False,
) -> int:
    """Write a run as one self-contained HTML page, as Markdown or as JSON.

    Parameters
    ----------
    run
        The run's id. The default is the latest. With waves and no --env, it is a promotion.
    format
        The default follows the ending of --output, and is otherwise html.
    output
        The file to write. The default is standard output; on a terminal, a page goes to a file.
    sandbox
        Look among the runs that were made with --sandbox.
    """
    found = _find_report(blueprint, read_inputs(input, inputs), env, run, sandbox)
    by_suffix = _BY_SUFFIX.get(output.suffix.lower()) if output else None
    format = format or by_suffix or ("json" if json and not output else "html")
    if json and format != "json" and not output:
        message, remedy = f"It cannot share standard output with {format}.", "Add --output FILE."
        raise InputError(Problem("--json", None, message, remedy))
    if format == "html" and not output and sys.stdout.isatty():
        output = Path(f"{found.blueprint}-{found.id}.html")
    content = _render(found, format).encode(errors="replace")
    if not output:
        sys.stdout.buffer.write(content)
        return 0
    try:
        output.write_bytes(content)
    except OSError as error:
        message = f"It cannot be written: {error.strerror}."
        raise InputError(Problem(str(output), None, message, "Choose another --output.")) from None
    print(f"Wrote {output}: {found.title}, {found.verdict}.", file=sys.stderr)
    if json:
        print_json(asdict(found))
    return 0


def _render(found: "Report", format: Format) -> str:
    from phasegate.reports.html import report_html
    from phasegate.reports.markdown import report_markdown

    if format == "json":
        return json_text.dumps(asdict(found), indent=2) + "\n"
    return report_html(found) if format == "html" else report_markdown(found)


def _find_report(
    path: Path, given: dict[str, object], env: str | None, run: str | None, sandbox: bool
) -> "Report":
    from phasegate.blueprints.language.release import first_of_waves, has_waves
    from phasegate.reports import history
    from phasegate.tasks.run.options import Options
    from phasegate.tasks.state.layout import PROMOTIONS

    inner = ""
    if env is None and has_waves(path):
        either, inner = first_of_waves(path, given), PROMOTIONS
        real = partial(history.promotion_report, either)
    else:
        deployed, rehearsed = _load_both_ways(path, given, env)
        either = next(filter(None, (deployed, rehearsed)))
        real = partial(history.real_report, deployed, rehearsed)
    trouble: InputError | None = None
    # With nothing real to find, there is no reason to ask AWS who the user is.
    if not sandbox and (either.state or history.has_real_history(PRIVATE_PREFIX)):
        try:
            if found := real(Options(), run):
                return found
        except InputError as error:
            if error.problems[0].file != "AWS settings":
                raise
            trouble = error
    if found := history.sandbox_report(either.name, PRIVATE_PREFIX, run, inner):
        if not sandbox:
            why = f"Real runs cannot be read. {trouble}" if trouble else "No real run was found."
            print(f"{why} This report is of a sandbox run.", file=sys.stderr)
        return found
    noun = "promotion" if inner else "run"
    message = f"There is no {f'{noun} {run}' if run else f'recorded {noun}'} of {either.name}."
    remedy = "Check the inputs, the region and PHASEGATE_HOME. `phasegate runs` lists them."
    remedy += " For an environment's own runs, pass --env NAME." if inner else ""
    raise trouble or InputError(Problem("--run" if run else "", None, message, remedy))


def _load_both_ways(
    path: Path, given: dict[str, object], env: str | None
) -> tuple["Blueprint | None", "Blueprint | None"]:
    """For a deploy and for a rehearsal. One may lack an input that only the other supplies."""
    from phasegate.blueprints.language.environments import choose_environment
    from phasegate.blueprints.language.loader import load, read_source
    from phasegate.blueprints.rehearsal.loader import load_with_rehearsal_inputs

    # Otherwise a missing --env would quietly give the rehearsal's environment.
    choose_environment(read_source(path), env)
    errors = []

    def attempt(loader: Callable[..., "Blueprint"]) -> "Blueprint | None":
        try:
            return loader(path, given, environment=env, partial=True)
        except InputError as error:
            errors.append(error)
            return None

    deployed, rehearsed = attempt(load), attempt(load_with_rehearsal_inputs)
    if not (deployed or rehearsed):
        raise errors[0]
    return deployed, rehearsed
