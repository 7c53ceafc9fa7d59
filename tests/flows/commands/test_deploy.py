"""Order, parallelism, failures and values."""

import json
import re
import urllib.request

import pytest

from phasegate.blueprints.problems import InputError
from phasegate.runtime import clock
from support.site import eventually
from support.stacks import SERVER, TABLE, VALUE, chain, value, values, waiting


def test_a_chain_is_created_updated_left_alone_and_destroyed(site):
    site.blueprint(chain("one"))
    record = site.deployed()
    assert values(site) == ["one"] * 3
    assert [step.name for step in record.critical_path()] == ["a", "b", "c"]
    assert site.when("a", "CREATE_COMPLETE") < site.operations("b")[0].time

    site.blueprint(chain("two"))
    site.deployed()
    assert values(site) == ["two"] * 3

    before = len(site.operations())
    site.deployed()
    assert len(site.operations()) == before
    assert site.pending_change_sets() == []

    assert site.destroy().state == "succeeded"
    assert site.when("c", "DELETE_COMPLETE") < site.when("b", "DELETE_IN_PROGRESS")
    assert site.when("b", "DELETE_COMPLETE") < site.when("a", "DELETE_IN_PROGRESS")
    assert site.cloudformation.describe_stacks()["Stacks"] == []


@pytest.mark.parametrize("exists", [False, True])
def test_a_dependent_never_starts_after_its_dependency_rolled_back(site, exists):
    if exists:
        site.blueprint({"a": value("old")})
        site.deployed()
    site.scenario(faults=[{"kind": "resource", "stack": "app-a", "reason": "Out of widgets"}])
    site.blueprint({"a": value("new"), "b": value("x", after=["a"])})
    record = site.deploy()
    # The naive test for "done" is satisfied by this status.
    assert site.state_of("a").endswith("ROLLBACK_COMPLETE")
    assert record.state == "failed"
    assert "Thing (AWS::SSM::Parameter)" in record.message
    assert "Out of widgets" in record.message
    assert site.stack("b") is None


def test_a_slow_stack_does_not_hold_up_an_unrelated_chain(site):
    site.blueprint({"slow": value("x"), **chain("one")})
    with site.box.hold("Thing", stack="app-slow"):
        run = site.start_deploy()
        eventually(lambda: site.state_of("c") == "CREATE_COMPLETE")
        assert site.state_of("slow") == "CREATE_IN_PROGRESS"
    assert run.result().state == "succeeded"


def test_after_a_failure_running_steps_settle_and_nothing_new_starts(site):
    site.scenario(faults=[{"kind": "resource", "stack": "app-bad"}])
    site.blueprint({"bad": value("x"), "slow": value("x"), "next": value("x", after=["slow"])})
    with site.box.hold("Thing", stack="app-slow") as slow:
        with site.box.hold("Thing", stack="app-bad"):
            run = site.start_deploy()
            slow.wait()
        eventually(lambda: "bad: failed" in site.said())
        assert not run.done()
    assert run.result().state == "failed"
    assert site.state_of("slow") == "CREATE_COMPLETE"
    assert site.stack("next") is None


def test_values_arrive_as_typed(site):
    typed = {"A": "010", "B": "1.10", "C": "Yes", "D": "2012-10-17", "E": "[01, no]"}
    site.write("t.yaml", VALUE | {"Parameters": {k: {"Type": "String"} for k in [*typed, "Value"]}})
    lines = "".join(f"      {name}: {text}\n" for name, text in typed.items())
    head = "version: 1\nname: app\nsteps:\n  a:\n    template: t.yaml\n    parameters:\n"
    site.write("blueprint.yaml", f"{head}{lines}      Value: 1e3\n")
    site.deployed()
    assert site.parameters("a") == typed | {"E": "01,no", "Value": "1e3"}


@pytest.mark.parametrize("kind", ["error", "denied"])
def test_an_unreadable_event_log_does_not_fail_a_good_deployment(site, kind):
    site.scenario(faults=[{"kind": kind, "action": "DescribeStackEvents"}])
    site.blueprint({"a": {"template": waiting()}})
    run = site.start_deploy()
    eventually(lambda: site.calls("DescribeStackEvents"))
    signal(site, "one")
    assert run.result().state == "succeeded"
    assert all(call.outcome != "ok" for call in site.calls("DescribeStackEvents"))


