"""Instances, groups and balancer health."""

import base64

import pytest

from phasegate.sandbox.fleet.scripts import Recipient, recipients

V2 = "AWS::ElasticLoadBalancingV2::"
SIGNAL = "cfn-signal -e $? --stack ${AWS::StackName} --resource Group"


def fleet(image="ami-1", script=SIGNAL, size=2, percent=100, signals=True):
    data = {"ImageId": image, "UserData": {"Fn::Base64": {"Fn::Sub": script}}}
    version = {"Fn::GetAtt": ["Launch", "LatestVersionNumber"]}
    group = {
        "Type": "AWS::AutoScaling::AutoScalingGroup",
        "Properties": {
            "MinSize": size,
            "MaxSize": size,
            "LaunchTemplate": {"LaunchTemplateId": {"Ref": "Launch"}, "Version": version},
            "LoadBalancerNames": [{"Ref": "Classic"}],
            "TargetGroupARNs": [{"Ref": "Targets"}],
        },
    }
    if signals:
        group["CreationPolicy"] = {
            "ResourceSignal": {"Count": size},
            "AutoScalingCreationPolicy": {"MinSuccessfulInstancesPercent": percent},
        }
    forward = [{"Type": "forward", "TargetGroupArn": {"Ref": "Targets"}}]
    return {
        "Launch": {"Type": "AWS::EC2::LaunchTemplate", "Properties": {"LaunchTemplateData": data}},
        "Group": group,
        "Classic": {"Type": "AWS::ElasticLoadBalancing::LoadBalancer"},
        "Balancer": {"Type": f"{V2}LoadBalancer"},
        "Targets": {"Type": f"{V2}TargetGroup", "Properties": {"Port": 80}},
        "Listener": {
            "Type": f"{V2}Listener",
            "Properties": {"LoadBalancerArn": {"Ref": "Balancer"}, "DefaultActions": forward},
        },
    }


def health(aws):
    v2 = aws.box.client("elbv2").describe_target_health(TargetGroupArn=aws.physical("Targets"))
    classic = aws.box.client("elb").describe_instance_health(
        LoadBalancerName=aws.physical("Classic")
    )
    return (
        {one["TargetHealth"]["State"] for one in v2["TargetHealthDescriptions"]},
        {one["State"] for one in classic["InstanceStates"]},
    )


def group(aws):
    return aws.box.client("autoscaling").describe_auto_scaling_groups()["AutoScalingGroups"][0]


def test_a_group_completes_in_service_and_signalled_but_not_yet_healthy(aws):
    aws.play(instances={"default": {"boot": 0.02, "configure": 0, "healthy_after": "1h"}})
    assert aws.create(fleet()) == "CREATE_COMPLETE"
    assert [one["LifecycleState"] for one in group(aws)["Instances"]] == ["InService"] * 2
    assert health(aws) == ({"initial"}, {"OutOfService"})
    assert not aws.moments(kind="capacity")


def test_a_script_that_waits_for_health_needs_the_listener(aws):
    with aws.box.hold("Listener"):
        aws.create(fleet(script=f"aws elbv2 describe-target-health\n{SIGNAL}"), wait=False)
        aws.until(lambda: len(aws.moments(what="healthy")) == 2)
        assert health(aws) == ({"unused"}, {"InService"})
        assert not aws.moments(what="signal")
    assert aws.settled() == "CREATE_COMPLETE"
    assert health(aws) == ({"healthy"}, {"InService"})
    aws.delete()
    assert [m.count for m in aws.moments(kind="capacity")] == [1, 2, 1, 0]


@pytest.mark.parametrize("fail", ["boot", "configure"])
def test_a_bad_image_fails_the_group(aws, fail):
    aws.play(instances={"default": {"boot": 0, "configure": 0}, "ami-bad": {"fail": fail}})
    assert aws.create(fleet("ami-bad", size=1)) == "ROLLBACK_COMPLETE"
    assert aws.failures()[0] == (
        "Received 1 FAILURE signal(s) out of 1. "
        "Unable to satisfy 100% MinSuccessfulInstancesPercent requirement"
    )
    assert aws.moments(what=f"{fail}_failed")
    assert aws.moments(what="terminated")


