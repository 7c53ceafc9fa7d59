"""The `runs` command."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter, validators

from phasegate.blueprints.problems import InputError, Problem
from phasegate.cli.options import (
    DEFAULT_BLUEPRINT,
    AsJson,
    BlueprintPath,
    Env,
    Flag,
    InputPairs,
    InputsFile,
    Yes,
    read_inputs,
)
from phasegate.cli.output import counted, print_json

if TYPE_CHECKING:
    from phasegate.blueprints.language.blueprint import Blueprint
    from phasegate.tasks.state.records import RunRecord

_KEPT_RUNS = 50


def runs(
    blueprint: BlueprintPath = DEFAULT_BLUEPRINT,
    /,
    *,
    env: Env = None,
    input: InputPairs = None,
    inputs: InputsFile = None,
    json: AsJson = False,
    limit: Annotated[int, Parameter(validator=validators.Number(gte=1))] = 20,
    prune: Flag = False,
    keep: Annotated[int | None, Parameter(validator=validators.Number(gte=1))] = None,
    yes: Yes = False,
) -> int:
    """List this environment's runs and the blueprint's rehearsals, newest first.

    With waves and no --env, list the promotions.

    Parameters
    ----------
    limit
        How many to list.
    prune
        Delete this environment's old runs from the journal, apart from what a rollback needs.
    keep
        How many of the newest runs --prune keeps. The default is 50.
    """
    if keep is not None and not prune:
        remedy = "Add --prune to delete older runs, or use --limit to list fewer."
        raise InputError(Problem("--keep", None, "It is only for --prune.", remedy))
    from phasegate.blueprints.language.loader import load

    given = read_inputs(input, inputs)
    if prune:
        deployed = load(blueprint, given, environment=env, partial=True)
        return _prune(deployed, keep or _KEPT_RUNS, yes=yes, as_json=json)
    history, alive = _listed(blueprint, given, env, limit)
    from phasegate.cli.display import show
    from phasegate.reports.text import history_lines

    if json:
        print_json({"runs": [one.model_dump(mode="json", exclude={"steps"}) for one in history]})
    elif history:
        show(history_lines(history, alive))
    else:
        print("No runs are recorded for these stacks in this account and region.")
    return 0


def _listed(
    path: Path, given: dict[str, object], env: str | None, limit: int
) -> "tuple[list[RunRecord], set[str]]":
    from phasegate.blueprints.language.loader import load
    from phasegate.blueprints.language.release import first_of_waves, has_waves
    from phasegate.blueprints.rehearsal.loader import load_with_rehearsal_inputs
    from phasegate.reports.history import promotion_runs, real_runs
    from phasegate.tasks.run.options import Options

    if env is None and has_waves(path):
        return promotion_runs(first_of_waves(path, given), Options(), limit)
    deployed, rehearsed = load(path, given, environment=env, partial=True), None
    with suppress(InputError):  # a fault in the rehearsal's inputs must not hide the deploys
        rehearsed = load_with_rehearsal_inputs(path, given, environment=env, partial=True)
    return real_runs(deployed, rehearsed, Options(), limit)


def _prune(blueprint: "Blueprint", keep: int, *, yes: bool, as_json: bool) -> int:
    from phasegate.cli.prompts import ask
    from phasegate.flows.commands.runs import prune_runs
    from phasegate.tasks.run.options import Options

    def confirm(old: list[str]) -> None:
        if yes:
            return
        doomed = counted(len(old), "run")
        if not sys.stdin.isatty():
            message = f"It would delete {doomed}, and there is no terminal to ask on."
            remedy = "Nothing was deleted. Pass --yes to go ahead without asking."
            raise InputError(Problem("--prune", None, message, remedy))
        if not ask(f"Delete {doomed} for good, up to {old[-1]}?", lambda: None):
            raise InputError(Problem("", None, "Declined. Nothing was deleted."))

    pruned = prune_runs(blueprint, Options(), keep, confirm)
    if as_json:
        print_json({"pruned": pruned})
    else:
        print(f"Deleted {counted(len(pruned), 'run')}.")
    return 0
