"""Works out the expressions throughout a blueprint's data."""

from typing import Any

from phasegate.blueprints.language.expressions import Unsupplied, has_expression
from phasegate.blueprints.language.scope import Scope
from phasegate.blueprints.language.source import BlueprintSource, Keys, environments_of
from phasegate.blueprints.language.values import Late
from phasegate.blueprints.problems import InputError, Problem


class Evaluation:
    """A value that fails is added to `problems`, and set aside in `source`."""

    def __init__(self, source: BlueprintSource, scope: Scope, problems: list[Problem]) -> None:
        self._source, self._scope, self._problems = source, scope, problems
        # Each value that held an expression, as it was written.
        self.written: dict[Keys, str] = {}

    def fill(self, value: Any, keys: Keys) -> Any:
        """A copy of the data with its expressions worked out, as far as they can be."""
        chosen = self._scope.environment
        if keys in (("inputs",), ("description",), ("environments", chosen, "inputs")):
            return value
        if keys == ("rehearsal", "environment"):  # It is read before anything is evaluated.
            return value
        if len(keys) == 2 and keys[0] == "environments" and keys[1] != chosen:
            return _without_expressions(value)
        if len(keys) == 2 and keys[0] == "waves" and chosen not in environments_of(value):
            # Its gates may use steps that only its own environments have.
            return _without_gates(value)
        if keys[::2] == ("waves", "environments") and len(keys) == 3:
            return value
        if isinstance(value, dict):
            for key in filter(has_expression, value):
                message = f"The key '{key}' holds an expression."
                remedy = "Only values may: write the key out."
                self._problems.append(self._source.problem((*keys, key), message, remedy))
                self._source.set_aside.add((*keys, key))
            return {key: self.fill(part, (*keys, key)) for key, part in value.items()}
        if isinstance(value, list):
            is_parameter = len(keys) == 4 and (
                (keys[0], keys[2]) == ("steps", "parameters")
                or keys[:2] == ("rehearsal", "parameters")
            )
            if not (is_parameter and all(isinstance(item, str) for item in value)):
                return [self.fill(item, (*keys, index)) for index, item in enumerate(value)]
            value = ",".join(value)
        return self._fill_text(value, keys) if value and has_expression(value) else value

    def _fill_text(self, text: str, keys: Keys) -> str:
        self.written[keys] = text
        try:
            text = self._scope.evaluate(text, keys)
        except InputError as error:
            self._problems += error.problems
            self._source.set_aside.add(keys)
        if isinstance(text, Late):
            self._source.late[keys] = text
        if isinstance(text, Unsupplied) and not self._scope.absent.issuperset(text.inputs):
            self._source.set_aside.add(keys)
        return text


def _without_gates(wave: Any) -> Any:
    kept = _without_expressions(wave)
    return kept | {"before": [], "ready": []} if isinstance(kept, dict) else kept


def _without_expressions(entry: Any) -> Any:
    """What can be checked of an environment that was not chosen."""
    if not isinstance(entry, dict):
        return entry
    return {
        key: part
        for key, part in entry.items()
        if not (isinstance(part, str) and has_expression(part))
    }
