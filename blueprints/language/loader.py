"""Loads a blueprint file with its inputs, and checks it."""

import copy
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from phasegate.blueprints.cfn.template import Template, read_template
from phasegate.blueprints.checks.catalog import find_problems
from phasegate.blueprints.checks.step import suggest_file
from phasegate.blueprints.language.blueprint import Blueprint, no_echo_values
from phasegate.blueprints.language.conditions import is_skipped, read_skipped
from phasegate.blueprints.language.environments import choose_environment
from phasegate.blueprints.language.evaluation import Evaluation
from phasegate.blueprints.language.lookups import LookedUp, with_found
from phasegate.blueprints.language.model import (
    BlueprintFile,
    EnvironmentEntry,
    Input,
    Settings,
    Step,
)
from phasegate.blueprints.language.model_errors import fit
from phasegate.blueprints.language.naming import default_stack, find_naming
from phasegate.blueprints.language.project_files import ProjectFiles
from phasegate.blueprints.language.renderer import InputNeededError, render_template
from phasegate.blueprints.language.roll_owner import LOST_SIGNALS, losing_signals, taken_over
from phasegate.blueprints.language.scope import Scope
from phasegate.blueprints.language.source import BlueprintSource
from phasegate.blueprints.language.stack_names import name_stacks, with_stack_names
from phasegate.blueprints.language.values import Late, references
from phasegate.blueprints.problems import InputError, Problem, Problems
from phasegate.blueprints.syntax.documents import Keys, parse
from phasegate.blueprints.syntax.files import read_script, read_text


def load(
    path: Path | str,
    inputs: Mapping[str, object] | None = None,
    *,
    environment: str | None = None,
    partial: bool = False,
) -> Blueprint:
    """Read and check a blueprint, or raise an InputError that holds every problem.

    `environment` is needed if the blueprint has more than one.
    With `partial`, a required input may be absent unless it is needed before a run starts, and a
    `file` lookup that cannot be read is left unread.
    """
    path = blueprint_file(path)
    loader = _Loader(read_source(path), environment)
    blueprint = loader.assemble(path, inputs or {}, partial)
    blueprint = _with_files(blueprint)
    if not partial:
        loader.problems += blueprint.file_problems
    return _checked(blueprint, loader.problems, again=False)


def with_hosted_templates(blueprint: Blueprint, hosted: Mapping[str, Template]) -> Blueprint:
    """The blueprint with the templates that were read from S3, by step. It is checked again."""
    if not hosted:
        return blueprint
    templates, problems = dict(blueprint.templates), Problems()
    for name, template in hosted.items():
        templates[name] = _for_step(
            blueprint.source, name, blueprint.steps[name], template, problems
        )
    in_order = {name: templates[name] for name in blueprint.steps if name in templates}
    problems += [one for guard in blueprint.guards for one in guard(in_order)]
    return _checked(replace(blueprint, templates=in_order), problems)


def with_lookups(blueprint: Blueprint, found: Mapping[str, list[LookedUp]]) -> Blueprint:
    """The blueprint with the values that were read, by step. It is checked again."""
    return _checked(_with_values(blueprint, found), Problems()) if found else blueprint


def with_rehearsal_parameters(blueprint: Blueprint) -> Blueprint:
    """The blueprint as its copy is built from it. It is checked again."""
    own = blueprint.rehearsal.parameters if blueprint.rehearsal else {}
    if not own:
        return blueprint
    steps, looked_up = dict(blueprint.steps), dict(blueprint.looked_up)
    for name in (one for one in steps if one in own):
        given = steps[name].parameters | own[name]
        steps[name] = steps[name].model_copy(update={"parameters": given})
        replaced = [("parameters", key) for key in own[name]]
        looked_up[name] = [one for one in looked_up.get(name, ()) if one.keys not in replaced]
    blueprint = replace(blueprint, steps=name_stacks(steps), looked_up=looked_up)
    return _checked(_with_files(blueprint), Problems())


def _checked(blueprint: Blueprint, problems: list[Problem], *, again: bool = True) -> Blueprint:
    problems += find_problems(blueprint, again=again)
    if problems:
        own = blueprint.source.file
        problems.sort(key=lambda one: (one.file != own, one.file, one.line or 0))
        raise InputError(*problems)
    return blueprint


