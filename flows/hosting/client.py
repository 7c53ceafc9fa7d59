"""Prefect's typed client, with quick retries and errors that are safe to show and to store."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar
from urllib.parse import urlsplit
from uuid import UUID

import httpx
from prefect import get_client
from prefect.client.base import ServerType
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import FlowRunFilterState, FlowRunFilterStateType
from prefect.client.schemas.objects import StateType
from prefect.context import FlowRunContext
from prefect.exceptions import PrefectException
from prefect.settings import get_current_settings
from prefect.types import KeyValueLabels
from pydantic import ValidationError

from phasegate.runtime import chance, clock

T = TypeVar("T")
Json = dict[str, Any]

PAGE = 200
# A lock on SQLite is usually gone within a tenth of a second.
_FIRST_PAUSE, _PAUSE_GROWTH, _LONGEST_PAUSE = 0.1, 1.5, 5.0
# Prefect Cloud counts requests by the minute. A server that asks for much longer is not awaited.
_LONGEST_RETRY_AFTER = 120.0
_LONGEST_LIMIT = 300.0
# Cloud's smallest plan allows 625 requests a minute. At this pace, 20 waiting runs stay within it.
_CLOUD_SLOWDOWN = 5


class ApiError(Exception):
    """Prefect's own errors hold the request, and so the auth header. Status 0 is no answer."""

    def __init__(self, status: int, detail: str, retry_after: float = 0.0) -> None:
        super().__init__(status, detail)
        self.status, self.detail, self.retry_after = status, detail, retry_after

    def __str__(self) -> str:
        return f"{self.detail} (HTTP {self.status})" if self.status else self.detail

    @property
    def transient(self) -> bool:
        return self.status in (0, 408, 429) or self.status >= 500


class Api:
    """Tries again for `patience` seconds: a server on SQLite answers 503 when it is busy."""

    def __init__(self, client: SyncPrefectClient | None = None, patience: float = 0.0) -> None:
        self._client, self._patience = client or get_client(sync_client=True), patience

    @property
    def is_cloud(self) -> bool:
        return self._client.server_type == ServerType.CLOUD

    def paced(self, seconds: float) -> float:
        """The pause between two polls. It is longer on Prefect Cloud, which limits requests."""
        return seconds * _CLOUD_SLOWDOWN if self.is_cloud else seconds

    def ask(self, request: Callable[[SyncPrefectClient], T]) -> T:
        """Make a request. Raises only ApiError."""
        give_up_at, pause = clock.monotonic() + self._patience, _FIRST_PAUSE
        may_wait = _LONGEST_LIMIT if self._patience else 0.0
        while True:
            try:
                return request(self._client)
            except (httpx.HTTPError, OSError, ValueError, PrefectException) as trouble:
                error = _scrubbed(trouble)
            # Raised out here, so that Prefect's error does not travel with it as its context.
            is_worth_waiting = error.transient and error.retry_after <= _LONGEST_RETRY_AFTER
            if not is_worth_waiting or clock.monotonic() >= give_up_at:
                raise error
            # The time that a rate limit asks for does not count as the server's failing.
            granted = min(error.retry_after, may_wait)
            give_up_at, may_wait = give_up_at + granted, may_wait - granted
            clock.sleep(error.retry_after + chance.uniform(pause / 2, pause))
            pause = min(pause * _PAUSE_GROWTH, _LONGEST_PAUSE)

    def find(self, request: Callable[[SyncPrefectClient], T]) -> T | None:
        """Read one thing. None if there is no such thing."""
        try:
            return self.ask(request)
        except ApiError as error:
            if error.status != 404:
                raise
        return None

    def add(self, request: Callable[[SyncPrefectClient], object]) -> bool:
        """Create one thing. False if it exists already."""
        try:
            self.ask(request)
        except ApiError as error:
            if error.status != 409:
                raise
            return False
        return True

    def each(
        self, page_at: Callable[[SyncPrefectClient, int], list[T]], offset: int = 0
    ) -> Iterator[T]:
        """Read a whole listing. `page_at` asks for up to PAGE entries from an offset."""
        while True:
            page = self.ask(lambda client: page_at(client, offset))  # noqa: B023
            yield from page
            if len(page) < PAGE:
                return
            offset += PAGE

    def state_of(self, flow_run: UUID) -> StateType | None:
        return self.ask(lambda client: client.read_flow_run(flow_run)).state_type

    def label(self, flow_run: UUID, labels: KeyValueLabels) -> None:
        self.ask(lambda client: client.update_flow_run_labels(flow_run, labels))


def _scrubbed(trouble: Exception) -> ApiError:
    # ObjectNotFound and its like wrap the HTTP error.
    trouble = getattr(trouble, "http_exc", trouble)
    if isinstance(trouble, httpx.HTTPStatusError):
        response = trouble.response
        return ApiError(response.status_code, _detail(response), _retry_after(response))
    if isinstance(trouble, httpx.HTTPError | OSError):
        return ApiError(0, f"no answer ({type(trouble).__name__})")
    if isinstance(trouble, ValidationError):
        first = trouble.errors()[0]
        field = ".".join(str(part) for part in (trouble.title, *first["loc"]))
        return ApiError(422, f"{field}: {first['msg']}")
    return ApiError(406, "the answer is not Prefect's; does the address end in /api?")


def _detail(response: httpx.Response) -> str:
    try:
        body = response.json()
        return str(body.get("detail") or body.get("exception_detail") or body["exception_message"])
    except (ValueError, KeyError, AttributeError):
        return response.reason_phrase


def _retry_after(response: httpx.Response) -> float:
    """The seconds that the server asks us to wait. The header holds a number of them, or a date."""
    text = response.headers.get("Retry-After", "")
    with suppress(ValueError):
        return max(0.0, float(text))
    with suppress(ValueError, OverflowError):
        return max(0.0, parsedate_to_datetime(text).timestamp() - clock.now())
    return 0.0


def in_state(types: list[StateType]) -> FlowRunFilterState:
    return FlowRunFilterState(type=FlowRunFilterStateType(any_=types))


def this_flow_run() -> UUID:
    context = FlowRunContext.get()
    assert context and context.flow_run
    return context.flow_run.id


def link_to(flow_run: UUID) -> str:
    """Its page in Prefect's UI, without any credentials that the server's address holds."""
    address = urlsplit(get_current_settings().ui_url or "")
    if not address.netloc:
        return ""
    public = address._replace(netloc=address.netloc.rpartition("@")[2])
    return f"{public.geturl().rstrip('/')}/runs/flow-run/{flow_run}"
