"""Steps that are dropped, pruned, renamed, switched off, or left out by --only."""

import pytest

from phasegate.flows import InputError
from support import queues, tiers
from support.killing import kill_everywhere
from support.stacks import FAILING_GATE, TABLE, chain, value, values


def live(site):
    return sorted(one["StackName"][4:] for one in site.cloudformation.describe_stacks()["Stacks"])


def deploy(site, steps, top=None, **choices):
    site.blueprint(steps, **top or {})
    return site.deployed(**choices)


@pytest.mark.parametrize("first", [["a", "b"], ["b"]], ids=["one of two", "the only one"])
def test_a_dropped_stack_is_named_until_it_is_pruned(site, first):
    deploy(site, {name: value("x") for name in first})
    for _ in range(2):
        record = deploy(site, {"a": value("x")})
        assert [(one.name, one.state) for one in record.steps] == [("a", "ready"), ("b", "kept")]
    for warnings in (site.plan().steps["b"].warnings, site.status().steps[1].warnings):
        assert "no longer names it" in warnings[0]
    assert not site.plan().changes_something
    assert "Kept app-b" in site.destroy().message
    assert live(site) == ["b"]
    assert site.plan(prune=True).steps["b"].action == "delete"
    site.deployed(prune=True)
    assert (live(site), list(site.plan().steps)) == (["a"], ["a"])


def test_a_stack_that_is_gone_or_is_someone_elses_by_now_is_forgotten(site):
    deploy(site, {name: value("x") for name in "abc"})
    deploy(site, {"a": value("x")})
    for name in "bc":
        site.cloudformation.delete_stack(StackName=f"app-{name}")
    queues.eventually(lambda: live(site) == ["a"])
    queues.naively(site, {"Resources": {"Thing": queues.THING}}, "c")
    assert [one.name for one in site.deployed(prune=True).steps] == ["a"]
    assert live(site) == ["a", "c"]


def test_pruning_goes_last_and_dependents_first(site):
    deploy(site, chain("v1") | {"d": value("${{ steps.c.outputs.Value }}")})
    deploy(site, {"a": value("v1"), "d": value("own", ready=[{"bake": "PT1M"}])}, prune=True)
    assert live(site) == ["a", "d"]
    assert site.when("d", "UPDATE_COMPLETE") + 60 <= site.when("c", "DELETE_IN_PROGRESS")
    assert site.when("c", "DELETE_COMPLETE") <= site.when("b", "DELETE_IN_PROGRESS")


def test_only_limits_what_is_pruned(site):
    deploy(site, {name: value("x") for name in "abc"})
    deploy(site, {"a": value("x")}, prune=True, only=["a"])
    assert live(site) == ["a", "b", "c"]
    site.deployed(prune=True, only=["b"])
    assert live(site) == ["a", "c"]
    site.destroy(prune=True, only=["a"])
    assert live(site) == ["c"]


def test_nothing_is_pruned_if_the_deploy_fails(site):
    deploy(site, {"a": value("v1"), "b": value("v1")})
    site.blueprint({"a": value("v2", ready=[FAILING_GATE])}, on_failure="rollback")
    assert site.deploy(prune=True).state == "rolled_back"
    assert values(site, "ab") == ["v1", "v1"]


def test_a_prune_that_fails_does_not_roll_the_release_back(site):
    deploy(site, {"a": value("v1"), "b": value("v1")})
    site.blueprint({"a": value("v2")}, on_failure="rollback")
    site.scenario(faults=[{"kind": "resource", "stack": "app-b", "during": "delete", "count": 1}])
    assert site.deploy(prune=True).state == "failed"
    assert (values(site, "a"), site.state_of("b")) == (["v2"], "DELETE_FAILED")
    site.destroy(only=["b"])
    assert live(site) == ["a"]


def test_a_prune_needs_consent_and_respects_protect(site):
    steps = {"a": value("x"), "base": value("x"), "data": {"template": TABLE}}
    deploy(site, steps | {"safe": value("x", protect=True, after=["base"])})
    site.blueprint({"a": value("x")})
    with pytest.raises(InputError, match=r"--allow-data-loss data\.Table"):
        site.deploy(prune=True)
    assert live(site) == ["a", "base", "data", "safe"]
    site.deployed(prune=True, allow_data_loss=["data.Table"])
    assert live(site) == ["a", "base", "safe"]


def test_a_destroy_keeps_what_a_dropped_stack_stands_on_unless_it_prunes(site):
    deploy(site, chain("x"))
    site.blueprint({"a": value("x")})
    site.destroy()
    assert live(site) == ["a", "b", "c"]
    site.destroy(prune=True)
    assert live(site) == []
    assert site.when("b", "DELETE_COMPLETE") <= site.when("a", "DELETE_IN_PROGRESS")


def test_a_killed_prune_is_finished_with_its_latches(tmp_path):
    def prepare(site):
        tiers.write(site, a=value("v1"), b=tiers.tier(), c=value(tiers.ADDRESS("b")))
        site.deployed()
        tiers.write(site, a=value("v2"))

    def check(site, record, since):
        assert (record.state, live(site), tiers.releases(site)) == ("succeeded", ["a"], {})
        return list(site.plan().steps)

    assert kill_everywhere(tmp_path, prepare, check, stride=3, prune=True) > 10