def _with_values(blueprint: Blueprint, found: Mapping[str, list[LookedUp]]) -> Blueprint:
    steps, looked_up = dict(blueprint.steps), dict(blueprint.looked_up)
    for name, values in found.items():
        steps[name] = with_found(steps[name], values)
        looked_up[name] = [*looked_up.get(name, ()), *values]
    return replace(blueprint, steps=steps, looked_up=looked_up)


def _with_files(blueprint: Blueprint) -> Blueprint:
    """A file's last line end is no part of its value, since editors add one unasked."""
    found: dict[str, list[LookedUp]] = {}
    problems = Problems()
    for name, step in blueprint.steps.items():
        for keys, lookup in step.unread():
            if not lookup.file or isinstance(lookup.file, Late):
                continue
            if not os.path.isfile(file := Path(blueprint.source.file).parent / lookup.file):
                message, remedy = f"There is no file at {file}.", suggest_file(file)
                problems.append(
                    blueprint.problem("steps", name, *keys, message=message, remedy=remedy)
                )
                continue
            try:
                text = read_script(file).rstrip("\n")
                found.setdefault(name, []).append(LookedUp(keys, lookup, text))
            except InputError as error:
                problems += error.problems
    return replace(_with_values(blueprint, found), file_problems=tuple(problems))


def _for_step(
    source: BlueprintSource, name: str, step: Step, template: Template, problems: list[Problem]
) -> Template:
    for group in losing_signals(template, step.rollout, step.bootstrap):
        problems.append(
            source.problem(("steps", name, "rollout", group, "take_over"), *LOST_SIGNALS)
        )
    return taken_over(template, step.rollout)


def blueprint_file(path: Path | str) -> Path:
    """A folder stands for the blueprint.yaml in it."""
    return Path(path, "blueprint.yaml") if os.path.isdir(path) else Path(path)


def declared_inputs(path: Path | str) -> dict[str, Input]:
    """What is wrong with them is left for `load` to report."""
    return _declared_inputs(read_source(path), Problems())


def environment_names(path: Path | str) -> tuple[str, ...]:
    """In the order of the file. What is wrong with them is left for `load` to report."""
    return tuple(read_source(path).mapping("environments"))


def _declared_inputs(source: BlueprintSource, problems: list[Problem]) -> dict[str, Input]:
    head: dict[str, Any] = {"version": "1", "name": "", "steps": {}}
    head["inputs"] = source.document.data.get("inputs")
    return fit(head, source, problems).inputs


