"""moto, as the store for every service that the sandbox does not model itself."""

import itertools
import json
import os
from dataclasses import replace
from functools import cache
from typing import Any
from urllib.parse import urlencode

from botocore.awsrequest import HeadersDict
from botocore.parsers import create_parser
from botocore.serialize import create_serializer
from botocore.utils import percent_encode_sequence

from phasegate.runtime.threads import new_module_lock
from phasegate.sandbox.faults import is_read
from phasegate.sandbox.scenario import SERVICES
from phasegate.sandbox.wire import AwsError, Json, Request, Response, model, not_modelled

# moto's state belongs to the process and is not thread-safe.
_LOCK = new_module_lock()
_ACCOUNTS = itertools.count(123456789012)
_PRIVATE_ACCOUNTS = itertools.count(907000000001)
_HOP_HEADERS = {"content-length", "transfer-encoding", "expect", "host"}


def new_account() -> str:
    return str(next(_ACCOUNTS))


@cache
def _app(service: str) -> Any:
    os.environ.setdefault("MOTO_EC2_LOAD_DEFAULT_AMIS", "false")
    from moto.moto_server.werkzeug_app import create_backend_app

    app = create_backend_app(service)  # type: ignore[arg-type]
    app.config["PROPAGATE_EXCEPTIONS"] = True
    return app


class MotoBackend:
    """Calls moto in this process, and keeps one sandbox's data apart from any other's."""

    def __init__(self, url: str, own_account: str | None = None) -> None:
        """`own_account` is one from `new_account`, which no other sandbox has."""
        self._url = url
        self._accounts = {own_account: own_account} if own_account else {}
        self._reads: dict[str, Json | AwsError] = {}
        self._buckets: dict[str, Any] = {}

    def send(self, account: str, service: str, action: str, request: Request) -> Response:
        from werkzeug.test import EnvironBuilder, run_wsgi_app

        if service not in SERVICES:
            raise not_modelled(service, action)
        if not is_read(action):
            self._reads.clear()
        if action == "ReceiveMessage" and request.protocol == "json":
            # A long poll inside moto would stop the whole sandbox.
            params = dict(json.loads(request.body or b"{}"), WaitTimeSeconds=0)
            request = replace(request, body=json.dumps(params).encode())
        # Two sandboxes may assume roles in the same account, so moto knows it by another id.
        if account not in self._accounts:
            self._accounts[account] = str(next(_PRIVATE_ACCOUNTS))
        inner = self._accounts[account]
        # The id is swapped in each request and reply, but not for S3, whose bodies are user data.
        outside = account.encode()
        inside = outside if service == "s3" else inner.encode()
        headers = {k: v for k, v in request.headers.items() if k not in _HOP_HEADERS}
        path, _, query = request.target.partition("?")
        environ = EnvironBuilder(
            path,
            self._url,
            query,
            request.method,
            headers=[*headers.items(), ("x-moto-account-id", inner)],
            data=request.body.replace(outside, inside),
        ).get_environ()
        environ.setdefault("CONTENT_LENGTH", "0")
        with _LOCK:
            app = _app(service)
            if service == "s3":
                from moto.s3.models import s3_backends

                # Bucket names are global in moto, as in AWS. Each sandbox gets its own namespace.
                s3_backends.bucket_accounts = self._buckets
            try:
                chunks, status, sent = run_wsgi_app(app, environ, buffered=True)
            except NotImplementedError:
                raise not_modelled(service, action) from None
        return Response(int(status[:3]), b"".join(chunks).replace(inside, outside), dict(sent))

    def call(self, account: str, region: str, service: str, action: str, params: Json) -> Json:
        """Make a call as a boto3 client would, without creating a client or using a socket.

        moto takes milliseconds for a call, and most calls are polls. So the answer to a read is
        kept until something is written. The caller must not alter it.
        """
        if not is_read(action):
            return self._call(account, region, service, action, params)
        key = str((account, region, service, action, params))
        if key not in self._reads:
            try:
                self._reads[key] = self._call(account, region, service, action, params)
            except AwsError as error:
                self._reads[key] = error
        if isinstance(answer := self._reads[key], AwsError):
            raise answer.with_traceback(None)
        return answer

    def _call(self, account: str, region: str, service: str, action: str, params: Json) -> Json:
        described = model(service)
        operation, protocol = described.operation_model(action), described.resolved_protocol
        parts = create_serializer(protocol, False).serialize_to_request(params, operation)
        body = parts["body"]
        if isinstance(body, dict):
            body = percent_encode_sequence(body).encode()
        headers = {name.lower(): value for name, value in parts["headers"].items()}
        scope = f"sandbox/20000101/{region}/{described.signing_name}/aws4_request"
        headers["authorization"] = f"AWS4-HMAC-SHA256 Credential={scope}, Signature=0"
        target = parts["url_path"]
        if parts["query_string"]:
            target += ("&" if "?" in target else "?") + urlencode(parts["query_string"])
        sent = self.send(account, service, action, Request(parts["method"], target, headers, body))
        raw = {"status_code": sent.status, "headers": HeadersDict(sent.headers), "body": sent.body}
        is_download = operation.has_streaming_output and sent.status < 300
        if is_download:
            raw["body"] = b""  # The parser would decode it as text.
        result: Json = create_parser(protocol).parse(raw, operation.output_shape)
        if sent.status >= 300:
            error = result["Error"]
            raise AwsError(error.get("Message") or "", error.get("Code") or "", sent.status)
        return result | {"Body": sent.body} if is_download else result
