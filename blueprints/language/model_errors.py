"""Validates data against the blueprint's models, and turns pydantic's errors into problems."""

from collections.abc import Iterator, Sequence
from typing import Any, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from phasegate.blueprints.language.expressions import Unsupplied
from phasegate.blueprints.language.lookups import Lookup, Unread
from phasegate.blueprints.language.model import BlueprintFile
from phasegate.blueprints.language.source import BlueprintSource
from phasegate.blueprints.language.values import Late, Secret, lates
from phasegate.blueprints.problems import Problem, suggest
from phasegate.blueprints.syntax.documents import Keys

_STAND_INS = {"version": "1", "name": "unnamed", "steps": {}}
_EXPECTED = {
    "dict_type": ("a mapping", "Write 'key: value' lines under it."),
    "model_type": ("a mapping", "Write 'key: value' lines under it."),
    "list_type": ("a list", "Write [one, two], or a dash before each item."),
    "string_type": ("one value", "Write it after the colon."),
    "bool_type": ("true or false", ""),
    "bool_parsing": ("true or false", ""),
    "int_type": ("a whole number", ""),
    "int_parsing": ("a whole number", ""),
}
# What people call these keys in other tools.
_OTHER_NAMES = {
    "depends_on": "after",
    "dependson": "after",
    "dependencies": "after",
    "needs": "after",
    "requires": "after",
    "stacks": "steps",
    "stack_name": "stack",
    "params": "parameters",
    "gates": "ready",
    "variables": "inputs",
}


def fit(data: dict[str, Any], source: BlueprintSource, problems: list[Problem]) -> BlueprintFile:
    """The valid part of the data, as a model. The rest is added to `problems` and set aside."""
    while True:
        sound = source.sound_part(data)
        sound |= {key: value for key, value in _STAND_INS.items() if (key,) in source.set_aside}
        try:
            fitted = BlueprintFile.model_validate(sound)
            break
        except ValidationError as failure:
            _set_aside(failure.errors(), sound, source, problems)
    # Only a Text field keeps a Late. Any other field turns it into a plain string, and so would
    # use the unevaluated expression as its value.
    kept = {id(late) for late in lates(fitted)}
    # Only a deploy reads a lookup, so another command may lack an input that one uses.
    lookups = [one.lookup for one in lates(fitted) if isinstance(one, Unread)]
    kept |= {id(late) for late in lates(lookups) if not late.references}
    misplaced = [
        keys
        for keys, late in source.late.items()
        if id(late) not in kept and not _is_within_fault(keys, source)
    ]
    for keys in misplaced:
        problems.append(source.problem(keys, *_too_late(keys, source.late[keys])))
    source.set_aside.update(misplaced)
    return fit(data, source, problems) if misplaced else fitted


def _is_within_fault(keys: Keys, source: BlueprintSource) -> bool:
    return any(keys[:length] in source.set_aside for length in range(len(keys) + 1))


def _set_aside(
    errors: list[ErrorDetails], data: Any, source: BlueprintSource, problems: list[Problem]
) -> None:
    faulty: set[Keys] = set()
    for error in _relevant(errors):
        keys = source.as_written(_path(error["loc"], data))
        last = error["loc"][-1]
        meant = _intended_key(error) if error["type"] == "extra_forbidden" else None
        if error["type"] == "missing":
            misspelt = any(
                other["type"] == "extra_forbidden"
                and other["loc"][:-1] == error["loc"][:-1]
                and _intended_key(other) == last
                for other in errors
            )
            is_unreported = not misspelt and not source.is_faulty(*keys, last)
        else:
            is_unreported = error["type"] == "extra_forbidden" or not source.is_faulty(*keys)
        if is_unreported:
            problems.append(source.problem(keys, *_explain(error, keys)))
        faulty.add(keys or (last,))
        if meant and meant not in _at(data, _path(error["loc"], data)[:-1]):
            faulty.add((*keys[:-1], meant))
    source.set_aside |= faulty


def _is_branch(key: str | int) -> bool:
    """Whether a key in an error's path is the name of a union's branch, which pydantic adds."""
    return isinstance(key, str) and (key in ("str", "Secret") or key.endswith("]"))


def _relevant(errors: list[ErrorDetails]) -> Iterator[ErrorDetails]:
    """The errors, keeping for each union only those of the branch that the user meant."""
    unions: dict[Keys, list[ErrorDetails]] = {}
    for error in errors:
        fork = next((at for at, key in enumerate(error["loc"]) if _is_branch(key)), None)
        if fork is None:
            yield error
        else:
            unions.setdefault(error["loc"][:fork], []).append(error)
    for place, complaints in unions.items():
        deeper = [error for error in complaints if len(error["loc"]) > len(place) + 1]
        unknown = [error for error in deeper if error["type"] == "extra_forbidden"]
        lacks_a_key = any(error["type"] == "missing" for error in deeper)
        has_a_typo = any(map(_intended_key, unknown))
        # A mapping with nothing like the model's keys was not meant as that model.
        if deeper and (has_a_typo or not lacks_a_key):
            yield from deeper
        else:
            yield complaints[0]


