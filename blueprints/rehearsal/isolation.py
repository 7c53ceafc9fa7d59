"""What in a copy would collide with the original, or visibly reach outside the copy. Pure."""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from phasegate.blueprints.cfn.data import DYNAMIC_REFERENCE
from phasegate.blueprints.cfn.place import Place
from phasegate.blueprints.cfn.template import Template
from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.blueprints.language.model import Step
from phasegate.blueprints.language.step_view import step_values
from phasegate.blueprints.language.values import Late, Secret
from phasegate.blueprints.rehearsal.copied_stack import OWN, CopiedStack, CopyPlaces
from phasegate.blueprints.rehearsal.resource_names import (
    Scope,
    attaching_properties,
    service_of,
    target_service,
)

_RESOLVED_SECRET = re.compile(r"\{\{resolve:((?:secretsmanager|ssm-secure):[^}]*)\}\}")


@dataclass(frozen=True)
class Breach:
    step: str
    # The entry of `rehearsal.allow` that accepts it.
    key: str
    finding: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.finding} {self.remedy}, or add '{self.key}' to rehearsal.allow."


class Isolation:
    def __init__(self, copy: Blueprint, copy_id: str, places: Mapping[str, CopyPlaces]) -> None:
        self._copy, self._id = copy, copy_id
        self._stacks = [
            stack
            for name, step in copy.steps.items()
            if name in copy.templates
            for stack in CopiedStack(
                name, step, places[name], copy.package(name), step_values(step)
            ).family()
        ]
        self._own_names = {
            (service_of(str(stack.resources[key].get("Type"))), name)
            for stack in self._stacks
            for key, name, _, _ in stack.names()
        }

    def fixed_exports(self) -> dict[str, set[str]]:
        """For each step, the export names that are not unique to the copy, and so may be taken."""
        found: dict[str, set[str]] = {}
        for stack in self._stacks:
            for _, name, _ in stack.exports():
                if not self._is_unique(name):
                    found.setdefault(stack.name, set()).add(name)
        return found

    def breaches(self, taken: Mapping[str, Collection[str]], *, crowded: bool) -> list[Breach]:
        """The breaches that `rehearsal.allow` does not accept.

        `taken` has, for each step, the export names in its region. `crowded` says whether another
        copy is running.
        """
        found: list[Breach] = []
        for stack in self._stacks:
            found += self._collisions(stack, taken.get(stack.name, ()), crowded)
            found += self._attachments(stack)
            found += self._template_reads(stack)
            found += self._outputs_read(stack)
        for name, step in self._copy.steps.items():
            found += _step_reaches(name, step)
            looked_up = (one.lookup.output for one in self._copy.looked_up.get(name, ()))
            found += [_outside_output(name, one.stack) for one in looked_up if one]
        allowed = self._copy.rehearsal.allow if self._copy.rehearsal else []
        return [one for one in dict.fromkeys(found) if one.key not in allowed]

    def _is_unique(self, name: str) -> bool:
        return self._id in name or OWN in name

    def _collisions(
        self, stack: CopiedStack, taken: Collection[str], crowded: bool
    ) -> Iterator[Breach]:
        def rival(name: str, scope: Scope, written: Any) -> str:
            """Whose name this one would collide with, or an empty string."""
            if self._is_unique(name):
                return ""
            if _clashes(name, scope, stack.places) and not self._is_set_apart(stack, name, written):
                return "the original's"
            return "that of a rehearsal that is still running" if crowded else ""

        remedy = "Build it from ${AWS::StackName}"
        for key, name, scope, written in stack.names():
            if whose := rival(name, scope, written):
                finding = f"{stack.path_of(key)} has the fixed name '{name}', which would collide"
                finding += f" with {whose}."
                yield Breach(stack.name, f"{stack.name}.{stack.path_of(key)}", finding, remedy)
        for key, name, written in stack.exports():
            whose = "one that exists" if name in taken else rival(name, "region", written)
            if whose:
                finding = f"The export '{name}' would collide with {whose}."
                yield Breach(stack.name, f"{stack.name}.{stack.path_of(key)}", finding, remedy)

    def _is_set_apart(self, stack: CopiedStack, name: str, written: Any) -> bool:
        """Whether the name is built from an input that only rehearsals have, such as env: drill."""
        blueprint = self._copy
        rendered = (stack.step.template or "").lower().endswith(".j2")
        inputs = blueprint.rehearsal.inputs if blueprint.rehearsal else {}
        for key, value in inputs.items():
            if not isinstance(value, str) or not value or not _has_word(name, value):
                continue
            if (
                value != blueprint.inputs.get(key)
                or value == blueprint.declared_inputs[key].default
            ):
                continue
            if _is_an_environments_value(blueprint, key, value):
                continue
            is_passed = any(value in str(one) for one in stack.step.parameters.values())
            is_literal = _has_word(json.dumps(written), value)
            if rendered or (is_passed and not is_literal):
                return True
        return False

    def _is_inside(self, target: str, service: str) -> bool:
        # Only names in the same service count: a queue `shop` in the copy says nothing about a
        # bucket or a role called `shop`.
        names = (name for owner, name in self._own_names if owner == service)
        own = any(re.search(rf"(^|[:/]){re.escape(name)}($|:)", target) for name in names)
        return self._is_unique(target) or (own and not target.startswith(DYNAMIC_REFERENCE))

    def _attachments(self, stack: CopiedStack) -> Iterator[Breach]:
        for key, resource in stack.resources.items():
            kind = str(resource.get("Type"))
            for path in attaching_properties(kind):
                for target in stack.texts(resource.get("Properties"), path):
                    inside = self._is_inside(target, target_service(kind, target))
                    if not (inside and _is_in(target, stack.places.copy)):
                        actor = f"{stack.path_of(key)} ({kind})"
                        finding = f"{actor} acts on '{target}', which is outside the copy."
                        remedy = "Point it at the copy or leave it out with a condition"
                        yield Breach(
                            stack.name, f"{stack.name}.{stack.path_of(key)}", finding, remedy
                        )

    def _template_reads(self, stack: CopiedStack) -> Iterator[Breach]:
        outputs = [one for one in stack.template.outputs.values() if stack.applies(one)]
        # Working everything out also fills `stack.imports`.
        texts = list(stack.all_texts([*stack.resources.values(), *outputs]))
        for secret in (found for text in texts for found in _RESOLVED_SECRET.findall(text)):
            if not self._is_inside(secret, secret.partition(":")[0].removesuffix("-secure")):
                yield _secret(stack.name, secret)
        exported = {
            name
            for other in self._stacks
            if other.places.copy == stack.places.copy
            for _, name, _ in other.exports()
        }
        for name in sorted(stack.imports - exported):
            if not self._is_unique(name):
                finding = f"It imports '{name}', which no stack of the copy exports."
                yield Breach(stack.name, name, finding, "Pass the value from a step's outputs")

    def _outputs_read(self, stack: CopiedStack) -> Iterator[Breach]:
        here = stack.places.copy
        copies = {
            (one.places.copy.account, one.places.copy.region, one.step.stack)
            for one in self._stacks
        }
        for one in stack.outputs_read():
            there = one.account or here.account, one.region or here.region, one.stack
            if there not in copies and OWN not in one.stack:
                yield _outside_output(stack.name, one.stack)


