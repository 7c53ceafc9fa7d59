"""A blueprint as it is offered to callers in one environment, before they have supplied inputs."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from phasegate.blueprints.cfn.template import Template, read_template
from phasegate.blueprints.checks.every_environment import attributed
from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.blueprints.language.environments import choose_environment
from phasegate.blueprints.language.expressions import Unsupplied, evaluate
from phasegate.blueprints.language.inputs import convert
from phasegate.blueprints.language.loader import (
    blueprint_file,
    environment_names,
    load,
    read_source,
)
from phasegate.blueprints.language.model import Input
from phasegate.blueprints.language.scope import Scope
from phasegate.blueprints.language.source import BlueprintSource
from phasegate.blueprints.problems import InputError, Problem, Problems, suggest
from phasegate.blueprints.rehearsal.loader import load_with_rehearsal_inputs, rehearsal_environment
from phasegate.blueprints.rehearsal.model import Schedule
from phasegate.deployments.input_safety import (
    exposures,
    inputs_used_outside,
    rendered_paths,
    smuggled_references,
)
from phasegate.flows.hosting.names import ENVIRONMENT, FIXED_INPUTS, in_environment

_COMMANDS = ("deploy", "rollback", "rehearse")
# These need only the inputs that name the stacks, and a run reports a missing one.
_NEED_ONLY_NAMES = ("rollback", "drift")
# A rollback takes these from its record, and a drift check from the stacks.
_ONLY_FOR_A_DEPLOY = ("parameters", "tags", "bootstrap", "rollout", "ready", "run")


@dataclass(frozen=True)
class Offer:
    path: Path
    source: BlueprintSource
    declared: dict[str, Input]
    # Whoever serves the blueprint sets these inputs, and callers cannot change them.
    fixed: dict[str, Any]
    # Empty if the blueprint has no `environments`.
    environment: str = ""

    @property
    def name(self) -> str:
        """The name of its deployments."""
        return in_environment(self.blueprint_name, self.environment)

    @property
    def blueprint_name(self) -> str:
        locate = partial(self.source.problem, ("name",))
        if not isinstance(written := self.source.document.data.get("name"), str):
            raise InputError(locate("The blueprint has no name.", "Add 'name'."))
        name = evaluate(written, self._settled_values(), self.declared, locate, self.environment)
        if isinstance(name, Unsupplied):
            message = (
                f"The name depends on the input '{name.inputs[0]}', and names the deployments."
            )
            remedy = f"Serve it with -i {name.inputs[0]}=VALUE, and trigger it by that name."
            raise InputError(locate(message, remedy))
        return name

    @property
    def environments(self) -> list[str]:
        return list(self.source.mapping("environments"))

    @property
    def preset(self) -> list[str]:
        """The inputs that the environment's entry sets."""
        return list(self.source.mapping("environments", self.environment, "inputs"))

    @property
    def settled(self) -> set[str]:
        """The inputs that a caller cannot set."""
        return {*self.fixed, *self.preset}

    def _settled_values(self) -> dict[str, Any]:
        scope = Scope(self.source, self.environment, [])  # `problems` reports what is wrong.
        scope.take_inputs(self.declared, self.fixed, partial=True)
        return {name: scope.inputs[name] for name in self.settled & scope.inputs.keys()}

    def is_default_for(self, command: str) -> bool:
        """Whether the command, given no --env, would mean this environment."""
        rehearsed = command == "rehearse" and rehearsal_environment(self.source) == self.environment
        return rehearsed or len(self.environments) <= 1

    @property
    def description(self) -> str:
        return self.source.document.data.get("description") or ""

    @property
    def is_scheduled(self) -> bool:
        is_rehearsed = rehearsal_environment(self.source) in (None, self.environment)
        return is_rehearsed and bool(self._rehearsal.get("schedule"))

    @property
    def schedule(self) -> Schedule | None:
        if not self.is_scheduled:
            return None
        rehearsal = self.blueprint_for("rehearse", {}).rehearsal
        return rehearsal.schedule if rehearsal else None

    @property
    def checks_drift(self) -> bool:
        return bool(self.source.document.data.get("drift"))

    @property
    def drift_schedule(self) -> Schedule | None:
        drift = self.blueprint_for("drift", {}).drift if self.checks_drift else None
        return drift.schedule if drift else None

    @property
    def commands(self) -> tuple[str, ...]:
        """Each has a deployment."""
        return (*_COMMANDS, "drift") if self.checks_drift else _COMMANDS

    def blueprint_for(self, command: str, given: Mapping[str, object]) -> Blueprint:
        """The blueprint with a caller's inputs, or an InputError."""
        for name in sorted(given.keys() & self.settled):
            message = f"The input '{name}' is fixed for this deployment."
            raise InputError(Problem("", None, message, "Leave it out."))
        environment = self.environment or None
        if command == "rehearse":
            # `rehearsal.inputs` win over fixed inputs, so that a fixed `env: prod` cannot point
            # the rehearsal's copy at production.
            overridden = self._rehearsal_inputs
            kept = {name: value for name, value in self.fixed.items() if name not in overridden}
            blueprint = load_with_rehearsal_inputs(
                self.path, {**kept, **given}, environment=environment
            )
        else:
            inputs, partly = {**self.fixed, **given}, command in _NEED_ONLY_NAMES
            blueprint = load(self.path, inputs, environment=environment, partial=partly)
        supplied = {name: blueprint.inputs[name] for name in given}
        declared = blueprint.declared_inputs
        guard = partial(
            exposures, blueprint.source, declared, self.settled, environment=self.environment
        )
        if problems := [
            *guard(blueprint.templates),
            *smuggled_references(supplied, declared),
            *rendered_paths(blueprint.templates.values()),
        ]:
            raise InputError(*problems)
        return replace(blueprint, guards=(guard,))

    def without_callers_inputs(self) -> Blueprint:
        return load(self.path, self.fixed, environment=self.environment or None, partial=True)

    def required(self, command: str) -> list[str]:
        """The inputs that a caller must give."""
        if command in _NEED_ONLY_NAMES:
            return []
        supplied = self.settled
        if command == "rehearse":
            supplied.update(self._rehearsal_inputs)
        lacking = (name for name, one in self.declared.items() if one.default is None)
        return [name for name in lacking if name not in supplied]

    def unused_by(self, command: str) -> list[str]:
        """The inputs that a caller may set, and that change nothing in this command."""
        if command not in _NEED_ONLY_NAMES:
            return []
        used = inputs_used_outside(self.source, self.declared, _ONLY_FOR_A_DEPLOY)
        return [name for name in self.declared if name not in used | self.settled]

    def default_of(self, name: str, command: str) -> object:
        """What a run takes if its caller leaves the input out. None if there is nothing."""
        if command == "rehearse" and name in self._rehearsal_inputs:
            return self._rehearsal_inputs[name]
        return self.declared[name].default

    def problems(self) -> Iterator[Problem]:
        """All that can be found wrong without a caller's inputs."""
        lacking = self.required("deploy")
        samples = {name: one[0] for name in lacking if (one := self.declared[name].choices)}
        templates = self._plain_templates()
        inputs, environment = samples | self.fixed, self.environment or None
        try:
            loaded = load(self.path, inputs, environment=environment, partial=True)
            templates |= loaded.templates
            yield from loaded.file_problems
        except InputError as error:
            if real := [one for one in error.problems if not _asks_for_input(one, lacking)]:
                yield from real
                return
        yield from exposures(self.source, self.declared, self.settled, templates, self.environment)
        yield from rendered_paths(templates.values())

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


