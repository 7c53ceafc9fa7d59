"""The sandbox in virtual time. Calls reach it directly, with no socket, signature or XML."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from botocore import xform_name
from botocore.exceptions import ClientError, ConnectionClosedError
from botocore.handlers import decode_console_output
from botocore.loaders import Loader
from botocore.paginate import Paginator
from botocore.validate import validate_parameters

from phasegate.runtime import chance, clock
from phasegate.runtime.virtual import VirtualRuntime
from phasegate.sandbox.cloud import Cloud
from phasegate.sandbox.controls import Controls
from phasegate.sandbox.dispatcher import OBSERVER, Dispatcher, as_refusal
from phasegate.sandbox.moto_backend import MotoBackend
from phasegate.sandbox.records import Call
from phasegate.sandbox.scenario import Scenario
from phasegate.sandbox.shapes import Converter, converter
from phasegate.sandbox.wire import AwsError, Json, model

# Queues and wait handles need an address. Nothing listens at this one.
_URL = "http://127.0.0.1:9"
ACCOUNT = "123456789012"


@dataclass(frozen=True)
class _Operation:
    model: Any
    protocol: str
    request: Converter
    reply: Converter


@cache
def _operation(service: str, method: str) -> _Operation:
    """`method` is the name that a boto3 client has for it, and raises AttributeError likewise."""
    described = model(service)
    for name in described.operation_names:
        if xform_name(name) == method:
            found = described.operation_model(name)
            shapes = found.input_shape, found.output_shape
            return _Operation(found, described.resolved_protocol, *map(converter, shapes))
    raise AttributeError(f"{service} has no operation {method}.")


class VirtualSandbox(Controls):
    """Use it only inside the runtime that it is given."""

    def __init__(self, runtime: VirtualRuntime, scenario: Scenario) -> None:
        self.cloud = Cloud(scenario, ACCOUNT, _URL, MotoBackend(_URL))
        super().__init__(self.cloud, runtime.loop)
        self._dispatcher: Dispatcher[Json | AwsError] = Dispatcher(self.cloud)

    def client(self, service: str, region: str = "us-east-1", account: str | None = None) -> Any:
        """Like a boto3 client that no fault or throttle touches, logged as the observer."""
        key = OBSERVER + (account or self.account)
        return _Client(service, partial(self.send, key, "", service, region))

    def send(
        self, key: str, origin: str, service: str, region: str, method: str, /, **params: Any
    ) -> Json:
        """Call with the access key `key`. It returns and raises what a boto3 client would."""
        operation = _operation(service, method)
        action = operation.model.name
        if operation.model.input_shape:
            validate_parameters(params, operation.model.input_shape)
        if hasattr(params.get("Body"), "read"):
            params["Body"] = params["Body"].read()
        self._travel()
        call = self._dispatcher.open(key, region, service, action, operation.request(params))
        call.origin = origin
        perform = partial(self._perform, call, key, operation)
        try:
            reply = self._dispatcher.dispatch(call, key, operation.protocol, perform)
        except AwsError as fault:
            reply = fault
        self._travel()
        if reply is None:
            raise ConnectionClosedError(endpoint_url=self.url)
        if isinstance(reply, AwsError):
            error = {"Code": reply.code, "Message": str(reply)}
            status = {"HTTPStatusCode": reply.status}
            raise ClientError({"Error": error, "ResponseMetadata": status}, action)
        if operation.model.has_streaming_output:
            return reply | {"Body": io.BytesIO(reply["Body"])}
        parsed = dict(reply)
        if action == "GetConsoleOutput":
            decode_console_output(parsed)
        return parsed

    def _travel(self) -> None:
        """One way of a call's round trip."""
        clock.sleep(self.scenario.call_time.total_seconds() * chance.uniform(0.25, 0.75))

    def _perform(self, call: Call, key: str, operation: _Operation) -> Json | AwsError:
        try:
            result = self._dispatcher.answer(call, key)
            if result is None:
                result = self.cloud.moto.call(
                    call.account, call.region, call.service, call.action, call.params
                )
            reply: Json = operation.reply(result | {"ResponseMetadata": None})
            return reply
        except Exception as error:
            refusal = as_refusal(call, error)
            call.outcome = refusal.code
            return refusal

    def _on_loop(self, work: Callable[[], None]) -> None:
        work()  # In virtual time only one thread runs at once, and it is the loop's own.


class _Client:
    def __init__(self, service: str, send: Callable[..., Json]) -> None:
        self._service, self._send = service, send

    def __getattr__(self, method: str) -> Callable[..., Json]:
        return partial(self._send, method)

    def get_paginator(self, method: str) -> Any:
        operation = _operation(self._service, method).model
        pagination = Loader().load_service_model(self._service, "paginators-1")["pagination"]
        return Paginator(partial(self._send, method), pagination[operation.name], operation)
