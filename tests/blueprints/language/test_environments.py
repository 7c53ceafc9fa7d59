"""`environments`, `environment.name`, and what a stack's name and place are made from."""

import pytest

from phasegate.blueprints.language.expressions import evaluate
from phasegate.blueprints.language.naming import ENVIRONMENT, Naming
from phasegate.blueprints.problems import Problem

ROLE = "arn:aws:iam::111111111111:role/deploy"
SHOP = f"""\
inputs:
  size: {{type: integer, default: 2}}
defaults: {{region: us-west-2}}
environments:
  staging:
  prod: {{region: eu-west-1, role_arn: "{ROLE}", account: 011111111111, inputs: {{size: 8}}}}
steps:
  web_app:
    template: any.yaml
    parameters: {{Size: "${{{{ inputs.size }}}}", Value: "${{{{ environment.name }}}}"}}
  cdn: {{template: any.yaml, region: us-east-1}}
"""
STEP = "steps: {a: {template: any.yaml}}"


def with_value(value, head="environments: {prod: }"):
    return f'{head}\nsteps: {{a: {{template: any.yaml, parameters: {{Value: "{value}"}}}}}}'


def test_an_entry_stands_over_defaults_and_under_a_step(project):
    prod = project.load(SHOP, environment="prod")
    web = prod.steps["web_app"]
    assert (prod.environment, prod.environments) == ("prod", ("staging", "prod"))
    assert prod.account == "011111111111"
    assert (web.stack, web.region, web.role_arn) == ("shop-prod-web-app", "eu-west-1", ROLE)
    assert web.parameters == {"Size": "8", "Value": "prod"}
    assert prod.steps["cdn"].region == "us-east-1"
    assert prod.default_stack("gone") == "shop-prod-gone"
    assert project.load(SHOP, {"size": 3}, environment="prod").inputs == {"size": 3}


def test_an_entry_may_be_bare(project):
    staging = project.load(SHOP, environment="staging")
    web = staging.steps["web_app"]
    assert (web.region, web.role_arn, staging.account) == ("us-west-2", None, None)
    assert staging.inputs == {"size": 2}


def test_the_only_environment_is_the_default(project):
    assert project.load(f"environments: {{prod: }}\n{STEP}").steps["a"].stack == "shop-prod-a"


@pytest.mark.parametrize(
    ("body", "chosen", "said"),
    [
        (SHOP, None, ":6: There are 2 environments, and none was chosen. Pass --env NAME."),
        (SHOP, "prd", "There is no environment 'prd'. Did you mean 'prod'?"),
        (SHOP, "", "There is no environment ''."),
        (STEP, "prod", "there are no 'environments'. Leave out --env"),
        (f"inputs: {{env: }}\n{STEP}", "prod", "Did you mean -i env=prod?"),
        (f"environments: [prod]\n{STEP}", "prod", "'environments' is not a mapping"),
        (f"environments: [prod]\n{STEP}", None, "takes a mapping, found a list"),
    ],
)
def test_a_wrong_choice(project, body, chosen, said):
    assert said in project.problem(body, environment=chosen)


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        ("prod: {account: 123}", "Found '123'. Write the account's 12 digits"),
        ("prod: {account: }", "Found nothing"),
        ("prod: {regoin: eu-west-1}", "Did you mean 'region'?"),
        ("prod: {region: Ireland}", "'region' cannot be 'Ireland'"),
        ("prod: {region: '${{ steps.a.outputs.Address }}'}", "must be known before the run"),
        ("prod: {inputs: {size: many}}", "The environment's input 'size' cannot be 'many'"),
        ("prod: {inputs: {size: {a: b}}}", "takes one value"),
        ("prod: {inputs: {sise: 1}}", "There is no input 'sise'. Did you mean 'size'?"),
        ("prod: {inputs: {size: '${{ inputs.size }}'}}", "can use only environment.name"),
        ("prod: eu-west-1", "takes a mapping"),
        ("prod_eu: {}", "cannot name an environment"),
        ("a/b: {}", "cannot name an environment"),
    ],
)
def test_a_mistake_in_an_entry_is_reported_there(project, entry, said):
    body = f"inputs: {{size: {{type: integer, default: 1}}}}\nenvironments:\n  {entry}\n{STEP}"
    problem = project.problem(body)
    assert said in problem
    assert "blueprint.yaml:5:" in problem


def test_an_entry_supplies_a_required_input(project):
    head = "inputs: {tier: }\nenvironments: {prod: {inputs: {tier: 'x-${{ environment.name }}'}}}"
    assert project.load(f"{head}\n{STEP}").inputs == {"tier": "x-prod"}


