"""CloudFormation's life cycle, through plain boto3."""

import json

import pytest
from botocore.exceptions import ClientError


def queue(**properties):
    return {"Type": "AWS::SQS::Queue", "Properties": properties}


def inert(**properties):
    return {"Type": "Custom::Thing", "Properties": properties}


def queues(aws):
    return aws.box.client("sqs").list_queues().get("QueueUrls", [])


def delay(aws, url):
    found = aws.box.client("sqs").get_queue_attributes(QueueUrl=url, AttributeNames=["All"])
    return found["Attributes"]["DelaySeconds"]


def failing(resource, *during, **more):
    return {"kind": "resource", "resource": resource, "during": during, **more}


def test_unrelated_resources_run_in_parallel_and_dependants_wait(aws):
    with aws.box.hold("A") as hold:
        aws.create({"A": inert(), "B": inert(), "C": inert(Of={"Ref": "A"})}, wait=False)
        hold.wait()
        aws.until(lambda: aws.moments(resource="B", what="CREATE_COMPLETE"))
        assert not aws.moments(resource="C")
    assert aws.settled() == "CREATE_COMPLETE"
    assert {one.resource for one in aws.box.stand_ins} == {"A", "B", "C"}


def test_a_failed_create_cancels_its_siblings_and_leaves_nothing(aws):
    aws.play(faults=[failing("Bad", "create", reason="No room.")])
    aws.box.hold("Slow")
    status = aws.create({"Q": queue(), "Bad": inert(Of={"Ref": "Q"}), "Slow": inert()})
    assert status == "ROLLBACK_COMPLETE"
    assert aws.failures() == ["No room.", "Resource creation cancelled"]
    assert queues(aws) == []
    with pytest.raises(ClientError, match="ROLLBACK_COMPLETE state and can not be updated"):
        aws.update({"Q": queue()})


def test_a_replaced_resource_goes_only_in_cleanup(aws):
    aws.create({"Q": queue(QueueName="old")})
    with aws.box.hold("Q", during="delete") as hold:
        aws.update({"Q": queue(QueueName="new")}, wait=False)
        hold.wait()
        assert aws.moments(kind="stack")[-1].what == "UPDATE_COMPLETE_CLEANUP_IN_PROGRESS"
        assert len(queues(aws)) == 2
    assert aws.settled() == "UPDATE_COMPLETE"
    assert queues(aws) == [aws.physical("Q")]
    assert aws.physical("Q").endswith("/new")


def test_a_rollback_undoes_changes_replacements_and_additions(aws):
    first = {"A": queue(DelaySeconds=1), "B": queue(QueueName="old")}
    aws.create(first)
    before = queues(aws)
    aws.play(faults=[failing("Bad", "create")])
    second = {"A": queue(DelaySeconds=2), "B": queue(QueueName="new"), "C": queue()}
    status = aws.update(second | {"Bad": inert() | {"DependsOn": list(second)}})
    assert status == "UPDATE_ROLLBACK_COMPLETE"
    assert (queues(aws), delay(aws, aws.physical("A"))) == (before, "1")
    with pytest.raises(ClientError, match="No updates are to be performed"):
        aws.update(first)


@pytest.mark.parametrize(("skip", "left"), [([], "1"), (["A"], "2")])
def test_a_failed_rollback_can_be_continued(aws, skip, left):
    aws.create({"A": queue(DelaySeconds=1)})
    aws.play(faults=[failing("Bad", "create"), failing("A", "rollback", count=1)])
    status = aws.update({"A": queue(DelaySeconds=2), "Bad": inert() | {"DependsOn": "A"}})
    assert status == "UPDATE_ROLLBACK_FAILED"
    with pytest.raises(ClientError, match="cannot be skipped"):
        aws.cfn.continue_update_rollback(StackName="s", ResourcesToSkip=["Bad"])
    aws.cfn.continue_update_rollback(StackName="s", ResourcesToSkip=skip)
    assert aws.settled() == "UPDATE_ROLLBACK_COMPLETE"
    assert delay(aws, aws.physical("A")) == left


def test_cancel_rolls_back(aws):
    aws.create({"A": inert(N=1)})
    hold = aws.box.hold("A", during="update")
    aws.update({"A": inert(N=2)}, wait=False)
    hold.wait()
    aws.cfn.cancel_update_stack(StackName="s")
    assert aws.settled() == "UPDATE_ROLLBACK_COMPLETE"
    assert aws.failures() == ["Resource update cancelled"]


