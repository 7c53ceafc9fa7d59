"""No value can make a pattern hang, and a pattern means what it does to Python's `re`."""

import re
import warnings

import pytest

from phasegate.blueprints import patterns
from phasegate.blueprints.patterns import TooSlowError, first_mismatch, is_linear
from phasegate.deployments.forms import parameter_schema
from phasegate.deployments.offers import read_offers

pytestmark = pytest.mark.timeout(60)
ENDLESS, BAIT = "(a|aa)+", "a" * 80 + "!"
STEP = "steps: {a: {template: any.yaml}}\n"


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(patterns, "MATCH_SECONDS", 0.2)


@pytest.mark.parametrize("pattern", ["([a-z]+-?)+", ENDLESS, r"(\w+\s?)*", "(.*a){20}", "(a|a)*"])
def test_a_value_that_would_backtrack_for_ever_is_refused(project, impatient, pattern):
    body = f"inputs: {{name: {{pattern: '{pattern}'}}}}\n{STEP}"
    assert "blueprint.yaml:3: The input 'name' " in project.problem(body, {"name": BAIT})
    assert project.load(body, {"name": "a" * 20}).inputs == {"name": "a" * 20}


def test_the_items_of_a_list_share_the_time(impatient):
    slow_but_good = [f"{'a' * 25}!{number}" for number in range(5000)]
    with pytest.raises(TooSlowError):
        first_mismatch(f"{ENDLESS}|.*", slow_but_good)


def test_an_allowed_pattern_that_takes_too_long_is_left_to_aws(site, impatient):
    declared = {"Type": "CommaDelimitedList", "AllowedPattern": ENDLESS}
    template = {"Parameters": {"Names": declared}, "Resources": {"Q": {"Type": "AWS::SQS::Queue"}}}
    site.blueprint({"a": {"template": template, "parameters": {"Names": BAIT}}})
    assert "must match pattern" in site.deploy().message


@pytest.mark.parametrize(
    "pattern",
    [
        *("x{e}", "/{id}", "a{1,2}", "a{,}", "a{ 1}", "a{999999999}", "(a?){9}", r"\N{DIGIT ONE}"),
        *("[[:alpha:]]", "[a&&b]", "[a||b]", "[+--]", "[]a]", "[^]a]", r"[\x41-\x5a-]", r"[\b]"),
        *(r"\w+", r"\W", r"[^\W\d]", r"(?a)\w", r"\s", r"\S", r".\b.", r".\B.", "(?i)ss"),
        *("(?x) a # see [1\n [b]", "(?#[)[a]", r"(a)\1", "(?<!b)a$", "a++", ""),
    ],
)
def test_a_pattern_means_what_it_does_to_re(pattern):
    texts = [*"ax&|,-]1A_ \n\b\x1cßé²\u0301", "", "aa", "ab", "a]", "a²", "a-", "SS", "e\u0301"]
    with warnings.catch_warnings(action="ignore"):
        for text in [*texts, pattern]:
            assert (first_mismatch(pattern, [text]) is None) == bool(re.fullmatch(pattern, text))


@pytest.mark.parametrize(
    ("pattern", "linear"),
    [
        *((one, True) for one in ("ami-[0-9a-f]+", r"^v\d+\.\d+\.\d+$", "[a-z][a-z0-9-]{0,30}")),
        *((one, False) for one in ("([a-z]+-?)+", ".*-.*x", r"\d+\d+", "a+b?a+", "a?" * 30)),
        *((one, False) for one in ("(?i)a", "a|b", "a+.a+", r"\w+\da+", "a+a{0}a+", r"a\$b\1")),
    ],
)
def test_only_a_plain_pattern_is_called_linear(pattern, linear):
    assert is_linear(pattern) == linear


def test_prefect_is_given_no_pattern_that_could_hang_it(project):
    inputs = "inputs: {plain: {pattern: '[a-z]+'}, nested: {pattern: '([a-z]+-?)+'}}\n"
    [offer] = read_offers([project.blueprint(inputs + STEP)], {})
    given = parameter_schema(offer, "deploy")["properties"]["inputs"]["properties"]
    assert given["plain"]["pattern"] == "^(?:[a-z]+)$"
    assert "pattern" not in given["nested"]
