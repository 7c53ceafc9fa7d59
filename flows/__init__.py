"""phasegate's Prefect flows, to call from Python. Importing one imports Prefect."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from phasegate.blueprints.problems import InputError
from phasegate.flows.hosting.settings import keep_embedded_server_private
from phasegate.tasks.control.errors import Locked

keep_embedded_server_private()

if TYPE_CHECKING:
    from phasegate.flows.api import RunFailed, deploy, destroy, promote, recover, rehearse, rollback

__all__ = [
    "InputError",
    "Locked",
    "RunFailed",
    "deploy",
    "destroy",
    "promote",
    "recover",
    "rehearse",
    "rollback",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(name)
    return getattr(import_module("phasegate.flows.api"), name)
