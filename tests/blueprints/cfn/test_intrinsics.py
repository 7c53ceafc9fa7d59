"""Intrinsic functions, conditions and loops."""

import pytest

from phasegate.blueprints.cfn.intrinsics import UNKNOWN, Evaluator, IntrinsicError, expand_for_each
from phasegate.blueprints.cfn.template import parse_template

HEAD = """\
Parameters:
  Env: {Type: String, Default: prod}
  Size: {Type: Number, Default: 2}
  Zones: {Type: CommaDelimitedList, Default: "a, b"}
  Image: {Type: "AWS::SSM::Parameter::Value<String>", Default: /image}
  Key: {Type: String}
Mappings:
  Sizes: {prod: {Max: 9}}
Conditions:
  Prod: !Equals [!Ref Env, prod]
  Two: !Equals [!Ref Size, 2]
  Keyed: !Not [!Equals [!Ref Key, ""]]
  Either: !Or [!Condition Keyed, !Condition Prod]
  Both: !And [!Condition Keyed, !Condition Prod]
  Circle: !Not [!Condition Circle]
Resources:
  A: {Type: T}
  B: {Type: T, Condition: Keyed}
  C: {Type: T, Properties: !If [Prod, !Ref A, !Ref B]}
"""


def evaluate(expression):
    template = parse_template(f"{HEAD}Metadata: {expression}")
    return Evaluator(
        template,
        {},
        pseudo={"AWS::Region": "eu-west-1"},
        ref=str.lower,
        attribute=lambda name, attribute: f"{name}/{attribute}",
    ).value(template.data["Metadata"])


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("!Sub '${Env}-${A}-${A.B.C}-${!Env}'", "prod-a-A/B.C-${Env}"),
        ("!Sub ['${Env}', {Env: !Ref Size}]", "2"),
        ("!Join ['+', !Ref Zones]", "a+b"),
        ("!Join ['', [1, true, !Ref 'AWS::NoValue']]", "1true"),
        ("!Select ['1', !Split [',', 'a,b']]", "b"),
        ("!Select [0, [a, !Ref Key]]", "a"),
        ("!Select [1, !GetAZs '']", "eu-west-1b"),
        ("!FindInMap [Sizes, !Ref Env, Max]", 9),
        ("!FindInMap [Sizes, dev, Max, {DefaultValue: 1}]", 1),
        ("!Cidr [10.0.0.0/16, 2, 8]", ["10.0.0.0/24", "10.0.1.0/24"]),
        ("!Base64 é", "w6k="),
        ("{Fn::Length: !Ref Zones}", 2),
        ("{Fn::ToJsonString: {a: !Ref Env}}", '{"a":"prod"}'),
        ("{a: !If [Two, !Ref 'AWS::NoValue', !Ref Absent], b: !Ref Key}", {"b": UNKNOWN}),
        ("!Sub 'a${Key}'", UNKNOWN),
        ("!Ref Image", UNKNOWN),
        ("!ImportValue a", UNKNOWN),
        ("!If [Either, a, b]", "a"),
        ("!If [Both, a, b]", UNKNOWN),
    ],
)
def test_values(expression, expected):
    assert evaluate(expression) == expected


@pytest.mark.parametrize(
    "expression",
    [
        "!Ref Absent",
        "!GetAtt Absent.Arn",
        "!Select [2, [a]]",
        "!Join [a]",
        "!Sub '${Zones}'",
        "!FindInMap [Sizes, dev, Max]",
        "!If [Circle, a, b]",
        "!If [Absent, a, b]",
        "!Cidr [10.0.0.0/24, 2, 8]",
    ],
)
def test_what_cloudformation_would_refuse(expression):
    with pytest.raises(IntrinsicError):
        evaluate(expression)


def test_conditions_decide_resources_and_dependencies():
    template = parse_template(HEAD)
    defaults, given = Evaluator(template, {}), Evaluator(template, {"Key": "", "Env": "dev"})
    assert (defaults.exists("B"), defaults.dependencies("C")) == (None, {"A"})
    assert (given.exists("B"), given.dependencies("C")) == (False, {"B"})


def looping(collection, body):
    return parse_template(
        "Parameters: {Names: {Type: CommaDelimitedList}}\n"
        f"Resources:\n  Fn::ForEach::Outer: [N, {collection}, {body}]"
    )


def test_loops_nest_and_stay_while_unknown():
    inner = "{'Q&{N}${M}': {Type: T, Properties: [!Ref N, !Sub '${M}${Other}']}}"
    template = looping("!Ref Names", f"{{Fn::ForEach::Inner: [M, [x], {inner}]}}")
    assert expand_for_each(template, {}).data == template.data
    assert expand_for_each(template, {"Names": "a-1"}).resources == {
        "Qa1x": {"Type": "T", "Properties": ["a-1", {"Fn::Sub": "x${Other}"}]}
    }


def test_loops_are_limited():
    many = str(list(range(100)))
    body = f"{{Fn::ForEach::B: [B, {many}, {{Fn::ForEach::C: [C, {many}, {{}}]}}]}}"
    with pytest.raises(IntrinsicError, match="200,000"):
        expand_for_each(looping(many, body), {})
