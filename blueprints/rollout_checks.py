"""Checks on `rollout`."""

from collections.abc import Iterable

from phasegate.blueprints.blueprint import Blueprint
from phasegate.blueprints.problems import Problem


def problems(blueprint: Blueprint, step: str) -> Iterable[Problem]:
    return ()
