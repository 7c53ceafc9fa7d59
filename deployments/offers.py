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
from phasegate.blueprints.language.source import BlueprintSource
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
    source: BlueprintSource
    declared: dict[str, Input]
    # Whoever serves the blueprint sets these inputs, and callers cannot change them.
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
    def is_scheduled(self) -> bool:
        return bool(self._rehearsal.get("schedule"))

    @property
    def schedule(self) -> Schedule | None:
        if not self.is_scheduled:
            return None
        rehearsal = self.blueprint_for("rehearse", {}).rehearsal
        return rehearsal.schedule if rehearsal else None

    def blueprint_for(self, command: str, given: Mapping[str, object]) -> Blueprint:
        """The blueprint with a caller's inputs, or an InputError."""
        for name in given.keys() & self.fixed.keys():
            message = f"The input '{name}' is fixed for this deployment."
            raise InputError(Problem("", None, message, "Leave it out."))
        if command == "rehearse":
            # `rehearsal.inputs` win over fixed inputs, so that a fixed `env: prod` cannot point
            # the rehearsal's copy at production.
            overridden = self._rehearsal_inputs
            kept = {name: value for name, value in self.fixed.items() if name not in overridden}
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
        """The inputs that a caller must give."""
        if command == "rollback":
            # It needs only the inputs that name its stacks, and its run reports a missing one.
            return []
        supplied = set(self.fixed)
        if command == "rehearse":
            supplied.update(self._rehearsal_inputs)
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
            if real := [one for one in error.problems if not _asks_for_input(one, lacking)]:
                yield from real
                return
        yield from exposures(self.source, self.declared, self.fixed, templates)

    @property
    def _rehearsal(self) -> dict[str, Any]:
        return _mapping(self.source.document.data.get("rehearsal"))

    @property
    def _rehearsal_inputs(self) -> dict[str, Any]:
        return _mapping(self._rehearsal.get("inputs"))

    def _plain_templates(self) -> dict[str, Template]:
        """The templates that can be read even if the blueprint cannot load without an input."""
        templates = {}
        for name, step in _mapping(self.source.document.data.get("steps")).items():
            file = _mapping(step).get("template")
            if isinstance(file, str) and not file.lower().endswith(".j2"):
                with suppress(InputError):
                    templates[name] = read_template(self.path.parent / file)
        return templates


def read_offer(path: Path, fixed: Mapping[str, object]) -> Offer:
    """Inputs in `fixed` that this blueprint does not declare are ignored."""
    path = path / "blueprint.yaml" if os.path.isdir(path) else path
    source = BlueprintSource(str(path), parse(read_text(path), str(path)))
    written = _mapping(_mapping(source.document.data).get("inputs"))
    own = {name: value for name, value in fixed.items() if name in written}
    try:
        declared = {name: Input.model_validate(one) for name, one in written.items()}
        values = {name: convert(value, declared[name]) for name, value in own.items()}
    except ValueError:
        # The loader meets the same mistake, and raises an InputError with its line and a remedy.
        load(path, own, partial=True)
        raise
    if not isinstance(source.document.data, dict):
        load(path)  # It raises the InputError that says this is not a blueprint.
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
        if offer.is_scheduled:
            _check_scheduled_rehearsal(offer)
    return offers


def _check_scheduled_rehearsal(offer: Offer) -> None:
    """Raise an InputError if the rehearsal cannot load without a caller's inputs."""
    try:
        offer.blueprint_for("rehearse", {})
    except InputError as error:
        # The loader reports a missing input on the line that declares it.
        missing = offer.required("rehearse")
        places = {(offer.source.file, offer.source.document.line("inputs", one)) for one in missing}
        remedy = "A scheduled rehearsal has no caller, so add it to rehearsal.inputs."
        problems = [
            replace(problem, remedy=remedy) if (problem.file, problem.line) in places else problem
            for problem in error.problems
        ]
        raise InputError(*problems) from None


def _asks_for_input(problem: Problem, names: Sequence[str]) -> bool:
    """Whether giving one of these inputs would mend the problem. Only its remedy shows that."""
    return any(f"-i {name}=VALUE" in problem.remedy for name in names)


def parameter_schema(offer: Offer, command: str) -> dict[str, Any]:
    """The JSON Schema by which Prefect draws a form and refuses most bad inputs before a run."""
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
        # A pattern with a flag such as (?i) cannot stand inside a group. The run still checks it.
        with suppress(re.error):
            schema["pattern"] = re.compile(f"^(?:{declared.pattern})$").pattern
    return schema | {"type": "string"}


def _mapping(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
