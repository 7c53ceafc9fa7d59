"""What a caller could reach through a blueprint's inputs, beside the values that they set."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from phasegate.blueprints.cfn.template import Template
from phasegate.blueprints.language.expressions import has_expression
from phasegate.blueprints.language.model import Input
from phasegate.blueprints.language.source import Keys, Source
from phasegate.blueprints.problems import InputError, Problem
from phasegate.blueprints.syntax.files import read_text
from phasegate.tasks.stacks.desired import no_echo

_INPUT = re.compile(r"""(?<![\w.])inputs\b(?:\.([\w-]+)|\[\s*['"]([^'"]+)['"]\s*\])?""")
# `{{resolve:`, or a piece of it that a neighbouring value could complete.
_REFERENCE_PIECE = re.compile(r"\{\s*(\{|$)|resolve:", re.IGNORECASE)
_LOADER_VARIABLE = re.compile(
    r"PATH|BASH_ENV|NODE_OPTIONS|RUBYOPT|PERL5(OPT|LIB)|PYTHON(PATH|HOME)|(LD_|DYLD_|GIT_SSH)\w*"
    r"|AWS_(PROFILE|ROLE_ARN|ENDPOINT_URL\w*|\w+_FILE)"
)
_JINJA_FILE = re.compile(r"\{%[-+]?\s*(?:include|import|from|extends)\s+(.*?)%\}", re.DOTALL)
_JINJA_LITERAL = re.compile(
    r"""(['"])([^'"]+)\1\s*(-?$|(as|import|ignore|with|without)\b)""", re.DOTALL
)
_JINJA_IN_REFERENCE = re.compile(r"(?:\{\{resolve:(?:(?!\}\}).)*?|TemplateURL.*?)(\{[{%].*)")
_IN_JINJA = "a file or a secret in this template"
_CHOICES = "Give it 'choices', or fix it with -i {name}=VALUE."
_REMEDIES = {
    "a command": "Give it 'choices', fix it with -i {name}=VALUE, or pass it in the gate's 'env'."
}


def exposures(
    source: Source,
    declared: Mapping[str, Input],
    fixed: Collection[str],
    templates: Mapping[str, Template],
) -> Iterator[Problem]:
    """Reasons why callers must not be given this blueprint."""
    data = source.document.data
    settable = {name: one for name, one in declared.items() if name not in fixed}
    for keys, text in _texts(data, ()):
        if keys[0] in ("inputs", "description") or str(keys[0]).startswith("x-"):
            continue
        used = _inputs_in(text, declared) if has_expression(text) else set()
        what = _decided_by(keys, text, templates)
        if what == "a command" and keys[-1] == 0 and has_expression(text) and "steps" in text:
            used = set(declared)  # a stack's output may repeat any of them
        if keys[-1] == "template" and text.lower().endswith(".j2") and not has_expression(text):
            used, what = _steering_jinja(Path(source.file).parent / text, declared), _IN_JINJA
        for name in sorted(declared.keys() & used):
            if _feeds_no_echo(keys, templates):
                message = (
                    f"The input '{name}' feeds the NoEcho parameter {keys[3]}, "
                    "and Prefect stores inputs in clear."
                )
                yield source.problem(keys, message, "Use {secret: ssm:/path} in its place.")
            elif what and name in settable and not _is_confined(settable[name], keys, data):
                remedy = _REMEDIES.get(what, _CHOICES).format(name=name)
                yield source.problem(
                    keys, f"The input '{name}' lets callers choose {what}.", remedy
                )


def smuggled_references(
    given: Mapping[str, object], declared: Mapping[str, Input]
) -> Iterator[Problem]:
    """CloudFormation would replace a dynamic reference with the secret that it names."""
    for name, value in given.items():
        items = value if isinstance(value, list) else [value]
        if not declared[name].choices and any(_REFERENCE_PIECE.search(str(one)) for one in items):
            message = f"The input '{name}' holds a dynamic reference, or a piece of one."
            yield Problem("", None, message, "Send a value without '{{' and 'resolve:'.")


def _decided_by(keys: Keys, text: str, templates: Mapping[str, Template]) -> str | None:
    """What whoever sets this value gets to choose, if that is more than a value."""
    match keys:
        case ("steps", _, "template") | ("steps", _, "bootstrap", _, "boot" | "configure"):
            return "a file"
        case ("state",) | ("steps", _, "template_bucket") | ("defaults", "template_bucket"):
            return "a bucket"
        case ("steps", _, "role_arn" | "service_role") | (_, "role_arn" | "service_role"):
            return "a role"
        case ("steps", _, "allow_data_loss" | "protect", *_) | ("defaults", "protect"):
            return "what may lose its data"
        case ("rehearsal", "allow", *_):
            return "what a rehearsal may reach"
        case ("steps", _, "parameters", _, "secret") | ("steps", _, "bootstrap", *_, "secret"):
            return "a secret"
        case ("steps", *_, int(), "command", int()) | ("steps", *_, "command", "run", int()):
            return "a command"
        case ("steps", *_, "env", str(variable)) if _LOADER_VARIABLE.fullmatch(variable):
            return "what a command loads"
        case ("steps", *_, int(), "http") | ("steps", *_, int(), "http", "url"):
            return "an address"
        case ("steps", str(step), "parameters", str(name), *_) if step in templates:
            if what := _steering_parameters(templates[step].data).get(name):
                return what
    return "a secret" if "{{resolve:" in text else None


def _is_confined(declared: Input, keys: Keys, data: Any) -> bool:
    """A pattern says how a name is spelt, not what it names, so it is seldom enough."""
    if declared.choices or declared.type == "boolean":
        return True
    limited = declared.pattern is not None or declared.type in ("integer", "number")
    if "command" in keys[2:] and isinstance(position := keys[-1], int) and position > 0:
        # `sh -c` or `env` would run a mere word. What the author's own script does is theirs.
        program = str(_at(data, keys[:-1])[0])
        return limited and "/" in program and not program.startswith("/")
    return limited and ("http" in keys[-2:] and keys[2] in ("ready", "rollout"))


def _feeds_no_echo(keys: Keys, templates: Mapping[str, Template]) -> bool:
    match keys:
        case ("steps", str(step), "parameters", name, *rest) if rest != ["secret"]:
            return step in templates and name in no_echo(templates[step])
    return False


def _inputs_in(text: str, declared: Collection[str]) -> set[str]:
    """Any use of `inputs` that names none of them, such as `inputs.get(…)`, counts as all."""
    names = {dotted or quoted for dotted, quoted in _INPUT.findall(text)}
    return names if names <= set(declared) else set(declared)


def _steering_parameters(node: Any) -> dict[str, str]:
    """The template's parameters that go into a dynamic reference or a nested template's URL."""
    found: dict[str, str] = {}
    if isinstance(node, list):
        for part in node:
            found |= _steering_parameters(part)
    for key, part in node.items() if isinstance(node, dict) else ():
        if key == "TemplateURL":
            found |= dict.fromkeys(_names_in(part), "a file")
        elif key == "Fn::Join" and _ends_inside_reference(part):
            found |= dict.fromkeys(_names_in(part), "a secret")
        elif key == "Fn::Sub" and part:
            text, variables = (part[0], part[-1]) if isinstance(part, list) else (part, {})
            for reference in re.findall(r"\{\{resolve:(?:\$\{[^}]*\}|[^}])*", str(text)):
                for name in _names_in(reference):
                    value = variables.get(name) if isinstance(variables, dict) else None
                    found |= dict.fromkeys(_names_in(value) if value else [name], "a secret")
        found |= _steering_parameters(part)
    return found


def _ends_inside_reference(pieces: Any) -> bool:
    return any(re.search(r"\{\{resolve:[^}]*$", text) for _, text in _texts(pieces, ()))


def _names_in(node: Any) -> set[str]:
    names: set[str] = set()
    for keys, text in _texts(node, ()):
        names.update([text] if keys[-1:] == ("Ref",) else re.findall(r"\$\{(\w+)\}", text))
    return names


def _steering_jinja(template: Path, declared: Collection[str]) -> set[str]:
    """The inputs that may decide what a `.j2` template includes, or which secret it names."""
    texts: dict[str, str] = {}
    waiting, deciding = [template.name], []
    while waiting:
        if (name := waiting.pop()) not in texts:
            texts[name] = ""
            with suppress(InputError):  # loading reports it
                texts[name] = read_text(template.parent / name)
            for target in _JINJA_FILE.findall(texts[name]):
                if literal := _JINJA_LITERAL.match(target):
                    waiting.append(literal[2])
                else:
                    deciding.append(target)
            deciding += _JINJA_IN_REFERENCE.findall(texts[name])
    anywhere = _inputs_in("\n".join(texts.values()), declared)
    # An expression without inputs may use a variable that was set from any of them.
    return {name for text in deciding for name in _inputs_in(text, declared) or anywhere}


def _texts(node: Any, keys: Keys) -> Iterator[tuple[Keys, str]]:
    if isinstance(node, str):
        yield keys, node
    elif isinstance(node, dict | list):
        for key, part in node.items() if isinstance(node, dict) else enumerate(node):
            yield from _texts(part, (*keys, key))


def _at(node: Any, keys: Keys) -> Any:
    for key in keys:
        node = node[key]
    return node
