"""Places are compared by account and region, and the caller's fill in what a step leaves out."""

from dataclasses import replace

import pytest

from phasegate.blueprints.problems import InputError
from phasegate.blueprints.rehearsal.copy import make_copy

ACCOUNT = "111111111111"
ROLE = f"role_arn: 'arn:aws:iam::{ACCOUNT}:role/"


@pytest.fixture
def load(project):
    export = "{Value: x, Export: {Name: !Sub '${AWS::Region}-id'}}"
    project.write("net.yaml", f"Resources: {{A: {{Type: X}}}}\nOutputs: {{Id: {export}}}")
    imported = "{'Fn::ImportValue': !Sub '${AWS::Region}-id'}"
    project.write("app.yaml", f"Resources: {{A: {{Type: X, Properties: {{Id: {imported}}}}}}}")
    return lambda net, app, more="": project.load(
        f"steps:\n  net: {{template: net.yaml, {net}}}\n"
        f"  app: {{template: app.yaml, {app}}}\n{more}"
    )


def test_two_roles_of_one_account_are_one_place(load):
    blueprint = load(f"{ROLE}a'", f"{ROLE}b'")
    assert blueprint.needs("app") == {"net"}
    assert blueprint.located("2" * 12, None) is blueprint


@pytest.mark.parametrize("place", ["region: eu-west-1", f"{ROLE}a'"])
def test_the_caller_decides_an_edge(load, place):
    blueprint = load(place, "")
    assert blueprint.located("2" * 12, "us-east-1") is blueprint
    located = blueprint.located(ACCOUNT, "eu-west-1")
    assert blueprint.needs("app") == set()
    assert located.needs("app") == located.upstream("app") == {"net"}
    assert located.located(ACCOUNT, "eu-west-1") is located
    assert replace(located, on_failure="rollback").needs("app") == {"net"}
    assert make_copy(located, "abc123").needs("app") == {"net"}


@pytest.mark.parametrize(
    ("net", "app", "said"),
    [
        ("stack: s", "stack: s", ":5: Steps 'net' and 'app' both deploy the stack s."),
        ("after: [app]", "", ":4: There is a cycle, in which each waits for the next: net -> app"),
    ],
)
def test_the_caller_decides_a_conflict(load, net, app, said):
    blueprint = load(f"region: eu-west-1, {net}", app)
    assert blueprint.located(ACCOUNT, "us-east-1") is blueprint
    with pytest.raises(InputError, match=said):
        blueprint.located(ACCOUNT, "eu-west-1")


def test_a_generated_template_does_not_depend_on_the_new_edges(load):
    web = "  web: {template: any.yaml, bootstrap: {Server: {boot: run.sh, configure_after: [app]}}}"
    web += "\ndefaults: {capabilities: [CAPABILITY_IAM]}"
    apart = load("region: eu-west-1", "", web)
    limits = [
        one.waits.limit("web", "Server")
        for one in (apart, apart.located(ACCOUNT, "eu-west-1"), load(f"{ROLE}a'", f"{ROLE}b'", web))
    ]
    assert len(set(limits)) == 1
    assert load("", "", web).waits.limit("web", "Server") > limits[0]