def test_throttled_and_failed_reads_are_not_taken_for_a_missing_stack(site):
    site.blueprint({"a": value("one")})
    site.deployed()
    site.scenario(faults=[{"kind": "error", "action": "DescribeStacks", "count": 4}])
    site.blueprint({"a": value("two")})
    site.deployed()
    assert {call.params["ChangeSetType"] for call in site.calls("CreateChangeSet")[1:]} == {
        "UPDATE"
    }


def test_twenty_parallel_stacks_share_one_budget(site):
    site.scenario(throttle={"cloudformation": 15})
    site.blueprint({f"s{number}": value("x") for number in range(20)})
    site.deployed()
    assert {site.state_of(f"s{number}") for number in range(20)} == {"CREATE_COMPLETE"}
    assert sum(call.fault == "throttle" for call in site.calls()) < len(site.calls()) / 4


def test_stacks_are_still_followed_where_listing_is_denied(site):
    site.scenario(faults=[{"kind": "denied", "action": "ListStacks"}])
    site.blueprint(chain("one"))
    site.deployed()
    assert values(site) == ["one"] * 3
    assert len(site.calls("ListStacks")) == 1


def signal(site, name, status="SUCCESS"):
    def started():
        return any(moment.resource == "Wait" for moment in site.box.timeline)

    eventually(started)
    site.cloudformation.signal_resource(
        StackName="app-a", LogicalResourceId="Wait", UniqueId=name, Status=status
    )


def test_a_missing_signal_times_out_with_the_resources_name(site):
    site.blueprint({"a": {"template": waiting(timeout="PT1S")}})
    record = site.deploy()
    assert record.state == "failed"
    assert "Wait (AWS::CloudFormation::WaitCondition)" in record.message
    assert "Failed to receive 1 resource signal" in record.message


def test_signals_are_counted_and_a_failure_ends_the_wait(site):
    site.blueprint({"a": {"template": waiting(count=5, timeout="PT11M")}})
    run = site.start_deploy()
    for name in "xyz":
        signal(site, name)
    eventually(lambda: re.search(r"Wait: 3 of 5 signals, 10 min \d+ s left", site.said()))
    signal(site, "sick", "FAILURE")
    assert "FAILURE signal with UniqueId sick" in run.result().message


@pytest.mark.real_time
def test_a_handle_and_its_data_reach_later_steps(site):
    handle = {"Resources": {"Handle": {"Type": "AWS::CloudFormation::WaitConditionHandle"}}}
    condition = {
        "Parameters": {"Url": {"Type": "String"}},
        "Resources": {
            "Wait": {
                "Type": "AWS::CloudFormation::WaitCondition",
                "Properties": {"Handle": {"Ref": "Url"}, "Timeout": "600"},
            }
        },
    }
    site.blueprint(
        {
            "handle": {"template": handle},
            "a": {
                "template": condition,
                "parameters": {"Url": "${{ steps.handle.resources.Handle.id }}"},
            },
            "b": value("${{ (steps.a.resources.Wait.Data | from_json)['db'] }}"),
        }
    )
    run = site.start_deploy()
    eventually(lambda: "awaiting 1 signal" in site.said())
    body = {"Status": "SUCCESS", "UniqueId": "db", "Data": "10.0.0.7", "Reason": "up"}
    url = site.physical_id("handle", "Handle")
    put = urllib.request.Request(url, json.dumps(body).encode(), {"Content-Type": ""}, method="PUT")
    urllib.request.urlopen(put).close()
    assert run.result().state == "succeeded"
    assert values(site, "b") == ["10.0.0.7"]


def upload(site, name, template):
    s3 = site.box.client("s3")
    bucket = f"nested-{site.box.account}"
    s3.create_bucket(Bucket=bucket)
    s3.put_object(Bucket=bucket, Key=name, Body=json.dumps(template))
    return f"{site.box.url}/{bucket}/{name}"


def nesting(url, **parameters):
    properties = {"TemplateURL": url, "Parameters": parameters}
    return {
        "Resources": {"Inner": {"Type": "AWS::CloudFormation::Stack", "Properties": properties}}
    }