def test_a_rollback_does_not_point_a_stack_at_one_that_was_pruned(site):
    deploy(site, {"a": value("v1"), "b": value("${{ steps.a.outputs.Value }}")})
    deploy(site, {"b": value("own")}, prune=True)
    with pytest.raises(InputError, match="built on app-a, which has been deleted"):
        site.rollback()
    assert values(site, "b") == ["own"]


def test_a_renamed_step_keeps_its_stack_and_its_history(site):
    for version in ("v1", "v2"):
        deploy(site, {"old": value(version)})
    site.blueprint({"new": value("v2", renamed_from="old")})
    assert not site.plan(prune=True).changes_something
    site.deployed(prune=True)
    site.rollback()
    assert (live(site), values(site, ["old"])) == (["old"], ["v1"])


def test_a_rename_that_would_make_a_second_stack_is_refused(site):
    deploy(site, {"a": value("x"), "old": value("x", stack="app-spelt-out")})
    site.blueprint({"a": value("x"), "new": value("x", renamed_from="old")})
    with pytest.raises(InputError, match="Give it `stack: app-spelt-out`"):
        site.deploy(prune=True)
    assert live(site) == ["a", "spelt-out"]


def test_a_step_that_is_switched_off_is_kept_until_it_is_pruned(site):
    steps = {"a": value("x"), "cdn": value("x", when="${{ inputs.cdn }}")}
    site.blueprint(steps, inputs={"cdn": {"type": "boolean"}})
    for wanted, prune, stacks in (
        (False, False, ["a"]),
        (True, False, ["a", "cdn"]),
        (False, False, ["a", "cdn"]),
        (False, True, ["a"]),
    ):
        site.deployed({"cdn": wanted}, prune=prune)
        assert live(site) == stacks


def test_only_deploys_those_steps_with_the_others_live_outputs(site):
    deploy(site, chain("v1"))
    steps = chain("v2", ready=[FAILING_GATE]) | {"b": value("new-${{ steps.a.outputs.Value }}")}
    site.blueprint(steps)
    assert [one.action for one in site.plan(only=["b"]).steps.values()] == [
        "skip",
        "update",
        "skip",
    ]
    site.deployed(only=["b"])
    assert values(site) == ["v1", "new-v1", "v1"]
    site.rollback()
    assert values(site) == ["v1"] * 3


@pytest.mark.parametrize(("only", "said"), [("b", "Add `--only a`"), ("bb", "Did you mean 'b'")])
def test_only_refuses_what_cannot_work(site, only, said):
    site.blueprint(chain("v1"))
    with pytest.raises(InputError, match=said):
        site.deploy(only=[only])
    assert site.operations() == []


def test_only_does_not_clear_a_queue_that_a_step_left_out_is_to_take(site):
    deploy(site, queues.two_stacks("giver", "giver then taker"))
    deploy(site, queues.two_stacks("taker", "giver then taker"), only=["giver"])
    assert queues.live(site, "a") == ["Old"]
    site.deployed()
    assert (queues.live(site, "a"), queues.emptied(site)) == (["New"], set())


@pytest.mark.parametrize("lost", [False, True], ids=["journal kept", "journal lost"])
def test_a_queue_keeps_the_policy_of_a_taker_that_has_left_the_blueprint(site, lost):
    deploy(site, queues.two_stacks("giver", "taker then giver"))
    moved = queues.two_stacks("taker", "taker then giver")
    site.blueprint(moved)
    site.kill_when(lambda: queues.live(site, "a") == ["New"])
    if lost:
        site.lose_state()
    deploy(site, {"owner": moved["owner"], "giver": moved["giver"] | {"after": []}})
    assert (queues.live(site, "a"), queues.emptied(site)) == (["New"], set())


def test_pruning_the_old_holder_of_a_policy_leaves_the_new_one(site):
    before = queues.two_stacks("giver", "side by side")
    deploy(site, before)
    after = queues.two_stacks("taker", "side by side")
    deploy(site, {"owner": after["owner"], "taker": after["taker"]}, prune=True)
    assert (live(site), queues.live(site, "a"), queues.emptied(site)) == (
        ["owner", "taker"],
        ["New"],
        set(),
    )


@pytest.mark.parametrize("test", ["== 'prdo'", '!="prdo"', "not in ['prod', 'prdo']"])
def test_a_mistyped_environment_in_when_prunes_nothing(site, test):
    top = {"environments": {"prod": {}}}
    steps = {name: value("x", stack=f"app-{name}") for name in "ab"}
    deploy(site, steps, top)
    steps["b"]["when"] = "${{ environment.name " + test + " }}"
    with pytest.raises(InputError, match=r"compares with 'prdo'.*Did you mean 'prod'"):
        deploy(site, steps, top, prune=True)
    assert live(site) == ["a", "b"]
