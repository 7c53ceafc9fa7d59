"""A blueprint as it is offered to callers, before any of them has supplied inputs."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from phasegate.blueprints.cfn.template import Template, read_template
from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.blueprints.language.expressions import Unsupplied, evaluate
from phasegate.blueprints.language.inputs import convert
from phasegate.blueprints.language.loader import load
from phasegate.blueprints.language.model import Input
from phasegate.blueprints.language.source import Source
from phasegate.blueprints.problems import InputError, Problem, suggest
from phasegate.blueprints.rehearsal.loader import load_with_rehearsal_inputs
from phasegate.blueprints.rehearsal.model import Schedule
from phasegate.blueprints.syntax.documents import parse
from phasegate.blueprints.syntax.files import read_text
from phasegate.deployments.input_safety import exposures, smuggled_references

COMMANDS = ("deploy", "rollback", "rehearse")


@dataclass(frozen=True)
class Offer:
    path: Path
    source: Source
    declared: dict[str, Input]
    # Set by whoever serves the blueprint. Callers cannot change them.
    fixed: dict[str, Any]

    @property
    def name(self) -> str:
        locate = partial(self.source.problem, ("name",))
        if not isinstance(written := self.source.document.data.get("name"), str):
            raise InputError(locate("The blueprint has no name.", "Add 'name'."))
        name = evaluate(written, self.fixed, self.declared, locate)
        if isinstance(name, Unsupplied):
            message = (
                f"The name depends on the input '{name.inputs[0]}', and names the deployments."
            )
            remedy = f"Serve it with -i {name.inputs[0]}=VALUE, and trigger it by that name."
            raise InputError(locate(message, remedy))
        return name

    @property
    def description(self) -> str:
        return self.source.document.data.get("description") or ""

    @property
    def schedule(self) -> Schedule | None:
        if not self._rehearsal.get("schedule"):
            return None
        rehearsal = self.blueprint_for("rehearse", {}).rehearsal
        return rehearsal.schedule if rehearsal else None

    def blueprint_for(self, command: str, given: Mapping[str, object]) -> Blueprint:
        """The blueprint with a caller's inputs, or an InputError."""
        for name in given.keys() & self.fixed.keys():
            message = f"The input '{name}' is fixed for this deployment."
            raise InputError(Problem("", None, message, "Leave it out."))
        if command == "rehearse":
            # A fixed `env: prod` is for the real thing, and must not reach the copy.
            kept = {key: one for key, one in self.fixed.items() if key not in self._drill_inputs}
            blueprint = load_with_rehearsal_inputs(self.path, {**kept, **given})
        else:
            blueprint = load(self.path, {**self.fixed, **given}, partial=command == "rollback")
        supplied = {name: blueprint.inputs[name] for name in given}
        declared = blueprint.declared_inputs
        if problems := [
            *exposures(blueprint.source, declared, self.fixed, blueprint.templates),
            *smuggled_references(supplied, declared),
        ]:
            raise InputError(*problems)
        return blueprint

    def required(self, command: str) -> list[str]:
        """A rollback needs only those that name its stacks, which its run finds out."""
        if command == "rollback":
            return []
        supplied = {*self.fixed, *(self._drill_inputs if command == "rehearse" else ())}
        lacking = (name for name, one in self.declared.items() if one.default is None)
        return [name for name in lacking if name not in supplied]

    def problems(self) -> Iterator[Problem]:
        """All that can be found wrong without a caller's inputs."""
        lacking = self.required("deploy")
        samples = {name: one[0] for name in lacking if (one := self.declared[name].choices)}
        templates = self._plain_templates()
        try:
            templates |= load(self.path, samples | self.fixed, partial=True).templates
        except InputError as error:
            asked_for = [f"-i {name}=VALUE" for name in lacking]
            real = [p for p in error.problems if not any(one in p.remedy for one in asked_for)]
            if real:
                yield from real
                return
        yield from exposures(self.source, self.declared, self.fixed, templates)

    @property
    def _rehearsal(self) -> dict[str, Any]:
        return _mapping(self.source.document.data.get("rehearsal"))

    @property
    def _drill_inputs(self) -> dict[str, Any]:
        return _mapping(self._rehearsal.get("inputs"))

    def _plain_templates(self) -> dict[str, Template]:
        """Those that need no input, for when the blueprint as a whole does."""
        templates = {}
        for name, step in _mapping(self.source.document.data.get("steps")).items():
            file = _mapping(step).get("template")
            if isinstance(file, str) and not file.lower().endswith(".j2"):
                with suppress(InputError):
                    templates[name] = read_template(self.path.parent / file)
        return templates


