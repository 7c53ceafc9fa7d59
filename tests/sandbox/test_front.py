"""Isolation, faults, evidence and scenario files."""

import json
from http.client import HTTPConnection

import boto3
import pytest
from botocore.config import Config
from botocore.exceptions import ClientError, ConnectionClosedError

from phasegate.blueprints.problems import InputError
from phasegate.sandbox import Sandbox, load_scenario

THING = {"A": {"Type": "Custom::Thing"}}


def client(box, service="cloudformation", **keys):
    config = Config(retries={"total_max_attempts": 1}, proxies={})
    return boto3.client(service, endpoint_url=box.url, config=config, **keys)


def assumed(box, service):
    role = "arn:aws:iam::222222222222:role/deploy"
    keys = client(box, "sts").assume_role(RoleArn=role, RoleSessionName="run")["Credentials"]
    return client(box, service, aws_access_key_id=keys["AccessKeyId"], aws_secret_access_key="x")


def test_sandboxes_accounts_and_regions_share_nothing(aws):
    with Sandbox() as other:
        for box in (aws.box, other):
            box.client("s3").create_bucket(Bucket="same-name")
            assert "Contents" not in box.client("s3").list_objects_v2(Bucket="same-name")
            box.client("s3").put_object(Bucket="same-name", Key="key", Body=b"x")
        url = assumed(aws.box, "sqs").create_queue(QueueName="q")["QueueUrl"]
        assert url.endswith("/222222222222/q")
        assert aws.box.client("sqs", account="222222222222").list_queues()["QueueUrls"] == [url]
        assert "QueueUrls" not in assumed(other, "sqs").list_queues()
    assert "QueueUrls" not in aws.box.client("sqs").list_queues()
    aws.create(THING)
    assert aws.box.client("cloudformation", "eu-west-1").describe_stacks()["Stacks"] == []


def test_s3_honours_conditional_writes(aws):
    s3 = aws.box.client("s3", "eu-west-1")
    s3.create_bucket(Bucket="state", CreateBucketConfiguration={"LocationConstraint": "eu-west-1"})
    tag = s3.put_object(Bucket="state", Key="a b/é", Body=b"1", IfNoneMatch="*")["ETag"]
    s3.put_object(Bucket="state", Key="a b/é", Body=b"22", IfMatch=tag)
    for condition in ({"IfNoneMatch": "*"}, {"IfMatch": tag}):
        with pytest.raises(ClientError, match="PreconditionFailed"):
            s3.put_object(Bucket="state", Key="a b/é", Body=b"3", **condition)
    assert s3.get_object(Bucket="state", Key="a b/é")["Body"].read() == b"22"
    assert s3.head_object(Bucket="state", Key="a b/é")["ContentLength"] == 2
    assert s3.list_objects_v2(Bucket="state")["Contents"][0]["Key"] == "a b/é"


def test_alarms_and_topics_are_real(aws):
    alarm = {"EvaluationPeriods": 1, "ComparisonOperator": "GreaterThanThreshold", "Threshold": 1}
    aws.create(
        {
            "Alarm": {"Type": "AWS::CloudWatch::Alarm", "Properties": alarm},
            "Topic": {"Type": "AWS::SNS::Topic"},
        }
    )
    cloudwatch, sns = aws.box.client("cloudwatch"), aws.box.client("sns")
    cloudwatch.set_alarm_state(AlarmName=aws.physical("Alarm"), StateValue="ALARM", StateReason="x")
    assert cloudwatch.describe_alarms()["MetricAlarms"][0]["StateValue"] == "ALARM"
    assert sns.list_topics()["Topics"] == [{"TopicArn": aws.physical("Topic")}]
    with pytest.raises(ClientError, match="does not model"):
        sns.subscribe(TopicArn=aws.physical("Topic"), Protocol="http", Endpoint=aws.box.url)


@pytest.mark.parametrize(
    ("service", "action"),
    [
        ("cloudformation", "list_stack_sets"),
        ("lambda", "list_functions"),
        ("ssm", "list_associations"),
    ],
)
def test_an_action_that_is_not_modelled_gets_an_aws_error(aws, service, action):
    with pytest.raises(ClientError, match="does not model"):
        getattr(aws.box.client(service), action)()


