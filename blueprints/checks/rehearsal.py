"""Checks on `rehearsal`."""

import re
from collections.abc import Iterator

from phasegate.blueprints.checks.template import unfit_values
from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.blueprints.language.lookups import Unread
from phasegate.blueprints.language.values import lates
from phasegate.blueprints.problems import Problem, suggest
from phasegate.blueprints.rehearsal.model import Rehearsal

_FORMS = {
    "region": (r"[a-z]{2,}(-[a-z]+)+-\d+", "eu-west-1"),
    "role_arn": (r"arn:[a-z-]+:iam::\d{12}:role/\S+", "arn:aws:iam::123456789012:role/rehearse"),
}


def problems(blueprint: Blueprint) -> Iterator[Problem]:
    if not (rehearsal := blueprint.rehearsal):
        return

    def problem(*keys: str, message: str, remedy: str) -> Iterator[Problem]:
        if not blueprint.source.is_faulty("rehearsal", *keys):
            yield blueprint.problem("rehearsal", *keys, message=message, remedy=remedy)

    for key, (pattern, example) in _FORMS.items():
        if (value := getattr(rehearsal, key)) is not None and not re.fullmatch(pattern, value):
            message = f"'{key}' cannot be '{value}'."
            yield from problem(key, message=message, remedy=f"Write it like {example}.")
    if rehearsal.timeout and rehearsal.rto and rehearsal.timeout < rehearsal.rto:
        message = "The rehearsal would be given up before its RTO."
        yield from problem("timeout", message=message, remedy="Make it at least as long as 'rto'.")
    if rehearsal.rpo and not _restores_a_snapshot(blueprint, rehearsal):
        message = "'rpo' would measure nothing, since the copy restores no snapshot."
        remedy = "Give a step a {latest_snapshot: …} under 'parameters', or remove 'rpo'."
        if not blueprint.source.is_faulty("rehearsal", "parameters"):
            yield from problem("rpo", message=message, remedy=remedy)


def _restores_a_snapshot(blueprint: Blueprint, rehearsal: Rehearsal) -> bool:
    steps = list(blueprint.all_steps.values())
    unread = (one.lookup for one in lates([rehearsal.parameters, steps]) if isinstance(one, Unread))
    read = (one.lookup for found in blueprint.looked_up.values() for one in found)
    return any(lookup.latest_snapshot for lookup in (*unread, *read))


def parameters(blueprint: Blueprint) -> Iterator[Problem]:
    """A mistake in these would otherwise show only on the day of a rehearsal."""
    written = blueprint.source.mapping("steps")
    for name, given in blueprint.rehearsal.parameters.items() if blueprint.rehearsal else ():
        keys, template = ("rehearsal", "parameters", name), blueprint.templates.get(name)
        if name not in written:
            message = f"There is no step '{name}'."
            yield blueprint.problem(*keys, message=message, remedy=suggest(name, written))
        elif "template" not in blueprint.source.mapping("steps", name):
            message = f"The step '{name}' has no template."
            yield blueprint.problem(*keys, message=message, remedy="Name a step that has one.")
        elif template:
            for key in (one for one in given if one not in template.parameters):
                message = f"{template.file} has no parameter '{key}'."
                remedy = suggest(key, template.parameters)
                yield blueprint.problem(*keys, key, message=message, remedy=remedy)
            yield from unfit_values(blueprint, name, given, keys)