def test_an_unhealthy_image_still_signals_success(aws):
    aws.play(instances={"Group": {"boot": 0, "configure": 0, "healthy_after": 0, "fail": "health"}})
    assert aws.create(fleet()) == "CREATE_COMPLETE"
    aws.until(lambda: health(aws) == ({"unhealthy"}, {"OutOfService"}))


def test_a_silent_group_can_be_signalled_for_and_foreign_ids_do_not_count(aws):
    aws.play(instances={"default": {"boot": 0, "fail": "silent"}})
    aws.create(fleet(percent=50), wait=False)
    aws.until(lambda: len(aws.moments(what="launch")) == 2)
    first, second = (one["InstanceId"] for one in group(aws)["Instances"])
    for unique_id, status in (("1234", "FAILURE"), (first, "FAILURE"), (second, "SUCCESS")):
        aws.cfn.signal_resource(
            StackName="s", LogicalResourceId="Group", UniqueId=unique_id, Status=status
        )
    assert aws.settled() == "CREATE_COMPLETE"


def test_a_new_version_reaches_only_later_launches_whose_signals_are_refused(aws):
    aws.create(fleet())
    assert aws.update(fleet("ami-2")) == "UPDATE_COMPLETE"
    ec2 = aws.box.client("ec2")
    ec2.terminate_instances(InstanceIds=[group(aws)["Instances"][0]["InstanceId"]])
    assert [one["LaunchTemplate"]["Version"] for one in group(aws)["Instances"]] == ["1", "2"]
    assert "cannot be signaled" in aws.until(lambda: aws.moments(what="signal_refused"))[0].detail
    versions = ec2.describe_launch_template_versions(
        LaunchTemplateId=aws.physical("Launch"), Versions=["$Latest", "$Default"]
    )["LaunchTemplateVersions"]
    assert [one["LaunchTemplateData"]["ImageId"] for one in versions] == ["ami-2", "ami-1"]

    newest = group(aws)["Instances"][1]["InstanceId"]
    ec2.create_tags(Resources=[newest], Tags=[{"Key": "ready", "Value": "yes"}])
    tags = ec2.describe_tags(Filters=[{"Name": "key", "Values": ["ready"]}])["Tags"]
    assert [tag["ResourceId"] for tag in tags] == [newest]
    [found] = ec2.describe_instances(Filters=[{"Name": "tag:ready", "Values": ["yes"]}])[
        "Reservations"
    ]
    assert found["Instances"][0]["ImageId"] == "ami-2"


def test_instances_are_throttled_like_any_caller_and_outlast_it(aws):
    aws.play(throttle={"cloudformation": 20}, instances={"default": {"boot": 0, "configure": 0}})
    aws.create(fleet(size=60), wait=False)
    aws.until(lambda: any(call.fault == "throttle" for call in aws.box.calls))
    aws.play()
    assert aws.settled() == "CREATE_COMPLETE"
    assert {call.caller for call in aws.box.calls if call.fault} == {"instance"}
    pages = aws.box.client("autoscaling").get_paginator("describe_auto_scaling_instances")
    assert [len(page["AutoScalingInstances"]) for page in pages.paginate()] == [50, 10]


HANDLE = "http://127.0.0.1:1/cloudformation-waitcondition-us-east-1/x?Signature=1"


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("cfn-signal -e $? --stack=s --resource 'R' --region x", Recipient("s", "R")),
        ("aws cloudformation signal-resource --stack-name s --logical-resource-id R "
         "--unique-id $id --status SUCCESS", Recipient("s", "R")),
        ("Send-CFNResourceSignal -StackName s -LogicalResourceId R -UniqueId one -Status SUCCESS",
         Recipient("s", "R", unique_id="one")),
        (f"cfn-signal -e 1 -r bad '{HANDLE}'\ncfn-signal -e 0 -d \"a b\" '{HANDLE}'",
         Recipient(handle=HANDLE, data="a b")),
        (f'cfn-signal.exe -e 0 "{base64.b64encode(HANDLE.encode()).decode()}"',
         Recipient(handle=HANDLE)),
    ],
)  # fmt: skip
def test_whom_a_script_signals(script, expected):
    assert recipients(script, success=True) == [expected]
