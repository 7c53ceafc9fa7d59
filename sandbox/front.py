"""Turns an HTTP request into an API call, and its result into a reply."""

import json
import re
from dataclasses import asdict
from typing import Any
from urllib.parse import parse_qs, unquote

from phasegate.sandbox.cloud import Cloud
from phasegate.sandbox.cloudformation import signals
from phasegate.sandbox.dispatcher import Dispatcher, as_refusal
from phasegate.sandbox.records import Call, masked
from phasegate.sandbox.scenario import SERVICES
from phasegate.sandbox.wire import (
    AwsError,
    Json,
    Request,
    Response,
    decode,
    model,
    read_form,
    refusal,
    reply,
)

_SCOPE = re.compile(r"Credential=([^/]*)/\d+/([^/]*)/([^/]+)/")
_RECOVERY_POINTS = re.compile(r"/resources/(.+)/recovery-points/?(?:\?(.*))?")
_SIGNED_AS = {"monitoring": "cloudwatch", "cloudcontrolapi": "cloudcontrol"}
_ERROR_CODE = re.compile(rb'<Code>([^<]+)|"__type": ?"(?:[^"#]*#)?([^"]+)')


class Front:
    def __init__(self, cloud: Cloud) -> None:
        self._cloud = cloud
        self._dispatcher: Dispatcher[Response] = Dispatcher(cloud)

    def answer(self, request: Request) -> Response | None:
        """The reply, or None to drop the connection."""
        if request.target.startswith("/_sandbox/"):
            return self._evidence(request.target.removeprefix("/_sandbox/"))
        scope = _SCOPE.search(request.headers.get("authorization") or unquote(request.target))
        key, region, service = scope.groups() if scope else ("", "us-east-1", "s3")
        try:
            service, action, params = _read(service, request)
        except (ValueError, TypeError, LookupError, AttributeError):
            unreadable = AwsError("The request could not be read.", "MalformedInput")
            return refusal(service, request.protocol, unreadable)
        call = self._dispatcher.open(key, region, service, action, params)

        def perform() -> Response:
            response = self._perform(call, key, request)
            if response.status >= 400:
                code = _ERROR_CODE.search(response.body)
                call.outcome = (code[1] or code[2]).decode() if code else str(response.status)
            return response

        try:
            return self._dispatcher.dispatch(call, key, request.protocol, perform)
        except AwsError as error:
            return refusal(service, request.protocol, error)

    def _perform(self, call: Call, key: str, request: Request) -> Response:
        try:
            if request.target.startswith(f"/{signals.HANDLE_BUCKET}"):
                return signals.put(self._cloud, request.target, request.headers, request.body)
            if (result := self._dispatcher.answer(call, key)) is not None:
                return reply(call.service, call.action, request.protocol, result)
            return self._cloud.moto.send(call.account, call.service, call.action, request)
        except Exception as error:
            return refusal(call.service, request.protocol, as_refusal(call, error))

    def _evidence(self, name: str) -> Response:
        cloud = self._cloud
        lists: Json = {"calls": cloud.calls, "timeline": cloud.timeline}
        lists["stand-ins"] = cloud.stand_ins
        if name not in lists:
            return Response(404, f"Choose from: {', '.join(lists)}.".encode())
        existing = cloud.scenario.existing
        known = {*cloud.secrets, *existing.secrets.values(), *existing.secure_parameters.values()}
        secrets = sorted(filter(None, known), key=len, reverse=True)
        records = [asdict(record) for record in lists[name]]
        for record in records:
            for key in record.keys() & {"params", "detail", "physical_id"}:
                record[key] = masked(record[key], secrets)
        body = json.dumps(records, default=str).encode()
        return Response(200, body, {"Content-Type": "application/json"})


def _read(service: str, request: Request) -> tuple[str, str, Json]:
    """The service as boto3 names it, the action and its parameters."""
    service = _SIGNED_AS.get(service, service)
    if request.protocol == "json":
        action = request.headers["x-amz-target"].rpartition(".")[2]
        return service, action, dict(json.loads(request.body or b"{}"))
    if service == "s3":
        return service, *_read_s3(request)
    if service == "backup" and (listing := _RECOVERY_POINTS.fullmatch(request.target)):
        (token,) = parse_qs(listing[2] or "").get("nextToken", [""])
        wanted = {"ResourceArn": unquote(listing[1]), "NextToken": token}
        return service, "ListRecoveryPointsByResource", wanted
    if request.protocol == "rest":
        return service, request.method, {}
    form = read_form(request.body)
    if service == "elasticloadbalancing":
        service = "elb" if form["Version"] == "2012-06-01" else "elbv2"
    action, params = form["Action"], {}
    known = service in SERVICES and action in model(service).operation_names
    if known and (shape := model(service).operation_model(action).input_shape):
        params = decode(shape, form, ec2=service == "ec2")
    return service, action, params


def _read_s3(request: Request) -> tuple[str, Json]:
    """S3 requests name no action. `PUT /bucket/key?tagging`, for one, is PutObjectTagging."""
    path, _, query = request.target.partition("?")
    bucket, _, key = unquote(path).lstrip("/").partition("/")
    options = parse_qs(query, keep_blank_values=True)
    verb = request.method.title()
    part = next((name for name, values in options.items() if values == [""]), "")
    part = "".join(word[:1].upper() + word[1:] for word in part.split("-"))
    params: dict[str, Any] = {"Bucket": bucket}
    if key:
        return f"{verb}Object{part}", params | {"Key": key}
    if not bucket:
        return "ListBuckets", {}
    if "list-type" in options:
        return "ListObjectsV2", params
    name = f"{verb}Bucket{part}"
    irregular = {
        "PutBucket": "CreateBucket",
        "GetBucket": "ListObjects",
        "PostBucketDelete": "DeleteObjects",
    }
    return irregular.get(name, name), params
