"""Reading a template as CloudFormation does, and rewriting it without changing its meaning."""

import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from phasegate.blueprints.cfn.template import parse_template, read_template
from phasegate.blueprints.problems import InputError
from support.paths import ROOT

PUBLIC = ROOT.parent / "shared" / "templates"


class Oracle(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
    """PyYAML's own composer and types: a second opinion on what a text means."""


def long_form(loader, name, node):
    if isinstance(node, yaml.ScalarNode):
        value = node.value.split(".", 1) if name == "GetAtt" else node.value
    elif isinstance(node, yaml.SequenceNode):
        value = loader.construct_sequence(node, deep=True)
    else:
        value = loader.construct_mapping(node, deep=True)
    return {name if name in ("Ref", "Condition") else f"Fn::{name}": value}


Oracle.add_multi_constructor("!", long_form)


def meaning(text):
    """As JSON, so that 1, 1.0 and true differ."""
    data = json.loads(text) if text.lstrip().startswith("{") else yaml.load(text, Oracle)
    return json.dumps(data, default=str)


@pytest.mark.skipif(not PUBLIC.is_dir(), reason="the public templates are not beside the checkout")
def test_public_templates_keep_their_meaning():
    paths = [it for it in PUBLIC.rglob("*") if it.suffix in (".yaml", ".json", ".template")]
    assert len(paths) == 40
    for path in paths:
        template = read_template(path)
        assert template.text.encode() == path.read_bytes().removeprefix(b"\xef\xbb\xbf"), path
        rewritten = template.rewritten(template.data).text
        assert meaning(template.text) == json.dumps(template.data) == meaning(rewritten), path


TRICKY = [
    "012345678910",
    "1.10",
    "Yes",
    "n",
    "2012-10-17",
    "1e3",
    "<<",
    "~",
    "",
    "=",
    "a\r\n",
    " a\n",
]
texts = st.sampled_from(TRICKY) | st.text(max_size=12) | st.text(" \t\n:#-'\"a0\x85", max_size=8)
scalars = texts | st.none() | st.booleans() | st.integers() | st.floats(-1e300, 1e300)
values = st.recursive(scalars, lambda it: st.lists(it) | st.dictionaries(texts, it), max_leaves=8)


@settings(max_examples=150)
@given(values, st.sampled_from(["Metadata: [010, Yes, 1.10]", '{"Metadata": [8, true, 1.10]}']))
def test_rewritten_text_means_exactly_the_data(value, original):
    data = {"Metadata": value}
    text = parse_template(original).rewritten(data).text
    assert json.dumps(parse_template(text).data) == json.dumps(data) == meaning(text)


def test_field_case_19_leading_zeros_survive_a_rewrite():
    text = "Metadata:\n  A: '012345678910'\n  B: 012345670123\n  '012345678911': 1.10\n"
    naive = yaml.safe_dump(yaml.safe_load(text))
    assert "A: 012345678910" in naive and "B: 1402433619" in naive
    template = parse_template(text)
    rewritten = template.rewritten(template.data | {"Description": "0123456789"})
    assert rewritten.text == text + "Description: '0123456789'\n"


def test_field_case_20_words_are_booleans_only_unquoted():
    template = parse_template("Metadata: [YES, 'YES', off, y]")
    assert template.data == {"Metadata": [True, "YES", False, "y"]}
    assert template.rewritten(template.data).text == "Metadata:\n- YES\n- 'YES'\n- off\n- y\n"


def test_field_case_21_dates_stay_text():
    text = "AWSTemplateFormatVersion: 2010-09-09\n"
    with pytest.raises(TypeError):
        json.dumps(yaml.safe_load(text))
    template = parse_template(text)
    assert json.dumps(template.data) == '{"AWSTemplateFormatVersion": "2010-09-09"}'
    assert template.rewritten(template.data).text == "AWSTemplateFormatVersion: '2010-09-09'\n"


def test_a_rewrite_expands_aliases_and_keeps_the_users_lines():
    template = parse_template("# note\n\nResources:\n  A: &a {Type: T}\n  B: *a\n")
    rewritten = template.rewritten(template.data)
    assert (template.has_aliases, rewritten.has_aliases) == (True, False)
    assert "*" not in rewritten.text and rewritten.line("Resources", "B") == 5


def test_macros_and_unknown_tags():
    template = parse_template(
        "Resources:\n  Fn::Transform: {Name: AWS::Include}\n  Fn::ForEach::A: [a, [b], {}]\n"
        "  Odd: text\n  Real: {Type: T, Properties: {A: !Rain::Embed a, B: !Custom [b]}}\n"
    )
    assert template.has_macros and list(template.resources) == ["Real"]
    assert template.resources["Real"]["Properties"] == {
        "A": {"Rain::Embed": "a"},
        "B": {"Fn::Custom": ["b"]},
    }


def test_dependencies():
    template = parse_template(
        "Resources:\n"
        + "".join(f"  {name}: {{Type: T}}\n" for name in "ABCDEFG")
        + "  X:\n    Type: T\n    DependsOn: A\n    Properties:\n"
        "      - !If [Any, !Ref B, !GetAtt C.Outputs.Name]\n"
        "      - !Sub ['${D.Arn} ${!F} ${G} ${AWS::Region}', {G: !Ref E}]\n"
    )
    assert template.dependencies("X") == set("ABCDE")


@pytest.mark.parametrize("text", ["", "- a", "Resources: [a]"])
def test_what_is_not_a_template_is_refused(text):
    with pytest.raises(InputError, match="template:1: "):
        parse_template(text)
