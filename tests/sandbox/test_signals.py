"""Wait conditions, in both forms."""

import json
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
from botocore.exceptions import ClientError

CONDITION = "AWS::CloudFormation::WaitCondition"


def by_policy(**signal):
    return {"W": {"Type": CONDITION, "CreationPolicy": {"ResourceSignal": signal}}}


def by_handle(**properties):
    properties = {"Handle": {"Ref": "H"}, "Timeout": 300, **properties}
    return {
        "Resources": {
            "H": {"Type": f"{CONDITION}Handle"},
            "W": {"Type": CONDITION, "Properties": properties},
        },
        "Outputs": {"Data": {"Value": {"Fn::GetAtt": ["W", "Data"]}}},
    }


def signal(aws, unique_id, status="SUCCESS"):
    aws.cfn.signal_resource(StackName="s", LogicalResourceId="W", UniqueId=unique_id, Status=status)


def put(aws, body, **headers):
    url = urlsplit(aws.physical("H"))
    connection = HTTPConnection(url.netloc)
    connection.request("PUT", f"{url.path}?{url.query}", json.dumps(body), headers)
    status = connection.getresponse().status
    connection.close()
    return status


def waiting(aws, template):
    aws.create(template, wait=False)
    aws.until(lambda: aws.moments(resource="W"))


def test_signals_are_counted_once_each_and_only_while_awaited(aws):
    waiting(aws, by_policy(Count=2))
    signal(aws, "a")
    with pytest.raises(ClientError, match="for resource W already exists"):
        signal(aws, "a")
    signal(aws, "b")
    assert aws.settled() == "CREATE_COMPLETE"
    with pytest.raises(ClientError, match="CREATE_COMPLETE state and cannot be signaled"):
        signal(aws, "c")


def test_a_failure_signal_ends_the_wait(aws):
    waiting(aws, by_policy(Count=2, Timeout="PT1H"))
    signal(aws, "a", "FAILURE")
    assert aws.settled() == "ROLLBACK_COMPLETE"
    assert aws.failures() == ["Received FAILURE signal with UniqueId a"]


@pytest.mark.parametrize(
    ("template", "reason"),
    [
        (by_policy(Timeout="PT0S"), "Failed to receive 1 resource signal(s) within the specified"),
        (by_handle(Timeout=0), "WaitCondition timed out. Received 0 conditions when expecting 1"),
    ],
)
def test_silence_times_out(aws, template, reason):
    assert aws.create(template) == "ROLLBACK_COMPLETE"
    assert aws.failures()[0].startswith(reason)


def test_a_handle_keeps_early_data_and_its_condition_cannot_be_updated(aws):
    body = {"Status": "SUCCESS", "UniqueId": "db", "Data": "10.0.0.9"}
    with aws.box.hold("W"):
        waiting(aws, by_handle())
        assert put(aws, body, **{"Content-Type": "application/json"}) == 403
        assert put(aws, body) == put(aws, body | {"Data": "a resend"}) == 200
    assert aws.settled() == "CREATE_COMPLETE"
    assert json.loads(aws.outputs()["Data"]) == {"db": "10.0.0.9"}
    assert aws.update(by_handle(Count=2)) == "UPDATE_ROLLBACK_COMPLETE"
    assert aws.failures() == [f"Update to resource type {CONDITION} is not supported"]


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ({"Status": "FAILURE", "UniqueId": "a", "Reason": "no"}, "message: 'no' for uniqueId: a"),
        ("nonsense", "Unparsable WaitCondition data"),
    ],
)
def test_a_handle_reports_failure(aws, body, reason):
    waiting(aws, by_handle())
    put(aws, body)
    assert aws.settled() == "ROLLBACK_COMPLETE"
    assert aws.failures()[0].endswith(reason)
