"""The JSON Schema by which Prefect draws a deployment's form, and refuses most bad inputs."""

from contextlib import suppress
from typing import Any

from phasegate.blueprints.language.expressions import as_text
from phasegate.blueprints.language.inputs import convert
from phasegate.blueprints.language.model import Input
from phasegate.blueprints.patterns import is_linear
from phasegate.deployments.offers import Offer

PURPOSES = {
    "deploy": "Deploys {}, or resumes its interrupted run.",
    "rollback": "Undoes the last deploy of {}.",
    "promote": "Takes a release of {} through its waves, or goes on where it was.",
    "rehearse": "Builds, times and tears down a copy of {}.",
    "drift": "Checks the stacks of {} for drift.",
}
_WARNINGS = {
    "rollback": (
        " That is the last one that changed something, as it is recorded. It DELETES the stacks "
        "which that deploy created, unless they hold data or are protected."
    )
}


def parameter_schema(offer: Offer, command: str) -> dict[str, Any]:
    required, unused = offer.required(command), offer.unused_by(command)
    fields = {
        name: _input_schema(name, one, offer.default_of(name, command))
        for name, one in offer.declared.items()
        if name not in offer.settled
    }
    inputs = {
        "title": "inputs",
        # The form does not show the deployment's own description.
        "description": PURPOSES[command].format(offer.name) + _WARNINGS.get(command, ""),
        "type": "object",
        "properties": {name: field for name, field in fields.items() if name not in unused},
        "required": required,
        "additionalProperties": False,
    }
    if unused:
        # A form leaves these out. A caller may still send a rollback the inputs of its deploy.
        inputs["patternProperties"] = {f"^{name}$": fields.get(name, {}) for name in unused}
    return {
        "title": "Parameters",
        "type": "object",
        "properties": {"inputs": inputs},
        "required": ["inputs"] if required else [],
        "additionalProperties": False,
    }


def accepted_inputs(schema: dict[str, Any]) -> list[str]:
    inputs = schema["properties"]["inputs"]
    unused = (pattern.strip("^$") for pattern in inputs.get("patternProperties", ()))
    return [*inputs["properties"], *unused]


def _input_schema(name: str, declared: Input, default: object) -> dict[str, Any]:
    shown = "" if default is None else f" Default: {default}"
    schema: dict[str, Any] = {"title": name, "description": (declared.description + shown).strip()}
    if declared.type != "string":
        return schema | {"anyOf": _typed_or_text(declared)}
    if declared.choices:
        schema["enum"] = declared.choices
    # Prefect's server matches with no time limit. The run checks every pattern, with one.
    if declared.pattern is not None and is_linear(declared.pattern):
        schema["pattern"] = f"^(?:{declared.pattern})$"
    return schema | {"type": "string"}


def _typed_or_text(declared: Input) -> list[dict[str, Any]]:
    """`trigger -i size=2` sends text, whatever the input's type."""
    typed: dict[str, Any] = {"type": "array" if declared.type == "list" else declared.type}
    text: dict[str, Any] = {"type": "string"}
    if declared.choices and declared.type == "list":
        typed["items"] = {"type": "string", "enum": declared.choices}
    elif declared.choices:
        with suppress(ValueError):  # The loader reports a choice that is not of the type.
            typed["enum"] = [convert(one, declared) for one in declared.choices]
            text["enum"] = list(dict.fromkeys([*declared.choices, *map(as_text, typed["enum"])]))
    return [typed, text]
