"""The `trigger` command."""

import os
from pathlib import Path
from typing import Annotated, Literal, get_args

from cyclopts import Parameter

from phasegate.blueprints.problems import InputError, Problem
from phasegate.cli.options import AsJson, Env, Flag, InputPairs, InputsFile, read_inputs
from phasegate.cli.output import print_json, say, say_aside
from phasegate.runtime import chance

_Flow = Literal["deploy", "rollback", "rehearse", "drift", "promote"]
_FLOWS = [f"phasegate-{name}" for name in get_args(_Flow)]


def trigger(
    blueprint: str = "blueprint.yaml",
    /,
    *,
    env: Env = None,
    input: InputPairs = None,
    inputs: InputsFile = None,
    flow: _Flow = "deploy",
    key: Annotated[str | None, Parameter(name=["--key", "--idempotency-key"])] = None,
    wait: Flag = False,
    json: AsJson = False,
) -> int:
    """Start a run of a served blueprint. It implies --yes, but no consent to lose data.

    Parameters
    ----------
    blueprint
        Its name, its file, or a deployment such as phasegate-rollback/shop.
    flow
        What to run.
    key
        The same key never starts a second run. Use your CI job's id.
    wait
        Show the run's log, and exit with its result.
    """
    given = read_inputs(input, inputs)
    if key is not None and not key.strip():
        raise InputError(Problem("--key", None, "It is empty.", "Give a key, or leave it out."))
    command, name, env = _target(blueprint, flow, env)
    from phasegate.deployments.connection import connected
    from phasegate.deployments.trigger import exit_status, follow, start_run
    from phasegate.flows.hosting import names

    key = key or chance.token_hex(8)
    with connected() as api:
        run = start_run(api, command, name, given, key, env)
        tell = say_aside if json or wait else say
        where = f" in {env}" if env else ""
        tell(f"{command.capitalize()} of {name}{where}: flow run {run.name} ({run.id}), key {key}")
        if wait:
            try:
                run = follow(api, run.id, say_aside)
            except KeyboardInterrupt:
                say_aside(f"The run goes on. `prefect flow-run cancel {run.id}` stops it.")
                raise
    assert run.state
    state, message = run.state.name, run.state.message or ""
    if json:
        found = {"flow_run": str(run.id), "name": run.name, "key": key, "state": state}
        result, run_id = run.labels.get(names.RESULT), run.labels.get(names.RUN) or None
        print_json(found | {"result": result, "run": run_id, "message": message})
    elif wait or exit_status(run):
        say(f"{state}. {message}".strip())
    return exit_status(run)


def _target(blueprint: str, flow: str, env: str | None) -> tuple[str, str, str | None]:
    """The command, the blueprint's name, and the environment if it is known."""
    prefix, _, name = blueprint.partition("/")
    if prefix in _FLOWS and name:
        return prefix.removeprefix("phasegate-"), name, env
    # No blueprint's name holds a dot or a slash, so a folder of the same name cannot mislead.
    if not any(mark in blueprint for mark in (".", "/", os.sep)):
        return flow, blueprint, env
    from phasegate.blueprints.language.loader import read_source
    from phasegate.blueprints.rehearsal.loader import rehearsal_environment
    from phasegate.deployments.offers import read_offer

    if flow == "promote":
        first = next(iter(read_source(blueprint).waves), env)
        return flow, read_offer(Path(blueprint), {}, first).blueprint_name, env
    if env is None and flow == "rehearse":
        env = rehearsal_environment(read_source(blueprint))
    offer = read_offer(Path(blueprint), {}, env)
    return flow, offer.blueprint_name, offer.environment or None
