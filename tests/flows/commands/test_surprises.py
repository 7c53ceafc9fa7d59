"""The stacks, the blueprint or the lock are no longer as a run or its plan left them."""

import json
from contextlib import suppress

import pytest

from phasegate.tasks.control.errors import Stopped
from support.site import eventually
from support.stacks import FAILING_GATE, SERVER, TABLE, VALUE, value, values


@pytest.mark.parametrize("reference", ["outputs.Address", "resources.Server.id"])
def test_a_new_address_does_not_bring_the_rest_of_the_failed_value_along(site, reference):
    def address():
        by_id = reference.endswith("id")
        return site.physical_id("a", "Server") if by_id else site.outputs("a")["Address"]

    server = "${{ steps.a." + reference + " }}"
    site.blueprint(
        {
            "a": {"template": SERVER, "parameters": {"Image": "ami-1"}},
            "b": value("legacy"),
            "c": value(f"{server}/v1"),
            "d": value("${{ steps.c.outputs.Value }}/v1"),
        }
    )
    site.deployed()
    site.blueprint(
        {
            "a": {"template": SERVER, "parameters": {"Image": "ami-2"}},
            "b": value(server, ready=[FAILING_GATE]),
            "c": value(f"{server}/v2", after=["b"]),
            "d": value("${{ steps.c.outputs.Value }}/v2"),
        },
        on_failure="rollback",
    )
    assert site.deploy().state == "rolled_back"
    assert values(site, "bcd") == ["legacy", f"{address()}/v1", f"{address()}/v1/v1"]


def test_a_dependent_is_not_left_pointing_at_a_stack_that_the_rollback_deletes(site):
    site.blueprint({"a": {"template": SERVER, "parameters": {"Image": "ami-1"}}, "c": value("old")})
    site.deployed()
    site.blueprint(
        {
            "a": {"template": SERVER, "parameters": {"Image": "ami-2"}},
            "b": value("${{ steps.a.outputs.Address }}"),
            "c": value("${{ steps.b.outputs.Value }}", ready=[FAILING_GATE]),
        },
        on_failure="rollback",
    )
    assert site.deploy().state == "rolled_back"
    assert (site.stack("b"), values(site, "c")) == (None, ["old"])


def test_a_star_is_a_value_like_any_other(site):
    for text in ("*", "https://example.com"):
        site.blueprint({"a": value(text)})
        site.deployed()
    site.rollback()
    assert values(site, "a") == ["*"]


def test_environments_that_share_a_stack_do_not_roll_each_other_back(site):
    def deploy(env, version, shared="one"):
        steps = {"net": value(shared), "web": value(version, stack="app-${{ inputs.env }}")}
        site.blueprint(steps, inputs={"env": {}})
        site.deployed({"env": env})

    for version in ("one", "two"):
        deploy("prod", version)
        deploy("test", version)
    site.rollback({"env": "prod"})
    assert values(site, ["prod", "test"]) == ["one", "two"]

    deploy("test", "three", shared="two")
    site.rollback({"env": "prod"})
    assert values(site, ["net", "prod", "test"]) == ["two", "one", "three"]


def test_steps_that_the_blueprint_has_dropped_are_rolled_back(site):
    site.blueprint({"a": value("one"), "c": value("one")})
    site.deployed()
    site.blueprint({"a": value("one"), "b": {"template": TABLE, "after": ["a"]}, "c": value("two")})
    site.deployed()
    site.blueprint({"c": value("two")})
    assert "Kept app-b" in site.rollback().message
    assert values(site, "c") == ["one"]


def test_a_rollback_names_what_it_retains_and_what_has_gone(site):
    kept = {"Resources": {"Table": {"Type": "AWS::DynamoDB::Table", "DeletionPolicy": "Retain"}}}
    site.blueprint({"a": value("one")})
    site.deployed()
    site.blueprint({"a": value("two"), "b": {"template": kept}})
    site.deployed()
    site.cloudformation.delete_stack(StackName="app-a")
    eventually(lambda: site.stack("a") is None)
    site.rollback()
    assert site.stack("b") is None
    assert "Table (AWS::DynamoDB::Table) is retained" in site.said()
    assert "app-a no longer exists" in site.said()


def test_an_output_of_a_no_echo_value_that_is_only_kept_stays_out_of_the_journal(site):
    hidden = VALUE | {"Parameters": {"Value": {"Type": "String", "NoEcho": True, "Default": "x"}}}
    site.cloudformation.create_stack(
        StackName="app-a",
        TemplateBody=json.dumps(hidden),
        Parameters=[{"ParameterKey": "Value", "ParameterValue": "their-password"}],
    )
    eventually(lambda: site.state_of("a") == "CREATE_COMPLETE")
    site.blueprint({"a": {"template": hidden, "tags": {"adopted": "yes"}}})
    assert site.deployed().outputs == {"a": {"Value": "****"}}
    stored = "".join(path.read_text() for path in site.home.rglob("*") if path.is_file())
    assert site.outputs("a")["Value"] not in stored


def test_a_reverted_blueprint_is_rolled_back_in_the_order_of_the_run(site):
    site.blueprint({"b": value("one")})
    site.deployed()
    site.blueprint({"a": value("two"), "b": value("${{ steps.a.outputs.Value }}")})
    site.deployed()
    site.blueprint({"b": value("one")})
    site.scenario(faults=[{"kind": "resource", "stack": "app-b", "count": 1}])
    assert site.rollback().state == "rollback_failed"
    assert site.state_of("a") == "CREATE_COMPLETE"
    assert site.rollback().state == "rolled_back"
    assert (site.stack("a"), values(site, "b")) == (None, ["one"])


@pytest.mark.parametrize("verb", ["destroy", "rollback"])
def test_data_that_appears_after_the_plan_is_not_deleted(site, verb):
    def someone_adds_a_table(plan):
        site.cloudformation.update_stack(StackName="app-b", TemplateBody=json.dumps(TABLE))

    site.blueprint({"a": value("x"), "b": value("x", after=["a"])})
    site.deployed()
    record = getattr(site, verb)(confirm=someone_adds_a_table)
    assert [site.state_of(step) for step in "ab"] == ["CREATE_COMPLETE", "UPDATE_COMPLETE"]
    assert "Table" in record.message
    assert not record.went_well(verb)


def test_destroy_keeps_what_a_stack_that_appears_after_the_plan_stands_on(site):
    def someone_creates_it(plan):
        site.cloudformation.create_stack(StackName="app-b", TemplateBody=json.dumps(VALUE))

    site.blueprint({"a": value("x")})
    site.deployed()
    site.blueprint({"a": value("x"), "b": value("x", after=["a"])})
    assert site.destroy(confirm=someone_creates_it).state == "failed"
    assert site.calls("DeleteStack") == []


def test_a_run_that_lost_its_lock_at_the_prompt_leaves_its_successors_record_alone(site):
    def another_run_takes_over(plan):
        for locks in site.home.rglob("locks.json"):
            locks.unlink()
        site.deployed()

    site.blueprint({"a": value("one")})
    site.deployed()
    site.blueprint({"a": value("two")})
    with suppress(Stopped):
        site.deploy(confirm=another_run_takes_over)
    assert site.status().last_run.state == "succeeded"
    site.rollback()
    assert values(site, "a") == ["one"]
