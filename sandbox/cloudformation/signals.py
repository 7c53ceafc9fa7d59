"""The two ways to send a signal: SignalResource, and a PUT to a wait condition's handle."""

import json
from urllib.parse import parse_qs

from phasegate.sandbox.cloud import Cloud, Region, action
from phasegate.sandbox.cloudformation.model import find, find_resource
from phasegate.sandbox.inbox import Signal
from phasegate.sandbox.wire import AwsError, Json, Response

HANDLE_BUCKET = "cloudformation-waitcondition-"
_LISTENING = ("CREATE_IN_PROGRESS", "UPDATE_IN_PROGRESS", "UPDATE_ROLLBACK_IN_PROGRESS")


@action("cloudformation", "SignalResource")
def signal_resource(region: Region, params: Json) -> Json:
    stack = find(region, params["StackName"])
    name, unique_id, status = params["LogicalResourceId"], params["UniqueId"], params["Status"]
    if status not in ("SUCCESS", "FAILURE") or not 0 < len(unique_id) <= 64:
        raise AwsError("Status must be SUCCESS or FAILURE, and UniqueId 1 to 64 characters long.")
    if stack.status not in _LISTENING:
        raise AwsError(f"Stack {stack.id} is in {stack.status} state and cannot be signaled")
    resource = find_resource(stack, name)
    if resource.status not in _LISTENING:
        raise AwsError(f"Resource {name} is in {resource.status} state and cannot be signaled")
    earlier = resource.inbox.signals.get(unique_id)
    withdraws_success = earlier is not None and earlier.success and status == "FAILURE"
    if earlier and not withdraws_success:
        raise AwsError(f"Signal with ID {unique_id} for resource {name} already exists.")
    stack.report(resource, resource.status, f"Received {status} signal with UniqueId {unique_id}")
    resource.inbox.add(unique_id, Signal(status == "SUCCESS"))
    return {}


def put(cloud: Cloud, url: str, headers: dict[str, str], body: bytes) -> Response:
    signature = parse_qs(url.partition("?")[2]).get("Signature", [""])[0]
    handle = cloud.handles.get(signature)
    # The presigned URL is signed for an empty Content-Type, so any other breaks the signature.
    if handle is None or headers.get("content-type"):
        message = "The request signature we calculated does not match the signature you provided."
        raise AwsError(message, "SignatureDoesNotMatch", 403)
    try:
        sent = json.loads(body)
        success = {"SUCCESS": True, "FAILURE": False}[sent["Status"]]
        unique_id = str(sent["UniqueId"])
        signal = Signal(success, str(sent.get("Reason", "")), str(sent.get("Data", "")))
        if len(signal.data.encode()) > 4096:
            raise ValueError(signal.data)
    except (ValueError, KeyError, TypeError):
        # S3 takes any body; it is the wait condition that fails.
        handle.unparsable = True
        unique_id, signal = "", Signal(False)
    if unique_id not in handle.signals:
        handle.add(unique_id, signal)
    return Response(200)