def test_with_rollback_disabled_a_stack_can_be_retried_or_rolled_back(aws):
    aws.play(faults=[failing("A", "create", count=1), failing("A", "update")])
    assert aws.create({"A": inert(N=1)}, DisableRollback=True) == "CREATE_FAILED"
    assert aws.update({"A": inert(N=1)}, DisableRollback=True) == "UPDATE_COMPLETE"
    assert aws.update({"A": inert(N=2)}, DisableRollback=True) == "UPDATE_FAILED"
    aws.cfn.rollback_stack(StackName="s")
    assert aws.settled() == "UPDATE_ROLLBACK_COMPLETE"


def test_a_stack_can_be_deleted_while_it_is_created(aws):
    hold = aws.box.hold("Slow")
    aws.create({"Q": queue(), "Slow": inert(Of={"Ref": "Q"})}, wait=False)
    hold.wait()
    assert (aws.delete(), queues(aws)) == ("DELETE_COMPLETE", [])


def test_protection_retention_and_a_bucket_that_is_not_empty(aws):
    resources = {"Q": queue() | {"DeletionPolicy": "Retain"}, "B": {"Type": "AWS::S3::Bucket"}}
    aws.create(resources, EnableTerminationProtection=True)
    aws.box.client("s3").put_object(Bucket=aws.physical("B"), Key="data", Body=b"x")
    with pytest.raises(ClientError, match="TerminationProtection"):
        aws.delete()
    aws.cfn.update_termination_protection(StackName="s", EnableTerminationProtection=False)
    assert aws.delete() == "DELETE_FAILED"
    assert aws.delete(RetainResources=["B"]) == "DELETE_COMPLETE"
    assert len(queues(aws)) == 1
    with pytest.raises(ClientError, match="Stack with id s does not exist"):
        aws.cfn.describe_stacks(StackName="s")


def test_a_change_set_is_executed_once_for_its_token(aws):
    arn = aws.plan({"A": inert()}, ChangeSetType="CREATE")["ChangeSetId"]
    assert aws.cfn.describe_stacks()["Stacks"][0]["StackStatus"] == "REVIEW_IN_PROGRESS"
    aws.cfn.execute_change_set(ChangeSetName=arn, ClientRequestToken="once")
    assert aws.settled() == "CREATE_COMPLETE"
    aws.cfn.execute_change_set(ChangeSetName=arn, ClientRequestToken="once")
    assert [m.token for m in aws.moments(kind="operation")] == ["once"]
    events = aws.cfn.describe_stack_events(StackName="s")["StackEvents"]
    assert {event["ClientRequestToken"] for event in events[:-1]} == {"once"}
    with pytest.raises(ClientError, match="InvalidChangeSetStatus"):
        aws.cfn.execute_change_set(ChangeSetName=arn)
    other = aws.plan({"B": inert()}, change_set="other")["ChangeSetId"]
    with pytest.raises(ClientError, match="TokenAlreadyExists"):
        aws.cfn.execute_change_set(ChangeSetName=other, ClientRequestToken="once")
    aws.update({"C": inert()})
    summaries = aws.cfn.list_change_sets(StackName="s")["Summaries"]
    assert [one["ExecutionStatus"] for one in summaries] == ["OBSOLETE"]


def test_a_change_set_tells_replacements_and_what_follows_from_them(aws):
    def resources(n):
        return {
            "Db": {"Type": "AWS::RDS::DBInstance", "Properties": {"DBName": f"db{n}"}},
            "Edited": inert(N=n),
            "Maybe": queue(QueueName={"Fn::GetAtt": ["Edited", "Label"]}),
            "User": inert(Db={"Ref": "Db"}),
            f"Only{n}": inert() | {"DeletionPolicy": "Retain"},
            "Same": inert(),
        }

    aws.create(resources(1))
    changes = [change["ResourceChange"] for change in aws.plan(resources(2))["Changes"]]
    keys = ("LogicalResourceId", "Action", "Replacement", "PolicyAction")
    assert [tuple(change.get(key) for key in keys) for change in changes] == [
        ("Db", "Modify", "True", "ReplaceAndDelete"),
        ("Edited", "Modify", "False", None),
        ("Maybe", "Modify", "Conditional", "ReplaceAndDelete"),
        ("Only1", "Remove", None, "Retain"),
        ("Only2", "Add", None, None),
        ("User", "Modify", "False", None),
    ]
    assert changes[-1]["Details"][0]["CausingEntity"] == "Db"


