"""Renders a `.j2` template."""

import re
import traceback
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from jinja2 import FunctionLoader, TemplateNotFound, TemplateSyntaxError
from jinja2.exceptions import SecurityError

from phasegate.blueprints.cfn.template import Template, parse_template
from phasegate.blueprints.language.expressions import NO_ENVIRONMENTS
from phasegate.blueprints.language.jinja import LONGEST_VALUE, BoundedJinja, budget, reason
from phasegate.blueprints.problems import InputError, Problem
from phasegate.blueprints.syntax.files import read_text

# Braces that belong to CloudFormation or the shell are hidden from Jinja as NULs while it renders.
_NOT_JINJA = {"{{resolve:": "\0\0resolve:", "${#": "$\0#", "${{{": "$\0{{", "${{": "{{"}
_BRACES = re.compile(
    r"\{%[-+]?\s*raw\s*-?%\}.*?(?:\{%[-+]?\s*endraw|\Z)|\{\{resolve:|\$\{#|\$\{\{(?!resolve:)\{?",
    re.DOTALL,
)
_YAML_SYNTAX = re.compile(r"""[\r\n\x85\u2028\u2029"'{}\[\]]|:\s|\s#|^[-?] |^[!&*#]""")
_NO_ENVIRONMENT = "'environment' is undefined, since the blueprint has no 'environments'."


class InputNeededError(Exception):
    """The template uses an input that has no value."""

    def __init__(self, name: str) -> None:
        self.name = name


class _Inputs(Mapping[str, Any]):
    """Raises for a declared input that has no value, which `| default` would otherwise hide."""

    def __init__(self, known: Mapping[str, Any], absent: Collection[str]) -> None:
        self._known, self._absent = known, absent

    def __getitem__(self, name: str) -> Any:
        if name in self._absent:
            raise InputNeededError(name)
        return self._known[name]

    def __iter__(self) -> Iterator[str]:
        return iter([*self._known, *self._absent])

    def __len__(self) -> int:
        return len(self._known) + len(self._absent)


def render_template(
    path: Path, known: Mapping[str, Any], absent: Collection[str], environment: str = ""
) -> Template:
    """The template that the file makes with these inputs."""
    inputs = _Inputs(known, absent) if absent else known
    template = parse_template(_render(path, inputs, environment, []), str(path))
    # Jinja pastes an input into the text, so a line end or a quote in it could add a resource. To
    # detect that, render again with a harmless word in its place, and compare the structures.
    for name, value in known.items():
        items = value if isinstance(value, list) else [value]
        if risky := [one for one in items if isinstance(one, str) and _YAML_SYNTAX.search(one)]:
            plain = parse_template(_render(path, inputs, environment, risky), str(path))
            if _outline(plain.data) != _outline(template.data):
                message = f"The value of the input '{name}' changes the template's structure."
                remedy = f"Write {{{{ inputs.{name} | tojson }}}}, which quotes it."
                raise InputError(Problem(str(path), None, message, remedy))
    return template


def _outline(node: object) -> object:
    if isinstance(node, dict):
        return tuple(_outline(part) for part in node.values())
    return [_outline(part) for part in node] if isinstance(node, list) else None


def _render(path: Path, inputs: Mapping[str, Any], environment: str, masked: list[str]) -> str:
    files: set[str] = set()

    def read(name: str) -> tuple[str, str, None]:
        file = path.parent / name
        if name != path.name and (Path(name).anchor or ".." in Path(name).parts):
            raise TemplateNotFound(name, f"'{name}' is outside the template's folder")
        files.add(str(file))
        text = _BRACES.sub(lambda match: _NOT_JINJA.get(match[0], match[0]), read_text(file))
        return text, str(file), None

    def printed(value: object) -> str:
        text = str(value).lower() if isinstance(value, bool) else str(value)
        for risky in masked:
            text = text.replace(risky, "x")
        return text

    jinja = BoundedJinja(loader=FunctionLoader(read), keep_trailing_newline=True, finalize=printed)
    missing = jinja.undefined(_NO_ENVIRONMENT)
    names = {"inputs": inputs, "environment": {"name": environment} if environment else missing}
    pieces, size = [], 0
    try:
        with budget():
            for piece in jinja.get_template(path.name).generate(names):
                pieces.append(piece)
                if (size := size + len(piece)) > LONGEST_VALUE:
                    raise SecurityError(f"it makes more than {LONGEST_VALUE:,} characters")
    except (InputError, InputNeededError):
        raise
    except Exception as error:  # A filter or a method may raise anything.
        frames = traceback.extract_tb(error.__traceback__)
        places = [(frame.filename, frame.lineno) for frame in frames if frame.filename in files]
        file, line = places[-1] if places else (str(path), None)
        remedy = f"A template sees only `inputs`{' and `environment.name`' if environment else ''}."
        if reason(error) == _NO_ENVIRONMENT:
            remedy = NO_ENVIRONMENTS
        elif isinstance(error, TemplateSyntaxError):
            remedy = "Put text that is not Jinja between {% raw %} and {% endraw %}."
        elif isinstance(error, SecurityError):
            remedy = "Make it smaller or simpler."
        raise InputError(Problem(file, line, f"Jinja failed: {reason(error)}", remedy)) from None
    return "".join(pieces).replace("\0", "{")
