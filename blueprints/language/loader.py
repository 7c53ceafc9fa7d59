"""Loads a blueprint file with its inputs, and checks it."""

import os
from collections.abc import Collection, Mapping
from functools import partial as bind
from pathlib import Path
from typing import Any

from phasegate.blueprints.cfn.template import Template, read_template
from phasegate.blueprints.checks.catalog import find_problems
from phasegate.blueprints.checks.step import suggest_file
from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.blueprints.language.expressions import Unsupplied, evaluate, has_expression
from phasegate.blueprints.language.inputs import InputValueError, check_choices, convert
from phasegate.blueprints.language.model import BlueprintFile, Input, Settings, Step
from phasegate.blueprints.language.model_errors import fit
from phasegate.blueprints.language.renderer import InputNeededError, render_template
from phasegate.blueprints.language.source import BlueprintSource
from phasegate.blueprints.language.values import Late
from phasegate.blueprints.problems import InputError, Problem, suggest
from phasegate.blueprints.syntax.documents import Keys, parse
from phasegate.blueprints.syntax.files import read_text


def load(
    path: Path | str, inputs: Mapping[str, object] | None = None, *, partial: bool = False
) -> Blueprint:
    """Read and check a blueprint, or raise an InputError that holds every problem.

    With `partial`, a required input may be absent unless it is needed before a run starts.
    """
    path = blueprint_file(path)
    loader = _Loader(_read(path), partial)
    blueprint = loader.assemble(path, inputs or {})
    problems = list(dict.fromkeys([*loader.problems, *find_problems(blueprint)]))
    if problems:
        problems.sort(key=lambda one: (one.file != str(path), one.file, one.line or 0))
        raise InputError(*problems)
    return blueprint


def blueprint_file(path: Path | str) -> Path:
    """A folder stands for the blueprint.yaml in it."""
    return Path(path, "blueprint.yaml") if os.path.isdir(path) else Path(path)


def declared_inputs(path: Path | str) -> dict[str, Input]:
    """What is wrong with them is left for `load` to report."""
    return _declared_inputs(_read(blueprint_file(path)), [])


def _declared_inputs(source: BlueprintSource, problems: list[Problem]) -> dict[str, Input]:
    head: dict[str, Any] = {"version": "1", "name": "", "steps": {}}
    head["inputs"] = source.document.data.get("inputs")
    return fit(head, source, problems).inputs


def _read(path: Path) -> BlueprintSource:
    if not os.path.lexists(path):
        remedy = "Give the blueprint's path, or write one with `phasegate init`."
        raise InputError(Problem(str(path), None, "There is no such file.", remedy))
    source = BlueprintSource(str(path), parse(read_text(path), str(path)))
    data = source.document.data
    if not isinstance(data, dict):
        remedy = "A blueprint is a mapping with 'version: 1', 'name' and 'steps'."
        raise InputError(source.problem((), "This is not a blueprint.", remedy))
    if "Resources" in data and "steps" not in data:
        message = "This is a CloudFormation template, not a blueprint."
        raise InputError(source.problem((), message, f"Run `phasegate init {path}`."))
    return source


