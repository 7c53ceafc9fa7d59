"""Huge or tangled input is answered at once. Without its limit, each of these takes minutes."""

import json

import pytest

from phasegate.blueprints.cfn.intrinsics import Evaluator, IntrinsicError, expand_for_each
from phasegate.blueprints.cfn.template import parse_template
from phasegate.blueprints.hazards.rules.catalog import find_hazards
from phasegate.blueprints.problems import MOST_PROBLEMS, InputError, suggest

pytestmark = pytest.mark.timeout(60)
QUEUE = {"Type": "AWS::SQS::Queue"}
MANY = range(20_000)
KEYS = {f"key{number}": "1" for number in MANY}


def step(**keys):
    return f"steps: {json.dumps({'a': {'template': 'any.yaml', **keys}})}\n"


def nested(depth, wrap, node="x"):
    for _ in range(depth):
        node = wrap(node)
    return node


def twice(node):
    return {"Fn::Sub": ["${a}${ a }", {"a": node}]}


def template(node):
    return parse_template(json.dumps({"Resources": {"Q": QUEUE | {"Metadata": node}}}))


@pytest.mark.parametrize(
    ("body", "given"),
    [
        pytest.param(step(**KEYS), {}, id="keys"),
        pytest.param(step(parameters=KEYS), {}, id="parameters"),
        pytest.param(step(after=list(KEYS)), {}, id="steps"),
        pytest.param(step(ready=[{"queue": {key: 1}} for key in KEYS]), {}, id="gates"),
        pytest.param(step(tags={key: f"${{{{ {key} }}}}" for key in KEYS}), {}, id="expressions"),
        pytest.param(step(), KEYS, id="inputs"),
    ],
)
def test_the_check_ends_after_so_many_problems(project, body, given):
    *found, last = project.problems(body, given)
    assert len(found) == MOST_PROBLEMS
    assert "more than 100 problems" in last.message


def test_a_problem_that_many_steps_share_counts_once(project):
    steps = {f"s{number}": {"template": "any.yaml"} for number in range(200)}
    assert "'region'" in project.problem(f"defaults: {{region: x}}\nsteps: {json.dumps(steps)}")


def test_a_typo_is_found_among_very_many_names():
    assert suggest("key1234x", KEYS) == "Did you mean 'key1234'?"


@pytest.mark.parametrize(
    "node",
    [
        nested(30, twice),
        nested(30, twice, ""),
        nested(30, twice, {"Ref": "AWS::NoValue"}),
        nested(20, lambda node: {"Fn::ImportValue": twice(node)}),
        {"Fn::Sub": ["${a}" * 1000, {"a": "x" * 100_000}]},
        {"Fn::Join": ["x" * 100_000, [""] * 1000]},
    ],
)
def test_a_template_that_repeats_too_much_is_refused(node):
    with pytest.raises(InputError, match="template:1: Fn::Sub and Fn::Join repeat more than"):
        template(node)


def test_ordinary_nesting_is_evaluated():
    node = nested(8, twice)
    assert Evaluator(template(node), {}).value(node) == "x" * 256


def test_nested_base64_cannot_fill_the_memory():
    node = nested(90, lambda node: {"Fn::Base64": node})
    with pytest.raises(IntrinsicError, match="Fn::Base64 comes to more than"):
        Evaluator(template(node), {}).value(node)


def test_a_loop_cannot_fill_the_memory():
    loop = {"Fn::ForEach::A": ["X", list(KEYS), {"${X}": "x" * 100_000}]}
    with pytest.raises(IntrinsicError, match="4,000,000 characters"):
        expand_for_each(template(loop), {})


def test_a_resource_is_found_in_a_loop_whose_keys_have_many_placeholders():
    server = {"Type": "AWS::EC2::Instance", "CreationPolicy": {"ResourceSignal": {"Count": 1}}}
    loop = {"Fn::ForEach::A": ["X", ["a"], {"${X}a" * 20 + "b": QUEUE, "${X}a" * 40: server}]}
    found = find_hazards(parse_template(json.dumps({"Resources": loop})))
    assert {one.resource for one in found} == {"a" * 80}


@pytest.mark.parametrize(
    ("declared", "expression", "value", "said"),
    [
        ("{type: number}", "inputs.a", "1" * 65_000 + "x", "Write a number"),
        ("{type: list}", "inputs.a", list(KEYS), "more than 5,000 items"),
        ("{}", "inputs.a | urlize", ")" * 65_000 + "a.", "'urlize' is given a word"),
        ("{}", "(inputs.a * 9).format()", ":" * 65_000, "would refuse the tag"),
        ("{}", "\\'" * 100_000, "", "not a valid expression"),
    ],
    ids=["number", "list", "urlize", "format", "quotes"],
)
def test_a_long_value_is_refused(project, declared, expression, value, said):
    body = f"inputs: {{a: {declared}}}\n" + step(tags={"a": f"${{{{ {expression} }}}}"})
    assert said in project.problem(body, {"a": value})