@pytest.mark.parametrize(
    ("kind", "error", "message", "took_effect"),
    [
        ("error", ClientError, "ServiceUnavailable", False),
        ("expired", ClientError, "ExpiredToken", False),
        ("denied", ClientError, "AccessDenied.*cloudformation:CreateStack", False),
        ("drop", ConnectionClosedError, "closed", False),
        ("lost_reply", ConnectionClosedError, "closed", True),
    ],
)
def test_a_fault_strikes_as_often_as_told_and_never_the_observer(
    aws, kind, error, message, took_effect
):
    aws.play(faults=[{"kind": kind, "count": 1, "action": "Create*"}])
    aws.create(THING, "observed")
    cfn, request = client(aws.box), aws.request(THING, ClientRequestToken="once")
    with pytest.raises(error, match=message):
        cfn.create_stack(**request)
    assert len(cfn.describe_stacks()["Stacks"]) == 1 + took_effect
    cfn.create_stack(**request)
    assert len(aws.moments(kind="operation", stack="s")) == 1
    assert [call.fault for call in aws.box.calls if call.fault] == [kind]


def test_a_stale_read_repeats_the_earlier_reply(aws):
    aws.play(faults=[{"kind": "stale", "count": 1, "age": "1h"}])
    cfn = client(aws.box)
    assert cfn.describe_stacks()["Stacks"] == []
    aws.create(THING)
    assert [len(cfn.describe_stacks()["Stacks"]) for _ in range(2)] == [0, 1]


def test_throttling_and_the_end_of_a_session(aws):
    aws.play(throttle={"cloudformation": 0.001}, session_time=0)
    client(aws.box).list_stacks()
    with pytest.raises(ClientError, match=r"\(Throttling\).*Rate exceeded"):
        client(aws.box).list_stacks()
    with pytest.raises(ClientError, match="ExpiredToken"):
        assumed(aws.box, "sqs").list_queues()


def test_evidence_over_http_holds_no_secret(aws):
    parameter = {"Type": "AWS::SSM::Parameter", "Properties": {"Value": {"Ref": "P"}}}
    template = {"Parameters": {"P": {"Type": "String", "NoEcho": True}}}
    aws.create(template | {"Resources": {"R": parameter}}, parameters={"P": "swordfish"})
    aws.box.client("secretsmanager").create_secret(Name="db", SecretString="swordfish2")
    aws.box.client("ssm").put_parameter(Name="/p", Value="hunter2", Type="SecureString")
    connection = HTTPConnection(aws.box.url.removeprefix("http://"))
    for name, records in (("calls", aws.box.calls), ("timeline", aws.box.timeline)):
        connection.request("GET", f"/_sandbox/{name}")
        text = connection.getresponse().read().decode()
        assert len(json.loads(text)) == len(records) > 0
        assert "swordfish" not in text
        assert "hunter2" not in text
    connection.close()


def test_a_scenario_file_is_read_with_its_layers(tmp_path):
    path = tmp_path / "scenario.yaml"
    path.write_text(
        "resource_time: {default: 0.5, db: 15m, db/Volume: PT2S}\n"
        "instances: {default: {boot: 7}, ami-bad: {fail: health}}\n"
    )
    scenario = load_scenario(path)
    asked = [("web", "A"), ("db", "A"), ("db", "Volume")]
    assert [scenario.seconds_for(*one, "Custom::Thing") for one in asked] == [0.5, 900, 2]
    behaviour = scenario.behaviour("Group", "ami-bad")
    assert (behaviour.boot.seconds, behaviour.fail) == (7, "health")


def test_a_bad_scenario_gets_every_problem_with_its_line(tmp_path):
    path = tmp_path / "scenario.yaml"
    path.write_text(
        "sead: 1\nresource_time: soon\ninstances:\n  default: {fail: helth}\n"
        "faults:\n  - {kind: error, resource: Db}\n  - {rate: 2}\nthrottle: {cloudfromation: 1}\n"
    )
    with pytest.raises(InputError) as raised:
        load_scenario(path)
    found = {problem.line: str(problem) for problem in raised.value.problems}
    assert sorted(found) == [1, 2, 4, 6, 7, 8]
    assert "Did you mean 'seed'?" in found[1]
    assert "Did you mean 'health'?" in found[4]
    assert "Did you mean 'cloudformation'?" in found[8]