class _Loader:
    def __init__(self, source: BlueprintSource, partial: bool) -> None:
        self.source, self.partial = source, partial
        self.problems = list(source.document.duplicates)
        self.inputs: dict[str, Any] = {}
        # Required inputs that were not given, and that no problem mentions yet.
        self.absent: set[str] = set()
        declared = source.document.data.get("inputs")
        self.input_names: Collection[str] = declared if isinstance(declared, dict) else ()

    def report(self, keys: Keys, message: str, remedy: str) -> None:
        self.problems.append(self.source.problem(keys, message, remedy))

    def assemble(self, path: Path, given: Mapping[str, object]) -> Blueprint:
        written = self.source.document.data
        # An `x-` key only holds YAML anchors.
        data = {key: part for key, part in written.items() if not key.startswith("x-")}
        # The inputs are read first and alone, since expressions in the rest need their values.
        self.take_inputs(_declared_inputs(self.source, self.problems), given)
        file = fit(self.fill(data, ()), self.source, self.problems)
        names = data["steps"] if isinstance(data.get("steps"), dict) else ()
        steps = {name: _with_defaults(name, file.steps.get(name, Step()), file) for name in names}
        return Blueprint(
            path=path.absolute(),
            name=file.name,
            inputs=self.inputs,
            declared_inputs=file.inputs,
            on_failure=file.on_failure,
            state=file.state,
            rehearsal=file.rehearsal,
            steps=steps,
            templates=self.read_templates(path.parent, steps),
            source=self.source,
            description=file.description,
        )

    def take_inputs(self, declared: Mapping[str, Input], given: Mapping[str, object]) -> None:
        for name in given:
            if name not in self.input_names:
                message = f"The input '{name}' was given, but the blueprint does not declare it."
                self.report(("inputs",), message, suggest(str(name), self.input_names))
        for name, one in declared.items():
            keys = ("inputs", name)
            try:
                check_choices(one)
            except InputValueError as error:
                message = f"One of the choices of '{name}' {error.reason}."
                self.report((*keys, "choices"), message, error.remedy)
                continue
            if one.default is not None:
                self.take(name, one.default, one, (*keys, "default"), f"The default of '{name}'")
            if name in given:
                self.take(name, given[name], one, keys, f"The input '{name}'")
            elif one.default is None and not self.source.is_faulty(*keys):
                if self.partial:
                    self.absent.add(name)
                else:
                    about = f" ({one.description.strip()})" if one.description else ""
                    message = f"The input '{name}'{about} was not given."
                    self.report(keys, message, f"Pass -i {name}=VALUE, or give it a default.")

    def take(self, name: str, value: object, declared: Input, keys: Keys, subject: str) -> None:
        try:
            self.inputs[name] = convert(value, declared)
        except InputValueError as error:
            self.report(keys, f"{subject} {error.reason}.", error.remedy)

    def fill(self, value: Any, keys: Keys) -> Any:
        """A copy of the data with its expressions worked out, as far as they can be."""
        if keys in (("inputs",), ("description",)):
            return value
        if isinstance(value, dict):
            for key in filter(has_expression, value):
                message = f"The key '{key}' holds an expression."
                self.report((*keys, key), message, "Only values may: write the key out.")
                self.source.set_aside.add((*keys, key))
            return {key: self.fill(part, (*keys, key)) for key, part in value.items()}
        if isinstance(value, list):
            is_parameter = len(keys) == 4 and (keys[0], keys[2]) == ("steps", "parameters")
            if not (is_parameter and all(isinstance(item, str) for item in value)):
                return [self.fill(item, (*keys, index)) for index, item in enumerate(value)]
            value = ",".join(value)
        return self.fill_text(value, keys) if value and has_expression(value) else value

    def fill_text(self, text: str, keys: Keys) -> str:
        try:
            text = evaluate(text, self.inputs, self.input_names, bind(self.source.problem, keys))
        except InputError as error:
            self.problems += error.problems
            self.source.set_aside.add(keys)
        if isinstance(text, Late):
            self.source.late[keys] = text
        if isinstance(text, Unsupplied) and not self.absent.issuperset(text.inputs):
            self.source.set_aside.add(keys)
        return text

    def read_templates(self, folder: Path, steps: Mapping[str, Step]) -> dict[str, Template]:
        by_file: dict[Path, Template | None] = {}
        templates = {}
        for name, step in steps.items():
            if step.template is not None:
                file = folder / step.template
                if file not in by_file:
                    by_file[file] = self.read_one(file, ("steps", name, "template"))
                if template := by_file[file]:
                    templates[name] = template
        return templates

    def read_one(self, file: Path, keys: Keys) -> Template | None:
        if not os.path.isfile(file):
            self.report(keys, f"There is no template at {file}.", suggest_file(file))
            return None
        try:
            if file.suffix.lower() != ".j2":
                return read_template(file)
            return render_template(file, self.inputs, set(self.input_names) - set(self.inputs))
        except InputNeededError as needed:
            if needed.name in self.absent:
                message = f"{file.name} needs the input '{needed.name}' now."
                self.report(keys, message, f"Pass -i {needed.name}=VALUE.")
        except InputError as error:
            self.problems += error.problems
        return None


def _with_defaults(name: str, step: Step, file: BlueprintFile) -> Step:
    """The step with what it takes from `defaults`, and with its stack's default name."""
    inherited = Settings.model_fields.keys() - step.model_fields_set
    update = {key: getattr(file.defaults, key) for key in inherited}
    update["tags"] = file.defaults.tags | step.tags
    if step.template is not None and "stack" not in step.model_fields_set:
        update["stack"] = f"{file.name}-{name}".replace("_", "-")
    return step.model_copy(update=update)
