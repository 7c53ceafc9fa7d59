"""Queue policies inside local nested templates, which phasegate sees and cannot migrate."""

import pytest

from phasegate.blueprints.problems import InputError
from support import plans
from support.artifacts import child
from support.queues import (
    BY_PARAMETER,
    THING,
    breaking,
    emptied,
    live,
    one_step,
    policy,
    shown,
    template,
)


def write(site, inner, **beside):
    site.write("inner.yaml", template("", BY_PARAMETER, **inner))
    one_step(site, template("A", Inner=child("inner.yaml", Url={"Ref": "A"}), **beside))


MOVES = {
    "renamed": ({"Second": policy("New", "Url")}, {}),
    "to the parent": ({"Thing": THING}, {"Second": policy("New", "A")}),
}


def test_a_renamed_policy_leaves_its_queue_bare_if_the_finding_is_ignored(site):
    write(site, {"First": policy("Old", "Url")})
    site.deployed()
    ignoring = {"Metadata": {"phasegate": {"ignore": "policy-move"}}}
    write(site, {"Second": policy("New", "Url", **ignoring)})
    site.deployed()
    assert live(site, "a") == [None]


@pytest.mark.parametrize("name", MOVES)
def test_a_move_out_of_one_is_refused_until_the_old_policy_is_retained(site, name):
    inner, beside = MOVES[name]
    write(site, {"First": policy("Old", "Url")})
    site.deployed()

    write(site, inner, **beside)
    with pytest.raises(InputError, match="cannot migrate a policy that a nested stack holds"):
        site.deploy()
    assert live(site, "a") == ["Old"]

    write(site, {"First": policy("Old", "Url", DeletionPolicy="Retain"), "Other": THING})
    site.deployed()
    write(site, inner, **beside)
    site.deployed()
    assert live(site, "a") == ["New"]


def test_an_edit_in_place_is_no_move_and_nothing_is_called_hidden(site):
    write(site, {"First": policy("Old", "Url")})
    site.deployed()
    write(site, {"First": policy("New", "Url")})
    assert "hidden" not in shown(site.plan())
    site.deployed()
    assert live(site, "a") == ["New"]


def test_a_second_owner_is_found_through_a_parameter_and_through_an_output(site):
    write(site, {"First": policy("Old", "Url")}, Second=policy("New", "A"))
    assert "both set the one policy of queue" in plans.shown(site.plan())

    outputs = {"Outputs": {"Url": {"Value": {"Ref": "A"}}}}
    site.write("inner.yaml", template("A", outputs, First=policy("Old", "A")))
    second = policy("New", {"Fn::GetAtt": ["Inner", "Outputs.Url"]})
    one_step(site, template("", Inner=child("inner.yaml"), Second=second))
    assert "both set the one policy of queue" in plans.shown(site.plan())


def move_within(site, **more):
    write(site, {"First": policy("Old", "Url", DeletionPolicy="Retain")})
    site.deployed()
    write(site, {"Second": policy("New", "Url", **more)})
    return lambda: write(site, {"First": policy("Old", "Url", DeletionPolicy="Retain")})


def move_into(site, **more):
    def earlier():
        one_step(site, template("A", First=policy("Old", "A")))

    earlier()
    site.deployed()
    write(site, {"Second": policy("New", "Url", **more)})
    return earlier


@pytest.mark.parametrize("move", [move_within, move_into])
def test_a_rollback_that_would_clear_the_queue_is_foretold_and_refused(site, move):
    write_earlier = move(site)
    assert "A rollback would be refused" in plans.shown(site.plan())
    site.deployed()
    (site.folder / "inner.yaml").unlink()

    with pytest.raises(InputError, match="Deploy `DeletionPolicy: Retain` on Second"):
        site.rollback()
    assert live(site, "a") == ["New"]

    write(site, {"Second": policy("New", "Url", DeletionPolicy="Retain"), "Other": THING})
    site.deployed()
    write_earlier()
    site.deployed()
    assert (live(site, "a"), emptied(site)) == (["Old"], set())


@pytest.mark.parametrize("move", [move_within, move_into])
def test_a_new_policy_that_is_retained_is_rolled_back_with_no_gap(site, move):
    move(site, DeletionPolicy="Retain")
    assert "would be refused" not in plans.shown(site.plan())
    site.deployed()
    assert site.rollback().state == "rolled_back"
    assert (live(site, "a"), emptied(site)) == (["Old"], set())


def test_a_move_to_the_parent_is_rolled_back_with_no_gap(site):
    write(site, {"First": policy("Old", "Url", DeletionPolicy="Retain")})
    site.deployed()
    write(site, {"Thing": THING}, Second=policy("New", "A"))
    site.deployed()
    assert site.rollback().state == "rolled_back"
    assert (live(site, "a"), emptied(site)) == (["Old"], set())


def test_a_deploy_that_rolls_itself_back_leaves_the_queue_its_policy(site):
    move_within(site)
    body = template("A", Inner=child("inner.yaml", Url={"Ref": "A"}))
    later = {"template": template("", Bad=THING), "after": ["q"]}
    site.blueprint({"q": {"template": body}, "later": later}, on_failure="rollback")
    site.scenario(faults=[breaking("Bad", "create")])

    record = site.deploy()

    assert record.state == "rollback_failed" and "Going back is refused" in record.message
    assert (live(site, "a"), emptied(site)) == (["New"], set())
    site.deployed()


def test_a_rollback_after_a_kill_sees_a_nested_stack_that_is_yet_to_change(site):
    move_within(site)
    site.kill_in_update("q")
    with pytest.raises(InputError, match="Going back is refused"):
        site.rollback()
    site.deployed()
    assert (live(site, "a"), emptied(site)) == (["New"], set())


def test_a_move_to_a_nested_stack_of_a_new_step_is_not_deleted_by_a_rollback(site):
    outputs = {"Outputs": {"Url": {"Value": {"Ref": "A"}}}}
    one_step(site, template("A", outputs, First=policy("Old", "A")))
    site.deployed()
    site.write("inner.yaml", template("", BY_PARAMETER, Second=policy("New", "Url")))
    heir = template("", BY_PARAMETER, Inner=child("inner.yaml", Url={"Ref": "Url"}))
    given = {"template": heir, "parameters": {"Url": "${{ steps.q.outputs.Url }}"}}
    site.blueprint({"q": {"template": template("A", outputs)}, "heir": given})
    site.deployed()

    with pytest.raises(InputError, match="Going back is refused"):
        site.rollback()
    assert (live(site, "a"), emptied(site)) == (["New"], set())


def test_a_rollback_says_that_it_clears_a_queue_and_undoes_an_edit_in_silence(site):
    write(site, {"Thing": THING})
    site.deployed()
    write(site, {"First": policy("Old", "Url")})
    site.deployed()
    assert "clears the policy of queue" in str(site.rollback().remarks)
    site.deployed()
    write(site, {"First": policy("New", "Url")})
    site.deployed()
    assert (site.rollback().remarks, live(site, "a")) == ([], ["Old"])
