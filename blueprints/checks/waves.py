"""Checks on `waves`."""

from collections.abc import Iterator

from phasegate.blueprints.checks.step import gate_problems
from phasegate.blueprints.gates.base import Gate
from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.blueprints.problems import Problem, suggest
from phasegate.blueprints.syntax.documents import Keys


def environments(blueprint: Blueprint) -> Iterator[Problem]:
    seen: set[str] = set()
    for number, wave in enumerate(blueprint.waves):
        for index, name in enumerate(wave.environments):
            if name in seen:
                message, remedy = f"The environment '{name}' is named twice.", "Keep one."
            elif name not in blueprint.environments:
                message, remedy = f"There is no environment '{name}'.", "Add 'environments'."
                remedy = suggest(name, blueprint.environments) if blueprint.environments else remedy
            else:
                seen.add(name)
                continue
            keys = "waves", number, "environments", index
            yield blueprint.problem(*keys, message=message, remedy=remedy)


def gate_resources(blueprint: Blueprint) -> Iterator[Problem]:
    """Only the chosen environment's wave has its gates."""
    for number, wave in enumerate(blueprint.waves):
        for section, entries in (("before", wave.before), ("ready", wave.ready)):
            for index, entry in enumerate(entries):
                yield from _names(blueprint, ("waves", number, section, index), entry.gate)


def _names(blueprint: Blueprint, keys: Keys, gate: Gate) -> Iterator[Problem]:
    for name, kind in gate.named_resources():
        found = blueprint.holders_of(name)
        if len(found) > 1:
            steps = " and ".join(step for step, _ in found)
            remedy = f"Write it like {found[0][0]}.{name}."
            yield blueprint.problem(*keys, message=f"{steps} each have a {name}.", remedy=remedy)
        elif found:
            yield from gate_problems(blueprint, keys, *found[0], kind)
        elif not blueprint.unread_templates:
            # It may be a physical name. It is refused only if it is a mistake for every step.
            mistakes = [
                [*gate_problems(blueprint, keys, step, name, kind)] for step in blueprint.templates
            ]
            if mistakes and all(mistakes):
                yield from max(mistakes, key=lambda one: "Did you mean" in one[0].remedy)
