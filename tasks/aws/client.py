"""One account and region. Every call shares its rate budget, its retries and its guard."""

import random
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any, Literal

from botocore.exceptions import (
    BotoCoreError,
    ClientError,
    CredentialRetrievalError,
    HTTPClientError,
    IncompleteReadError,
    SSOError,
    TokenRetrievalError,
)
from botocore.exceptions import ConnectionError as NotConnected
from botocore.parsers import ResponseParserError

from phasegate.tasks.aws.budget import Budget
from phasegate.tasks.aws.sessions import Session
from phasegate.tasks.runtime.errors import AwsError, Unreachable
from phasegate.tasks.runtime.waits import Stop

_THROTTLES = {
    "Throttling",
    "ThrottlingException",
    "ThrottledException",
    "RequestThrottled",
    "RequestLimitExceeded",
    "TooManyRequestsException",
    "TooManyUpdates",
    "SlowDown",
}
_EXPIRED = {"ExpiredToken", "ExpiredTokenException", "RequestExpired"}
_PASSING = {"RequestTimeout", "PriorRequestNotComplete", "ConditionalRequestConflict"}
# Where each service puts the next page's token, and the parameter that takes it back.
_PAGE_TOKENS = {
    "NextToken": "NextToken",
    "NextMarker": "Marker",
    "NextContinuationToken": "ContinuationToken",
}
_LONGEST_THROTTLE = 900.0
_RENEWALS = 8

Trouble = Literal["throttled", "expired", "unanswered", "refused"]


def is_read(operation: str) -> bool:
    return operation.startswith(("describe_", "list_", "get_", "head_"))


def classify(code: str, status: int) -> Trouble:
    if code in _THROTTLES or status == 429:
        return "throttled"
    if code in _EXPIRED:
        return "expired"
    return "unanswered" if status >= 500 or code in _PASSING else "refused"


@dataclass(frozen=True)
class Aws:
    """Use `dataclasses.replace` for one with other `attempts`."""

    account: str
    region: str
    session: Session
    budget: Callable[[str], Budget]
    stop: Stop
    # Called before anything is changed. It raises once the run has lost its lock.
    guard: Callable[[], None]
    # For 5xx replies and broken connections. Use 1 for a call that is not safe to repeat:
    # throttled calls took no effect, so they are still retried.
    attempts: int = 14

    def call(self, service: str, operation: str, **parameters: Any) -> dict[str, Any]:
        """Raises AwsError if AWS refuses, and Unreachable if it gives no answer."""
        name, budget = f"{service} {operation}", self.budget(service)
        give_up_at = time.monotonic() + _LONGEST_THROTTLE
        left = {"unanswered": self.attempts, "expired": _RENEWALS}
        for attempt in count():
            sent_at = budget.take(self.stop)
            if not is_read(operation):
                self.guard()
            answer = self._send(service, operation, parameters)
            if isinstance(answer, dict):
                return answer
            trouble, code, message = answer
            if trouble == "refused":
                raise AwsError(name, code, message)
            if trouble == "throttled":
                budget.throttled(sent_at)
            else:
                left[trouble] -= 1
            if trouble == "expired":
                if not left[trouble]:
                    raise Unreachable(f"The AWS credentials have expired ({message}). Renew them.")
                self.session.renew()
            if not left["unanswered"] or time.monotonic() > give_up_at:
                raise Unreachable(f"{name} got no answer ({code}: {message})")
            self.stop.sleep(random.uniform(0.5, 1) * min(15.0, 0.05 * 2 ** min(attempt, 10)))
        raise AssertionError

    def _send(
        self, service: str, operation: str, parameters: dict[str, Any]
    ) -> dict[str, Any] | tuple[Trouble, str, str]:
        try:
            reply = getattr(self.session.client(service, self.region), operation)(**parameters)
            if hasattr(reply.get("Body"), "read"):
                reply["Body"] = reply["Body"].read()
            return dict(reply)
        except ClientError as error:
            code = error.response.get("Error", {}).get("Code", "")
            message = error.response.get("Error", {}).get("Message", "")
            status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
            return classify(code, status), code, message
        except (NotConnected, HTTPClientError, IncompleteReadError, ResponseParserError) as error:
            return "unanswered", type(error).__name__, str(error).partition("\n")[0]
        except (CredentialRetrievalError, SSOError, TokenRetrievalError) as error:
            return "expired", type(error).__name__, str(error)
        except BotoCoreError as error:
            return "refused", type(error).__name__, str(error)

    def pages(self, service: str, operation: str, **parameters: Any) -> Iterator[dict[str, Any]]:
        """Unlike botocore's paginators, this retries a page and not the whole listing."""
        while True:
            page = self.call(service, operation, **parameters)
            yield page
            onward = {back: page[sent] for sent, back in _PAGE_TOKENS.items() if page.get(sent)}
            if not onward:
                return
            parameters = parameters | onward

    def items(self, service: str, operation: str, key: str, **parameters: Any) -> list[Any]:
        """The list under `key`, from all pages."""
        pages = self.pages(service, operation, **parameters)
        return [item for page in pages for item in page.get(key, [])]

    def address(self, service: str) -> str:
        return str(self.session.client(service, self.region).meta.endpoint_url)

    @property
    def partition(self) -> str:
        return str(self.session.client("cloudformation", self.region).meta.partition)
