"""Checks on `rehearsal`."""

from collections.abc import Iterable

from phasegate.blueprints.blueprint import Blueprint
from phasegate.blueprints.problems import Problem


def problems(blueprint: Blueprint) -> Iterable[Problem]:
    return ()