def test_the_message_names_the_first_real_failure_inside_a_nested_stack(site):
    outer = nesting(upload(site, "inner", VALUE))
    outer["Resources"]["Bystander"] = {"Type": "AWS::SNS::Topic"}
    site.scenario(
        resource_time={"default": 0.02, "Bystander": 30},
        faults=[{"kind": "resource", "resource": "Thing", "reason": "The real cause"}],
    )
    site.blueprint({"a": {"template": outer}})
    with site.box.hold("Thing") as hold:
        run = site.start_deploy()
        hold.wait()
        site.scenario(
            faults=[{"kind": "resource", "resource": "Thing", "reason": "The real cause"}]
        )
    message = run.result().message
    assert "Inner.Thing (AWS::SSM::Parameter) is CREATE_FAILED: The real cause" in message
    assert "cancelled" not in message


def test_data_inside_a_nested_stack_needs_consent_too(site):

    url = upload(site, "inner", TABLE)
    site.blueprint({"a": {"template": nesting(url, Name="first")}})
    site.deployed()
    for template in (nesting(url, Name="second"), VALUE):
        site.blueprint({"a": {"template": template}})
        with pytest.raises(InputError, match=r"--allow-data-loss a\.Inner\.Table"):
            site.deploy()
    with pytest.raises(InputError, match=r"Inner\.Table"):
        site.destroy()
    assert len(site.operations("a")) == 1


def test_a_big_template_goes_through_s3_and_a_plan_leaves_no_bucket(site):
    site.blueprint({"a": value("one")})
    site.deployed()
    big = VALUE | {"Metadata": {f"Line{n}": "x" * 1000 for n in range(60)}}
    site.blueprint({"a": value("two", template=big)})
    s3 = site.box.client("s3")
    assert site.plan().steps["a"].action == "update"
    assert s3.list_buckets()["Buckets"] == []
    site.deployed()
    sent = site.cloudformation.get_template(StackName="app-a")["TemplateBody"]
    assert sent == (site.folder / "a.yaml").read_text()
    [bucket] = s3.list_buckets()["Buckets"]
    assert s3.list_objects_v2(Bucket=bucket["Name"])["KeyCount"] == 0


def test_a_capability_that_only_aws_can_see_is_named_and_never_added(site):
    role = {"Resources": {"Role": {"Type": "AWS::IAM::Role", "Properties": {}}}}
    site.blueprint({"a": {"template": nesting(upload(site, "inner", role))}})
    record = site.deploy()
    assert record.state == "failed"
    assert "CAPABILITY_IAM" in record.message
    assert not any(call.params.get("Capabilities") for call in site.calls("CreateChangeSet"))


@pytest.mark.real_time  # It is botocore that renews the keys, and virtual time does without it.
def test_a_step_has_its_own_region_and_role_whose_keys_are_renewed(site):
    account = str(int(site.box.account) + 500_000_000)
    role = f"arn:aws:iam::{account}:role/deployer"
    site.scenario(session_time=1)
    site.blueprint({"a": value("x", region="eu-west-1", role_arn=role), "b": value("y")})
    with site.box.hold("Thing", stack="app-a") as hold:
        run = site.start_deploy()
        hold.wait()
        renewals = len(site.calls("AssumeRole"))
        eventually(lambda: len(site.calls("AssumeRole")) > renewals + 2)
    assert run.result().state == "succeeded"
    elsewhere = site.box.client("cloudformation", "eu-west-1", account).describe_stacks()["Stacks"]
    assert [stack["StackName"] for stack in elsewhere] == ["app-a"]
    assert site.stack("a") is None


def test_an_adopted_stack_keeps_its_tags_and_its_omitted_parameters(site):
    cloudformation = site.cloudformation
    for name in ("app-a", "app-naive"):
        cloudformation.create_stack(
            StackName=name,
            TemplateBody=json.dumps(VALUE),
            Parameters=[{"ParameterKey": "Value", "ParameterValue": "tuned"}],
            Tags=[{"Key": "owner", "Value": "payments"}],
        )
    eventually(lambda: site.state_of("a") == site.state_of("naive") == "CREATE_COMPLETE")
    cloudformation.update_stack(
        StackName="app-naive", TemplateBody=json.dumps(VALUE), Tags=[{"Key": "env", "Value": "x"}]
    )
    eventually(lambda: site.state_of("naive") == "UPDATE_COMPLETE")
    assert (site.parameters("naive"), site.tags("naive")) == ({"Value": "default"}, {"env": "x"})

    site.blueprint({"a": {"template": VALUE, "tags": {"env": "x"}}})
    assert "keeps 'tuned'" in site.plan().steps["a"].warnings[0]
    site.deployed()
    assert site.parameters("a") == {"Value": "tuned"}
    assert site.tags("a") == {"owner": "payments", "env": "x"}