def read_offer(path: Path, fixed: Mapping[str, object], environment: str | None = None) -> Offer:
    """Inputs in `fixed` that this blueprint does not declare are ignored."""
    path, source = blueprint_file(path), read_source(path)
    chosen = choose_environment(source, environment)
    written = source.mapping("inputs")
    own = {name: value for name, value in fixed.items() if name in written}
    try:
        declared = {name: Input.model_validate(one) for name, one in written.items()}
        values = {name: convert(value, declared[name]) for name, value in own.items()}
    except ValueError:
        # The loader meets the same mistake, and raises an InputError with its line and a remedy.
        load(path, own, environment=environment, partial=True)
        raise
    return Offer(path, source, declared, values, chosen)


def deployed_offer(path: Path, labels: Mapping[str, object]) -> Offer:
    """The offer that a deployment with these labels stands for, from the file as it is now."""
    environment, known = str(labels.get(ENVIRONMENT, "")), environment_names(path)
    if (environment not in known) if environment else len(known) > 1:
        message = "The blueprint's environments have changed since this deployment was made."
        remedy = "Serve or register it again, trigger one of the new deployments, and delete this."
        raise InputError(read_source(path).problem(("environments",), message, remedy))
    return read_offer(path, fixed_inputs(labels), environment or None)


def fixed_inputs(labels: Mapping[str, object]) -> dict[str, object]:
    return dict(json.loads(str(labels[FIXED_INPUTS])))


def read_offers(
    paths: Sequence[Path], fixed: Mapping[str, object], environment: str | None = None
) -> list[Offer]:
    """Blueprints that are fit to be served together, or an InputError.

    Each is offered in the named environment, or else in all of its own.
    """
    offers: list[Offer] = []
    problems = Problems()
    for path in paths:
        names = environment_names(path) if environment is None else ()
        own = [read_offer(path, fixed, name) for name in names or [environment]]
        problems += attributed({offer.environment: offer.problems() for offer in own})
        if sum(offer.is_scheduled for offer in own) > 1:
            message = "The schedule does not say which environment to rehearse."
            remedy = "Add 'environment' to 'rehearsal'."
            problems.append(own[0].source.problem(("rehearsal", "schedule"), message, remedy))
        offers += own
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
        if offer.checks_drift:
            _check_scheduled_drift(offer)
    return offers


def _check_scheduled_drift(offer: Offer) -> None:
    """Raise an InputError if the stacks cannot be named without a caller's inputs."""
    try:
        offer.blueprint_for("drift", {})
    except InputError as error:
        message = "A scheduled drift check has no caller to give it inputs."
        remedy = "Fix them with -i, or give them defaults or values under 'environments'."
        why = offer.source.problem(("drift", "schedule"), message, remedy)
        raise InputError(*error.problems, why) from None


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


def _mapping(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
