"""serve, register, trigger and approve. Prefect is imported late, to keep --help quick."""

import os
import secrets
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter, validators

from phasegate.blueprints.problems import InputError, Problem
from phasegate.cli.options import AsJson, InputPairs, InputsFile, print_json, read_inputs

if TYPE_CHECKING:
    from phasegate.deployments.offers import Offer

Blueprints = Annotated[Path, Parameter(help="Blueprint files, or their folders.")]
Flag = Annotated[bool, Parameter(negative=())]


def _say(text: str) -> None:
    from phasegate.reports.text import plain

    print(plain(text).plain, flush=True)


def _remark(text: str) -> None:
    from phasegate.reports.text import plain

    print(plain(text).plain, file=sys.stderr, flush=True)


def _offers(paths: tuple[Path, ...], pairs: InputPairs, inputs_file: InputsFile) -> "list[Offer]":
    from phasegate.deployments.offers import read_offers

    return read_offers(paths or [Path("blueprint.yaml")], read_inputs(pairs, inputs_file))


def serve(
    *blueprints: Blueprints,
    input: InputPairs = None,
    inputs: InputsFile = None,
    host: str = "127.0.0.1",
    port: Annotated[int, Parameter(validator=validators.Number(gte=0, lte=65535))] = 4200,
    limit: Annotated[int, Parameter(validator=validators.Number(gte=1))] = 20,
) -> int:
    """Serve each blueprint's deploy, rollback and rehearse deployments, until Ctrl-C.

    It uses PREFECT_API_URL, or else starts a Prefect server with its UI.
    Inputs given here are fixed: callers cannot change them.

    Parameters
    ----------
    host
        Where its own server listens. Beyond loopback it needs PREFECT_API_AUTH_STRING.
    port
        Its own server's port. 0 picks a free one.
    limit
        How many runs may be under way at once, counting those that wait.
    """
    offers = _offers(blueprints, input, inputs)
    from phasegate.deployments import serving

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    serving.serve(offers, host, port, limit, _say)
    return 0


def register(
    *blueprints: Blueprints,
    pool: str,
    git: str | None = None,
    branch: str | None = None,
    input: InputPairs = None,
    inputs: InputsFile = None,
    json: AsJson = False,
) -> int:
    """Put each blueprint's deployments on a Prefect work pool.

    Inputs given here are fixed: callers cannot change them.

    Parameters
    ----------
    pool
        The work pool. If there is none of that name, a process pool is created.
    git
        The repository that workers clone for each run. Without it, they read the same path as here.
    branch
        The branch or tag to clone.
    """
    offers = _offers(blueprints, input, inputs)
    from phasegate.deployments import registry
    from phasegate.deployments.connection import connected
    from phasegate.deployments.pools import place_on_pool

    placements = [place_on_pool(offer, pool, git, branch) for offer in offers]
    ids: dict[str, str] = {}
    with connected() as api:
        registry.ensure_pool(api, pool, _remark)
        for offer, placement in zip(offers, placements, strict=True):
            ids |= registry.publish(api, offer, placement, _remark)
    if json:
        print_json({"pool": pool, "deployments": ids})
    else:
        for name, deployment_id in ids.items():
            _say(f"Registered {name} ({deployment_id})")
        _say(f"On each machine, run `prefect worker start --pool {pool}`.")
    return 0


def trigger(
    blueprint: str = "blueprint.yaml",
    /,
    *,
    input: InputPairs = None,
    inputs: InputsFile = None,
    flow: Literal["deploy", "rollback", "rehearse"] = "deploy",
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
    command, name = _target(blueprint, flow)
    from phasegate.deployments import names, triggering
    from phasegate.deployments.connection import connected

    key = key or secrets.token_hex(8)
    with connected() as api:
        run = triggering.start_run(api, command, name, given, key)
        tell = _remark if json or wait else _say
        tell(f"{command.capitalize()} of {name}: flow run {run['name']} ({run['id']}), key {key}")
        if wait:
            try:
                run = triggering.follow(api, run["id"], _remark)
            except KeyboardInterrupt:
                _remark(f"The run goes on. `prefect flow-run cancel {run['id']}` stops it.")
                raise
    state, message = run["state"]["name"], run["state"]["message"] or ""
    if json:
        found = {"flow_run": run["id"], "name": run["name"], "key": key, "state": state}
        result, run_id = run["labels"].get(names.RESULT), run["labels"].get(names.RUN) or None
        print_json(found | {"result": result, "run": run_id, "message": message})
    elif wait or triggering.exit_status(run):
        _say(f"{state}. {message}".strip())
    return triggering.exit_status(run)


def _target(blueprint: str, flow: str) -> tuple[str, str]:
    """The command and the blueprint's name."""
    prefix, _, name = blueprint.partition("/")
    if prefix in ("phasegate-deploy", "phasegate-rollback", "phasegate-rehearse") and name:
        return prefix.removeprefix("phasegate-"), name
    # No blueprint's name holds a dot or a slash, so a folder of the same name cannot mislead.
    if not any(mark in blueprint for mark in (".", "/", os.sep)):
        return flow, blueprint
    from phasegate.deployments.offers import read_offer

    return flow, read_offer(Path(blueprint), {}).name


def approve(
    approval: str | None = None,
    /,
    *,
    reject: Flag = False,
    comment: str = "",
    json: AsJson = False,
) -> int:
    """Answer an approval that a run waits for. With none named, list them.

    Parameters
    ----------
    approval
        Its id. A flow run's id or a blueprint's name will do if only one approval waits there.
    reject
        Fail the gate.
    comment
        Kept with the answer.
    """
    if approval is None and (reject or comment):
        remedy = "`phasegate approve` lists their ids."
        raise InputError(Problem("", None, "No approval is named.", remedy))
    from phasegate.deployments import approving
    from phasegate.deployments.connection import connected
    from phasegate.flows.hosting.approval_records import Answer
    from phasegate.tasks.state.lock import actor

    with connected() as api:
        waiting = approving.pending(api)
        if approval is None:
            document: dict[str, object] = {"approvals": [one.model_dump() for one in waiting]}
            lines = [*map(approving.describe, waiting), "Answer with `phasegate approve ID`."]
            lines = lines if waiting else ["No approval is waiting."]
        else:
            asked = approving.choose(waiting, approval)
            given = Answer(decision="reject" if reject else "approve", by=actor(), comment=comment)
            approving.answer(api, asked, given)
            document = asked.model_dump() | given.model_dump()
            lines = [f"{'Rejected' if reject else 'Approved'} {approving.describe(asked)}"]
    if json:
        print_json(document)
    else:
        _say("\n".join(lines))
    return 0
