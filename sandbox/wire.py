"""AWS's wire protocols from the server's side, read off botocore's service models."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache
from typing import Any, TypeVar
from urllib.parse import parse_qsl
from xml.sax.saxutils import escape

from botocore.loaders import Loader
from botocore.model import ServiceModel

from phasegate.runtime import chance

T = TypeVar("T")
Json = dict[str, Any]


class AwsError(Exception):
    def __init__(self, message: str, code: str = "ValidationError", status: int = 400) -> None:
        super().__init__(message)
        self.code, self.status = code, status


def not_modelled(service: str, action: str) -> AwsError:
    return AwsError(f"The sandbox does not model {service}:{action}.", "InvalidAction")


@dataclass
class Request:
    method: str
    target: str
    headers: dict[str, str]
    """The names are in lower case."""
    body: bytes

    @property
    def protocol(self) -> str:
        if "x-amz-target" in self.headers:
            return "json"
        form = self.headers.get("content-type", "").startswith("application/x-www-form-urlencoded")
        return "query" if form and self.method == "POST" else "rest"


@dataclass
class Response:
    status: int
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)


@cache
def model(service: str) -> Any:
    return ServiceModel(Loader().load_service_model(service, "service-2"), service)


def page(items: Sequence[T], params: Json, size: int) -> tuple[Sequence[T], str | None]:
    """One page of a listing, and the token for the next."""
    token = params.get("NextToken") or "0"
    if not token.isdecimal():
        raise AwsError("Invalid NextToken")
    end = int(token) + size
    return items[int(token) : end], str(end) if end < len(items) else None


def read_form(body: bytes) -> Json:
    """Parse a Query API form, so that `A.member.1=x` gives `{"A": {"member": {"1": "x"}}}`."""
    tree: Json = {}
    for key, value in parse_qsl(body.decode(), keep_blank_values=True):
        *parents, leaf = key.split(".")
        node = tree
        for parent in parents:
            node = node.setdefault(parent, {})
        node[leaf] = value
    return tree


def decode(shape: Any, node: Any, ec2: bool) -> Any:
    """A form's values, named and typed as boto3's caller gave them."""
    if shape.type_name == "structure":
        found = {}
        for name, member in shape.members.items():
            key = member.serialization.get("name", name)
            if ec2:
                key = member.serialization.get("queryName", key[0].upper() + key[1:])
            if key in node:
                found[name] = decode(member, node[key], ec2)
        return found
    if shape.type_name in ("list", "map"):
        # EC2 numbers items directly, as in `A.1`. Other services add a level, as in `A.member.1`.
        if not node:
            numbered = {}
        elif ec2:
            numbered = node
        else:
            numbered = next(iter(node.values()))
        items = [numbered[number] for number in sorted(numbered, key=int)]
        if shape.type_name == "list":
            return [decode(shape.member, item, ec2) for item in items]
        key = shape.key.serialization.get("name", "key")
        value = shape.value.serialization.get("name", "value")
        return {item[key]: decode(shape.value, item[value], ec2) for item in items}
    if shape.type_name in ("integer", "long"):
        return int(node)
    if shape.type_name == "timestamp":
        return datetime.fromisoformat(node)
    return node == "true" if shape.type_name == "boolean" else node


def _xml(shape: Any, value: Any) -> str:
    if shape.type_name == "structure":
        members = shape.members
        return "".join(
            _element(members[name], name, part) for name, part in value.items() if part is not None
        )
    if shape.type_name == "list":
        return "".join(_element(shape.member, "member", part) for part in value)
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, bool):
        return str(value).lower()
    return escape(str(value), {"\r": "&#13;"})


def _element(shape: Any, name: str, value: Any) -> str:
    tag = shape.serialization.get("name", name)
    return f"<{tag}>{_xml(shape, value)}</{tag}>"


def reply(service: str, action: str, protocol: str, result: Json) -> Response:
    if protocol == "json" or (protocol == "rest" and service != "s3"):
        kind = "application/x-amz-json-1.1" if protocol == "json" else "application/json"
        return _response(200, json.dumps(result, default=datetime.timestamp), kind)
    shape = model(service).operation_model(action).output_shape
    body = _xml(shape, result) if shape else ""
    if service != "ec2":
        body = f"<{action}Result>{body}</{action}Result>"
    return _response(200, f"<{action}Response>{body}</{action}Response>", "text/xml")


def refusal(service: str, protocol: str, error: AwsError) -> Response:
    if protocol == "json" or (protocol == "rest" and service != "s3"):
        body = json.dumps({"__type": error.code, "message": str(error)})
        return _response(error.status, body, "application/x-amz-json-1.1")
    body = f"<Error><Code>{error.code}</Code><Message>{escape(str(error))}</Message></Error>"
    if service == "ec2":
        body = f"<Response><Errors>{body}</Errors></Response>"
    elif service != "s3":
        body = f"<ErrorResponse>{body}</ErrorResponse>"
    return _response(error.status, body, "text/xml")


def _response(status: int, body: str, kind: str) -> Response:
    headers = {"Content-Type": kind, "x-amzn-RequestId": chance.uuid()}
    return Response(status, body.encode(), headers)
