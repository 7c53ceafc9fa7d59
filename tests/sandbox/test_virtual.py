"""Calls that skip the wire get the answers that botocore would have parsed from it."""

import io
from urllib.parse import urlsplit

import pytest
from botocore import xform_name
from botocore.awsrequest import AWSResponse
from botocore.exceptions import ClientError, ParamValidationError

from phasegate.cli.demos import EXAMPLES
from phasegate.runtime import clock
from phasegate.sandbox.faults import is_read
from phasegate.sandbox.front import Front
from phasegate.sandbox.wire import Request
from phasegate.tasks.aws.sessions import BotoSession, Endpoint


class _Body(io.BytesIO):
    def stream(self, **_):
        yield self.read()


def over_the_wire(box):
    """Makes real boto3 clients, whose requests the sandbox's HTTP front answers."""
    front, session, hooked = Front(box.cloud), BotoSession(Endpoint(box.url)), set()

    def send(request, **_):
        address, body = urlsplit(request.url), request.body or b""
        headers = {
            name.lower(): value.decode() if isinstance(value, bytes) else value
            for name, value in request.headers.items()
        }
        body = body.encode() if isinstance(body, str) else body
        reply = front.answer(Request(request.method, address.path, headers, body))
        return AWSResponse(request.url, reply.status, reply.headers, _Body(reply.body))

    def client(service):
        if service not in hooked:
            hooked.add(service)
            session.client(service, "us-east-1").meta.events.register("before-send", send)
        return session.client(service, "us-east-1")

    return client


def answer(client, call):
    try:
        return getattr(client, xform_name(call.action))(**call.params) | {"ResponseMetadata": None}
    except ClientError as error:
        return error.response["Error"]["Code"], error.response["Error"]["Message"]


@pytest.mark.parametrize("example", ["shop", "rollout", "queues"])
def test_every_read_of_a_deploy_is_answered_as_on_the_wire(site, example):
    site.path, wire, compared = EXAMPLES / example, over_the_wire(site.box), set()
    site.scenario(call_time=0)
    run = site.start_deploy()
    while not run.done():
        clock.sleep(0.31)
        latest = {call.action: call for call in site.calls() if is_read(call.action)}
        for call in latest.values():
            assert answer(site.box.client(call.service), call) == answer(wire(call.service), call)
            compared.add(call.action)
    assert run.result().state == "succeeded" and len(compared) >= 4


def test_parameters_are_checked_as_botocore_checks_them(site):
    with pytest.raises(ParamValidationError):
        site.cloudformation.describe_stacks(StackNam="misspelt")
    assert site.box.calls == []


def test_a_read_that_moto_answers_shows_the_last_write(site):
    ssm = site.box.client("ssm")
    with pytest.raises(ClientError, match="ParameterNotFound"):
        ssm.get_parameter(Name="/a")
    for value in ("one", "two"):
        ssm.put_parameter(Name="/a", Value=value, Type="String", Overwrite=True)
        assert ssm.get_parameter(Name="/a")["Parameter"]["Value"] == value
