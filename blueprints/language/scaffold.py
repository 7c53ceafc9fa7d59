"""Writes a blueprint around existing templates."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from phasegate.blueprints.cfn.capabilities import needed_capability
from phasegate.blueprints.cfn.cross_stack import import_names, stack_outputs
from phasegate.blueprints.cfn.data import dig
from phasegate.blueprints.cfn.place import Place
from phasegate.blueprints.cfn.template import Template
from phasegate.blueprints.cfn.types import GROUP, LISTENER
from phasegate.blueprints.cfn.view import TemplateView
from phasegate.blueprints.digraph import reachable
from phasegate.blueprints.language.expressions import as_text
from phasegate.blueprints.packaging.reader import PackageReader

_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
# Stands for a stack's name while imports are compared with exports.
_PARENT = "<parent>"
_BALANCERS = {
    "TargetGroupARNs": ("target_health", "group"),
    "LoadBalancerNames": ("instance_health", "load_balancer"),
}


class Scaffold:
    """`text` is the blueprint. `inputs` and `secrets` are what its user has to supply."""

    def __init__(self, name: str, templates: Mapping[Path, Template], folder: Path) -> None:
        self.inputs: dict[str, dict[str, str]] = {}
        self.secrets: list[str] = []
        self._templates: dict[str, Template] = {}
        files = {}
        for file, template in templates.items():
            stem = file.name.partition(".")[0] if file.stem.endswith((".cfn", ".template")) else ""
            step = _unused(slug(stem or file.stem, "stack"), self._templates)
            self._templates[step] = template
            files[step] = Path(os.path.relpath(file.resolve(), folder.resolve())).as_posix()
        self._needs: dict[str, set[str]] = {step: set() for step in files}
        steps = [line for step, file in files.items() for line in self._step(step, file)]
        lines = ["version: 1", f"name: {_quoted(name)}", ""]
        if self.inputs:
            lines.append("inputs:")
            for input_name, keys in self.inputs.items():
                lines.append(f"  {_quoted(input_name)}:" + ("" if keys else " {}"))
                lines += [f"    {key}: {value}" for key, value in keys.items()]
            lines.append("")
        self.text = "\n".join([*lines, "steps:", *steps])

    def _step(self, step: str, file: str) -> Iterator[str]:
        template = self._templates[step]
        yield f"  {_quoted(step)}:"
        yield f"    template: {_quoted(file)}"
        family = PackageReader().read(template).family
        needed = {name for one in family for name in _capabilities(one.template)}
        needed -= {"CAPABILITY_IAM"} if "CAPABILITY_NAMED_IAM" in needed else set()
        if capabilities := sorted(needed, key=lambda name: "IAM" not in name):
            yield f"    capabilities: [{', '.join(capabilities)}]"
        if any(one.has_hosted_stacks for one in family):
            yield "    # If its nested stacks hold IAM resources, it needs CAPABILITY_NAMED_IAM."
        parameters = [
            f"      {_quoted(key)}: {value}"
            for key, declaration in template.parameters.items()
            if isinstance(declaration, dict) and key.isalnum()
            if (value := self._value(step, key, declaration))
        ]
        if parameters:
            yield "    parameters:"
            yield from parameters
        gates = [f"      - {gate}" for gate in dict.fromkeys(_health_gates(template))]
        if gates:
            yield "    ready:"
            yield from gates
        yield ""

    def _value(self, step: str, key: str, declaration: Mapping[str, Any]) -> str | None:
        is_no_echo = key in self._templates[step].no_echo_parameters
        if not is_no_echo and (reference := self._from_another_step(step, key)):
            return f"${{{{ {reference} }}}}"
        if "Default" in declaration:
            return None
        if is_no_echo:
            variable = _WORD_BREAK.sub("_", key).upper()
            if variable not in self.secrets:
                self.secrets.append(variable)
            return f'{{secret: "env:{variable}"}}'
        return f"${{{{ inputs.{self._input(key, declaration)} }}}}"

    def _from_another_step(self, step: str, key: str) -> str | None:
        """A reference to the stack that the parameter names, or to an output named like it.

        There is none if several steps would fit, or if using it would make a cycle.
        """
        offers = [(other, "stack") for other in self._parents(step, key)] or [
            (other, f"outputs.{name}")
            for other, template in self._templates.items()
            for name in template.outputs
            if other != step and name.lower() == key.lower() and _is_own_output(template, name)
        ]
        if len(offers) != 1:
            return None
        [(other, value)] = offers
        if step in reachable(self._needs, [other]):
            return None
        self._needs[step].add(other)
        return f"steps.{other}.{value}"

    def _parents(self, step: str, key: str) -> Iterator[str]:
        """The steps that give all that a template reads from the stack that `key` names."""
        view = TemplateView(self._templates[step], {key: _PARENT})
        names = (view.value(use.node) for use in import_names(view))
        imports = {name for name in names if isinstance(name, str) and _PARENT in name}
        outputs = {one.output for one in stack_outputs(view) if one.stack == _PARENT}
        for other, template in self._templates.items() if imports or outputs else ():
            parent = TemplateView(template, place=Place(stack=_PARENT))
            # Even under a condition that is false by default, since the user may set it.
            exports = [
                parent.value(dig(one, "Export", "Name")) for one in template.outputs.values()
            ]
            if (
                other != step
                and all(one in exports for one in imports)
                and outputs <= {*template.outputs}
            ):
                yield other

    def _input(self, key: str, declaration: Mapping[str, Any]) -> str:
        """Declares an input for a parameter, and gives its name.

        It is named like the parameter, so that a parameter file for the AWS CLI works unchanged.
        """
        keys = {}
        kind = str(declaration.get("Type"))
        if description := " ".join(str(declaration.get("Description") or "").split()):
            keys["description"] = _quoted(description)
        if kind == "CommaDelimitedList" or kind.startswith("List<"):
            keys["type"] = "list"
        allowed = declaration.get("AllowedValues")
        if isinstance(allowed, list) and all(isinstance(one, str | int) for one in allowed):
            keys["choices"] = f"[{', '.join(_quoted(as_text(one)) for one in allowed)}]"
        shared = self.inputs.get(key, keys)
        agrees = all(shared.get(part) == keys.get(part) for part in ("type", "choices"))
        name = key if agrees else _unused(key, self.inputs)
        self.inputs.setdefault(name, keys)
        return name


def slug(text: str, fallback: str) -> str:
    """A name that suits a blueprint, a step and a stack."""
    words = re.findall(r"[a-z0-9]+", _WORD_BREAK.sub("-", text).lower())
    if not words or words[0][0].isdigit():
        words.insert(0, fallback)
    return "-".join(words)[:56].rstrip("-")


def _unused(name: str, taken: Mapping[str, object]) -> str:
    numbered = (f"{name}-{number}" for number in range(2, len(taken) + 3))
    return name if name not in taken else next(one for one in numbered if one not in taken)


def _quoted(text: str) -> str:
    is_plain = re.fullmatch(r"[A-Za-z][\w./-]*", text, re.ASCII)
    is_word = text.lower() in ("null", "true", "false", "yes", "no", "on", "off", "y", "n")
    return (
        text if is_plain and not is_word else json.dumps(text, ensure_ascii=not text.isprintable())
    )


def _is_own_output(template: Template, name: str) -> bool:
    """Whether an output always exists, and is more than one of the template's own parameters."""
    match template.outputs[name]:
        case {"Condition": _}:
            return False
        case {"Value": {"Ref": str(target)}}:
            return target not in template.parameters
    return True


