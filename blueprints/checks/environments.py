"""Checks on `environments`."""

import re
from collections.abc import Iterator
from itertools import permutations

from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.blueprints.language.naming import default_stack
from phasegate.blueprints.problems import Problem, suggest

_NAME = re.compile(r"[A-Za-z0-9]+(-[A-Za-z0-9]+)*")
_QUOTED = re.compile(r"""['"]([\w-]+)['"]""")
# What `environment.name` is compared with: one quoted name, or a list of them.
_COMPARISON = re.compile(
    r"""environment\.name ?(?:[!=]= ?(?=['"])|(?:not )?in (?=\[))(\[[\w'", -]*\]|['"][\w-]+['"])"""
)


def is_environment_name(name: str) -> bool:
    """Whether it can be part of the name of a stack and of a Prefect deployment."""
    return len(name) <= 64 and _NAME.fullmatch(name) is not None


def names(blueprint: Blueprint) -> Iterator[Problem]:
    for name in blueprint.environments:
        keys = ("environments", name)
        if not is_environment_name(name) and keys not in blueprint.source.set_aside:
            message = f"'{name}' cannot name an environment, since it goes into stacks' names."
            remedy = "Use up to 64 letters, digits and inner hyphens."
            yield blueprint.problem(*keys, message=message, remedy=remedy)


def distinct_default_stacks(blueprint: Blueprint) -> Iterator[Problem]:
    """Finds the like of the step `us-web` in `prod` and the step `web` in `prod-us`."""
    stems = {
        name: step.renamed_from or name
        for name, step in blueprint.all_steps.items()
        if step.template and "stack" not in blueprint.source.mapping("steps", name)
    }
    for short, long in permutations(blueprint.environments, 2):
        if not long.startswith(f"{short}-"):
            continue
        taken = {default_stack("", short, stem): name for name, stem in stems.items()}
        for name, stem in stems.items():
            if other := taken.get(default_stack("", long, stem)):
                message = (
                    f"Step '{name}' in {long} and step '{other}' in {short} get the same "
                    "default stack name."
                )
                remedy = "Rename one of them, or give it a 'stack'."
                yield blueprint.problem("steps", name, message=message, remedy=remedy)


def compared_names(blueprint: Blueprint) -> Iterator[Problem]:
    """A typo there would skip the step everywhere, and --prune would then delete its stack."""
    for step in blueprint.all_steps if blueprint.environments else ():
        when = str(blueprint.source.mapping("steps", step).get("when", ""))
        for name in _QUOTED.findall(" ".join(_COMPARISON.findall(when))):
            if name not in blueprint.environments:
                message = f"'when' compares with '{name}', and there is no such environment."
                remedy = suggest(name, blueprint.environments)
                yield blueprint.problem("steps", step, "when", message=message, remedy=remedy)


def rehearsal_environment(blueprint: Blueprint) -> Iterator[Problem]:
    name = blueprint.rehearsal and blueprint.rehearsal.environment
    if isinstance(name, str) and name not in blueprint.environments:
        remedy = "Remove this key, or add 'environments'."
        if blueprint.environments:
            remedy = suggest(name, blueprint.environments)
        message = f"There is no environment '{name}'."
        yield blueprint.problem("rehearsal", "environment", message=message, remedy=remedy)
