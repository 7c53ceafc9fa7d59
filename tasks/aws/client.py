"""Calls to AWS in one account and region, with rate limiting, retries and pagination."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from itertools import count
from typing import Any, Literal

from botocore import exceptions, xform_name
from botocore.exceptions import (
    BotoCoreError,
    ClientError,
    CredentialRetrievalError,
    DataNotFoundError,
    HTTPClientError,
    IncompleteReadError,
    NoCredentialsError,
    PaginationError,
    PartialCredentialsError,
    SSOError,
    TokenRetrievalError,
)
from botocore.exceptions import ConnectionError as NotConnected
from botocore.model import ServiceModel
from botocore.paginate import Paginator
from botocore.parsers import ResponseParserError
from botocore.retries.standard import RetryContext, ThrottledRetryableChecker

from phasegate.runtime import chance, clock
from phasegate.tasks.aws.budget import Budget
from phasegate.tasks.aws.sessions import Session, service_data
from phasegate.tasks.control.errors import RefusedChange, RefusedRead, Unreachable
from phasegate.tasks.control.waits import Stop

_BOTOCORE_THROTTLES = ThrottledRetryableChecker()
# SSM's answer to concurrent writes to one parameter, which botocore does not list.
_MORE_THROTTLES = {"TooManyUpdates"}
# botocore lists these as throttles. CloudFormation sends LimitExceededException for a quota, such
# as the number of stacks, which waiting does not lift. PriorRequestNotComplete is in _TRANSIENT.
_NOT_THROTTLES = {"LimitExceededException", "PriorRequestNotComplete"}
_EXPIRED = {"ExpiredToken", "ExpiredTokenException", "RequestExpired"}
# LoginError is for the sessions of `aws login`, which botocore knows from version 1.41.
_NOT_RENEWED = (
    CredentialRetrievalError,
    SSOError,
    TokenRetrievalError,
    getattr(exceptions, "LoginError", SSOError),
)
_TRANSIENT = {"RequestTimeout", "PriorRequestNotComplete", "ConditionalRequestConflict"}
# botocore has no paginator for some operations that are paginated, such as
# DescribeStackResourceDrifts. These are AWS's usual names for the token in a reply, each with the
# parameter that sends it back.
_USUAL_PAGE_TOKENS = {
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
    """What an error code and an HTTP status mean for retrying the call."""
    if _is_throttle(code) or status == 429:
        return "throttled"
    if code in _EXPIRED:
        return "expired"
    if status >= 500 or code in _TRANSIENT:
        return "unanswered"
    return "refused"


def _is_throttle(code: str) -> bool:
    if code in _NOT_THROTTLES:
        return False
    reply = RetryContext(attempt_number=1, parsed_response={"Error": {"Code": code}})
    return code in _MORE_THROTTLES or bool(_BOTOCORE_THROTTLES.is_retryable(reply))


def _backoff(attempt: int) -> float:
    """Exponential backoff with jitter, in seconds."""
    longest = min(15.0, 0.05 * 2.0 ** min(attempt, 10))
    return chance.uniform(0.5, 1) * longest


@cache
def _pagination(service: str, operation: str) -> tuple[dict[str, Any], Any]:
    """The paginator configuration and the operation's model, which botocore's Paginator takes."""
    described = ServiceModel(service_data(service, "service-2"), service)
    api_names = {xform_name(name): name for name in described.operation_names}
    if operation not in api_names:
        # A boto3 client raises the same, and callers catch it to allow for an older botocore.
        raise AttributeError(f"This version of botocore has no {service} {operation}.")
    model = described.operation_model(api_names[operation])
    with suppress(DataNotFoundError, KeyError):
        return service_data(service, "paginators-1")["pagination"][model.name], model
    inputs = model.input_shape.members if model.input_shape else {}
    outputs = model.output_shape.members if model.output_shape else {}
    for output_token, input_token in _USUAL_PAGE_TOKENS.items():
        if output_token in outputs and input_token in inputs:
            tokens = {"input_token": input_token, "output_token": output_token}
            # Paginator requires a result key, but only counts by it when MaxItems is given.
            return tokens | {"result_key": "ResponseMetadata"}, model
    raise ValueError(f"{service} {operation} has no known page token. Use Aws.call for it.")


@dataclass(frozen=True)
class Aws:
    """One account and region. Use `dataclasses.replace` for a copy with other `attempts`."""

    account: str
    region: str
    session: Session
    budget: Callable[[str], Budget]
    stop: Stop
    # It runs before each call that changes something, and raises if the run has lost its lock.
    guard: Callable[[], None]
    # How often a call is tried while it meets 5xx replies and broken connections. Use 1 for a call
    # that is not idempotent. A throttled call had no effect, so it is retried regardless.
    attempts: int = 14

    def call(self, service: str, operation: str, **parameters: Any) -> dict[str, Any]:
        """Raises AwsError if AWS refuses, and Unreachable if it gives no answer."""
        name, budget = f"{service} {operation}", self.budget(service)
        give_up_at = clock.monotonic() + _LONGEST_THROTTLE
        left = {"unanswered": self.attempts, "expired": _RENEWALS}
        for attempt in count():
            queued_at = clock.monotonic()
            sent_at = budget.take(self.stop)
            give_up_at += sent_at - queued_at  # Our own queue says nothing against AWS.
            if not is_read(operation):
                self.guard()
            answer = self._send(service, operation, parameters)
            if isinstance(answer, dict):
                return answer
            trouble, code, message = answer
            if trouble == "refused":
                kind = RefusedRead if is_read(operation) else RefusedChange
                refusal = kind(name, code, message)
                refusal.follows_lost_reply = left["unanswered"] < self.attempts
                raise refusal
            if trouble == "throttled":
                budget.throttled(sent_at)
            else:
                left[trouble] -= 1
            if trouble == "expired":
                if not left[trouble]:
                    raise Unreachable(f"The AWS credentials have expired ({message}). Renew them.")
                self.session.renew()
            if not left["unanswered"] or clock.monotonic() > give_up_at:
                raise Unreachable(f"{name} got no answer ({code}: {message})")
            self.stop.sleep(_backoff(attempt))
        raise AssertionError

    def _send(
        self, service: str, operation: str, parameters: dict[str, Any]
    ) -> dict[str, Any] | tuple[Trouble, str, str]:
        if hasattr(body := parameters.get("Body", b""), "seek"):
            body.seek(0)  # An earlier attempt may have read it.
        try:
            reply = self.session.send(service, self.region, operation, parameters)
            if hasattr(reply.get("Body"), "read"):
                reply["Body"] = reply["Body"].read()
            return reply
        except ClientError as error:
            code = error.response.get("Error", {}).get("Code", "")
            message = error.response.get("Error", {}).get("Message", "")
            status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
            return classify(code, status), code, message
        except (NotConnected, HTTPClientError, IncompleteReadError, ResponseParserError) as error:
            return "unanswered", type(error).__name__, str(error).partition("\n")[0]
        except _NOT_RENEWED as error:
            return "expired", type(error).__name__, str(error)
        except RuntimeError as error:
            # botocore has no exception of its own for keys whose stated expiry time has passed.
            if "credentials are still expired" not in str(error):
                raise
            return "expired", type(error).__name__, "they are past their expiry time"
        except (NoCredentialsError, PartialCredentialsError) as error:
            # AWS was never asked, so this says nothing against the deployment.
            raise Unreachable(f"{str(error).rstrip('.')}.") from None
        except BotoCoreError as error:
            return "refused", type(error).__name__, str(error)

    def pages(self, service: str, operation: str, **parameters: Any) -> Iterator[dict[str, Any]]:
        """Each page is a `call` of its own, so a retry repeats one page and not the whole listing.

        Raises ValueError for an operation that is not paginated, before any call is made.
        """
        paginator = Paginator(
            partial(self.call, service, operation), *_pagination(service, operation)
        )
        try:
            yield from paginator.paginate(**parameters)
        except PaginationError as error:
            raise Unreachable(
                f"{service} {operation} did not reach its last page ({error})"
            ) from None

    def items(self, service: str, operation: str, key: str, **parameters: Any) -> list[Any]:
        """The list under `key`, from all pages."""
        pages = self.pages(service, operation, **parameters)
        return [item for page in pages for item in page.get(key, [])]

    def address(self, service: str) -> str:
        return self.session.address(service, self.region)

    @property
    def partition(self) -> str:
        return self.session.partition(self.region)