def _capabilities(template: Template) -> list[str]:
    found: list[str] = [needed[0]] if (needed := needed_capability(template)) else []
    # The serverless transform adds a role for each function.
    if not found and any(name.startswith("AWS::Serverless") for name in template.transforms):
        found.append("CAPABILITY_IAM")
    return [*found, "CAPABILITY_AUTO_EXPAND"] if template.has_macros else found


def _health_gates(template: Template) -> Iterator[str]:
    """A health gate for each load balancer or target group that always has instances."""
    always = {name: one for name, one in template.resources.items() if "Condition" not in one}
    # A target group's health checks start only once a listener uses it.
    routed = {
        target
        for name, one in always.items()
        if one["Type"].startswith(LISTENER)
        for target in template.dependencies(name)
    }
    for resource in always.values():
        match resource:
            case {"Properties": dict(group)} if resource["Type"] == GROUP:
                if str(group.get("DesiredCapacity", group.get("MinSize"))) == "0":
                    continue
                for key, (kind, field) in _BALANCERS.items():
                    for name in _referred(group.get(key)):
                        if name in always and (name in routed or kind == "instance_health"):
                            yield f"{kind}: {{{field}: {_quoted(name)}}}"


def _referred(items: object) -> Iterator[str]:
    for item in items if isinstance(items, list) else ():
        match item:
            case {"Ref": str(name)} | {"Fn::GetAtt": [str(name), "TargetGroupArn"]}:
                yield name
