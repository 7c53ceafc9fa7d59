"""What a view of a template answers, and that it reads no more than it must."""

import json
from collections.abc import Mapping

import pytest

from phasegate.blueprints.cfn.intrinsics import UNKNOWN
from phasegate.blueprints.cfn.place import Place
from phasegate.blueprints.cfn.template import parse_template
from phasegate.blueprints.cfn.types import QUEUE, TOPIC
from phasegate.blueprints.cfn.view import Resolvers, TemplateView

TEMPLATE = parse_template("""
Parameters:
  Env: {Type: String, Default: prod}
  Password: {Type: String, NoEcho: "True"}
  Image: {Type: "AWS::SSM::Parameter::Value<String>", Default: /image}
Conditions:
  Live: !Equals [!Ref Env, prod]
  Test: !Not [!Condition Live]
  Ireland: !Equals [!Ref "AWS::Region", eu-west-1]
  Broken: !Not x
Resources:
  Always:
    Type: AWS::SQS::Queue
    DependsOn: [Never, Maybe]
    Properties:
      Decided: !If [Live, {Size: 4.0}, !Ref "AWS::NoValue"]
      Undecided: !If [Ireland, {Size: 1}, {Size: 2}]
  Never: {Type: AWS::SQS::Queue, Condition: Test}
  Maybe: {Type: AWS::SQS::Queue, Condition: Ireland}
  Faulty: {Type: AWS::SNS::Topic, Condition: Broken}
""")


class Asked(Mapping):
    """Notes which values are read, and cannot be listed."""

    def __init__(self):
        self.names = []

    def __getitem__(self, name):
        self.names.append(name)
        return "prod"

    def __iter__(self):
        raise AssertionError("The values were listed.")

    def __len__(self):
        raise AssertionError("The values were counted.")


def looping(collection):
    loop = ["Name", collection, {"Queue${Name}": {"Type": QUEUE}}]
    parameters = {"Names": {"Type": "CommaDelimitedList"}}
    body = {"Parameters": parameters, "Resources": {"Fn::ForEach::Queues": loop}}
    return parse_template(json.dumps(body))


def test_a_template_knows_its_special_parameters():
    assert (TEMPLATE.no_echo_parameters, TEMPLATE.ssm_parameters) == ({"Password"}, {"Image"})


@pytest.mark.parametrize(
    "node",
    [{"Ref": "Missing"}, {"Fn::Join": "x"}, {"Ref": "Image"}, {"Ref": "AWS::URLSuffix"}],
)
def test_what_is_malformed_or_not_known_is_unknown(node):
    assert TemplateView(TEMPLATE).value(node) is UNKNOWN


def test_conditions_decide_which_resources_count():
    view = TemplateView(TEMPLATE)
    names = ["Always", "Never", "Maybe", "Faulty", "Missing"]
    assert [view.exists(name) for name in names] == [True, False, None, None, False]
    assert view.of_type(QUEUE, TOPIC) == ["Always", "Maybe", "Faulty"]
    assert view.dependencies("Always") == {"Maybe"}
    elsewhere = TemplateView(TEMPLATE, {"Env": "test"}, Place(region="us-east-1"))
    assert elsewhere.of_type(QUEUE) == ["Always", "Never"]


def test_a_part_is_found_through_a_decided_condition_only():
    view = TemplateView(TEMPLATE)
    found = view.find("Always", "Properties", "Decided", "Size")
    assert found.path == ("Resources", "Always", "Properties", "Decided", "Fn::If", 1, "Size")
    assert view.number("Always", "Properties", "Decided", "Size") == 4
    assert view.find("Always", "Properties", "Undecided", "Size").node is UNKNOWN
    assert view.number("Always", "Properties", "Undecided", "Size", default=9) is None
    assert view.number("Always", "Properties", "Absent", default=9) == 9
    assert view.value_at("Missing", "Properties") is None


@pytest.mark.parametrize(
    ("partition", "suffix"), [("aws", "amazonaws.com"), ("aws-cn", "amazonaws.com.cn")]
)
def test_pseudo_parameters_come_from_the_place(partition, suffix):
    stand_ins = Resolvers(pseudo_parameters={"AWS::Region": "unused", "AWS::StackId": "id"})
    view = TemplateView(TEMPLATE, {}, Place(partition, "1", "here", "app"), stand_ins)
    names = ["Partition", "AccountId", "Region", "StackName", "URLSuffix", "StackId"]
    values = view.value([{"Ref": f"AWS::{name}"} for name in names])
    assert values == [partition, "1", "here", "app", suffix, "id"]


def test_resolvers_answer_for_resources_and_imports():
    resolvers = Resolvers(ref=str.lower, attribute="{}/{}".format, import_value=str.upper)
    nodes = [{"Ref": "Always"}, {"Fn::GetAtt": "Always.Arn"}, {"Fn::ImportValue": "vpc"}]
    view = TemplateView(TEMPLATE, resolvers=resolvers)
    assert view.value(nodes) == ["always", "Always/Arn", "VPC"]


def test_a_value_is_read_only_when_an_answer_depends_on_it():
    values = Asked()
    view = TemplateView(TEMPLATE, values).expanded
    assert view.exists("Always") and view.of_type(TOPIC) and values.names == []
    assert view.exists("Never") is False and values.names == ["Env"]


def test_loops_are_written_out_where_their_values_are_known():
    template, place = looping({"Ref": "Names"}), Place(stack="app")
    view = TemplateView(template, {"Names": "A,B"}, place)
    assert view.of_type(QUEUE) == []
    assert (view.expanded.of_type(QUEUE), view.expanded.place) == (["QueueA", "QueueB"], place)
    assert TemplateView(template, Asked()).expanded.of_type(QUEUE) == ["Queueprod"]
    assert TemplateView(template).expanded.of_type(QUEUE) == []
    malformed = looping(3)
    assert TemplateView(malformed).expanded.template is malformed
