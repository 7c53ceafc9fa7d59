"""Finding the Prefect server that a command talks to."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

from prefect import get_client
from prefect.context import refresh_global_settings_context
from prefect.settings import PREFECT_CLIENT_MAX_RETRIES, get_current_settings, temporary_settings

from phasegate.blueprints.problems import InputError, Problem
from phasegate.deployments.local_server import running_server
from phasegate.flows.hosting.client import Api, ApiError

_RETRY_SECONDS = 60.0
_HEALTH_CHECK_SECONDS = 8.0


def use_server(url: str, auth: str | None = None) -> None:
    """Point this process, and the runs that it starts, at a Prefect server."""
    os.environ["PREFECT_API_URL"] = url
    if auth:
        os.environ["PREFECT_API_AUTH_STRING"] = auth
    refresh_global_settings_context()


def api_address() -> str:
    """The server's URL without any user name or password, so that it can be shown."""
    address = urlsplit(get_current_settings().api.url or "")
    return address._replace(netloc=address.netloc.rpartition("@")[2]).geturl().rstrip("/")


@contextmanager
def connected() -> Iterator[Api]:
    """Yields the server's API, and turns an ApiError that leaves the block into an InputError.

    An InputError says that nothing was changed. So once a run has been started, catch ApiError
    inside the block.
    """
    if not get_current_settings().api.url:
        if not (url := running_server()):
            remedy = "Set PREFECT_API_URL, or start `phasegate serve`."
            raise InputError(Problem("", None, "There is no Prefect server to talk to.", remedy))
        use_server(url)
    # Prefect's own retries are off, because Api retries with shorter pauses.
    with temporary_settings({PREFECT_CLIENT_MAX_RETRIES: 0}):
        try:
            client = get_client(sync_client=True)
            # No answer at all most likely means a wrong address, which is reported quickly. An HTTP
            # error shows that a server is there, so later calls retry for longer.
            try:
                Api(client, _HEALTH_CHECK_SECONDS).ask(lambda one: one.request("GET", "/health"))
            except ApiError as error:
                if not error.status:
                    raise
            yield Api(client, _RETRY_SECONDS)
        except ApiError as error:
            remedy = "Check PREFECT_API_URL, and that the server is running."
            if error.status in (401, 403):
                remedy = "Set PREFECT_API_AUTH_STRING to the server's user:password."
            raise InputError(Problem(api_address(), None, f"Prefect: {error}.", remedy)) from None
