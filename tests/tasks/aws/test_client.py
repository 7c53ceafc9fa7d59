"""Which errors are retried, and how listings are paginated."""

from contextlib import nullcontext

import pytest

from phasegate.runtime import clock
from phasegate.runtime.virtual import VirtualRuntime
from phasegate.tasks.aws.client import Aws, classify
from phasegate.tasks.control.errors import AwsError, Unreachable

THROTTLE = ("throttled", "Throttling", "Rate exceeded")
OUTAGE = ("unanswered", "ServiceUnavailable", "Try again")
EXPIRY = ("expired", "ExpiredToken", "Too old")


class Script:
    """Answers calls from a list. It is also the session, the budget and the stop: nothing waits."""

    def __init__(self, answers):
        self.answers, self.sent = list(answers), []
        self.throttles = self.renewals = self.guards = 0

    def send(self, service, operation, parameters):
        self.sent.append(dict(parameters))
        return self.answers.pop(0)

    def take(self, stop):
        return clock.monotonic()

    def sleep(self, seconds):
        pass

    def throttled(self, sent_at):
        self.throttles += 1

    def renew(self):
        self.renewals += 1

    def guard(self):
        self.guards += 1


@pytest.fixture
def scripted(monkeypatch):
    def scripted(*answers, **settings):
        script = Script(answers)
        monkeypatch.setattr(Aws, "_send", script.send)
        aws = Aws("1", "us-east-1", script, lambda _: script, script, script.guard, **settings)
        return aws, script

    return scripted


@pytest.mark.parametrize(
    ("code", "status", "trouble"),
    [
        ("Throttling", 400, "throttled"),
        ("ThrottlingException", 400, "throttled"),
        ("ThrottledException", 400, "throttled"),
        ("RequestThrottled", 403, "throttled"),
        ("RequestThrottledException", 400, "throttled"),
        ("RequestLimitExceeded", 503, "throttled"),
        ("EC2ThrottledException", 503, "throttled"),
        ("TooManyRequestsException", 400, "throttled"),
        ("TooManyUpdates", 400, "throttled"),
        ("SlowDown", 503, "throttled"),
        ("", 429, "throttled"),
        ("LimitExceededException", 429, "throttled"),
        ("LimitExceededException", 400, "refused"),
        ("LimitExceeded", 400, "refused"),
        ("ExpiredToken", 403, "expired"),
        ("ExpiredTokenException", 400, "expired"),
        ("RequestExpired", 400, "expired"),
        ("RequestTimeout", 400, "unanswered"),
        ("PriorRequestNotComplete", 400, "unanswered"),
        ("ConditionalRequestConflict", 409, "unanswered"),
        ("InternalFailure", 500, "unanswered"),
        ("", 503, "unanswered"),
        ("ValidationError", 400, "refused"),
        ("AccessDenied", 403, "refused"),
        ("", 404, "refused"),
    ],
)
def test_errors_are_classified(code, status, trouble):
    assert classify(code, status) == trouble


def test_a_quota_is_refused_at_once(scripted):
    code = "LimitExceededException"
    aws, script = scripted((classify(code, 400), code, "Limit for stack has been exceeded"), {})
    with pytest.raises(AwsError, match="Limit for stack"):
        aws.call("cloudformation", "create_stack")
    assert (len(script.sent), script.throttles) == (1, 0)


@pytest.mark.parametrize(
    ("errors", "attempts", "throttles", "renewals"),
    [
        ([OUTAGE] * 13, 14, 0, 0),
        ([THROTTLE] * 30, 1, 30, 0),
        ([EXPIRY] * 7, 1, 0, 7),
        ([THROTTLE, OUTAGE, EXPIRY], 2, 1, 1),
    ],
)
def test_a_call_is_retried_and_guarded_each_time(scripted, errors, attempts, throttles, renewals):
    aws, script = scripted(*errors, {"Done": True}, attempts=attempts)
    assert aws.call("cloudformation", "create_stack") == {"Done": True}
    assert (script.throttles, script.renewals) == (throttles, renewals)
    assert script.guards == len(errors) + 1


@pytest.mark.parametrize(
    ("errors", "attempts", "said"),
    [
        ([OUTAGE] * 14, 14, "got no answer"),
        ([OUTAGE], 1, "got no answer"),
        ([EXPIRY] * 8, 14, "credentials have expired"),
    ],
)
def test_retries_run_out(scripted, errors, attempts, said):
    aws, script = scripted(*errors, {}, attempts=attempts)
    with pytest.raises(Unreachable, match=said):
        aws.call("cloudformation", "list_stacks")
    assert (len(script.sent), script.guards) == (len(errors), 0)


