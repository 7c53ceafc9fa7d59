"""The public flows. Calling one implies `--yes`, but never consent to lose data."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from prefect import flow

from phasegate.blueprints.language.loader import load
from phasegate.blueprints.language.release import load_release
from phasegate.blueprints.problems import InputError
from phasegate.blueprints.rehearsal.loader import load_with_rehearsal_inputs
from phasegate.flows.commands.deploy import deploy as run_deploy
from phasegate.flows.commands.destroy import destroy as run_destroy
from phasegate.flows.commands.promote import promote as run_promote
from phasegate.flows.commands.promote import undo as run_undo
from phasegate.flows.commands.recover import recover as run_recover
from phasegate.flows.commands.rehearse import rehearse as run_rehearse
from phasegate.flows.commands.rollback import rollback as run_rollback
from phasegate.flows.hosting.conduct import conduct
from phasegate.flows.hosting.unattended import refuse_unanswerable
from phasegate.tasks.control.errors import Locked
from phasegate.tasks.control.waits import Stop
from phasegate.tasks.promotions.promotion import Wishes
from phasegate.tasks.run.options import Options
from phasegate.tasks.state.records import UNDO, RunRecord


class RunFailed(Exception):
    """The run failed or was stopped. `record` tells how far it got, if it got past planning."""

    def __init__(self, message: str, record: RunRecord | None = None) -> None:
        super().__init__(message)
        self.record = record


def _record_of(command: str, engine: Callable[[Options], RunRecord], **choices: Any) -> RunRecord:
    """A Python caller gets the record of a run that went well, and otherwise an exception."""
    stop = Stop()
    ending = conduct(command, stop, lambda host: engine(Options(host, stop=stop, **choices)))
    result = ending.result
    # Each exception is made anew, so that it carries no earlier one for Prefect to log or store.
    if isinstance(result, RunRecord):
        if ending.went_well:
            return result
        raise RunFailed(result.message, result)
    if isinstance(result, InputError):
        raise InputError(*result.problems)
    if isinstance(result, Locked):
        raise Locked(ending.message)
    raise RunFailed(ending.message)


@flow(name="phasegate-deploy", persist_result=False)
def deploy(
    blueprint: str | Path,
    inputs: dict[str, Any] | None = None,
    allow_data_loss: list[str] | None = None,
    env: str | None = None,
    only: list[str] | None = None,
    prune: bool = False,
) -> RunRecord:
    """Deploy a blueprint, or resume its interrupted run."""
    loaded = load(blueprint, inputs, environment=env)
    return _record_of(
        "deploy",
        partial(run_deploy, loaded),
        allow_data_loss=allow_data_loss or (),
        only=only or (),
        prune=prune,
        confirm=partial(refuse_unanswerable, loaded),
    )


@flow(name="phasegate-promote", persist_result=False)
def promote(
    blueprint: str | Path,
    inputs: dict[str, Any] | None = None,
    allow_data_loss: list[str] | None = None,
    override: list[str] | None = None,
    force: bool = False,
    undo: bool = False,
) -> RunRecord:
    """Take a release through the waves, or go on where it was. `undo` takes the last one back."""
    release = load_release(blueprint, inputs or {}, partial=undo)
    forwards = partial(run_promote, release, wishes=Wishes(override or ()))
    return _record_of(
        UNDO if undo else "promote",
        partial(run_undo, release) if undo else forwards,
        allow_data_loss=allow_data_loss or (),
        force=force and not undo,
        confirm=partial(refuse_unanswerable, release),
    )


@flow(name="phasegate-rollback", persist_result=False)
def rollback(
    blueprint: str | Path,
    inputs: dict[str, Any] | None = None,
    allow_data_loss: list[str] | None = None,
    env: str | None = None,
    force: bool = False,
) -> RunRecord:
    """Undo the last deploy that changed something."""
    engine = partial(run_rollback, load(blueprint, inputs, environment=env, partial=True))
    return _record_of("rollback", engine, allow_data_loss=allow_data_loss or (), force=force)


@flow(name="phasegate-destroy", persist_result=False)
def destroy(
    blueprint: str | Path,
    inputs: dict[str, Any] | None = None,
    allow_data_loss: list[str] | None = None,
    env: str | None = None,
    prune: bool = False,
) -> RunRecord:
    """Delete a blueprint's stacks, dependents first."""
    engine = partial(run_destroy, load(blueprint, inputs, environment=env, partial=True))
    return _record_of("destroy", engine, allow_data_loss=allow_data_loss or (), prune=prune)


@flow(name="phasegate-recover", persist_result=False)
def recover(
    blueprint: str | Path,
    inputs: dict[str, Any] | None = None,
    skip: list[str] | None = None,
    env: str | None = None,
    allow_data_loss: list[str] | None = None,
) -> RunRecord:
    """Continue failed rollbacks, skipping only the `step.Resource` names given."""
    loaded = load(blueprint, inputs, environment=env, partial=True)
    engine = partial(run_recover, loaded, skip=skip or ())
    return _record_of("recover", engine, allow_data_loss=allow_data_loss or ())


@flow(name="phasegate-rehearse", persist_result=False)
def rehearse(
    blueprint: str | Path, inputs: dict[str, Any] | None = None, env: str | None = None
) -> RunRecord:
    """Build a throwaway copy, time it against the RTO, and tear it down."""
    loaded = load_with_rehearsal_inputs(blueprint, inputs, environment=env)
    return _record_of("rehearse", partial(run_rehearse, loaded))