def _outside_output(step: str, stack: str) -> Breach:
    finding = f"It reads an output of the stack {stack}, which is not in the copy."
    remedy = "Pass the stack's name as a parameter, or the value from a step's outputs"
    return Breach(step, stack, finding, remedy)


def _is_an_environments_value(blueprint: Blueprint, key: str, value: str) -> bool:
    """Whether a real environment may use it: as its own name, or as its value of the input."""
    return value in blueprint.environments or any(
        value == blueprint.source.mapping("environments", name, "inputs").get(key)
        for name in blueprint.environments
    )


def _has_word(text: str, word: str) -> bool:
    return re.search(rf"(?<![A-Za-z0-9]){re.escape(word)}(?![A-Za-z0-9])", text) is not None


def _is_in(target: str, place: Place) -> bool:
    """False for an ARN or a queue's URL that names another region or account."""
    found = re.match(
        r"arn:[\w-]+:[\w-]+:([\w-]*):(\d*):|https://sqs\.([\w-]+)\.[^/]+/(\d+)/", target
    )
    named = [part for part in found.groups() if part] if found else []
    return all(part in (place.region, place.account) for part in named)


def _clashes(name: str, scope: Scope, places: CopyPlaces) -> bool:
    """Whether a fixed name must be unique in a scope that holds both the copy and the original."""
    copy, original = places.copy, places.original
    is_regional = scope == "region" or str(copy.region) in name
    is_per_account = scope != "world" or str(copy.account) in name
    other_region = is_regional and copy.region != original.region
    other_account = is_per_account and copy.account != original.account
    return not (other_region or other_account)


def _secret(step: str, reference: str) -> Breach:
    finding = f"It reads the secret {reference}, which may open the original's data to the copy."
    return Breach(step, reference, finding, "Give the rehearsal a secret of its own and allow that")


def _step_reaches(name: str, step: Step) -> Iterator[Breach]:
    environments = [value for one in step.bootstrap.values() for value in one.env.values()]
    environments += [secret for action in step.run for secret in action.secrets]
    for action in step.run:
        program = str(action.command[0])
        finding = f"It runs the action {program}, which could act on anything."
        yield Breach(name, program, finding, "Leave the step out with `when`")
    for value in (*step.parameters.values(), *environments):
        if isinstance(value, Secret):
            yield _secret(name, value.secret)
    for entry in step.ready:
        if entry.command:
            program = str(entry.command.run[0])
            finding = f"It runs the command {program}, which could act on anything."
            yield Breach(name, program, finding, "Remove the gate")


def looks_outside(blueprint: Blueprint, name: str) -> Iterator[str]:
    """Warnings about gates that look at something fixed, which may be the original's."""
    template = blueprint.templates.get(name)
    for entry in blueprint.steps[name].ready:
        watched = [one for one, _ in entry.gate.named_resources()]
        if entry.http:
            watched.append(entry.http.url)
        if entry.resource and entry.resource.stack:
            watched.append(entry.resource.stack)
        for one in watched:
            if not isinstance(one, Late) and not _may_be_logical_id(one, template):
                yield f"A gate looks at {one}, which may not be part of the copy."


def _may_be_logical_id(name: str, template: Template | None) -> bool:
    if template is None:
        return False
    return name in template.resources or (template.has_macros and name.isalnum())
