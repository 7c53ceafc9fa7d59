"""Turns an HTTP request into an API call: its caller, its parameters and any fault.

The modules that are imported but not used register their `@action` handlers.
"""

import json
import logging
import re
import time
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from typing import Any
from urllib.parse import parse_qs, unquote

from phasegate.sandbox.cloud import MODELLED, Cloud
from phasegate.sandbox.cloudformation import api, change_sets, queries, signals  # noqa: F401
from phasegate.sandbox.faults import error_for, expired, is_read
from phasegate.sandbox.fleet import autoscaling_api, balancer_api, ec2_api  # noqa: F401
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

OBSERVER = "OBSERVER"
_SCOPE = re.compile(r"Credential=([^/]*)/\d+/([^/]*)/([^/]+)/")
_ERROR_CODE = re.compile(rb'<Code>([^<]+)|"__type": ?"(?:[^"#]*#)?([^"]+)')


@dataclass(frozen=True)
class Identity:
    account: str
    arn: str
    expires: float = float("inf")


class Front:
    def __init__(self, cloud: Cloud) -> None:
        self._cloud = cloud
        self._sessions: dict[str, Identity] = {}
        self._replies: dict[str, tuple[float, Response]] = {}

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
        identity = self._identify(key)
        call = Call(time.time(), "client", identity.account, region, service, action, params)
        if key.startswith(OBSERVER):
            call.caller = "observer"
        try:
            with self._cloud.logged(call):
                return self._with_faults(call, identity, request)
        except AwsError as error:
            return refusal(service, request.protocol, error)

    def _identify(self, key: str) -> Identity:
        account = key.removeprefix(OBSERVER) if key.startswith(OBSERVER) else self._cloud.account
        return self._sessions.get(key) or Identity(account, f"arn:aws:iam::{account}:user/sandbox")

    def _with_faults(self, call: Call, identity: Identity, request: Request) -> Response | None:
        faults = self._cloud.faults
        if call.time > identity.expires:
            raise expired(request.protocol)
        faults.throttle(call)
        may_be_stale = (
            call.caller == "client"
            and is_read(call.action)
            and any(fault.kind == "stale" for fault in faults.scenario.faults)
        )
        # A stale read models eventual consistency: it repeats the last reply to the same request.
        request_key, earlier = "", None
        if may_be_stale:
            request_key = str((call.account, call.region, call.action, call.params))
            earlier = self._replies.get(request_key)
        earlier_reply_age = call.time - earlier[0] if earlier else None
        if fault := faults.for_call(call, earlier_reply_age):
            call.fault = fault.kind
            if fault.kind == "drop":
                call.outcome = "dropped"
                return None
            if fault.kind == "stale" and earlier:
                call.outcome = "stale"
                return earlier[1]
            if fault.kind != "lost_reply":
                raise error_for(fault, call, request.protocol)
        response = self._perform(call, identity, request)
        if response.status >= 400:
            code = _ERROR_CODE.search(response.body)
            call.outcome = (code[1] or code[2]).decode() if code else str(response.status)
        if may_be_stale:
            self._replies[request_key] = call.time, response
        if fault and fault.kind == "lost_reply":
            return None
        return response

    def _perform(self, call: Call, identity: Identity, request: Request) -> Response:
        try:
            if request.target.startswith(f"/{signals.HANDLE_BUCKET}"):
                return signals.put(self._cloud, request.target, request.headers, request.body)
            if call.service in MODELLED:
                _check_required(call)
            result = self._sts(call, identity) if call.service == "sts" else None
            if result is None:
                region = self._cloud.region(call.account, call.region)
                result = region.answer(call.service, call.action, call.params)
            if result is not None:
                return reply(call.service, call.action, request.protocol, result)
            if call.action == "ReceiveMessage" and request.protocol == "json":
                # A long poll inside moto would stop the whole sandbox.
                body = json.dumps(call.params | {"WaitTimeSeconds": 0}).encode()
                request = replace(request, body=body)
            return self._cloud.moto.send(call.account, call.service, call.action, request)
        except AwsError as error:
            return refusal(call.service, request.protocol, error)
        except Exception as error:
            logging.getLogger(__name__).exception("The sandbox failed on %s", call.action)
            failure = AwsError(f"The sandbox failed: {error!r}", "InternalFailure", 500)
            return refusal(call.service, request.protocol, failure)

    def _sts(self, call: Call, identity: Identity) -> Json | None:
        if call.action == "GetCallerIdentity":
            return {"Account": identity.account, "Arn": identity.arn, "UserId": "SANDBOX"}
        if call.action != "AssumeRole":
            return None
        role = re.fullmatch(r"arn:[\w-]+:iam::(\d{12}):role/(?:.*/)?(.+)", call.params["RoleArn"])
        if not role:
            raise AwsError(f"{call.params['RoleArn']} is invalid")
        seconds = call.params.get("DurationSeconds", 3600)
        if (limit := self._cloud.scenario.session_time) is not None:
            seconds = limit.total_seconds()
        key, name = f"ASIA{self._cloud.new_id(16).upper()}", call.params["RoleSessionName"]
        arn = f"arn:aws:sts::{role[1]}:assumed-role/{role[2]}/{name}"
        self._sessions[key] = Identity(role[1], arn, call.time + seconds)
        return {
            "AssumedRoleUser": {"Arn": arn, "AssumedRoleId": f"AROASANDBOX:{name}"},
            "Credentials": {
                "AccessKeyId": key,
                "SecretAccessKey": "sandbox",
                "SessionToken": "sandbox",
                "Expiration": datetime.fromtimestamp(call.time + seconds, UTC),
            },
        }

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
    service = "cloudwatch" if service == "monitoring" else service
    if request.protocol == "json":
        action = request.headers["x-amz-target"].rpartition(".")[2]
        return service, action, dict(json.loads(request.body or b"{}"))
    if service == "s3":
        return service, *_read_s3(request)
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


def _check_required(call: Call) -> None:
    described = model(call.service)
    if call.action in described.operation_names:
        shape = described.operation_model(call.action).input_shape
        for name in shape.required_members if shape else ():
            if name not in call.params:
                raise AwsError(f"Value null at '{name}' failed to satisfy constraint: not null")
