"""The values that a blueprint's expressions see: its inputs and its environment's name."""

from collections.abc import Mapping
from functools import partial as bind
from typing import Any

from phasegate.blueprints.language.expressions import Reading, evaluate, has_expression, read
from phasegate.blueprints.language.inputs import InputValueError, check_choices, convert
from phasegate.blueprints.language.model import Input
from phasegate.blueprints.language.source import BlueprintSource, Keys
from phasegate.blueprints.problems import InputError, Problem, suggest


class Scope:
    """What is wrong with an input is added to `problems`."""

    def __init__(self, source: BlueprintSource, environment: str, problems: list[Problem]) -> None:
        self._source, self._problems = source, problems
        self.environment = environment
        self.input_names = source.mapping("inputs").keys()
        self.inputs: dict[str, Any] = {}
        # Required inputs that were not given, and that no problem mentions yet.
        self.absent: set[str] = set()

    def evaluate(self, text: str, keys: Keys) -> str:
        locate = bind(self._source.problem, keys)
        return evaluate(text, self.inputs, self.input_names, locate, self.environment)

    def read(self, text: str, keys: Keys) -> Reading:
        return read(text, self.input_names, bind(self._source.problem, keys), self.environment)

    def take_inputs(
        self, declared: Mapping[str, Input], given: Mapping[str, object], *, partial: bool
    ) -> None:
        """The caller's value stands over the environment's, and that over the default."""
        entry: Keys = ("environments", self.environment, "inputs")
        preset = self._source.mapping(*entry)
        for name in given:
            if name not in self.input_names:
                message = f"The input '{name}' was given, but the blueprint does not declare it."
                self._report(("inputs",), message, suggest(str(name), self.input_names))
        for name in preset:
            if name not in self.input_names:
                remedy = suggest(name, self.input_names) if declared else "Declare it in 'inputs'."
                self._report((*entry, name), f"There is no input '{name}'.", remedy)
        for name, one in declared.items():
            keys = ("inputs", name)
            try:
                check_choices(one)
            except InputValueError as error:
                message = f"One of the choices of '{name}' {error.reason}."
                self._report((*keys, "choices"), message, error.remedy)
                continue
            if one.default is not None:
                self._take(name, one.default, one, (*keys, "default"), f"The default of '{name}'")
            if name in preset:
                self._take_preset(name, preset[name], one, (*entry, name))
            if name in given:
                self._take(name, given[name], one, keys, f"The input '{name}'")
            elif one.default is None and name not in preset and not self._source.is_faulty(*keys):
                if partial:
                    self.absent.add(name)
                else:
                    about = f" ({one.description.strip()})" if one.description else ""
                    message = f"The input '{name}'{about} was not given."
                    self._report(keys, message, f"Pass -i {name}=VALUE, or give it a default.")

    def _take_preset(self, name: str, value: object, declared: Input, keys: Keys) -> None:
        try:
            value = self._with_environment_name(value, keys)
        except InputError as error:
            self._problems += error.problems
        else:
            if self._take(name, value, declared, keys, f"The environment's input '{name}'"):
                return
        self._source.set_aside.add(keys)

    def _with_environment_name(self, value: object, keys: Keys) -> object:
        """An environment's input may not use another, or a caller could change it through that."""
        if isinstance(value, list):
            return [self._with_environment_name(item, keys) for item in value]
        if not isinstance(value, str) or not has_expression(value):
            return value
        reading = self.read(value, keys)
        if reading.inputs or reading.references:
            message = "An environment's input can use only environment.name."
            remedy = "Write the value, or put the expression where the input is used."
            raise InputError(self._source.problem(keys, message, remedy))
        return self.evaluate(value, keys)

    def _take(self, name: str, value: object, declared: Input, keys: Keys, subject: str) -> bool:
        try:
            self.inputs[name] = convert(value, declared)
        except InputValueError as error:
            self._report(keys, f"{subject} {error.reason}.", error.remedy)
            return False
        return True

    def _report(self, keys: Keys, message: str, remedy: str) -> None:
        self._problems.append(self._source.problem(keys, message, remedy))
