"""Loading a blueprint with `rehearsal.inputs`, which the rest of it may need in order to load."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.blueprints.language.expressions import has_expression
from phasegate.blueprints.language.loader import blueprint_file, load
from phasegate.blueprints.problems import InputError
from phasegate.blueprints.syntax.documents import parse
from phasegate.blueprints.syntax.files import read_text


def load_with_rehearsal_inputs(
    path: Path | str, inputs: Mapping[str, object] | None = None, *, partial: bool = False
) -> Blueprint:
    inputs = inputs or {}
    written = _written_inputs(blueprint_file(path))
    own = {name: value for name, value in written.items() if not has_expression(str(value))}
    if own != written:
        # Some of the inputs are expressions, which a first load evaluates.
        rehearsal = load(path, {**own, **inputs}, partial=True).rehearsal
        if rehearsal:
            own = dict(rehearsal.inputs)
    return load(path, {**own, **inputs}, partial=partial)


def _written_inputs(file: Path) -> dict[str, object]:
    """`rehearsal.inputs` as it is written. Errors are ignored, since `load` reports them."""
    with suppress(InputError, OSError):
        match parse(read_text(file), str(file)).data:
            case {"inputs": dict(declared), "rehearsal": {"inputs": dict(written)}}:
                return {name: value for name, value in written.items() if name in declared}
    return {}
