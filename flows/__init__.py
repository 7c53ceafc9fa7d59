"""phasegate's Prefect flows, to call from Python. Importing one imports Prefect."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from phasegate.flows.settings import keep_embedded_server_private

keep_embedded_server_private()

if TYPE_CHECKING:
    from phasegate.flows.api import (
        InputError,
        Locked,
        RunFailed,
        deploy,
        destroy,
        recover,
        rehearse,
        rollback,
    )

__all__ = [
    "InputError",
    "Locked",
    "RunFailed",
    "deploy",
    "destroy",
    "recover",
    "rehearse",
    "rollback",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(name)
    return getattr(import_module("phasegate.flows.api"), name)