def test_only_the_chosen_entry_is_evaluated(project):
    body = f"environments: {{a: , b: {{region: '${{{{ 1 / 0 }}}}'}}}}\n{STEP}"
    assert project.load(body, environment="a").steps["a"].region is None
    assert "cannot be worked out" in project.problem(body, environment="b")


def test_two_environments_cannot_get_one_default_stack(project):
    body = """\
        environments: {prod: , prod-us: }
        steps: {web: {template: any.yaml}, us-web: {template: any.yaml}}
        """
    assert "same default stack name" in project.problem(body, environment="prod")


@pytest.mark.parametrize(
    ("body", "said"),
    [
        (with_value("${{ environment.name }}", ""), "there are no 'environments'. Add"),
        (with_value("${{ environment.region }}"), "Write environment.name."),
        (with_value("${{ environment }}"), "Write environment.name."),
        (with_value("${{ environment }}", "inputs: {environment: {default: a}}"), "'inputs.envi"),
        (with_value("${{ enviroment.name }}"), "Did you mean 'environment'?"),
        (with_value("${environment.name}"), "Write ${{ environment.name }}."),
        (with_value("{{ environment.name }}"), "wrong brackets"),
    ],
)
def test_a_wrong_use_of_the_name(project, body, said):
    assert said in project.problem(body)


def test_without_environments_another_tools_braces_pass_through(project):
    step = project.load(with_value("{{ environment.name }}", "")).steps["a"]
    assert step.parameters["Value"] == "{{ environment.name }}"


def test_a_recorded_expression_can_be_evaluated_again():
    def locate(message, remedy):
        return Problem("", None, message, remedy)

    text = "${{ environment['name'] | upper }}-${{ inputs.a }}"
    assert evaluate(text, {"a": 1}, ["a"], locate, "prod") == "PROD-1"


def test_a_jinja_template_sees_the_name(project):
    project.write("t.j2", "Resources:\n  Q{{ environment.name }}: {Type: X}")
    steps = "steps: {a: {template: t.j2}}"
    assert "Qprod" in project.load(f"environments: {{prod: }}\n{steps}").templates["a"].resources
    problem = project.problem(steps)
    assert "t.j2:2:" in problem
    assert "Add 'environments'" in problem
    project.write("t.j2", "Resources:\n  Q{{ environment | default('x') }}: {Type: X}")
    assert "Qx" in project.load(steps).templates["a"].resources


@pytest.mark.parametrize(
    ("head", "keys", "in_name", "in_place", "pattern"),
    [
        ("", "", "", "", "shop-web-1"),
        ("", "stack: 'x-${{ inputs.a }}'", "a", "", "x-*"),
        ("", """stack: "x-${{ inputs['a'] }}-${{ inputs.get('b') }}" """, "a b", "", "x-*-*"),
        ("", """stack: "x${{ inputs.get('no', inputs.b) }}" """, "b", "", "x*"),
        ("", """stack: "x${{ 'inputs.a' | length }}" """, "", "", "x*"),
        ("", "stack: 'x${{ inputs[inputs.b] }}'", "a b r", "", "x*"),
        ("", "stack: 'x${{ inputs.values() | first }}'", "a b r", "", "x*"),
        ("", "tags: {T: '${{ inputs.a }}'}, region: '${{ inputs.r }}'", "", "r", "shop-web-1"),
        ("defaults: {region: '${{ inputs.r }}'}", "stack: x", "", "r", "x"),
        ("defaults: {region: '${{ inputs.r }}'}", "stack: x, region: us-east-1", "", "", "x"),
        ("renamed_from: 'old_${{ inputs.a }}'", "renamed_from: w", "a", "", "old-*-w"),
        ("environments: {e: }", "", "E", "", "shop-*-web-1"),
        ("environments: {e: }", "when: false", "E", "", "shop-*-web-1"),
        ("environments: {e: }", "stack: shared", "", "", "shared"),
        ("environments: {e: }", "stack: 'x-${{ environment.name }}'", "E", "", "x-*"),
        ("environments: {e: {region: '${{ inputs.r }}'}}", "stack: x", "", "E r", "x"),
        ("environments: {e: , f: {region: us-east-1}}", "stack: x", "", "E", "x"),
        ("environments: {e: {region: us-east-1}}", "stack: x, region: us-east-1", "", "", "x"),
    ],
)
def test_naming(project, head, keys, in_name, in_place, pattern):
    def names(text):
        return frozenset(ENVIRONMENT if one == "E" else one for one in text.split())

    blueprint = project.load(
        "inputs: {a: {default: x}, b: {default: a}, r: {default: eu-west-1}}\n"
        f"{head}\nsteps:\n  web_1: {{template: any.yaml, {keys}}}\n  checkpoint: {{}}",
        environment="e" if "environments" in head else None,
    )
    assert blueprint.naming == {"web_1": Naming(names(in_name), names(in_place), pattern)}