def _at(data: Any, keys: Keys) -> Any:
    for key in keys:
        data = data[key]
    return data


def _path(location: Keys, data: Any) -> Keys:
    """Pydantic's path, less the keys that only a shorthand or a union implies."""
    keys: list[str | int] = []
    for key in location:
        if (isinstance(data, dict) and key in data) or (
            isinstance(data, list) and isinstance(key, int)
        ):
            keys.append(key)
            data = _at(data, (key,))
    return tuple(keys)


def _models(annotation: Any, depth: int = 0) -> Iterator[tuple[type[BaseModel], int]]:
    """The models in a field's type, each with the number of lists and mappings around it."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation, depth
    for argument in get_args(annotation):
        is_container = get_origin(annotation) in (dict, list)
        yield from _models(argument, depth + 1 if is_container else depth)


def _known_keys(location: Sequence[str | int]) -> list[str]:
    model: type[BaseModel] = BlueprintFile
    keys = [key for key in location if not _is_branch(key)]
    while keys and (field := _fields(model).get(str(keys[0]))):
        model, depth = next(_models(field.annotation), (model, 0))
        keys = keys[1 + depth :]
    return list(_fields(model))


def _fields(model: type[BaseModel]) -> dict[str, FieldInfo]:
    """A lookup is written in the same way as a secret, and the types show only the secret."""
    own = {field.alias or name: field for name, field in model.model_fields.items()}
    return own | (Lookup.model_fields if model is Secret else {})


def _intended_key(error: ErrorDetails) -> str | None:
    found, known = str(error["loc"][-1]), _known_keys(error["loc"][:-1])
    if (usual := _OTHER_NAMES.get(found.lower().replace("-", "_"))) in known:
        return usual
    advice = suggest(found, known)
    return next((key for key in known if f"'{key}'" in advice), None)


def _name(keys: Keys) -> str:
    if keys and isinstance(keys[-1], int):
        return f"Item {keys[-1] + 1} of {_name(keys[:-1])}"
    return next((f"'{key}'" for key in reversed(keys) if isinstance(key, str)), "The blueprint")


def _too_late(keys: Keys, late: Late) -> tuple[str, str]:
    if isinstance(late, Unsupplied) and not late.references:
        name = late.inputs[0]
        return f"{_name(keys)} needs the input '{name}' now.", f"Pass -i {name}=VALUE."
    return (
        f"{_name(keys)} must be known before the run starts, so it cannot use "
        f"{late.references[0]}.",
        "Write the value, or use an input.",
    )


def _explain(error: ErrorDetails, keys: Keys) -> tuple[str, str]:
    kind, value, last = error["type"], error["input"], error["loc"][-1]
    if kind == "extra_forbidden":
        meant = _intended_key(error)
        remedy = suggest(meant, [meant]) if meant else suggest("", _known_keys(error["loc"][:-1]))
        if last == "timeout" and "http" in _known_keys(error["loc"][:-1]):
            remedy = "Put it among the gate's own keys, one level deeper."
        return f"Unknown key '{last}'.", remedy
    if kind == "missing":
        example = "'version: 1'" if last == "version" else "it"
        return f"{_name(keys)} has no '{last}'.", f"Add {example}."
    if kind in _EXPECTED and not (isinstance(value, Late) and kind.endswith("_parsing")):
        expected, remedy = _EXPECTED[kind]
        found = {dict: "a mapping", list: "a list", type(None): "nothing"}.get(type(value))
        return f"{_name(keys)} takes {expected}, found {found or repr(str(value))}.", remedy
    if isinstance(value, Late):
        return _too_late(keys, value)
    if kind == "literal_error":
        choices = [word.strip("',") for word in error["ctx"]["expected"].split() if word != "or"]
        return f"{_name(keys)} cannot be {value!r}.", suggest(str(value), choices)
    if last == "secret":
        # The value is not quoted, since it may be the secret itself.
        remedy = "Write ssm:/path, secretsmanager:id or env:NAME, never the value."
        return "'secret' does not say where the secret is kept.", remedy
    message = error["msg"].removeprefix("Value error, ").replace("Input should", "It should")
    message = message.replace(" after validation", "")
    return f"{_name(keys)}: {message.rstrip('.')}{'' if message.endswith('?') else '.'}", ""