def test_a_parameter_on_its_default_follows_the_template_and_says_so(site):
    site.blueprint({"a": {"template": VALUE}})
    site.deployed()
    newer = VALUE | {"Parameters": {"Value": {"Type": "String", "Default": "newer"}}}
    site.blueprint({"a": {"template": newer}})
    record = site.deployed()
    assert values(site, "a") == ["newer"]
    assert any("from 'default' to 'newer'" in remark.text for remark in record.remarks)


@pytest.mark.parametrize("source", ["typed", "dynamic", "others"])
def test_a_quick_no_op_does_not_miss_what_changed_outside_the_files(site, source):
    ssm = site.box.client("ssm")
    ssm.put_parameter(Name="/knob", Value="one", Type="String")
    typed = VALUE | {"Parameters": {"Value": {"Type": "AWS::SSM::Parameter::Value<String>"}}}
    steps = {
        "typed": value("/knob", template=typed),
        "dynamic": value("{{resolve:ssm:/knob}}"),
        "others": value("two"),
    }
    site.blueprint({"a": steps[source]})
    site.deployed()
    ssm.put_parameter(Name="/knob", Value="two", Type="String", Overwrite=True)
    if source == "others":
        site.cloudformation.update_stack(StackName="app-a", UsePreviousTemplate=True)
        eventually(lambda: site.state_of("a") == "UPDATE_COMPLETE")
    site.deployed()
    assert values(site, "a") == ["two"]


def test_a_no_op_reads_no_template_until_someone_else_sends_one(site):
    site.blueprint({"a": value("ours")})
    site.deployed()
    clock.sleep(86400)
    site.deployed()
    assert site.calls("GetTemplate") == []

    same = [{"ParameterKey": "Value", "UsePreviousValue": True}]
    grown = VALUE | {"Resources": VALUE["Resources"] | {"Extra": {"Type": "AWS::SNS::Topic"}}}
    site.cloudformation.update_stack(
        StackName="app-a", TemplateBody=json.dumps(grown), Parameters=same
    )
    eventually(lambda: site.state_of("a") == "UPDATE_COMPLETE")
    clock.sleep(86400)
    site.deployed()
    assert "Extra" not in site.cloudformation.get_template(StackName="app-a")["TemplateBody"]


def test_an_update_that_passes_its_timeout_is_cancelled(site):
    site.blueprint({"a": {"template": SERVER, "parameters": {"Image": "ami-1"}}})
    site.deployed()
    stuck = SERVER | {"Resources": SERVER["Resources"] | waiting()["Resources"]}
    site.blueprint({"a": {"template": stuck, "parameters": {"Image": "ami-1"}, "timeout": 1}})
    record = site.deploy()
    assert "Timed out" in record.message
    assert site.state_of("a") == "UPDATE_ROLLBACK_COMPLETE"


def test_a_resource_that_cleanup_could_not_delete_is_named(site):
    both = VALUE | {"Resources": VALUE["Resources"] | {"Topic": {"Type": "AWS::SNS::Topic"}}}
    site.blueprint({"a": {"template": both}})
    site.deployed()
    site.scenario(faults=[{"kind": "resource", "resource": "Topic", "during": "delete"}])
    site.blueprint({"a": {"template": VALUE}})
    site.deployed()
    assert site.state_of("a") == "UPDATE_COMPLETE"
    assert "could not be deleted" in site.said()


def test_yaml_aliases_are_expanded_since_cloudformation_refuses_them(site):
    site.write("t.yaml", "Resources:\n  One: &topic {Type: AWS::SNS::Topic}\n  Two: *topic\n")
    site.blueprint({"a": {"template": "t.yaml"}})
    site.deployed()
    assert "*" not in site.calls("CreateChangeSet")[0].params["TemplateBody"]
    assert site.physical_id("a", "One") != site.physical_id("a", "Two")
