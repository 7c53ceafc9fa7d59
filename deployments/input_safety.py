"""Finds inputs that would let a caller choose more than a value: a file, a role, a command."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from enum import Enum
from pathlib import Path
from typing import Any

from phasegate.blueprints.cfn.data import has_dynamic_reference
from phasegate.blueprints.cfn.template import Template
from phasegate.blueprints.language.expressions import has_expression
from phasegate.blueprints.language.model import Input
from phasegate.blueprints.language.source import BlueprintSource
from phasegate.blueprints.packaging.properties import locations
from phasegate.blueprints.problems import InputError, Problem
from phasegate.blueprints.syntax.documents import Keys
from phasegate.blueprints.syntax.files import read_text

_INPUT = re.compile(r"""(?<![\w.])inputs\b(?:\.([\w-]+)|\[\s*['"]([^'"]+)['"]\s*\])?""")
# This matches `{{resolve:`, and any piece of it that a neighbouring value could complete.
_REFERENCE_PIECE = re.compile(r"\{\s*(\{|$)|resolve:", re.IGNORECASE)
# These environment variables decide which code or credentials a program loads.
_LOADER_VARIABLE = re.compile(
    r"PATH|BASH_ENV|NODE_OPTIONS|RUBYOPT|PERL5(OPT|LIB)|PYTHON(PATH|HOME)|(LD_|DYLD_|GIT_SSH)\w*"
    r"|AWS_(PROFILE|ROLE_ARN|ENDPOINT_URL\w*|\w+_FILE)"
)
_JINJA_FILE = re.compile(r"\{%[-+]?\s*(?:include|import|from|extends)\s+(.*?)%\}", re.DOTALL)
_JINJA_LITERAL = re.compile(
    r"""(['"])([^'"]+)\1\s*(-?$|(as|import|ignore|with|without)\b)""", re.DOTALL
)
_JINJA_IN_REFERENCE = re.compile(r"(?:\{\{resolve:(?:(?!\}\}).)*?|TemplateURL.*?)(\{[{%].*)")


class _Exposure(Enum):
    """What an input can let a caller choose. Each value is its wording in a message."""

    ACCOUNT = "the account"
    ADDRESS = "an address"
    BUCKET = "a bucket"
    COMMAND = "a command"
    COMMAND_ENVIRONMENT = "what a command loads"
    DATA_LOSS = "what may lose its data"
    FILE = "a file"
    JINJA = "a file or a secret in this template"
    LOOKUP = "what is looked up"
    REHEARSAL_REACH = "what a rehearsal may reach"
    ROLE = "a role"
    SECRET = "a secret"


def exposures(
    source: BlueprintSource,
    declared: Mapping[str, Input],
    fixed: Collection[str],
    templates: Mapping[str, Template],
    environment: str,
) -> Iterator[Problem]:
    """Reasons why callers must not be given this blueprint."""
    data = source.document.data
    settable = {name: one for name, one in declared.items() if name not in fixed}
    for keys, text in _texts(data, ()):
        if keys[0] in ("inputs", "description") or str(keys[0]).startswith("x-"):
            continue
        if keys[0] == "environments" and keys[1:2] != (environment,):
            continue
        # A rehearsal's parameter can do all that the step's own can.
        is_copys = keys[:2] == ("rehearsal", "parameters") and len(keys) > 3
        as_steps = ("steps", keys[2], "parameters", *keys[3:]) if is_copys else keys
        exposure = _exposure_at(as_steps, text, templates)
        used: set[str] = set()
        if has_expression(text):
            used = _inputs_in(text, declared)
            is_program = exposure is _Exposure.COMMAND and keys[-1] == 0
            if is_program and "steps" in text:
                used = set(declared)  # A stack's output may repeat any input.
        elif keys[-1] == "template" and text.lower().endswith(".j2"):
            exposure = _Exposure.JINJA
            used = _exposed_jinja_inputs(Path(source.file).parent / text, declared)
        for name in sorted(declared.keys() & used):
            if _feeds_no_echo(as_steps, templates):
                message = (
                    f"The input '{name}' feeds the NoEcho parameter {keys[3]}, "
                    "and Prefect stores inputs in clear."
                )
                yield source.problem(keys, message, "Use {secret: ssm:/path} in its place.")
            elif exposure and name in settable and not _is_confined(settable[name], keys, data):
                message = f"The input '{name}' lets callers choose {exposure.value}."
                yield source.problem(keys, message, _remedy(exposure, name))


def inputs_used_outside(
    source: BlueprintSource, declared: Collection[str], step_keys: Collection[str]
) -> set[str]:
    """The inputs that the blueprint uses, apart from in these keys of a step or of `defaults`."""
    used: set[str] = set()
    for keys, text in _texts(source.document.data, ()):
        match keys:
            case ("steps", _, key, *_) | ("defaults", key, *_) if key in step_keys:
                continue
            case ("inputs" | "description" | "rehearsal" | "waves", *_):
                continue
        if has_expression(text) and not str(keys[0]).startswith("x-"):
            used |= _inputs_in(text, declared)
        elif keys[-1] == "template" and text.lower().endswith(".j2"):
            used |= set(declared)  # It cannot be read without the inputs that it uses.
    return used


def _remedy(exposure: _Exposure, name: str) -> str:
    if exposure is _Exposure.COMMAND:
        return f"Give it 'choices', fix it with -i {name}=VALUE, or pass it in the command's 'env'."
    return f"Give it 'choices', or fix it with -i {name}=VALUE."


def smuggled_references(
    given: Mapping[str, object], declared: Mapping[str, Input]
) -> Iterator[Problem]:
    """Refuse values that hold a dynamic reference, which CloudFormation would resolve."""
    for name, value in given.items():
        items = value if isinstance(value, list) else [value]
        if not declared[name].choices and any(_REFERENCE_PIECE.search(str(one)) for one in items):
            message = f"The input '{name}' holds a dynamic reference, or a piece of one."
            yield Problem("", None, message, "Send a value without '{{' and 'resolve:'.")


def _exposure_at(keys: Keys, text: str, templates: Mapping[str, Template]) -> _Exposure | None:
    """What whoever sets this value gets to choose, if that is more than a value."""
    match keys:
        case ("steps", _, "template") | ("steps", _, "bootstrap", _, "boot" | "configure"):
            return _Exposure.FILE
        case ("state",) | ("steps", _, "template_bucket") | ("defaults", "template_bucket"):
            return _Exposure.BUCKET
        case ("steps", _, "role_arn" | "service_role") | (_, "role_arn" | "service_role"):
            return _Exposure.ROLE
        case ("environments", _, "role_arn"):
            return _Exposure.ROLE
        case ("environments", _, "account"):
            return _Exposure.ACCOUNT
        case ("steps", _, "allow_data_loss" | "protect", *_) | ("defaults", "protect"):
            return _Exposure.DATA_LOSS
        case ("rehearsal", "allow", *_):
            return _Exposure.REHEARSAL_REACH
        case ("steps", _, "parameters", _, "secret") | ("steps", _, "bootstrap", *_, "secret"):
            return _Exposure.SECRET
        case ("steps", _, "run", _, "env", _, "secret") | ("notify", _, "url", "secret"):
            return _Exposure.SECRET
        case ("steps", _, "parameters", _, "file") | ("steps", _, "run", _, "env", _, "file"):
            return _Exposure.FILE
        case ("steps", _, "parameters", _, "ssm" | "output" | "latest_snapshot", *_):
            return _Exposure.LOOKUP
        case ("steps", _, "run", _, "env", _, "ssm" | "output" | "latest_snapshot", *_):
            return _Exposure.LOOKUP
        case ("steps", _, "run", _, "undo", int()):
            return _Exposure.COMMAND
        case (_, *_, int(), "command", int()) | (_, *_, "command", "run", int()):
            return _Exposure.COMMAND
        case ("steps" | "waves", *_, "env", str(variable)) if _LOADER_VARIABLE.fullmatch(variable):
            return _Exposure.COMMAND_ENVIRONMENT
        case (_, *_, int(), "http") | (_, *_, int(), "http", "url"):
            return _Exposure.ADDRESS
        case ("steps", str(step), "parameters", str(name), *_) if step in templates:
            if exposure := _exposed_parameters(templates[step].data).get(name):
                return exposure
    return _Exposure.SECRET if has_dynamic_reference(text) else None


def _is_confined(declared: Input, keys: Keys, data: Any) -> bool:
    """Whether the input's declaration limits it enough for the place where it is used.

    `choices` always do. A pattern limits how a name is spelt and not what it names, so it is
    enough only in a gate's URL and in the arguments of the author's own script.
    """
    if declared.choices or declared.type == "boolean":
        return True
    limited = declared.pattern is not None or declared.type in ("integer", "number")
    if {"command", "undo"} & {*keys[2:]} and isinstance(position := keys[-1], int) and position > 0:
        # Programs such as `sh -c` and `env` run their argument, however plain it is. A relative
        # path is taken for the author's own script, which is trusted with its arguments.
        program = str(_at(data, keys[:-1])[0])
        is_own_script = "/" in program and not program.startswith("/")
        return limited and is_own_script
    if not limited or "http" not in keys[-2:]:
        return False
    return keys[2] in ("before", "ready", "rollout")


def _feeds_no_echo(keys: Keys, templates: Mapping[str, Template]) -> bool:
    match keys:
        case ("steps", str(step), "parameters", name, *rest) if rest != ["secret"]:
            return step in templates and name in templates[step].no_echo_parameters
    return False


def _inputs_in(text: str, declared: Collection[str]) -> set[str]:
    """The inputs that a text uses. A use such as `inputs.get(…)` counts as using all of them."""
    names = {dotted or quoted for dotted, quoted in _INPUT.findall(text)}
    return names if names <= set(declared) else set(declared)


def _exposed_parameters(node: Any) -> dict[str, _Exposure]:
    """The template's parameters that go into a dynamic reference or a nested template's URL."""
    found: dict[str, _Exposure] = {}
    if isinstance(node, list):
        for part in node:
            found |= _exposed_parameters(part)
    if not isinstance(node, dict):
        return found
    for key, part in node.items():
        if key == "TemplateURL":
            found |= dict.fromkeys(_names_in(part), _Exposure.FILE)
        elif key == "Fn::Join" and _ends_inside_reference(part):
            found |= dict.fromkeys(_names_in(part), _Exposure.SECRET)
        elif key == "Fn::Sub" and part:
            text, variables = (part[0], part[-1]) if isinstance(part, list) else (part, {})
            for reference in re.findall(r"\{\{resolve:(?:\$\{[^}]*\}|[^}])*", str(text)):
                for name in _names_in(reference):
                    value = variables.get(name) if isinstance(variables, dict) else None
                    found |= dict.fromkeys(_names_in(value) if value else [name], _Exposure.SECRET)
        found |= _exposed_parameters(part)
    return found


def _ends_inside_reference(pieces: Any) -> bool:
    return any(re.search(r"\{\{resolve:[^}]*$", text) for _, text in _texts(pieces, ()))


def _names_in(node: Any) -> set[str]:
    names: set[str] = set()
    for keys, text in _texts(node, ()):
        if keys[-1:] == ("Ref",):
            names.add(text)
        else:
            names.update(re.findall(r"\$\{(\w+)\}", text))
    return names


def _exposed_jinja_inputs(template: Path, declared: Collection[str]) -> set[str]:
    """The inputs that may decide what a `.j2` template includes, or which secret it names."""
    whole = _jinja_source(template)
    deciding = [one for one in _JINJA_FILE.findall(whole) if not _JINJA_LITERAL.match(one)]
    deciding += _JINJA_IN_REFERENCE.findall(whole)
    anywhere = _inputs_in(whole, declared)
    # An expression without inputs may use a variable that was set from any of them.
    return {name for text in deciding for name in _inputs_in(text, declared) or anywhere}


def _jinja_source(template: Path) -> str:
    """The text of a `.j2` template, and of those that it includes by a fixed name."""
    texts: dict[str, str] = {}
    waiting = [template.name]
    while waiting:
        if (name := waiting.pop()) not in texts:
            texts[name] = ""
            with suppress(InputError):  # The loader reports a file that cannot be read.
                texts[name] = read_text(template.parent / name)
            literals = map(_JINJA_LITERAL.match, _JINJA_FILE.findall(texts[name]))
            waiting += [literal[2] for literal in literals if literal]
    return "\n".join(texts.values())


def rendered_paths(templates: Iterable[Template]) -> Iterator[Problem]:
    """Refuse a local path that a `.j2` template does not spell out, since it would be uploaded.

    The rendered text is judged, because an input can reach a path through any Jinja variable.
    """
    for template in (one for one in templates if one.file.lower().endswith(".j2")):
        paths = [one for one in locations(template) if one.is_local]
        source = _jinja_source(Path(template.file)) if paths else ""
        for one in paths:
            key, path = one.keys[-1], re.escape(one.written)
            if not re.search(
                rf"""\b{key}['"]?\s*:\s*['"]?{path}['"]?\s*($|[,}}#])""", source, re.M
            ):
                message = f"{key} is a local path that callers could choose."
                yield Problem(template.file, None, message, "Write the path out in the template.")


def _texts(node: Any, keys: Keys) -> Iterator[tuple[Keys, str]]:
    if isinstance(node, str):
        yield keys, node
    elif isinstance(node, dict):
        for key, part in node.items():
            yield from _texts(part, (*keys, key))
    elif isinstance(node, list):
        for index, part in enumerate(node):
            yield from _texts(part, (*keys, index))


def _at(node: Any, keys: Keys) -> Any:
    for key in keys:
        node = node[key]
    return node
