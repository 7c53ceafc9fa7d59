"""Loading a blueprint with the rehearsal's own inputs and parameters."""

from collections.abc import Mapping
from pathlib import Path

from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.blueprints.language.expressions import has_expression
from phasegate.blueprints.language.loader import load, read_source, with_rehearsal_parameters
from phasegate.blueprints.language.source import BlueprintSource


def load_with_rehearsal_inputs(
    path: Path | str,
    inputs: Mapping[str, object] | None = None,
    *,
    environment: str | None = None,
    partial: bool = False,
) -> Blueprint:
    """`environment` defaults to `rehearsal.environment`."""
    inputs = inputs or {}
    source = read_source(path)
    if environment is None:
        environment = rehearsal_environment(source)
    declared = source.mapping("inputs")
    written = source.mapping("rehearsal", "inputs")
    written = {name: value for name, value in written.items() if name in declared}
    own = {name: value for name, value in written.items() if not has_expression(str(value))}
    if own != written:
        # Some of the inputs are expressions, which a first load evaluates.
        rehearsal = load(path, {**own, **inputs}, environment=environment, partial=True).rehearsal
        if rehearsal:
            own = dict(rehearsal.inputs)
    blueprint = load(path, {**own, **inputs}, environment=environment, partial=partial)
    return with_rehearsal_parameters(blueprint)


def rehearsal_environment(source: BlueprintSource) -> str | None:
    """`rehearsal.environment` as it is written. If it is wrong, one under which `load` says so."""
    names = list(source.mapping("environments"))
    written = source.mapping("rehearsal").get("environment")
    if written is None or not names:
        return None
    return str(written) if written in names else names[0]
