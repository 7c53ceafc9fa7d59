"""Prefect's REST API as plain JSON, with errors that are safe to show and to store."""

import random
import time
from collections.abc import Callable, Iterator
from typing import Any, Literal, TypeVar

import httpx
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.context import FlowRunContext

Method = Literal["GET", "POST", "PUT", "PATCH", "DELETE"]
T = TypeVar("T")
Json = dict[str, Any]

FINAL = ("COMPLETED", "FAILED", "CANCELLED", "CRASHED")
_PAGE = 200
# A lock on SQLite is usually gone within a tenth of a second.
_FIRST_PAUSE, _PAUSE_GROWTH, _LONGEST_PAUSE = 0.1, 1.5, 5.0


class ApiError(Exception):
    """Prefect's own errors hold the request, and so the auth header. Status 0 is no answer."""

    def __init__(self, status: int, detail: str) -> None:
        super().__init__(status, detail)
        self.status, self.detail = status, detail

    def __str__(self) -> str:
        return f"{self.detail} (HTTP {self.status})" if self.status else self.detail

    @property
    def transient(self) -> bool:
        return self.status in (0, 408, 429) or self.status >= 500


class Api:
    """Tries again for `patience` seconds: a server on SQLite answers 503 when it is busy."""

    def __init__(self, client: SyncPrefectClient | None = None, patience: float = 0.0) -> None:
        self._client, self._patience = client or get_client(sync_client=True), patience

    def ask(self, request: Callable[[SyncPrefectClient], T]) -> T:
        """Make a request through Prefect's typed client. Raises only ApiError."""
        give_up_at, pause = time.monotonic() + self._patience, _FIRST_PAUSE
        while True:
            try:
                return request(self._client)
            except httpx.HTTPStatusError as refusal:
                error = ApiError(refusal.response.status_code, _detail(refusal.response))
            except (httpx.HTTPError, OSError) as trouble:
                error = ApiError(0, f"no answer ({type(trouble).__name__})")
            except ValueError:
                error = ApiError(406, "the answer is not Prefect's; does the address end in /api?")
            if not error.transient or time.monotonic() >= give_up_at:
                raise error
            time.sleep(random.uniform(pause / 2, pause))
            pause = min(pause * _PAUSE_GROWTH, _LONGEST_PAUSE)

    def call(self, method: Method, path: Any, body: object = None) -> Any:
        def request(client: SyncPrefectClient) -> Any:
            reply = client.request(method, path, json=body)
            return reply.json() if reply.content else None

        return self.ask(request)

    def find(self, path: str) -> Any:
        """None if there is no such thing."""
        try:
            return self.call("GET", path)
        except ApiError as error:
            if error.status != 404:
                raise
        return None

    def each(self, path: str, query: Json, offset: int = 0) -> Iterator[Json]:
        while True:
            page = self.call("POST", path, query | {"limit": _PAGE, "offset": offset})
            yield from page
            if len(page) < _PAGE:
                return
            offset += _PAGE

    def state_of(self, flow_run: str) -> str:
        return str(self.call("GET", f"/flow_runs/{flow_run}")["state_type"])


def _detail(response: httpx.Response) -> str:
    try:
        body = response.json()
        return str(body.get("detail") or body.get("exception_detail") or body["exception_message"])
    except (ValueError, KeyError, AttributeError):
        return response.reason_phrase


def this_flow_run() -> str:
    context = FlowRunContext.get()
    assert context and context.flow_run
    return str(context.flow_run.id)
