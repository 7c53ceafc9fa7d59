"""Loads a blueprint in each of its environments, and says which ones a finding is in."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from phasegate.blueprints.hazards.findings import Finding
from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.blueprints.language.loader import blueprint_file, environment_names, load
from phasegate.blueprints.problems import InputError, Problem

T = TypeVar("T")
Found = TypeVar("Found", Problem, Finding)


def load_each(
    path: Path,
    inputs: Mapping[str, object],
    environment: str | None = None,
    check: Callable[[Blueprint], None] = lambda _: None,
) -> list[Blueprint]:
    """In the named environment, or else in all. A required input may be absent.

    `check` may raise InputError for more.
    """

    def checked(name: str | None) -> Blueprint:
        blueprint = load(path, inputs, environment=name, partial=True)
        blueprint.require_files()
        check(blueprint)
        return blueprint

    names = environment_names(path) if environment is None else ()
    if not names:
        return [checked(environment)]
    return list(in_each(names, checked, first=str(blueprint_file(path))).values())


def in_each(names: Iterable[str], work: Callable[[str], T], first: str = "") -> dict[str, T]:
    """Raises InputError with what is wrong in any of them. Problems in the file `first` lead."""
    results: dict[str, T] = {}
    problems: dict[str, tuple[Problem, ...]] = {}
    for name in names:
        try:
            results[name], problems[name] = work(name), ()
        except InputError as error:
            problems[name] = error.problems
    if found := attributed(problems):
        found.sort(key=lambda one: (one.file != first, one.file, one.line or 0))
        raise InputError(*found)
    return results


def attributed(by_environment: Mapping[str, Iterable[Found]]) -> list[Found]:
    """Each finding once. One that only some of the environments have names those."""
    places: dict[Found, dict[str, None]] = {}
    for name, findings in by_environment.items():
        for one in findings:
            places.setdefault(one, {})[name] = None
    return [
        one
        if len(names) == len(by_environment)
        else replace(one, message=f"In {', '.join(names)}: {one.message}")
        for one, names in places.items()
    ]
