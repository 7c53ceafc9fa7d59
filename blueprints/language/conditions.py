"""`when`: which steps are left out, and what is still read of those."""

from collections.abc import Mapping
from typing import Any

from pydantic import TypeAdapter, ValidationError

from phasegate.blueprints.language.evaluation import Evaluation
from phasegate.blueprints.language.expressions import has_expression
from phasegate.blueprints.language.model import Step
from phasegate.blueprints.language.model_errors import fit
from phasegate.blueprints.language.scope import Scope
from phasegate.blueprints.language.source import BlueprintSource
from phasegate.blueprints.problems import InputError, Problem

_BOOLEAN = TypeAdapter(bool)
_EXAMPLE = "Write a comparison, like ${{ inputs.size > 1 }}."


def is_skipped(source: BlueprintSource, scope: Scope, name: str) -> bool:
    """A step counts as present if its `when` needs an input that has no value."""
    keys = ("steps", name, "when")
    written = source.mapping("steps", name).get("when", "true")
    if not isinstance(written, str):
        raise InputError(source.problem(keys, "'when' takes true or false.", _EXAMPLE))
    if has_expression(written):
        reading = scope.read(written, keys)
        if reading.references:
            message = (
                f"'when' is decided before the run starts, so it cannot use "
                f"{reading.references[0]}."
            )
            raise InputError(source.problem(keys, message, "Use inputs and environment.name."))
        if not reading.inputs <= scope.inputs.keys():
            return False
        written = scope.evaluate(written, keys)
    try:
        return not _BOOLEAN.validate_python(written.strip())
    except ValidationError:
        message = f"'when' takes true or false, found {written!r}."
        raise InputError(source.problem(keys, message, _EXAMPLE)) from None


def read_skipped(
    source: BlueprintSource, scope: Scope, written: Mapping[str, Any], problems: list[Problem]
) -> dict[str, Step]:
    """The skipped steps, without the values that cannot be worked out here.

    Such a value is no mistake, since it may be the very reason for the `when`. An unknown key or a
    malformed expression is one wherever the step is deployed, and is added to `problems`.
    """
    if not written:
        return {}
    apart = BlueprintSource(source.file, source.document)
    found: list[Problem] = []
    evaluation = Evaluation(apart, scope, found)
    data = {"version": "1", "name": "", "steps": evaluation.fill(dict(written), ("steps",))}
    fitted = fit(data, apart, found).steps
    evaluated_lines = {source.document.line(*keys) for keys in evaluation.written}
    problems += [one for one in found if one.line not in evaluated_lines]
    for keys, text in evaluation.written.items():
        if keys in apart.set_aside:
            try:
                scope.read(text, keys)
            except InputError as error:
                problems += error.problems
    steps = {}
    for name in written:
        update: dict[str, object] = {"when": False}
        # The default name or place would be that of some other stack.
        if any(("steps", name, key) in apart.set_aside for key in ("stack", "region", "role_arn")):
            update["stack"] = ""
        steps[name] = fitted.get(name, Step()).model_copy(update=update)
    return steps
