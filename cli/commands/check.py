"""`phasegate check`."""

import sys
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from phasegate.blueprints.problems import InputError, Problem
from phasegate.cli.options import AsJson, EnvOrAll, InputPairs, InputsFile, read_inputs
from phasegate.cli.output import print_json

Switch = Annotated[bool, Parameter(negative=())]


def check(
    *paths: Path,
    against: Path | None = None,
    json: AsJson = False,
    sarif: Switch = False,
    strict: Switch = False,
    skip_others: Switch = False,
    env: EnvOrAll = None,
    pairs: InputPairs = None,
    inputs_file: InputsFile = None,
) -> int:
    """Find deployment hazards in templates, folders or blueprints. Needs no AWS account.

    Parameters
    ----------
    paths
        Templates, folders or blueprints. The default is the current folder.
    against
        The older version of the one path, to find policy moves that would wipe a policy.
    sarif
        Print SARIF 2.1.0, for code scanning.
    strict
        Exit with status 1 for a warning too.
    skip_others
        Pass over named files that are not templates or blueprints, as in a folder.
    """
    from phasegate.blueprints.hazards import formats
    from phasegate.blueprints.hazards.scan import scan

    if json and sarif:
        raise InputError(
            Problem("", None, "--json and --sarif both print a document.", "Pick one.")
        )
    if against is not None and len(paths) > 1:
        message = f"--against compares one path with its older version, but got {len(paths)}."
        raise InputError(Problem("", None, message, "Name one template, folder or blueprint."))
    inputs = read_inputs(pairs, inputs_file) if pairs or inputs_file else {}
    result = scan(paths or [Path()], against, inputs, skip_others, env)

    for problem in result.problems:
        print(problem, file=sys.stderr)
    if json or sarif:
        print_json(formats.as_sarif(result) if sarif else formats.as_json(result))
    elif result.checked or not result.problems:
        print(formats.as_text(result))
    if result.problems:
        return 2
    failing = ("error", "warning") if strict else ("error",)
    return int(any(found.severity in failing for found in result.findings))
