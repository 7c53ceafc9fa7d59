"""Pruning an environment's old runs from the journal. It changes nothing in AWS."""

from collections.abc import Callable

from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.flows.locks import locked
from phasegate.tasks.run.options import Options


def prune_runs(
    blueprint: Blueprint, options: Options, keep: int, confirm: Callable[[list[str]], None]
) -> list[str]:
    """Delete all but the newest `keep`, and those that a rollback or a resume needs.

    `confirm` sees their ids first, and raises InputError to decline. Returns those ids.
    """
    with locked(blueprint, options, "deploy", "runs --prune") as run:
        run.take_up()
        history = run.state.history
        record = history.record
        old = [
            one for one in record.runs[:-keep] if one not in (record.current, record.last_change)
        ]
        if old:
            confirm(old)
            run.cloud.guard()
            run.record_environment()
            history.delete(old)
            stacks = (run.state.stack(place) for place in run.roster.names)
            history.delete_unused_templates(one.operation for one in stacks)
        return old
