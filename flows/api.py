"""The public flows. Calling one implies `--yes`, but never consent to lose data."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from prefect import flow

from phasegate.blueprints.language.loader import load
from phasegate.blueprints.problems import InputError
from phasegate.flows.commands import deploy as deploying
from phasegate.flows.commands import destroy as destroying
from phasegate.flows.commands import recover as recovering
from phasegate.flows.commands import rehearse as rehearsing
from phasegate.flows.commands import rollback as rolling_back
from phasegate.flows.hosting.host import InsideFlow, supervised
from phasegate.flows.hosting.unattended import refuse_unanswerable
from phasegate.tasks.run.options import Options
from phasegate.tasks.runtime.errors import Stopped
from phasegate.tasks.state.records import RunRecord


class RunFailed(Exception):
    """The run failed or was stopped. `record` tells how far it got, if it got past planning."""

    def __init__(self, message: str, record: RunRecord | None = None) -> None:
        super().__init__(message)
        self.record = record


def conduct(command: str, engine: Callable[[Options], RunRecord], **choices: Any) -> RunRecord:
    """Run the engine inside the current flow run."""
    options = Options(host=InsideFlow(), **choices)
    error: Exception
    try:
        record = supervised(options.stop, partial(engine, options))
        if record.went_well(command):
            return record
        error = RunFailed(record.message, record)
    except Stopped as stopped:
        error = RunFailed(str(stopped))
    except InputError as refused:
        error = InputError(*refused.problems)
    # Raised out here, so that it carries no earlier exception for Prefect to log or store.
    raise error


@flow(name="phasegate-deploy", persist_result=False)
def deploy(
    blueprint: str | Path,
    inputs: dict[str, Any] | None = None,
    allow_data_loss: list[str] | None = None,
) -> RunRecord:
    """Deploy a blueprint, or resume its interrupted run."""
    loaded = load(blueprint, inputs)
    return conduct(
        "deploy",
        partial(deploying.deploy, loaded),
        allow_data_loss=allow_data_loss or (),
        confirm=partial(refuse_unanswerable, loaded),
    )


@flow(name="phasegate-rollback", persist_result=False)
def rollback(
    blueprint: str | Path,
    inputs: dict[str, Any] | None = None,
    allow_data_loss: list[str] | None = None,
) -> RunRecord:
    """Undo the last deploy that changed something."""
    engine = partial(rolling_back.rollback, load(blueprint, inputs, partial=True))
    return conduct("rollback", engine, allow_data_loss=allow_data_loss or ())


@flow(name="phasegate-destroy", persist_result=False)
def destroy(
    blueprint: str | Path,
    inputs: dict[str, Any] | None = None,
    allow_data_loss: list[str] | None = None,
) -> RunRecord:
    """Delete a blueprint's stacks, dependents first."""
    engine = partial(destroying.destroy, load(blueprint, inputs, partial=True))
    return conduct("destroy", engine, allow_data_loss=allow_data_loss or ())


@flow(name="phasegate-recover", persist_result=False)
def recover(
    blueprint: str | Path, inputs: dict[str, Any] | None = None, skip: list[str] | None = None
) -> RunRecord:
    """Continue failed rollbacks, skipping only the `step.Resource` names given."""
    loaded = load(blueprint, inputs, partial=True)
    return conduct("recover", partial(recovering.recover, loaded, skip=skip or ()))


@flow(name="phasegate-rehearse", persist_result=False)
def rehearse(blueprint: str | Path, inputs: dict[str, Any] | None = None) -> RunRecord:
    """Build a throwaway copy, time it against the RTO, and tear it down."""
    loaded = rehearsing.load_for_rehearsal(blueprint, inputs)
    return conduct("rehearse", partial(rehearsing.rehearse, loaded))
