from dataclasses import replace
from graphlib import TopologicalSorter

import pytest

IAM = "defaults: {capabilities: [CAPABILITY_IAM]}\n"


def waits(**resources):
    entries = (f"{name}: {{configure: run.sh, {keys}}}" for name, keys in resources.items())
    return f"template: any.yaml, bootstrap: {{{', '.join(entries)}}}"


def steps(**bodies):
    return IAM + "steps:\n" + "".join(f"  {name}: {{{body}}}\n" for name, body in bodies.items())


def test_defaults_are_merged(project):
    blueprint = project.load("""\
        defaults: {region: eu-west-1, protect: true, tags: {team: a, tier: any}}
        steps:
          my_db: {template: any.yaml, protect: false, tags: {tier: db}}
          check: {}
        """)
    step = blueprint.steps["my_db"]
    assert (step.region, step.protect, step.stack) == ("eu-west-1", False, "shop-my-db")
    assert step.tags == {"team": "a", "tier": "db"}
    assert blueprint.steps["check"].stack == ""


def test_bootstrap_holds_back_configure_but_not_launch(project):
    web = waits(Server="configure_after: [a], env: {X: '${{ steps.b.outputs.Address }}'}")
    blueprint = project.load(steps(a="", b="template: any.yaml", c="", web=f"after: [c], {web}"))
    assert blueprint.needs("web") == {"c"}
    assert blueprint.upstream("web") == {"a", "b", "c"}
    assert replace(blueprint, steps={"web": blueprint.steps["web"]}).needs("web") == set()


def test_two_steps_may_wait_for_different_resources_of_each_other(project):
    a, b = waits(Server="configure_after: [b.Other]"), waits(Server="configure_after: [a.Other]")
    blueprint = project.load(steps(a=a, b=b))
    order = TopologicalSorter({name: blueprint.upstream(name) for name in "ab"}).static_order()
    assert sorted(order) == ["a", "b"]


@pytest.mark.parametrize(
    ("bodies", "cycle"),
    [
        ({"a": "after: [b]", "b": "after: [c]", "c": "after: [a]"}, "a -> b -> c -> a"),
        (
            {"a": waits(Server="configure_after: [a]")},
            "a.Server (configure) -> a (ready) -> a.Server (configure)",
        ),
        (
            {"a": waits(Server="configure_after: [b]"), "b": "after: [a]"},
            "a.Server (configure) -> b (ready) -> b (launch) -> a (ready) -> a.Server (configure)",
        ),
        (
            {"a": waits(Server="configure_after: [a.Follower]")},
            "a.Follower (configure) -> a.Server (configure) -> a.Follower (configure)",
        ),
        ({"a": waits(Server="env: {X: '${{ steps.a.outputs.Address }}'}")}, "outputs only once"),
    ],
)
def test_a_deadlock_is_shown(project, bodies, cycle):
    assert cycle in project.problem(steps(**bodies))


@pytest.mark.parametrize(
    ("keys", "needs"),
    [("", {"net"}), ("region: eu-west-1", set()), ("parameters: {Use: 'no'}", set())],
)
def test_an_import_of_another_steps_export_is_a_dependency(project, keys, needs):
    project.write(
        "net.yaml",
        """\
        Resources: {A: {Type: X}}
        Outputs:
          Id: {Value: x, Export: {Name: !Sub "${AWS::Region}-${AWS::StackName}-Id"}}
        """,
    )
    project.write(
        "app.yaml",
        """\
        Parameters:
          Network: {Type: String, Default: shop-net}
          Use: {Type: String, Default: "yes"}
        Conditions: {Used: !Equals [!Ref Use, "yes"]}
        Resources:
          A:
            Type: X
            Properties:
              Id: !If [Used, {"Fn::ImportValue": !Sub "${AWS::Region}-${Network}-Id"}, none]
        """,
    )
    blueprint = project.load(steps(app=f"template: app.yaml, {keys}", net="template: net.yaml"))
    assert blueprint.needs("app") == needs


def test_a_template_changes_only_for_an_attribute(project):
    value = "${{ steps.a.resources.Server.id }}${{ steps.b.resources.Database.Endpoint.Address }}"
    blueprint = project.load(
        steps(
            a="template: any.yaml",
            b="template: any.yaml",
            c=f"template: any.yaml, parameters: {{Value: '{value}'}}",
            d=waits(Server="env: {X: '${{ steps.d.resources.Other.PrivateIp }}'}"),
        )
    )
    assert blueprint.templates["a"] is blueprint.templates["b"]
    assert blueprint.template_to_send("a").text == (project.folder / "any.yaml").read_text()
    assert blueprint.template_to_send("b").outputs["PhasegateDatabaseEndpointAddress"] == {
        "Value": {"Fn::GetAtt": ["Database", "Endpoint.Address"]},
        "Condition": "Never",
    }
    assert "PhasegateOtherPrivateIp" not in blueprint.template_to_send("d").outputs


def test_a_chain_of_a_thousand_steps(project):
    link = "template: any.yaml, parameters: {Value: '${{ steps.s%d.outputs.Address }}'}"
    chain = {f"s{index + 1}": link % index for index in range(999)}
    assert project.load(steps(s0="template: any.yaml", **chain)).upstream("s999") == {"s998"}