@pytest.mark.parametrize(("queued", "backing_off"), [(1000, 0), (0, 1000)])
def test_only_time_spent_throttled_counts_against_aws(scripted, queued, backing_off):
    aws, script = scripted(THROTTLE, THROTTLE, {"Done": True})
    script.take = lambda stop: clock.sleep(queued) or clock.monotonic()
    script.sleep = lambda seconds: clock.sleep(backing_off)
    with VirtualRuntime(), pytest.raises(Unreachable) if backing_off else nullcontext():
        assert aws.call("cloudformation", "list_stacks") == {"Done": True}


NEXT_TOKEN = ({"NextToken": "t"}, {"NextToken": "t"})


@pytest.mark.parametrize(
    ("call", "in_reply", "in_request"),
    [
        ("autoscaling describe_auto_scaling_groups", *NEXT_TOKEN),
        ("cloudformation describe_change_set", *NEXT_TOKEN),
        ("cloudformation describe_events", *NEXT_TOKEN),
        ("cloudformation describe_stack_events", *NEXT_TOKEN),
        ("cloudformation describe_stacks", *NEXT_TOKEN),
        ("cloudformation list_change_sets", *NEXT_TOKEN),
        ("cloudformation list_exports", *NEXT_TOKEN),
        ("cloudformation list_stack_resources", *NEXT_TOKEN),
        ("cloudformation list_stacks", *NEXT_TOKEN),
        ("ec2 describe_instances", *NEXT_TOKEN),
        ("ec2 describe_tags", *NEXT_TOKEN),
        ("ssm describe_parameters", *NEXT_TOKEN),
        ("ssm get_parameters_by_path", *NEXT_TOKEN),
        ("elbv2 describe_target_groups", {"NextMarker": "t"}, {"Marker": "t"}),
        ("rds describe_db_snapshots", {"Marker": "t"}, {"Marker": "t"}),
        ("logs describe_log_groups", {"nextToken": "t"}, {"nextToken": "t"}),
        (
            "s3 list_objects_v2",
            {"IsTruncated": True, "NextContinuationToken": "t"},
            {"ContinuationToken": "t"},
        ),
        (
            "s3 list_object_versions",
            {"IsTruncated": True, "NextKeyMarker": "k", "NextVersionIdMarker": "v"},
            {"KeyMarker": "k", "VersionIdMarker": "v"},
        ),
        # botocore has no paginators for these two.
        ("autoscaling describe_instance_refreshes", *NEXT_TOKEN),
        ("cloudformation describe_stack_resource_drifts", *NEXT_TOKEN),
    ],
)
def test_a_listing_is_read_to_its_end_and_only_the_failed_page_is_retried(
    scripted, call, in_reply, in_request
):
    aws, script = scripted({"Found": [1], **in_reply}, OUTAGE, {"Found": [2]})
    assert aws.items(*call.split(), "Found", Filter="x") == [1, 2]
    second = {"Filter": "x", **in_request}
    assert script.sent == [{"Filter": "x"}, second, second]


def test_an_empty_page_does_not_end_a_listing_and_an_empty_token_does(scripted):
    aws, _ = scripted({"NextToken": "t"}, {"Stacks": [1], "NextToken": ""})
    assert aws.items("cloudformation", "describe_stacks", "Stacks") == [1]


def test_a_page_is_not_fetched_until_it_is_wanted(scripted):
    aws, script = scripted({"NextToken": "t"}, {})
    assert next(aws.pages("cloudformation", "describe_stacks")) == {"NextToken": "t"}
    assert len(script.sent) == 1


def test_a_token_that_repeats_stops_the_run(scripted):
    aws, _ = scripted(*[{"NextToken": "t"}] * 3)
    with pytest.raises(Unreachable, match="last page"):
        aws.items("cloudformation", "describe_stacks", "Stacks")


@pytest.mark.parametrize(
    ("call", "error"),
    [
        ("cloudformation describe_stack_resources", ValueError),
        ("sts get_caller_identity", ValueError),
        ("cloudformation describe_something_newer", AttributeError),
    ],
)
def test_an_operation_that_cannot_be_paginated_is_an_error(scripted, call, error):
    aws, script = scripted({})
    with pytest.raises(error, match=call):
        aws.items(*call.split(), "Found")
    assert script.sent == []