def read_source(path: Path | str) -> BlueprintSource:
    """The file, parsed, with nothing in it evaluated or checked."""
    path = blueprint_file(path)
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
    def __init__(self, source: BlueprintSource, environment: str | None) -> None:
        self.source = source
        self.problems = Problems(source.document.duplicates)
        self.scope = Scope(source, choose_environment(source, environment), self.problems)

    def report(self, keys: Keys, message: str, remedy: str) -> None:
        self.problems.append(self.source.problem(keys, message, remedy))

    def assemble(self, path: Path, given: Mapping[str, object], partial: bool) -> Blueprint:
        source, scope, problems = self.source, self.scope, self.problems
        # An `x-` key only holds YAML anchors.
        data = {key: part for key, part in source.mapping().items() if not key.startswith("x-")}
        # The inputs are read first and alone, since expressions in the rest need their values.
        scope.take_inputs(_declared_inputs(source, problems), given, partial=partial)
        present, left_out = self.split_steps()
        if isinstance(data.get("steps"), dict):
            data["steps"] = present
        file = fit(Evaluation(source, scope, problems).fill(data, ()), source, problems)
        entry = file.environments.get(scope.environment, EnvironmentEntry())
        steps = {
            name: _with_defaults(name, file.steps.get(name, Step()), file, scope.environment)
            for name in present
        }
        if any(one.kind == "stack" for one in references(list(source.late.values()))):
            steps = name_stacks(steps)
        skipped = {
            name: _with_defaults(name, step, file, scope.environment)
            for name, step in read_skipped(source, scope, left_out, problems).items()
        }
        skipped_templates = self.read_quietly(path.parent, skipped)
        stacks = {name: step.stack for name, step in steps.items() if step.stack}
        written = source.mapping("steps")
        with_stacks = [name for name in written if "template" in source.mapping("steps", name)]
        return Blueprint(
            path=path.absolute(),
            name=file.name,
            inputs=scope.inputs,
            declared_inputs=file.inputs,
            on_failure=file.on_failure,
            state=file.state,
            rehearsal=file.rehearsal,
            steps=steps,
            templates=self.read_templates(path.parent, steps),
            source=source,
            files=ProjectFiles(path.absolute().parent),
            waves=tuple(with_stack_names(file.waves, stacks)),
            wave_place=_wave_place(_with_defaults("", Step(), file, scope.environment), steps),
            description=file.description,
            drift=file.drift,
            notify=tuple(file.notify),
            renamed_from=file.renamed_from,
            environment=scope.environment,
            environments=tuple(source.mapping("environments")),
            account=entry.account,
            naming=find_naming(source, scope, with_stacks),
            skipped=skipped,
            skipped_secrets=tuple(no_echo_values(skipped, skipped_templates)),
            skipped_templates=skipped_templates,
        )

    def read_quietly(self, folder: Path, steps: Mapping[str, Step]) -> dict[str, Template]:
        """A template that cannot be read is no mistake. It may be the reason for the `when`."""
        quiet = copy.copy(self)
        quiet.problems = Problems()
        return quiet.read_templates(folder, steps)

    def split_steps(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The steps that are present and those that are skipped, as written but without `when`."""
        present: dict[str, Any] = {}
        skipped: dict[str, Any] = {}
        for name, step in self.source.mapping("steps").items():
            side = present
            if isinstance(step, dict) and "when" in step:
                step = {key: part for key, part in step.items() if key != "when"}
                try:
                    side = skipped if is_skipped(self.source, self.scope, name) else present
                except InputError as error:
                    self.problems += error.problems
            side[name] = step
        return present, skipped

    def read_templates(self, folder: Path, steps: Mapping[str, Step]) -> dict[str, Template]:
        by_file: dict[Path, Template | None] = {}
        templates = {}
        for name, step in steps.items():
            if step.template is not None and not step.hosted_template:
                file = folder / step.template
                if file not in by_file:
                    by_file[file] = self.read_one(file, ("steps", name, "template"))
                if template := by_file[file]:
                    templates[name] = _for_step(self.source, name, step, template, self.problems)
        return templates

    def read_one(self, file: Path, keys: Keys) -> Template | None:
        if not os.path.isfile(file):
            self.report(keys, f"There is no template at {file}.", suggest_file(file))
            return None
        try:
            if file.suffix.lower() != ".j2":
                return read_template(file)
            known, declared = self.scope.inputs, self.scope.input_names
            return render_template(file, known, declared - known.keys(), self.scope.environment)
        except InputNeededError as needed:
            if needed.name in self.scope.absent:
                message = f"{file.name} needs the input '{needed.name}' now."
                self.report(keys, message, f"Pass -i {needed.name}=VALUE.")
        except InputError as error:
            self.problems += error.problems
        return None


def _wave_place(own: Step, steps: Mapping[str, Step]) -> Step:
    """The environment's region and role. One that only its steps name is the first step's."""
    first = next(iter(steps.values()), own)
    keys = [
        key for key in ("region", "role_arn") if all(getattr(one, key) for one in steps.values())
    ]
    return own.model_copy(update={key: getattr(own, key) or getattr(first, key) for key in keys})


def _with_defaults(name: str, step: Step, file: BlueprintFile, environment: str) -> Step:
    """The step with what it takes from its environment and `defaults`, and its stack's name."""
    inherited = Settings.model_fields.keys() - step.model_fields_set
    update = {key: getattr(file.defaults, key) for key in inherited}
    if entry := file.environments.get(environment):
        update |= {key: getattr(entry, key) for key in inherited & entry.model_fields_set}
    update["tags"] = file.defaults.tags | step.tags
    if step.template is not None and "stack" not in step.model_fields_set:
        stem = file.renamed_from or file.name
        update["stack"] = default_stack(stem, environment, step.renamed_from or name)
    return step.model_copy(update=update)
