"""Deprecated names. Use `cfn.types`, `cfn.data`, `bootstrap.target` and `roll_owner`."""

from phasegate.blueprints.bootstrap.target import BootstrapError as UnfitError
from phasegate.blueprints.bootstrap.target import find_target as find_machine
from phasegate.blueprints.bootstrap.timeouts import _has_literal_update_policy as rolls_itself
from phasegate.blueprints.cfn.data import dig
from phasegate.blueprints.cfn.types import GROUP, INSTANCE, LAUNCH_CONFIGURATION, LAUNCH_TEMPLATE

__all__ = [
    "GROUP",
    "INSTANCE",
    "LAUNCH_CONFIGURATION",
    "LAUNCH_TEMPLATE",
    "UnfitError",
    "dig",
    "find_machine",
    "rolls_itself",
]