def test_long_listings_come_in_pages(aws):
    resources = {f"R{n}": inert() for n in range(120)}
    plan = aws.plan(resources, ChangeSetType="CREATE")
    assert (len(plan["Changes"]), "NextToken" in plan) == (100, True)
    aws.cfn.execute_change_set(ChangeSetName=plan["ChangeSetId"])
    aws.settled()
    assert len(aws.cfn.describe_stack_resources(StackName="s")["StackResources"]) == 100

    def everything(action):
        return aws.cfn.get_paginator(action).paginate(StackName="s").build_full_result()

    assert len(everything("list_stack_resources")["StackResourceSummaries"]) == 120
    assert len({e["EventId"] for e in everything("describe_stack_events")["StackEvents"]}) == 363


def test_parameters_secrets_and_dynamic_references(aws):
    existing = {"parameters": {"/p": "one"}, "secrets": {"db": '{"password": "hunter2"}'}}
    aws.play(existing=existing)
    value = "${P} ${Hidden} ${Size} {{resolve:secretsmanager:db:SecretString:password}}"
    template = {
        "Parameters": {
            "P": {"Type": "AWS::SSM::Parameter::Value<String>", "Default": "/p"},
            "Hidden": {"Type": "String", "NoEcho": True},
            "Size": {"Type": "Number", "Default": 1, "MaxValue": 20},
        },
        "Resources": {
            "Out": {
                "Type": "AWS::SSM::Parameter",
                "Properties": {"Name": "/out", "Type": "String", "Value": {"Fn::Sub": value}},
            }
        },
    }

    def stored():
        return aws.box.client("ssm").get_parameter(Name="/out")["Parameter"]["Value"]

    with pytest.raises(ClientError, match="not greater than 20"):
        aws.create(template, parameters={"Hidden": "x", "Size": "21"})
    aws.create(template, parameters={"Hidden": "swordfish", "Size": "010"})
    assert stored() == "one swordfish 010 hunter2"
    assert "swordfish" not in str(aws.cfn.describe_stacks())
    aws.play(existing=existing | {"parameters": {"/p": "two"}})
    kept = [{"ParameterKey": "Hidden", "UsePreviousValue": True}]
    aws.update(None, UsePreviousTemplate=True, Parameters=kept)
    assert stored() == "two swordfish 1 hunter2"


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{", "Template format error"),
        ({"A": inert(Of={"Ref": "Nope"})}, r"Unresolved resource dependencies \[Nope\]"),
        ({"A": inert(Of={"Ref": "B"}), "B": inert(Of={"Ref": "A"})}, "Circular dependency"),
        ({"A": {"Type": "AWS::Cloudformation::WaitCondition"}}, "Unrecognized resource types"),
        ({"A": {"Type": "AWS::IAM::Role"}}, r"\[CAPABILITY_IAM\]"),
        ({"A": {"Type": "AWS::IAM::Role", "Properties": {"RoleName": "r"}}}, "NAMED_IAM"),
        ({"A": inert(Text="x" * 52_000)}, "less than or equal to 51200"),
    ],
)
def test_a_bad_template_is_refused_at_once(aws, template, message):
    with pytest.raises(ClientError, match=message):
        aws.create(template)
    assert aws.cfn.list_stacks()["StackSummaries"] == []


def test_templates_read_back_as_aws_returns_them(aws):
    text = (
        "Transform: AWS::LanguageExtensions # é\r\nResources:\r\n"
        "  Fn::ForEach::L: [N, [A, B], {'R${N}': {Type: Custom::Thing}}]\r\n"
    )
    aws.create(text, Capabilities=["CAPABILITY_AUTO_EXPAND"])
    original = aws.cfn.get_template(StackName="s", TemplateStage="Original")["TemplateBody"]
    assert original == text.replace("é", "?")
    assert list(aws.cfn.get_template(StackName="s")["TemplateBody"]["Resources"]) == ["RA", "RB"]
    role = json.dumps(
        {"Parameters": {"P": {"Type": "String"}}, "Resources": {"R": {"Type": "AWS::IAM::Role"}}}
    )
    assert aws.cfn.validate_template(TemplateBody=role)["Capabilities"] == ["CAPABILITY_IAM"]
    assert aws.cfn.get_template_summary(TemplateBody=role)["ResourceTypes"] == ["AWS::IAM::Role"]


