"""Credentials that botocore itself finds wanting, before any request is sent."""

from types import SimpleNamespace

import pytest
from botocore.exceptions import LoginRefreshRequired, NoCredentialsError

from phasegate.blueprints.problems import InputError
from phasegate.runtime.virtual import VirtualRuntime
from phasegate.tasks.aws.budget import Budget
from phasegate.tasks.aws.client import Aws
from phasegate.tasks.aws.cloud import Cloud
from phasegate.tasks.control.errors import Unreachable
from phasegate.tasks.control.waits import Stop


@pytest.fixture(autouse=True)
def virtual_time():
    with VirtualRuntime(0):
        yield


def test_exported_keys_past_their_expiry_are_named_as_expired(monkeypatch):
    monkeypatch.setenv("AWS_CREDENTIAL_EXPIRATION", "2020-01-01T00:00:00Z")
    with pytest.raises(InputError, match="credentials have expired"):
        Cloud(None, Stop()).at("us-east-1")


def test_a_malformed_endpoint_is_bad_input(monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:9.")
    with pytest.raises(InputError, match=r"cannot sign in.*'9\.'"):
        Cloud(None, Stop()).at("us-east-1")


def aws_that_raises(error, renewals_needed=100):
    renewals = []

    def send(*_):
        if len(renewals) < renewals_needed:
            raise error
        return {"sent": True}

    session = SimpleNamespace(send=send, renew=lambda: renewals.append(1))
    return Aws("111111111111", "us-east-1", session, lambda _: Budget(), Stop(), lambda: None)


@pytest.mark.parametrize(
    ("error", "words"),
    [(LoginRefreshRequired(), "aws login"), (NoCredentialsError(), "Unable to locate")],
)
def test_losing_them_stops_a_change_and_does_not_fail_it(error, words):
    with pytest.raises(Unreachable, match=words):
        aws_that_raises(error).call("cloudformation", "delete_stack")


def test_a_login_that_is_renewed_meanwhile_is_picked_up():
    aws = aws_that_raises(LoginRefreshRequired(), renewals_needed=2)
    assert aws.call("cloudformation", "delete_stack") == {"sent": True}


def test_another_runtime_error_is_not_mistaken_for_them():
    with pytest.raises(RuntimeError, match="new thread"):
        aws_that_raises(RuntimeError("can't start new thread")).call("sts", "get_caller_identity")