def read_offer(path: Path, fixed: Mapping[str, object]) -> Offer:
    """Takes from `fixed` the inputs that the blueprint declares."""
    path = path / "blueprint.yaml" if os.path.isdir(path) else path
    source = Source(str(path), parse(read_text(path), str(path)))
    written = _mapping(_mapping(source.document.data).get("inputs"))
    own = {name: value for name, value in fixed.items() if name in written}
    try:
        declared = {name: Input.model_validate(one) for name, one in written.items()}
        values = {name: convert(value, declared[name]) for name, value in own.items()}
    except ValueError:  # from pydantic, or an UnfitError
        load(path, own, partial=True)  # words it properly
        raise
    if not isinstance(source.document.data, dict):
        load(path)
    return Offer(path, source, declared, values)


def read_offers(paths: Sequence[Path], fixed: Mapping[str, object]) -> list[Offer]:
    """Blueprints that are fit to be served together, or an InputError."""
    offers = [read_offer(path, fixed) for path in paths]
    problems = [problem for offer in offers for problem in offer.problems()]
    known = {name for offer in offers for name in offer.declared}
    for name in fixed.keys() - known:
        message = f"No blueprint declares the input '{name}'."
        problems.append(Problem("--input", None, message, suggest(name, known)))
    if problems:
        raise InputError(*dict.fromkeys(problems))
    first: dict[str, Offer] = {}
    for offer in offers:
        if (other := first.setdefault(offer.name, offer)) is not offer:
            message = f"{other.path} is named '{offer.name}' too, and a name is one deployment."
            raise InputError(offer.source.problem(("name",), message, "Rename one of them."))
        try:
            offer.schedule  # noqa: B018 - it raises if a scheduled rehearsal could never load
        except InputError as error:
            remedy = "A scheduled rehearsal has no caller, so add it to rehearsal.inputs."
            raise InputError(
                *(replace(p, remedy=remedy) if "=VALUE" in p.remedy else p for p in error.problems)
            ) from None
    return offers


def parameter_schema(offer: Offer, command: str) -> dict[str, Any]:
    """Lets Prefect refuse most bad inputs at once, and draw a form. The run checks them all."""
    required = offer.required(command)
    inputs = {
        "title": "inputs",
        "type": "object",
        "properties": {
            name: _input_schema(name, one)
            for name, one in offer.declared.items()
            if name not in offer.fixed
        },
        "required": required,
        "additionalProperties": False,
    }
    return {
        "title": "Parameters",
        "type": "object",
        "properties": {"inputs": inputs},
        "required": ["inputs"] if required else [],
        "additionalProperties": False,
    }


def _input_schema(name: str, declared: Input) -> dict[str, Any]:
    default = "" if declared.default is None else f" Default: {declared.default}"
    schema: dict[str, Any] = {
        "title": name,
        "description": (declared.description + default).strip(),
    }
    if declared.type != "string":
        typed = {"type": "array" if declared.type == "list" else declared.type}
        return schema | {"anyOf": [typed, {"type": "string"}]}
    if declared.choices:
        schema["enum"] = declared.choices
    if declared.pattern is not None:
        with suppress(re.error):  # a flag such as (?i) cannot stand inside a group
            schema["pattern"] = re.compile(f"^(?:{declared.pattern})$").pattern
    return schema | {"type": "string"}


def _mapping(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