def test_an_export_in_use_can_neither_change_nor_go(aws):
    def exporter(value):
        outputs = {"O": {"Value": value, "Export": {"Name": "shared"}}}
        return {"Resources": {"A": inert()}, "Outputs": outputs}

    aws.create(exporter("one"))
    aws.create({"A": inert(Of={"Fn::ImportValue": "shared"})}, "user")
    assert aws.cfn.list_imports(ExportName="shared")["Imports"] == ["user"]
    assert aws.update(exporter("two")) == "UPDATE_ROLLBACK_COMPLETE"
    assert aws.delete() == "UPDATE_ROLLBACK_COMPLETE"
    assert [one["Value"] for one in aws.cfn.list_exports()["Exports"]] == ["one"]
    assert (aws.delete("user"), aws.delete()) == ("DELETE_COMPLETE", "DELETE_COMPLETE")


def test_a_rollback_gives_up_the_imports_that_its_update_added(aws):
    aws.play(existing={"exports": {"vpc": "vpc-1"}}, faults=[failing("A", "update")])
    aws.create({"A": inert()})
    assert aws.update({"A": inert(Of={"Fn::ImportValue": "vpc"})}) == "UPDATE_ROLLBACK_COMPLETE"
    with pytest.raises(ClientError, match="not imported by any stack"):
        aws.cfn.list_imports(ExportName="vpc")


def test_nested_stacks_are_planned_rolled_back_and_deleted_with_their_parent(aws):
    def parent(seconds, **others):
        child = {"Resources": {"Q": queue(DelaySeconds=seconds)}}
        child["Outputs"] = {"Url": {"Value": {"Ref": "Q"}}}
        url = aws.upload("child", json.dumps(child))
        nested = {"Type": "AWS::CloudFormation::Stack", "Properties": {"TemplateURL": url}}
        outputs = {"Url": {"Value": {"Fn::GetAtt": ["Child", "Outputs.Url"]}}}
        return {"Resources": {"Child": nested, **others}, "Outputs": outputs}

    aws.create(parent(1))
    assert aws.plan(parent(1), change_set="same", IncludeNestedStacks=True)["Status"] == "FAILED"
    [change] = aws.plan(parent(2), IncludeNestedStacks=True)["Changes"]
    inner = aws.cfn.describe_change_set(ChangeSetName=change["ResourceChange"]["ChangeSetId"])
    assert inner["Changes"][0]["ResourceChange"]["LogicalResourceId"] == "Q"
    aws.play(faults=[failing("Bad", "create"), failing("Q", "update", after=1)])
    assert aws.update(parent(2, Bad=inert() | {"DependsOn": "Child"})) == "UPDATE_ROLLBACK_COMPLETE"
    assert delay(aws, aws.outputs()["Url"]) == "1"
    assert aws.update(parent(3)) == "UPDATE_ROLLBACK_COMPLETE"
    assert "was not successfully updated: The following resource(s)" in aws.failures()[-1]

    aws.play(faults=[failing("Bad", "create"), failing("Q", "rollback")])
    assert aws.update(parent(4, Bad=inert() | {"DependsOn": "Child"})) == "UPDATE_ROLLBACK_FAILED"
    child = aws.physical("Child").split("/")[1]
    aws.cfn.continue_update_rollback(StackName="s", ResourcesToSkip=[f"{child}.Q"])
    assert (aws.settled(), delay(aws, aws.outputs()["Url"])) == ("UPDATE_ROLLBACK_COMPLETE", "4")
    assert aws.delete() == "DELETE_COMPLETE"
    assert (aws.cfn.describe_stacks()["Stacks"], queues(aws)) == ([], [])


def test_a_stack_can_be_forced_into_every_status(aws):
    aws.create({"A": inert()})
    statuses = aws.cfn.meta.service_model.shape_for("StackStatus").enum
    arn = aws.cfn.describe_stacks()["Stacks"][0]["StackId"]
    for status in sorted(statuses, key=lambda status: status == "DELETE_COMPLETE"):
        aws.box.force_status("s", status)
        assert aws.cfn.describe_stacks(StackName=arn)["Stacks"][0]["StackStatus"] == status
    assert len(statuses) == 23
