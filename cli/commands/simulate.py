"""The `simulate` command."""

from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter, validators

from phasegate.blueprints.problems import InputError, Problem
from phasegate.cli.options import (
    DEFAULT_BLUEPRINT,
    AllowDataLoss,
    AsJson,
    BlueprintPath,
    Env,
    InputPairs,
    InputsFile,
    read_inputs,
)
from phasegate.cli.output import print_json
from phasegate.cli.private_sandbox import default_region
from phasegate.runtime import clock

if TYPE_CHECKING:
    from phasegate.blueprints.language.blueprint import Blueprint
    from phasegate.blueprints.language.release import Release
    from phasegate.simulator.trials import Proposal, Trial

_MOST_RUNS = 10_000
_YEARS = (2000, 2200)
_FROM_INPUTS = "Its inputs are given with --from-input."
FromInputs = Annotated[
    list[str] | None, Parameter(negative=(), allow_leading_hyphen=True, json_list=False)
]


def simulate(
    blueprint: BlueprintPath = DEFAULT_BLUEPRINT,
    /,
    *,
    env: Env = None,
    input: InputPairs = None,
    inputs: InputsFile = None,
    from_: Annotated[Path | None, Parameter(name="--from")] = None,
    from_input: FromInputs = None,
    runs: Annotated[int, Parameter(validator=validators.Number(gte=0, lte=_MOST_RUNS))] = 20,
    seed: Annotated[int, Parameter(validator=validators.Number(gte=0))] = 1,
    scenario: Path | None = None,
    at: str | None = None,
    allow_data_loss: AllowDataLoss = None,
    on_failure: Literal["stop", "rollback"] | None = None,
    json: AsJson = False,
) -> int:
    """Try a change in virtual time: once undisturbed, then under kills, faults and a failing image.

    It needs no AWS account, and runs none of your commands. A violation exits 1.
    With waves and no --env, the change is a promotion.

    Parameters
    ----------
    from_
        The blueprint that is deployed now. By default nothing is.
    from_input
        An input of what is deployed now, as name=value. Alone, it means the same blueprint.
    runs
        How many disturbed runs to make.
    seed
        The seed of the first disturbed run. The undisturbed run is always seed 0.
    scenario
        A file of times, faults and existing values, over the realistic times.
    at
        When a promotion begins, like 2027-03-01T09:00+01:00. The default is now.
    on_failure
        Overrides the blueprint's on_failure.
    """
    from phasegate.blueprints.language.inputs import read_pairs
    from phasegate.blueprints.language.loader import load
    from phasegate.blueprints.language.release import has_waves, load_release
    from phasegate.sandbox.isolation import forget_aws_settings
    from phasegate.sandbox.scenario import load_scenario
    from phasegate.simulator.conditions import realistic

    given = read_inputs(input, inputs)
    subject: Blueprint | Release
    if env is None and has_waves(blueprint):
        subject, begins = load_release(blueprint, given), _moment(at)
        changes = list(subject.blueprints.values())
    elif at is None:
        subject, begins = load(blueprint, given, environment=env), None
        changes = [subject]
    else:
        raise InputError(Problem("--at", None, "It is only for a promotion.", "Leave it out."))
    own = read_pairs(from_input or [], "--from-input")
    earlier = [
        _read_earlier(from_ or blueprint, own, given, one) for one in changes if from_ or own
    ]
    times, region = realistic(load_scenario(scenario) if scenario else None), default_region()
    forget_aws_settings()

    # These import the engine's flows, which takes seconds. Bad input has been refused by now.
    from phasegate.cli.display import show
    from phasegate.simulator.summary import document, summary_lines
    from phasegate.simulator.trials import UNDISTURBED, Proposal

    proposal = Proposal(subject, earlier, times, region, allow_data_loss or (), on_failure, begins)
    first = max(seed, UNDISTURBED + 1)
    trials = _try_all(proposal, range(first, first + runs))
    show(summary_lines(proposal, trials), to_stderr=json)
    if json:
        print_json(document(proposal, trials))
    return 1 if any(trial.violations for trial in trials) else 0


def _moment(written: str | None) -> float:
    """A time with no offset is this machine's."""
    try:
        moment = datetime.fromisoformat(written) if written else clock.utc_now()
        if _YEARS[0] <= moment.year <= _YEARS[1]:
            return float(int(moment.timestamp()))
    except ValueError:
        pass
    message = f"'{written}' is not a time between the years {_YEARS[0]} and {_YEARS[1]}."
    raise InputError(Problem("--at", None, message, "Write it like 2027-03-01T09:00+01:00."))


def _read_earlier(
    path: Path, own: dict[str, object], given: dict[str, object], change: "Blueprint"
) -> "Blueprint":
    """An input with no --from-input has its default, so that `-i` alone can make the change.

    It has the change's value if there is no default, or if it decides which stacks are meant.
    """
    from phasegate.blueprints.language.inputs import InputValueError, convert
    from phasegate.blueprints.language.loader import declared_inputs, load, read_source

    source, declared = read_source(path), declared_inputs(path)
    # The change may be the one that brings in `environments`.
    environment = change.environment if source.mapping("environments") else ""
    preset = source.mapping("environments", environment, "inputs")
    offered = {name: given[name] for name in declared if name in given and name not in own}
    required = [name for name in offered if declared[name].default is None and name not in preset]
    inputs = {name: offered[name] for name in required} | own
    try:
        usual = load(path, inputs, environment=environment or None)
        for name in usual.naming_inputs & offered.keys():
            with suppress(InputValueError):  # The earlier blueprint may not accept the new value.
                convert(offered[name], declared[name])
                inputs[name] = offered[name]
        return load(path, inputs, environment=environment or None)
    except InputError as error:
        context = Problem("--from", None, "The earlier state cannot be read.", _FROM_INPUTS)
        raise InputError(context, *error.problems) from None


def _try_all(proposal: "Proposal", seeds: range) -> "list[Trial]":
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    from phasegate.cli.signals import stopping_on_signals
    from phasegate.simulator.trials import try_disturbed, try_undisturbed

    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with stopping_on_signals() as stop, Progress(*columns, console=Console(stderr=True)) as bar:
        task = bar.add_task("Simulating", total=1 + len(seeds))
        trials = [try_undisturbed(proposal, stop.check)]
        for seed in seeds:
            bar.advance(task)
            stop.check()
            trials.append(try_disturbed(proposal, seed, trials[0], stop.check))
        bar.advance(task)
    return trials
